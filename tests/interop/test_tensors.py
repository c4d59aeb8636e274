"""Dense tensors to and from PyTorch."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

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


def test_64_bit_tensors_narrow_only_if_they_fit():
    assert interop.from_torch(torch.tensor([5])).dtype == jnp.int32
    assert_refused(interop.from_torch, {"n": torch.tensor([2**31])}, match=r"\['n'\] holds 2147")


def test_what_has_no_counterpart_is_refused():
    blocks = torch.eye(2).to_sparse_bsr((1, 1))
    assert_refused(interop.from_torch, blocks, match="layout torch.sparse_bsr")
    assert_refused(interop.to_torch, jax.random.key(0), match="PyTorch lacks")
    with pytest.raises(TypeError, match="to_torch: arrays must be a concrete array"):
        jax.jit(interop.to_torch)(1.0)
