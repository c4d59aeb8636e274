"""Window functions. A periodic window is a symmetric one of one more point, without its last."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias, Unpack

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from jaxnative._core.compilation import compiled
from jaxnative._core.dtypes import DEFAULT_FLOAT, DType, Kind, check_kind, compute_dtype
from jaxnative._core.op import op
from jaxnative._core.options import Options, as_length, create_with, dtype_or
from jaxnative._core.types import Scalar, Static, Tree
from jaxnative._kernels.math import elementary
from jaxnative._xla.arithmetic import exact_quotient
from jaxnative.ops._creation.numbers import number_as

Profile: TypeAlias = Callable[..., Array]
"""Is called as ``profile(offsets, reach, **parameters)``, with each point's offset from the middle
and the offset of the ends. A window of one point has a reach of 0."""

BLACKMAN = (0.42, 0.5, 0.08)


@op(jit=False)
def hann_window(
    window_length: int,
    periodic: bool = True,
    *,
    dtype: DTypeLike | None = None,
    **options: Unpack[Options],
) -> Array:
    """A raised cosine from 0 to 1. A ``periodic`` one, for ``stft``, lacks the closing 0.

    >>> ops.hann_window(4).round(3)
    Array([0. , 0.5, 1. , 0.5], dtype=float32)
    """
    return hamming_window(window_length, periodic, 0.5, 0.5, dtype=dtype, **options)


@op(jit=False)
def hamming_window(
    window_length: int,
    periodic: bool = True,
    alpha: Scalar = 0.54,
    beta: Scalar = 0.46,
    *,
    dtype: DTypeLike | None = None,
    **options: Unpack[Options],
) -> Array:
    """``alpha - beta * cos(angle)`` over a turn, which a ``periodic`` window stops short of.

    >>> ops.hamming_window(3, periodic=False)
    Array([0.08..., 1. , 0.08...], dtype=float32)
    """
    length = as_length(window_length, "window_length")
    return make_window(cosine_sum, length, periodic, dtype, options, a=(alpha, beta))


@op(jit=False)
def blackman_window(
    window_length: int,
    periodic: bool = True,
    *,
    dtype: DTypeLike | None = None,
    **options: Unpack[Options],
) -> Array:
    """Blackman's sum of three cosines. A ``periodic`` one lacks the closing 0.

    >>> ops.blackman_window(4)[1:].round(3)
    Array([0.34, 1.  , 0.34], dtype=float32)
    """
    length = as_length(window_length, "window_length")
    return make_window(cosine_sum, length, periodic, dtype, options, a=BLACKMAN)


@op(jit=False)
def bartlett_window(
    window_length: int,
    periodic: bool = True,
    *,
    dtype: DTypeLike | None = None,
    **options: Unpack[Options],
) -> Array:
    """A triangle from 0 to 1 and back. A ``periodic`` one lacks the closing 0.

    >>> ops.bartlett_window(4)
    Array([0. , 0.5, 1. , 0.5], dtype=float32)
    """
    return make_window(
        triangle, as_length(window_length, "window_length"), periodic, dtype, options
    )


@op(jit=False)
def kaiser_window(
    window_length: int,
    periodic: bool = True,
    beta: Scalar = 12.0,
    *,
    dtype: DTypeLike | None = None,
    **options: Unpack[Options],
) -> Array:
    """Kaiser's window, which a larger ``beta`` narrows. A ``periodic`` one lacks the last point.

    >>> ops.kaiser_window(3, False, beta=1.0).round(3)
    Array([0.79, 1.  , 0.79], dtype=float32)
    """
    length = as_length(window_length, "window_length")
    return make_window(kaiser_curve, length, periodic, dtype, options, beta=beta)


def make_window(
    profile: Profile,
    length: int,
    periodic: bool,
    dtype: DTypeLike | None,
    options: Options,
    **parameters: Tree,
) -> Array:
    """Each of the ``parameters`` is a scalar, or a tuple of them."""
    target = dtype_or(DEFAULT_FLOAT, dtype)
    check_kind(Kind.FLOAT, dtype=target)

    def cast(name: str, value: Tree) -> Tree:
        if isinstance(value, tuple):
            return [number_as(name, item, compute_dtype(target)) for item in value]
        return number_as(name, value, compute_dtype(target))

    numbers = {name: cast(name, value) for name, value in parameters.items()}
    return create_with(options, lambda: _window(numbers, profile, length, periodic, target))


@compiled
def _window(
    parameters: Tree, profile: Static[Profile], length: int, periodic: bool, dtype: DType
) -> Array:
    points = jnp.asarray(length, compute_dtype(dtype))
    reach = jnp.where(points > 1, points - (not periodic), 0) / 2
    return profile(lax.iota(points.dtype, length) - reach, reach, **parameters).astype(dtype)


def cosine_sum(offsets: Array, reach: Array, a: Sequence[Array]) -> Array:
    angles = math.pi * _positions(offsets, reach)
    total = jnp.broadcast_to(a[0], offsets.shape)
    for harmonic, weight in enumerate(a[1:], 1):
        total += weight * elementary.cos(harmonic * angles)
    return jnp.where(reach == 0, 1, total)


def triangle(offsets: Array, reach: Array) -> Array:
    return 1 - _positions(offsets, reach)


def kaiser_curve(offsets: Array, reach: Array, beta: Array) -> Array:
    """The Kaiser window, from exponentially scaled Bessel functions, which do not overflow."""
    beta, x = jnp.abs(beta), _positions(offsets, reach)
    height = jnp.sqrt((1 - x) * (1 + x))
    ratio = lax.bessel_i0e(beta * height) / lax.bessel_i0e(beta)
    return ratio * jnp.exp(-beta * (x * x / (1 + height)))


def _positions(offsets: Array, reach: Array) -> Array:
    """From 0 in the middle to exactly 1 at the ends."""
    return exact_quotient(jnp.abs(offsets), jnp.maximum(reach, 0.5))
