"""The copies that keep each element where it is, against PyTorch."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from jaxnative import ops
from tests.harness import (
    COMPLEX,
    Call,
    Row,
    assert_refused,
    suite,
)
from tests.ops.shape.samples import MOVED, aten, copies, like


def primals(make):
    return (Call(*call.args, 0) for call in copies(make))


def duals(make):
    return (Call(*call.args, make(*call.args[0].shape), 0) for call in copies(make))


def in_inference_mode(function):
    """PyTorch runs the copies of dual tensors nowhere else."""

    def reference(*args):
        with torch.inference_mode():
            return function(*(x.clone() if torch.is_tensor(x) else x for x in args))

    return like(torch.clone, reference)


TestCopies = suite(
    Row("clone", copies, dtypes=MOVED),
    Row("contiguous", copies, torch.Tensor.contiguous, MOVED),
    Row("alias", copies, aten.alias, MOVED),
    Row("alias_copy", copies, dtypes=MOVED),
    Row("detach", copies, dtypes=MOVED),
    Row("detach_copy", copies, like(torch.detach, torch.detach_copy), MOVED),
    Row("fw_primal_copy", primals, in_inference_mode(torch._fw_primal_copy), MOVED),
    Row("make_dual_copy", duals, in_inference_mode(torch._make_dual_copy), MOVED),
    Row("conj_copy", copies, like(torch.conj, torch._conj_copy), (*COMPLEX, torch.int32)),
    Row(
        "neg_view_copy",
        copies,
        like(torch.neg, torch._neg_view_copy),
        (*MOVED, torch.bool, torch.uint8, torch.complex64),
    ),
)


@pytest.mark.parametrize("value", [2**31, 2**40 + 1, 1e300])
def test_clone_never_wraps_a_64_bit_value(value):
    assert_refused(ops.clone, np.array([value]), match="does not fit")
    with jax.enable_x64(True):
        assert ops.clone(np.array([value])).item() == value


def test_clone_outlives_the_donation_of_its_input():
    x = jnp.arange(5000.0)
    copy = ops.clone(x)
    jax.jit(jnp.negative, donate_argnums=0)(x)
    assert x.is_deleted()
    np.testing.assert_array_equal(copy, np.arange(5000.0))


def test_memory_format_is_checked_and_has_no_effect():
    x = jnp.arange(24.0).reshape(1, 2, 3, 4)
    np.testing.assert_array_equal(ops.clone(x, memory_format="channels_last"), x)
    assert_refused(ops.clone, x, memory_format="last", match="memory_format.*'last'")
