"""Powers."""

from __future__ import annotations

from typing import TypeGuard

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxnative._core.compilation import compiled
from jaxnative._core.dims import check_shape
from jaxnative._core.dtypes import Kind, canonical, kind_of
from jaxnative._core.op import needs_arrays, op
from jaxnative._core.promotion import check_fits, is_number, promote, result_type
from jaxnative._core.types import Static, Tensor
from jaxnative._core.value_checks import require_or_mark
from jaxnative._kernels.math import elementary
from jaxnative._kernels.math.power import integer_power, inverse_root, power
from jaxnative._xla.invariants import hoist_scalars

# Each of these compiles a program of its own, many times faster than a general power.
_COMMON_EXPONENTS = frozenset({-2, -1, -0.5, 0, 0.5, 1, 2, 3})


def _is_common(exponent: object) -> TypeGuard[float]:
    return type(exponent) in (int, float) and exponent in _COMMON_EXPONENTS


@needs_arrays()
@op(jit=False)
def pow(input: Tensor, exponent: Tensor) -> Array:
    """``input ** exponent``. Either may be a number.

    Integers to the power of a negative number are refused. With an array of exponents, the result
    is rounded toward zero.

    >>> ops.pow(jnp.array([1, 2, 3]), 2)
    Array([1, 4, 9], dtype=int32)
    """
    return _common_pow(input, exponent) if _is_common(exponent) else _pow(input, exponent)


@compiled(name="pow")
def _common_pow(input: Tensor, exponent: Static[float]) -> Array:
    (base, _), dtype = promote(input=input, exponent=exponent)
    if kind_of(dtype) == Kind.INTEGER and exponent < 0:
        return _pow(input, exponent)
    if exponent % 1 == 0:
        return lax.integer_pow(base, int(exponent)).astype(dtype)
    # In float16 alone PyTorch uses pow and not a root, which differ at -0 and -inf.
    if dtype == jnp.float16:
        return _pow(input, exponent)
    return (elementary.sqrt(base) if exponent > 0 else inverse_root(base)).astype(dtype)


@compiled(name="pow")
def _pow(input: Tensor, exponent: Tensor) -> Array:
    (a, b), dtype = promote(input=input, exponent=exponent)
    if kind_of(dtype) == Kind.BOOL:
        return a | ~b
    if kind_of(dtype) == Kind.INTEGER:
        if is_number(exponent):
            message = "exponent must not be negative for integers, got {value}"
            require_or_mark(exponent >= 0, message, value=exponent)
            check_fits("exponent", exponent, dtype)
        whole: Array = integer_power(a, b)
        return whole
    result: Array = power(a, b)
    # A number must give the same answer whether or not it is traced.
    if is_number(exponent) and kind_of(dtype) == Kind.COMPLEX:
        result = jnp.where(b == 0, 1, result)
    elif is_number(exponent) and dtype != jnp.float16:
        root_factor = jnp.where(a == -jnp.inf, jnp.nan, jnp.where(jnp.signbit(a), -1, 1))
        [is_root] = hoist_scalars(a.shape, jnp.abs(b) == 0.5)
        result = result * jnp.where(is_root, root_factor, 1).astype(result.dtype)
    return result.astype(dtype)


@op
def square(input: Tensor) -> Array:
    """``input ** 2``.

    >>> ops.square(jnp.array([-3, 4]))
    Array([ 9, 16], dtype=int32)
    """
    return _common_pow(input, 2)


@needs_arrays()
@op(jit=False)
def float_power(input: Tensor, exponent: Tensor) -> Array:
    """``input ** exponent`` in float64 or complex128, or in their 32-bit forms with x64 off.

    >>> ops.float_power(jnp.array([2, 4]), -1)
    Array([0.5 , 0.25], dtype=float32)
    """
    if _is_common(exponent):
        return _common_float_power(input, exponent)
    return _float_power(input, exponent)


@needs_arrays("input")
@op(jit=False)
def float_power_(input: Tensor, exponent: Tensor) -> Array:
    """Like ``float_power``, for an ``input`` that already has the result's dtype and shape.

    >>> ops.float_power_(jnp.array([2.0, 4.0]), -1)
    Array([0.5 , 0.25], dtype=float32)
    """
    result = float_power(input, exponent)
    if canonical(input.dtype) != result.dtype:
        raise TypeError(f"input must be {result.dtype}, as the result is, got {input.dtype}")
    check_shape(result.shape, input=input)
    return result


def _widest(*operands: Tensor) -> np.dtype[np.generic]:
    is_complex = kind_of(result_type(*operands)) == Kind.COMPLEX
    return canonical(np.complex128 if is_complex else np.float64)


@compiled(name="float_power")
def _common_float_power(input: Tensor, exponent: Static[float]) -> Array:
    return _common_pow(input.astype(_widest(input)), exponent)


@compiled(name="float_power")
def _float_power(input: Tensor, exponent: Tensor) -> Array:
    dtype = _widest(input, exponent)
    return _pow(input.astype(dtype), exponent if is_number(exponent) else exponent.astype(dtype))
