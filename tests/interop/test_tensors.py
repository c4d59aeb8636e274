"""Dense tensors to and from PyTorch."""

import collections
import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from flax.core import FrozenDict
from transformers import BatchEncoding

from jaxnative import interop
from tests.harness import ALL_DTYPES, Maker, assert_refused, jax_dtype


@pytest.mark.parametrize("dtype", [*ALL_DTYPES, torch.float8_e4m3fn, torch.uint32], ids=str)
def test_every_dtype_and_layout_in_memory_makes_the_round_trip(dtype):
    base = Maker(torch.float32)(3, 4, low=0).to(dtype)
    tensors = [base, base.T, base[:, 1], base[0, 0], base[:0], base[:1].expand(2, 4)]
    with jax.enable_x64(True):
        arrays = interop.from_torch(tensors)
    for tensor, array, back in zip(tensors, arrays, interop.to_torch(arrays), strict=True):
        assert (array.dtype, back.dtype) == (jax_dtype(dtype), dtype)
        assert array.shape == back.shape == tensor.shape
        assert array.tolist() == back.tolist() == tensor.tolist()


def test_neither_side_shares_memory_with_the_other():
    tensor = torch.zeros(1024)
    array = interop.from_torch(tensor)
    tensor += 1
    interop.to_torch(array).add_(1)
    assert not array.any()


def test_parameters_lazy_conjugates_and_other_leaves():
    tree = {"p": torch.nn.Parameter(torch.ones(1)), "z": torch.tensor([1j]).conj(), "s": "text"}
    converted = interop.from_torch(tree)
    assert (converted["p"], converted["z"], converted["s"]) == (1, -1j, "text")
    assert interop.to_torch([np.arange(2)[::-1], 3])[0].tolist() == [1, 0]


@pytest.mark.parametrize("kind", [dict, collections.OrderedDict])
def test_dicts_keep_their_order_and_their_type(kind):
    arrays = interop.from_torch([kind((name, torch.ones(1)) for name in "qkv")])
    for [converted] in (arrays, interop.to_torch(arrays)):
        assert (type(converted), list(converted)) == (kind, ["q", "k", "v"])


@pytest.mark.parametrize(
    ("container", "kind"),
    [
        (BatchEncoding({"input_ids": torch.tensor([7])}), dict),
        (torch.nn.ParameterDict({"w": torch.tensor([7.0])}).state_dict(), collections.OrderedDict),
        (collections.defaultdict(list, w=torch.tensor([7])), collections.defaultdict),
        (FrozenDict(w={"x": torch.tensor([7])}), FrozenDict),
        (torch.tensor([7]).max(0), tuple),
    ],
    ids=lambda x: type(x).__name__,
)
def test_any_mapping_or_tuple_is_converted(container, kind):
    converted = interop.from_torch(container)
    first = jax.tree.leaves(converted)[0]
    assert (type(converted), isinstance(first, jax.Array), first.item()) == (kind, True, 7)


@dataclasses.dataclass
class Batch:
    inputs: object


def test_what_would_come_back_unconverted_is_refused():
    model = torch.nn.Linear(1, 1)
    for hiding in (model, model.parameters(), model.state_dict().values(), Batch([model.bias])):
        name = type(hiding).__name__
        assert_refused(interop.from_torch, {"x": hiding}, match=rf"tensors\['x'\] is a {name}")
    assert_refused(interop.to_torch, Batch(jnp.ones(1)), match="arrays is a Batch")
    harmless = [torch.nn.ReLU(), Batch(3), torch.Size([2]), Batch]
    assert all(a is b for a, b in zip(interop.from_torch(harmless), harmless, strict=True))


def test_tied_weights_are_refused_until_the_user_chooses():
    module = torch.nn.Module()
    module.wte = module.head = torch.nn.Parameter(torch.zeros(3, 3))
    square = torch.ones(3, 3)
    tied = module.state_dict(), dict(module.named_parameters(remove_duplicate=False))
    for tree in (*tied, {"model": {"a.wte": square, "b.head": square.T}}):
        assert_refused(interop.from_torch, tree, match=r"wte'\] and .*head'\] are tied.*keep_first")
        assert len(jax.tree.leaves(interop.from_torch(tree, tied="copy"))) == 2
    params = interop.from_torch(module.state_dict(), tied="keep_first")
    assert list(params) == ["wte"]
    module.load_state_dict(interop.to_torch({"wte": params["wte"] + 2}), strict=False)
    assert module.head.sum() == 18
    overlapping = {"all.weight": square, "row.weight": square[1]}
    assert_refused(interop.from_torch, overlapping, tied="keep_first", match="pass tied='copy'")


def test_repeated_inputs_and_weights_that_only_share_a_storage_are_not_ties():
    x = torch.ones(2, 4)
    tree = {"query": x, "key": x, "target": x.detach(), "q.weight": x[:, :2], "k.weight": x[:, 2:]}
    assert interop.from_torch(tree).keys() == tree.keys()


def test_64_bit_arrays_go_to_pytorch_whole_with_x64_off():
    wide = [np.array([1.7e9 + 0.5]), np.array([2**40 + 1])]
    with jax.enable_x64(True):
        arrays = jax.tree.map(jnp.asarray, wide)
    for tensor, exact in zip(interop.to_torch(wide + arrays), wide * 2, strict=True):
        np.testing.assert_array_equal(tensor.numpy(), exact, strict=True)


def test_64_bit_tensors_narrow_only_if_they_fit():
    assert interop.from_torch(torch.tensor([5])).dtype == jnp.int32
    assert_refused(interop.from_torch, {"n": torch.tensor([2**31])}, match=r"\['n'\] holds 2147")


def test_what_has_no_counterpart_is_refused():
    blocks = torch.eye(2).to_sparse_bsr((1, 1))
    assert_refused(interop.from_torch, blocks, match="layout torch.sparse_bsr")
    assert_refused(interop.to_torch, jax.random.key(0), match="PyTorch lacks")
    with pytest.raises(TypeError, match="to_torch: arrays must be a concrete array"):
        jax.jit(interop.to_torch)(1.0)
