"""Contractions against PyTorch."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from jaxnative import ops
from tests.harness import (
    Call,
    Maker,
    Row,
    assert_refused,
    check_call,
    suite,
)

DTYPES = (torch.int32, torch.float16, torch.float32, torch.complex64)


def contractions(make):
    yield Call(make(2, 3, 4), make(3, 4, 2))
    yield Call(make(2, 3, 4), make(4, 5, 2), ([0, -1], [2, 0]))
    yield Call(make(2, 3), make(1, 3), [[0], [0]])
    yield Call(make(), make(2), 0)
    if make.dtype != torch.bool:  # PyTorch refuses bools only where there is work to do.
        yield Call(make(2, 0), make(0, 3), 1)
    for dims in (1, 3, -1, ([0], [0, 1]), ([0, 0], [0, 0]), ([2], [0])):
        yield Call(make(2, 3), make(2, 3), dims)
    yield Call(make(2), make(2, dtype=torch.int16), 1)


def triple_products(make):
    yield Call(make(2, 3), make(4, 3, 2), make(2, 2), [1, 3], [0], [1, 2], [2, 3])
    yield Call(make(2), make(3), make(2, 3), [1], [0], [], [], 0)
    yield Call(make(2, 3), make(2, 3), make(2, 3), [], [], [], [1], 0)
    yield Call(make(2, 3), make(2), make(3), [], [1], [0], [0, 1], 1)
    yield Call(make(2), make(2), make(2), [], [], [], [0], 1)


TestContractions = suite(
    Row("tensordot", contractions, dtypes=(torch.bool, *DTYPES)),
    Row("trilinear", triple_products, dtypes=(torch.int64, torch.float16, torch.float32)),
    Row("inner"),
)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_contractions_round_once(dtype):
    ones = torch.ones(5000, dtype=dtype)
    check_call(ops.tensordot, torch.tensordot, Call(ones, ones, 1))


def test_tensordot_takes_dims_as_an_array():
    a = jnp.ones((2, 3))
    assert ops.tensordot(a, a, np.array([2])) == 6
    assert ops.tensordot(a, a, np.array([[0], [0]])).shape == (3, 3)


def test_trilinear_of_complex_numbers():
    check_call(ops.trilinear, torch._trilinear, next(triple_products(Maker(torch.complex64))))


def test_trilinear_broadcasts_and_refuses_other_sizes():
    column, matrix = jnp.ones((2, 1)), jnp.ones((2, 3))
    np.testing.assert_array_equal(ops._trilinear(column, matrix, column, [], [], [], [-1]), [3, 3])
    assert_refused(ops.trilinear, column, matrix, matrix.T, [], [], [], [1], match="broadcast")


def test_trilinear_does_not_form_the_whole_product():
    x, weight = jnp.ones((64, 64)), jnp.ones((64, 64, 64))
    function = jax.jit(lambda x, w: ops.trilinear(x, w, x, [1, 3], [0], [1, 2], [2, 3]))
    memory = function.lower(x, weight).compile().memory_analysis()
    assert memory.temp_size_in_bytes <= 3 * weight.nbytes
