"""The ops with which PyTorch tests itself."""

import itertools

import jax
import numpy as np
import pytest
import torch

from jaxnative import interop, ops
from tests.harness import Call, Row, assert_matches, assert_refused, check_gradient, suite
from tests.ops.shape.samples import aten, like

pytestmark = pytest.mark.filterwarnings("ignore:Warn from backward", "ignore:`torch.jit.script`")
SOME_DTYPES = (torch.int32, torch.bfloat16, torch.float32)


def copies(make):
    return [Call(make(2, 3)), Call(make()), Call(make(0, 2))]


def flags(make):
    return [Call(make(2, 3), False, True, arg3=False), Call(make(2, 3))]


def int_addends(make):
    lists = ([3, -4], None, [1, 2, 3], [2**32 + 1, 2**31], [1], 5, [0.5, 1])
    return [*(Call(make(2), addends) for addends in lists), Call(make(2, 2), [1, 2])]


def float_addends(make):
    lists = ([0.5, -4.0], None, [1, 2.5, float("nan")], [1.0], 5.0)
    return [*(Call(make(2), addends) for addends in lists), Call(make(0), [])]


def row(name, samples, dtypes=SOME_DTYPES, **options):
    return Row(name, samples, getattr(aten, name), dtypes, **options)


TestDiagnostics = suite(
    # PyTorch gives this one no gradient, so the reference for that is a copy's.
    Row("_foobar", flags, like(torch.clone, aten._foobar), SOME_DTYPES),
    row("_test_warn_in_autograd", copies),
    row("_test_autograd_multiple_dispatch_view_copy", copies),
    # These have no gradient in PyTorch, or one that is not the transpose of their jvp.
    row("_test_autograd_multiple_dispatch", copies, differentiable=False),
    row("_test_optional_floatlist", float_addends, differentiable=False),
    row("_test_optional_intlist", int_addends, (torch.int32, torch.int16), differentiable=False),
    row("_test_optional_filled_intlist", int_addends, (torch.int32,), differentiable=False),
)


def test_multiple_dispatch_adds_one_in_reverse_mode_only():
    op, oracle = ops._test_autograd_multiple_dispatch, aten._test_autograd_multiple_dispatch
    x = torch.arange(6.0).reshape(2, 3)
    check_gradient(op, oracle, Call(x))
    array = interop.from_torch(x)
    assert_matches(jax.jvp(op, (array,), (array,)), torch.func.jvp(oracle, (x,), (x,)))
    mapped = jax.jit(jax.grad(lambda x: jax.vmap(op)(x).sum()))(array)
    np.testing.assert_array_equal(mapped, np.full((2, 3), 2))


def stored_in_each_way():
    dense = torch.eye(2)
    sparse = [dense.to_sparse(), dense.to_sparse_csr(), dense.to_sparse_csc()]
    return [dense, torch.arange(3), *sparse, torch.nested.nested_tensor(list(dense))]


def test_shallow_copy_types_agree_with_pytorch():
    for pair in itertools.product(stored_in_each_way(), repeat=2):
        result = ops._has_compatible_shallow_copy_type(*interop.from_torch(pair))
        assert result is torch._has_compatible_shallow_copy_type(*pair)


@pytest.mark.parametrize("other", [1.0, None, [np.ones(2)]])
def test_shallow_copy_type_needs_tensors(other):
    assert_refused(ops.has_compatible_shallow_copy_type, np.ones(2), other, match="from_ must be")
