"""Products of matrices and vectors against PyTorch."""

import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from jaxnative import ops
from jaxnative.nn import functional as F
from tests.harness import (
    Call,
    Maker,
    OpInfo,
    Row,
    assert_refused,
    check_call,
    check_gradient,
    suite,
)
from tests.ops.linalg.sums import SUMS

SINGLE = (torch.float32,)


def misfits(make):
    yield Call(make(3, 1, 2, 4), make(2, 4, 3))
    yield Call(make(2, 3), make(2, 3))
    yield Call(make(2, 1, 1), make(3, 1, 1))
    yield Call(make(), make(1))
    yield Call(make(2), make(2, dtype=torch.float16))


def addends(make):
    a, b = make(2, 3), make(3, 4)
    yield Call(make(2, 4), a, b, beta=0.5, alpha=-2)
    yield Call(make.of([math.nan, math.inf, -math.inf, 1]), a, b, beta=0)
    yield Call(make(2, 4), make(2, 0), make(0, 4), beta=3)
    yield Call(make(1, 2, 4), a, b)
    yield Call(make(3), a, b)
    yield Call(make(4, dtype=torch.float16), a, b)


def outer_addends(make):
    yield Call(make(2, 3), make(2), make(3), alpha=2)
    yield Call(make(3, dtype=torch.int8), make(2, dtype=torch.int32), make(3, dtype=torch.int8))
    yield Call(*(make(2, dtype=torch.int32) for _ in range(3)), alpha=0.5)


TestProducts = suite(
    Row("matmul", misfits, dtypes=SINGLE, **SUMS),
    Row("matmul", adapter=lambda op, a, b: op(b, a), opinfo="__rmatmul__", **SUMS),
    *(Row(name, **SUMS) for name in ("mm", "mv", "dot", "vdot", "addbmm", "baddbmm", "addmv")),
    Row("bmm", opinfo=OpInfo("bmm", "bmm.triton_optimized"), **SUMS),
    Row("addmm", addends, dtypes=SINGLE, **SUMS),
    Row("addr", outer_addends, dtypes=SINGLE, **SUMS),
)

HALF_PRODUCTS = {
    "matmul": lambda x: ops.matmul(x, x[0]),
    "mm": lambda x: ops.mm(x[0], x[1], jnp.float32),
    "bmm": lambda x: ops.bmm(x, x),
    "mv": lambda x: ops.mv(x[0], x[0, 0]),
    "dot": lambda x: ops.dot(x[0, 0], x[0, 1]),
    "vdot": lambda x: ops.vdot(x[0, 0], x[0, 1]),
    "inner": lambda x: ops.inner(x, x),
    "addmm": lambda x: ops.addmm(x[0], x[1], x[2], alpha=2),
    "baddbmm": lambda x: ops.baddbmm(x, x, x),
    "addbmm": lambda x: ops.addbmm(x[0], x, x),
    "addmv": lambda x: ops.addmv(x[0, 0], x[1], x[0, 1]),
    "tensordot": lambda x: ops.tensordot(x, x),
    "trilinear": lambda x: ops.trilinear(x[0], x, x[1], [1, 3], [0], [1, 2], [2, 3]),
    "einsum": lambda x: ops.einsum("ij,jk,kl", *x[:3]),
    "grouped_mm": lambda x: F.grouped_mm(x[0], x, offs=np.arange(4)),
    "linear_cross_entropy": lambda x: F.linear_cross_entropy(x[0], x[1], np.arange(4)),
}


def lowered_products(function, platform):
    """The element types of each product's operands and result."""
    traced = jax.jit(function).trace(jax.ShapeDtypeStruct((4, 4, 4), jnp.bfloat16))
    lines = traced.lower(lowering_platforms=(platform,)).as_text().splitlines()
    return {tuple(re.findall(r"(b?f\d+)>", line)) for line in lines if "dot_general" in line}


@pytest.mark.parametrize("name", HALF_PRODUCTS)
def test_accelerators_multiply_half_precision_operands(name):
    function = HALF_PRODUCTS[name]
    for platform in ("cuda", "tpu"):
        assert lowered_products(function, platform) == {("bf16", "bf16", "f32")}
    backward = lowered_products(jax.grad(lambda x: function(x).sum()), "cuda")
    assert {types[:2] for types in backward} == {("bf16", "bf16")}


def test_the_accelerators_products_have_the_cpus_values_and_gradients(request):
    x = jnp.asarray(np.random.default_rng(0).integers(-1, 2, (4, 4, 4)), jnp.bfloat16)
    functions = [HALF_PRODUCTS[name] for name in ("matmul", "addmm", "einsum")]

    def results():
        return jax.jit(jax.value_and_grad(lambda x: sum(f(x).sum() for f in functions)))(x)

    expected = results()
    request.getfixturevalue("default_platform_branch")
    jax.tree.map(np.testing.assert_array_equal, results(), expected)


def test_half_precision_is_rounded_after_scaling_or_not_at_all():
    a = jnp.full((1, 2), 300, jnp.float16)
    assert ops.addmm(a[:, :1], a, a.T, beta=0, alpha=0.01) == 1800
    assert ops.mm(a, a.T, jnp.float32) == 180_000
    assert_refused(ops.mm, a, a.T, jnp.bfloat16, match="out_dtype")


def test_beta_has_a_gradient_at_zero():
    a = jnp.full((1, 1), 3.0)
    assert jax.grad(lambda beta: ops.addmm(a, a, a, beta=beta).sum())(0.0) == 3


@pytest.mark.parametrize("dtype", [torch.int8, torch.bfloat16, torch.float32, torch.complex64])
def test_many_tiny_matrices(dtype):
    make = Maker(dtype)
    call = Call(make(2, 1, 16, 5, 4), make(2, 16, 4, 7))
    check_call(
        ops.matmul, torch.matmul, call, tolerance=SUMS["tolerance"].get(dtype), signed_zeros=False
    )
    if dtype == torch.float32:
        check_gradient(ops.matmul, torch.matmul, call, tolerance=SUMS["tolerance"][dtype])


@pytest.mark.parametrize("name", ["mm", "bmm", "mv", "dot"])
def test_only_matmul_takes_any_rank(name):
    make = Maker(torch.float32)
    check_call(getattr(ops, name), getattr(torch, name), Call(make(1, 2, 2), make(2, 2, 2)))
