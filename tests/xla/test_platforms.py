"""What pays only on CPU is absent from the code that is lowered for GPU and TPU."""

import re

import jax
import jax.numpy as jnp
import pytest
from jax import lax

from jaxnative import ops

LONG = jax.ShapeDtypeStruct((2**16 + 1,), jnp.float32)
# These compute nothing: a choice by platform leaves a case with one branch, which XLA removes.
PLUMBING = {"broadcast_in_dim", "case", "constant", "convert", "return"}
PLAIN = "acos acosh asin asinh atan atanh cos erf exp expm1 log log1p sin sqrt tan tanh".split()

accelerators = pytest.mark.parametrize("platform", ["cuda", "tpu"])


def operations(function, platform):
    text = jax.jit(function).trace(LONG).lower(lowering_platforms=(platform,)).as_text()
    return [
        name for name in re.findall(r"\b(?:stablehlo|chlo)\.(\w+)", text) if name not in PLUMBING
    ]


@accelerators
@pytest.mark.parametrize("name", PLAIN)
def test_an_elementary_function_is_xlas_own(name, platform):
    assert operations(getattr(ops, name), platform) == operations(getattr(lax, name), platform)


@accelerators
@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: ops.add(x, 2.0), ["add"]),
        (lambda x: ops.lt(x, 2.0), ["compare"]),
        (lambda x: ops.atan2(x, x), ["atan2"]),
        (lambda x: ops.fmod(x, 3.0), ["remainder"]),
        (lambda x: ops.pow(x, x), ["power"]),
        (ops.exp2, ["power"]),
        (ops.rsqrt, ["sqrt", "divide"]),
    ],
)
def test_arithmetic_on_a_long_array_is_plain(function, expected, platform):
    assert operations(function, platform) == expected


@accelerators
@pytest.mark.parametrize(
    ("name", "core"), [("lgamma", "lgamma"), ("log2", "log"), ("log10", "log")]
)
def test_exact_values_cost_only_a_few_operations(name, core, platform):
    lowered = operations(getattr(ops, name), platform)
    assert core in lowered
    assert len(lowered) <= 7


def test_the_cpu_does_get_its_own_code():
    assert "exponential" not in operations(ops.exp, "cpu")
    assert "bitcast_convert" in operations(lambda x: ops.add(x, 2.0), "cpu")
