"""Named dimensions. PyTorch no longer has them, so the oracle is its op on positions."""

import inspect
import pickle

import jax
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from jaxnative import NamedTensor, interop, ops
from tests.harness import Maker, assert_matches, assert_refused

TENSOR = Maker(torch.float32)(2, 3, 4)
NAMES = ("batch", None, "time")


def named():
    return NamedTensor(TENSOR.numpy(), NAMES)


def assert_named(result, expected, names):
    items = result if isinstance(result, tuple) else [result]
    assert [item.names for item in items] == [names] * len(items)
    arrays = jax.tree.map(lambda x: x.array, result, is_leaf=lambda x: isinstance(x, NamedTensor))
    assert_matches(arrays, expected)


def by_position(argument):
    return jax.tree.map(lambda x: NAMES.index(x) if x in ("batch", "time") else x, argument)


CALLS = [
    ("std", ("time",), {}, ("batch", None)),
    ("std", (["time", "batch"], False, True), {}, NAMES),
    ("std", (False,), {}, ()),
    ("var", (), {"dim": ("batch", -2), "correction": 2}, ("time",)),
    ("std_mean", (["batch"],), {}, (None, "time")),
    ("var_mean", (["batch", 1, "time"],), {}, ()),
    ("prod", ("batch",), {}, (None, "time")),
    ("prod", (np.int64(1),), {}, ("batch", "time")),
    ("norm", (3, ["time"], True), {}, NAMES),
    ("norm", ("nuc", ["batch", "time"]), {}, (None,)),
    ("sort", ("batch", True), {}, NAMES),
    ("argsort", (), {"dim": "time", "stable": True}, NAMES),
    ("transpose", ("batch", "time"), {}, ("time", None, "batch")),
    ("transpose", (-2,), {"dim1": "batch"}, (None, "batch", "time")),
    ("transpose", ("time", "time"), {}, NAMES),
]


@pytest.mark.parametrize(("name", "args", "kwargs", "names"), CALLS)
def test_names_stand_for_positions(name, args, kwargs, names):
    expected = getattr(torch, name)(TENSOR, *by_position(args), **by_position(kwargs))
    assert_named(getattr(ops, name)(named(), *args, **kwargs), expected, names)


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: NamedTensor(x, ["other"])])
def test_out_may_be_named_or_plain(wrap):
    half, short = wrap(np.zeros(0, np.float16)), wrap(np.zeros(0, np.int16))
    assert_named(ops.std_out(half, named(), "time"), TENSOR.std(2).half(), ("batch", None))
    result = ops.norm_out(out=half, input=named(), p=1, dim="batch")
    assert_named(result, TENSOR.norm(1, 0).half(), (None, "time"))
    values, indices = TENSOR.sort(0)
    result = ops.sort_out(half, short, named(), "batch")
    assert result._fields == ("values", "indices")
    assert_named(result, (values.half(), indices.short()), NAMES)
    assert_matches(ops.std_out(half, TENSOR.numpy(), 2), TENSOR.std(2).half())
    assert_refused(ops.var_out, short, named(), "time", match="out is int16")


@pytest.mark.parametrize("name", ["_sparse_softmax", "_sparse_log_softmax"])
def test_a_sparse_tensor_may_have_names(name):
    tensor = TENSOR.relu().to_sparse()
    x = NamedTensor(interop.from_torch(tensor), NAMES)
    expected = getattr(torch.ops.aten, name).int(tensor, 2, torch.float32)
    assert_named(getattr(ops, name)(x, "time", np.float32), expected, NAMES)
    assert_refused(getattr(ops, name), x, "space", match="among the names")


