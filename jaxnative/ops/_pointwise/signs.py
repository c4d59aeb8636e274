"""Signs and steps."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array

from jaxnative._core.derivatives import with_derivatives
from jaxnative._core.dtypes import Kind, check_kind, check_same_dtype
from jaxnative._core.op import needs_arrays, op
from jaxnative._core.promotion import Promotion, pointwise, promote
from jaxnative._core.types import Tensor
from jaxnative._kernels.math import elementary


@pointwise()
def sgn(input: Tensor) -> Array:
    """``input / |input|``, and 0 at 0. For real input it is ``sign``.

    >>> ops.sgn(jnp.array([2j, 0]))
    Array([0.+1.j, 0.+0.j], dtype=complex64)
    """
    return input if input.dtype == jnp.bool_ else elementary.sign(input)


@op
def sign(input: Tensor) -> Array:
    """-1, 0 or 1 for each real element. NaN gives 0.

    >>> ops.sign(jnp.array([-2.0, jnp.nan, 3.0]))
    Array([-1.,  0.,  1.], dtype=float32)
    """
    check_kind(Kind.ORDERED, input=input)
    return sgn(input)


@op
def signbit(input: Tensor) -> Array:
    """Whether each element's sign bit is set, as it is for -0.

    >>> ops.signbit(jnp.array([-0.0, 0.0]))
    Array([ True, False], dtype=bool)
    """
    check_kind(Kind.ORDERED, input=input)
    return jnp.signbit(input)


_copysign = with_derivatives(
    jnp.copysign, lambda t, y, x, model: t * (elementary.sign(x) * elementary.sign(y)), None
)


@needs_arrays("input")
@pointwise(Promotion.TO_FLOAT, Kind.ORDERED)
def copysign(input: Tensor, other: Tensor) -> Array:
    """The magnitude of ``input`` with the sign bit of ``other``. The gradient at 0 is 0.

    >>> ops.copysign(jnp.array([1, -2]), -0.0)
    Array([-1., -2.], dtype=float32)
    """
    return _copysign(input, other)


@needs_arrays("input", "values")
@op
def heaviside(input: Tensor, values: Tensor) -> Array:
    """1 where ``input`` is positive, ``values`` where it is 0, and 0 elsewhere, at NaN too.

    >>> ops.heaviside(jnp.array([-1.0, 0.0, 2.0]), jnp.array(0.5))
    Array([0. , 0.5, 1. ], dtype=float32)
    """
    check_kind(Kind.ORDERED, input=input)
    check_same_dtype(input=input, values=values)
    (x, at_zero), dtype = promote(input=input, values=values)
    return jnp.where(x == 0, at_zero, x > 0).astype(dtype)
