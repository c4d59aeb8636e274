"""``vander``, against PyTorch."""

import jax
import jax.numpy as jnp
import numpy as np
import torch

from jaxnative import ops
from tests.harness import (
    Call,
    Maker,
    Row,
    check_call,
    suite,
)


def bases(make):
    yield Call(make(4, low=-2, high=2))
    yield Call(make.special() if make.is_float else make(5), 4, increasing=True)
    if make.dtype == torch.float32:
        yield Call(make.of([0, 1.01, -0.99, 1.001]), 300)
    yield Call(make(3), 0)
    yield Call(make(3), 1)
    yield Call(make(0))
    yield Call(make(3), -1)
    yield Call(make(2, 2))


def vander_reference(x, N=None, increasing=False):
    """PyTorch's own writes in place, which breaks its gradient."""
    expected = torch.vander(x.detach(), N, increasing)
    if not x.requires_grad:
        return expected
    columns = [torch.ones_like(x) if k == 0 else x**k for k in range(expected.shape[1])]
    return torch.stack(columns if increasing else columns[::-1], 1) if columns else expected


DTYPES = (torch.float32, torch.bfloat16, torch.complex128, torch.int64, torch.uint8, torch.bool)
TestVander = suite(Row("vander", bases, vander_reference, DTYPES))


def test_vander_has_second_derivatives_at_zero():
    hessian = jax.jit(jax.hessian(lambda x: ops.vander(x, 4).sum()))(jnp.array([0.0, 2.0]))
    np.testing.assert_array_equal(hessian, np.diag([2.0, 14.0]))


def test_vander_of_many_elements():
    check_call(ops.vander, torch.vander, Call(Maker(torch.float32)(5000), 32))
