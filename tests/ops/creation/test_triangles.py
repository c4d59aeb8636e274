"""The identity and the indices of triangles, against PyTorch."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxnative import ops
from tests.harness import (
    FREE,
    Call,
    Row,
    assert_matches,
    assert_refused,
    check_call,
    suite,
)


def triangles(make):
    yield Call(4, 3)
    yield Call(3, 5, -1, dtype=torch.int32)
    yield Call(1500, 1400, 7)
    yield Call(2, 3, 2**40)
    yield Call(2, 3, -(2**40))
    yield Call(-1, 2)
    yield Call(2, 2, dtype=torch.float32)
    yield Call(2, 2, dtype=torch.int16)


INDEX = {"dtypes": (torch.int64,), "differentiable": False}

TestTriangles = suite(
    Row("eye", differentiable=False, symbolic=lambda make: Call(FREE, 3)),
    Row("tril_indices", triangles, **INDEX, symbolic=lambda make: Call(FREE, 4, -1)),
    Row("triu_indices", triangles, **INDEX, symbolic=lambda make: Call(FREE, FREE, 1)),
)


@settings(max_examples=10)  # Each example compiles.
@given(st.integers(0, 7), st.integers(0, 7), st.integers(-8, 8), st.sampled_from(["tril", "triu"]))
def test_any_triangle(row, col, offset, side):
    name = f"{side}_indices"
    check_call(getattr(ops, name), getattr(torch, name), Call(row, col, offset))


def test_a_corner_of_a_huge_matrix_needs_no_mask():
    n = 2**31 - 1
    check_call(ops.tril_indices, torch.tril_indices, Call(n, n, 3 - n))
    assert ops.triu_indices(n, n, n - 2).tolist() == [[0, 0, 1], [n - 2, n - 1, n - 1]]
    assert_refused(ops.triu_indices, 1, 2**31, 2**31, match="col must be in")
    assert_refused(ops.tril_indices, 10**5, 10**5, match="5000050000 elements")


@pytest.mark.optimised
def test_triangle_past_the_integers_of_float32():
    check_call(ops.tril_indices, torch.tril_indices, Call(6000, 6000, dtype=torch.int32))


def test_out_forms_take_any_dtype_that_the_op_does():
    assert_matches(ops.eye_out(jnp.ones(1, bool), 2), torch.eye(2, dtype=torch.bool))
    with jax.enable_x64(True):
        result = ops.triu_indices_out(np.zeros(0, np.int32), 2, 2, 1)
        assert_matches(result, torch.triu_indices(2, 2, 1, dtype=torch.int32))
    assert_refused(ops.tril_indices_out, jnp.zeros(0), 2, 2, match="float32")
