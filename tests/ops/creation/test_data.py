"""Arrays from Python's data, against PyTorch."""

import jax
import jax.numpy as jnp
import numpy as np
import torch

from jaxnative import ops
from tests.harness import (
    FREE,
    Call,
    Row,
    assert_matches,
    assert_refused,
    suite,
)


def data(make):
    yield Call([make(), 2, make()])
    for values in (1.5, True, [[1, 2], [3, 4]], (True, 2), [1, 0.5], [1j, 2], [], [[]], range(3)):
        yield Call(values)
    yield Call([-1.9, 2**24 + 1.0], dtype=torch.int32)
    yield Call([2**40, 1e300], dtype=torch.float32)
    yield Call([0, 2], dtype=torch.bool)
    yield Call(make(2, 3), dtype=torch.int8)
    yield Call([make(dtype=torch.float16), make(dtype=torch.int8)])
    for values in ([[1], [2, 3]], [1, [2]], "12", ["1"], [2**70]):
        yield Call(values)
    yield Call([300], dtype=torch.uint8)
    yield Call([1j], dtype=torch.float32)


def after_a_model(make):
    yield Call(make(2), [1, 2.5])
    yield Call(make(2), make(3), dtype=torch.int8)


FIELDS = {"differentiable": False, "symbolic": lambda make: Call(make(FREE))}

TestData = suite(
    Row("tensor", data, dtypes=(torch.float32,), **FIELDS),
    Row("as_tensor", lambda make: [Call(make(2, 3)), Call([0.1, 2])], dtypes=(torch.float64,)),
    Row(
        "new_tensor",
        after_a_model,
        torch.Tensor.new_tensor,
        (torch.float32, torch.int8),
        differentiable=False,
    ),
)


def test_numpy_keeps_its_dtype_and_is_copied():
    source = np.zeros(1024, np.float32)
    array = ops.as_tensor(source)
    source += 1
    assert not array.any()
    with jax.enable_x64(True):
        for values in (np.float64([0.1]), [np.float64(0.1), 2], [np.int8([1]), np.int8([2])]):
            assert_matches(ops.tensor(values), torch.tensor(np.array(values)))


def test_what_needs_x64_or_is_no_number_is_refused():
    for values in ([2**31], np.array([2**31]), np.array([1e300])):
        assert_refused(ops.tensor, values, match="does not fit")
    for values in (None, [1, None], {"a": 1}, torch.ones(2), [jnp.ones(2), 1]):
        assert_refused(ops.tensor, values)


def test_only_as_tensor_passes_a_gradient():
    assert jax.grad(lambda x: ops.as_tensor([x, 1, x]).sum())(1.0) == 2
    assert jax.grad(lambda x: ops.tensor([x, 1, x]).sum())(1.0) == 0