def test_transforms_carry_names():
    tensor = TENSOR.clone().requires_grad_()
    tensor.std(2).sum().backward()
    gradient = jax.jit(jax.grad(lambda x: ops.std(x, "time").array.sum()))(named())
    assert_named(gradient, tensor.grad, NAMES)
    mapped = jax.vmap(lambda x: ops.var(NamedTensor(x, NAMES[1:]), "time").array)(named().array)
    assert_matches(mapped, TENSOR.var(2))
    with pytest.raises(ValueError, match=r"var: input has the names .* but shape \(3, 4\); vmap"):
        jax.vmap(lambda x: ops.var(x, "time"))(named())


@given(st.permutations(["a", "b", None, "c"]), st.sets(st.sampled_from("abc"), min_size=1))
def test_each_size_stays_with_its_name(names, reduced):
    sizes = {"a": 2, "b": 3, "c": 4, None: 5}
    x = NamedTensor(np.zeros([sizes[name] for name in names], np.float32), names)
    result = jax.eval_shape(lambda x: ops.var(ops.transpose(x, "a", "c"), sorted(reduced)), x)
    assert result.shape == tuple(sizes[name] for name in result.names)
    assert set(result.names) == set(names) - reduced


def test_zeros_takes_names():
    result = ops.zeros([2, 3], names=["row", None], dtype=np.int32)
    assert_named(result, torch.zeros(2, 3, dtype=torch.int32), ("row", None))
    assert_refused(ops.zeros, [2, 3], names=["row"], match="an item for each size")


@pytest.mark.parametrize("dim", ["space", ["time", "space"], ["time", "time"], ["time", -1]])
def test_a_bad_name_lists_the_names_there_are(dim):
    listed = r"dim must .*\('batch', None, 'time'\), got"
    assert_refused(ops.std, named(), dim, match=listed, error=ValueError)
    assert_refused(ops.norm_out, np.zeros(0), named(), 2, dim, match=listed, error=ValueError)


def test_a_plain_array_has_no_names():
    assert_refused(ops.std, TENSOR.numpy(), "time", match="dim must be an int.*'time'")


@pytest.mark.parametrize("op", [ops.tan, ops.tan_, ops.msort, ops.zeros_like, ops.one_hot])
def test_an_op_that_takes_no_names_says_so(op):
    assert_refused(op, named(), match=r"a NamedTensor; .* pass its \.array", error=TypeError)


def test_samplers_outs_and_lists_do_not_drop_names_silently():
    assert_refused(ops.uniform, np.zeros(2, np.uint32), named(), match="input .* a NamedTensor")
    assert_refused(ops.tan_out, named(), TENSOR.numpy(), match="out .* a NamedTensor")
    assert_refused(ops.cat, [named()], match=r"tensors\[0\] .* a NamedTensor")


@pytest.mark.parametrize(
    ("array", "names", "cause"),
    [
        (np.ones((1, 1)), ["a"], "an item for each size"),
        (np.ones((1, 1)), ["a", "a"], "repeat 'a'"),
        (np.ones((1, 1)), "ab", "list or a tuple"),
        (np.ones(1), [0], "strings or None"),
        (np.ones(1), ["a b"], "identifiers"),
        (np.array([2**40]), ["a"], "does not fit"),
        (None, [], "must be an array, got None"),
    ],
)
def test_construction_is_checked(array, names, cause):
    assert_refused(NamedTensor, array, names, match=cause)


def test_it_is_an_immutable_pytree():
    x = named()
    with pytest.raises(AttributeError):
        x.names = ()
    assert repr(jax.tree.map(lambda _: None, x)) == f"NamedTensor(None, names={NAMES})"
    assert_named(pickle.loads(pickle.dumps(x)), TENSOR, NAMES)
    assert_named(x.astype(np.float16), TENSOR.half(), NAMES)
    assert torch.equal(interop.to_torch(x).array, TENSOR)
    assert ops.has_compatible_shallow_copy_type(x, x.array)


def test_an_op_that_takes_names_is_still_a_plain_function():
    assert list(inspect.signature(ops.std_out).parameters)[:3] == ["out", "input", "dim"]
    assert all(pickle.loads(pickle.dumps(op)) is op for op in (ops.std, ops.std_out))
