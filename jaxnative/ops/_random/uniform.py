"""Uniform draws of floats."""

from __future__ import annotations

from typing import Unpack

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxnative._core.dtypes import DType, Kind, real_dtype
from jaxnative._core.op import op
from jaxnative._core.options import Options, create_with, read_size
from jaxnative._core.types import Dims, Scalar
from jaxnative._core.value_checks import require
from jaxnative._kernels.math.rounding import inner_bounds
from jaxnative._kernels.random import variates
from jaxnative._xla.invariants import hoist_scalars
from jaxnative.ops._random.templates import (
    Shape,
    Template,
    by_parts,
    fill,
    read_template,
    real_scalars,
)


@op(jit=False)
def uniform(
    key: Array,
    input: Template,
    from_: Scalar = 0.0,
    to: Scalar = 1.0,
    *,
    dtype: DTypeLike | None = None,
) -> Array:
    """Uniform draws in ``[from_, to)``, with the shape and dtype of ``input``.

    ``input`` may also be a ``ShapeDtypeStruct`` or a shape. ``to`` is never drawn, in any dtype,
    unless it equals ``from_``. The two parts of a complex draw are independent.

    >>> draws = ops.uniform(jax.random.key(0), (10_000,), -1, 1, dtype=jnp.bfloat16)
    >>> float(draws.min()), float(draws.max())
    (-1.0, 0.99609375)
    """
    return fill(key, read_template(input, dtype, Kind.INEXACT), draw_uniform, from_=from_, to=to)


def draw_uniform(key: Array, shape: Shape, dtype: DType, from_: Scalar, to: Scalar) -> Array:
    part = real_dtype(dtype)
    low, high = real_scalars(dtype, from_=from_, to=to)
    largest = float(jnp.finfo(part).max)
    valid = (low <= high) & (low >= -largest) & (high <= largest) & (high - low <= largest)
    message = f"the bounds must be in order, and they and their gap fit {part}, got [{{a}}, {{b}})"
    require(valid, message, a=low, b=high)
    width = jnp.where(valid, high - low, jnp.nan)
    low, width, least, greatest = hoist_scalars(shape, low, width, *inner_bounds(low, high, part))

    def draw(word: Array) -> Array:
        return jnp.clip(low + variates.unit(word) * width, least, greatest).astype(part)

    return by_parts(draw, key, shape, dtype)


@op(jit=False, dtype_from_out=True)
def rand(
    key: Array,
    *sizes: Dims,
    size: Dims | None = None,
    dtype: DTypeLike | None = None,
    **options: Unpack[Options],
) -> Array:
    """Uniform draws in [0, 1), of a shape given as several ints or as one sequence.

    >>> draws = ops.rand(jax.random.key(0), 100, 100, dtype=jnp.bfloat16)
    >>> draws.shape, float(draws.max())
    ((100, 100), 0.99609375)
    """
    return rand_like(key, read_size(sizes, size), dtype=dtype, **options)


@op(jit=False)
def rand_like(
    key: Array, input: Template, *, dtype: DTypeLike | None = None, **options: Unpack[Options]
) -> Array:
    """Uniform draws in [0, 1), with the shape of ``input``, and by default its dtype and devices.

    >>> ops.rand_like(jax.random.key(0), jnp.zeros(2, jnp.float16)).dtype
    dtype('float16')
    """
    blank = read_template(input, dtype, Kind.INEXACT)
    return create_with(options, lambda: fill(key, blank, _draw_unit))


def _draw_unit(key: Array, shape: Shape, dtype: DType) -> Array:
    """With no bounds to check, an eager call need not wait for its result."""
    part = real_dtype(dtype)
    below_one = 1 - float(jnp.finfo(part).epsneg)
    return by_parts(
        lambda word: jnp.minimum(variates.unit(word), below_one).astype(part), key, shape, dtype
    )
