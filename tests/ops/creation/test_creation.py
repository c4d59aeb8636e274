"""The ops that make new arrays, against PyTorch."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxnative import ops
from tests.harness import (
    Call,
    Maker,
    OpInfo,
    Row,
    assert_matches,
    assert_refused,
    check_call,
    suite,
)

LARGE = 5000
one_hot = torch.nn.functional.one_hot


def sizes(make):
    yield Call([2, 3])
    yield Call((), dtype=make.dtype, device="cpu", pin_memory=False)
    yield Call([2, -1])
    yield Call([2.0])


def loose_sizes(make):
    yield from sizes(make)
    yield Call(2, 0, dtype=make.dtype)
    yield Call(size=(2,), dtype=int)
    yield Call(2, size=(2,))
    yield Call()


def models(make):
    yield Call(make(2, 3))
    yield Call(make.special(), dtype=torch.int8)
    yield Call(make(0), device="cpu")
    yield Call(1.0)


def classes(make):
    yield Call(make(2, 3, low=0), 6)
    yield Call(make(LARGE, low=0), num_classes=5)
    yield Call(make(0), 2)
    for count in (0, -2, 2):
        yield Call(make.of([1, 2]), count)
    yield Call(torch.tensor([1.0]), 2)
    yield Call(torch.tensor([True]), 2)


def triangles(make):
    yield Call(4, 3)
    yield Call(3, 5, -1, dtype=torch.int32)
    yield Call(1500, 1400, 7)
    yield Call(2, 3, 2**40)
    yield Call(2, 3, -(2**40))
    yield Call(-1, 2)
    yield Call(2, 2, dtype=torch.float32)
    yield Call(2, 2, dtype=torch.int16)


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


def zero_tensor_reference(*args, **kwargs):
    return torch._efficientzerotensor(*args, **kwargs).clone()


SOME = (torch.float32, torch.bool, torch.complex128)
INDEX = {"dtypes": (torch.int64,), "differentiable": False}

ONE_HOT = OpInfo(
    "nn.functional.one_hot",
    adapter=lambda op, input, num_classes, **size: op(
        input, **size or {"num_classes": num_classes}
    ),
    sizing=lambda call, expected: (
        {"size": expected.shape[-1]} if call.kwargs["num_classes"] < 0 else {}
    ),
)

TestCreation = suite(
    Row("zeros", loose_sizes, dtypes=SOME, differentiable=False),
    Row("efficientzerotensor", sizes, zero_tensor_reference, SOME, differentiable=False),
    Row("zeros_like", models, dtypes=SOME),
    Row("one_hot", classes, one_hot, **INDEX, opinfo=ONE_HOT),
    Row("tril_indices", triangles, **INDEX),
    Row("triu_indices", triangles, **INDEX),
    Row(
        "vander",
        bases,
        vander_reference,
        (torch.float32, torch.bfloat16, torch.complex128, torch.int64, torch.uint8, torch.bool),
    ),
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


def test_triangle_past_the_integers_of_float32():
    check_call(ops.tril_indices, torch.tril_indices, Call(6000, 6000, dtype=torch.int32))


def test_out_forms_take_any_dtype_that_the_op_does():
    assert_matches(ops.zeros_out(jnp.ones(1, bool), [2]), torch.zeros(2, dtype=torch.bool))
    with jax.enable_x64(True):
        result = ops.triu_indices_out(np.zeros(0, np.int32), 2, 2, 1)
        assert_matches(result, torch.triu_indices(2, 2, 1, dtype=torch.int32))
    assert_refused(ops.tril_indices_out, jnp.zeros(0), 2, 2, match="float32")


@pytest.mark.parametrize(
    "option", [{"device": "abacus"}, {"device": "cpu:99"}, {"layout": "csr"}, {"dtype": "word"}]
)
def test_bad_options_are_named(option):
    [(name, value)] = option.items()
    assert_refused(ops.zeros, 2, match=f"{name}.*{value}", **option)


def test_new_arrays_lie_where_they_are_asked_for():
    program = """
import jax, jax.numpy as jnp
from jaxnative import ops
second = jax.devices()[1]
for result in (ops.zeros(2, device="cpu:1"), ops.tril_indices(2, 2, device=second)):
    assert result.devices() == {second}
mesh = jax.sharding.Mesh(jax.devices(), ["x"])
x = jax.device_put(jnp.ones(4), jax.NamedSharding(mesh, jax.P("x")))
assert ops.zeros_like(x).sharding == x.sharding
assert ops.zeros_like(x, device=second).devices() == {second}
"""
    devices = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    subprocess.run([sys.executable, "-c", program], check=True, env=os.environ | devices)


@pytest.mark.parametrize("values", [[2, 0], 1, [], [-1, 2], [-3], list(range(300))])
def test_one_hot_counts_the_classes_when_eager(values):
    check_call(ops.one_hot, one_hot, Call(torch.tensor(values, dtype=torch.int64)))


@pytest.mark.parametrize("bad", [3, -1])
@pytest.mark.parametrize("length", [2, LARGE])
def test_one_hot_out_of_range(bad, length):
    x = np.array([1] * (length - 1) + [bad])
    assert_refused(ops.one_hot, x, 3, match=f"got {bad}")
    rows = jax.jit(lambda x: ops.one_hot(x, 3))(x)
    assert rows.tolist() == [[0, 1, 0]] * (length - 1) + [[0, 0, 0]]


def test_one_hot_under_a_transform_takes_size():
    x = jnp.array([1, 0])
    with pytest.raises(ValueError, match=r"one_hot: .*num_classes= or size="):
        jax.jit(ops.one_hot)(x)
    padded = jax.jit(lambda x: ops.one_hot(x, size=3, fill_value=-1))
    assert padded(x).tolist() == [[0, 1, -1], [1, 0, -1]]
    assert padded(jnp.array([3, 0])).tolist() == [[0, 0, 0], [1, 0, 0]]
    assert jax.jit(lambda: ops.one_hot(x))().tolist() == [[0, 1], [1, 0]]
    assert_refused(ops.one_hot, x, 2, size=2, match="one of num_classes and size")


def test_one_hot_has_more_classes_than_a_narrow_dtype_holds():
    result = ops.one_hot(np.uint8([255, 0]), 300)
    assert_matches(result, one_hot(torch.tensor([255, 0]), 300))


def test_vander_has_second_derivatives_at_zero():
    hessian = jax.jit(jax.hessian(lambda x: ops.vander(x, 4).sum()))(jnp.array([0.0, 2.0]))
    np.testing.assert_array_equal(hessian, np.diag([2.0, 14.0]))


def test_vander_of_many_elements():
    check_call(ops.vander, torch.vander, Call(Maker(torch.float32)(LARGE), 32))
