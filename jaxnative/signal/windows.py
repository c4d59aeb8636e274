"""``torch.signal.windows``: windows of ``M`` points.

With ``sym=False`` a window is periodic, as ``stft`` wants it: one point longer, without its last.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Unpack

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxnative._core.op import op
from jaxnative._core.options import Options, as_length
from jaxnative._core.types import Scalar
from jaxnative._core.value_checks import require
from jaxnative._kernels.math import elementary
from jaxnative.ops._random.templates import require_positive
from jaxnative.ops._signal.windows import BLACKMAN, cosine_sum, kaiser_curve, make_window, triangle

__all__ = [
    "bartlett",
    "blackman",
    "cosine",
    "exponential",
    "gaussian",
    "general_cosine",
    "general_hamming",
    "hamming",
    "hann",
    "kaiser",
    "nuttall",
]

_NUTTALL = (0.3635819, 0.4891775, 0.1365995, 0.0106411)


@op(jit=False)
def general_cosine(
    M: int,
    *,
    a: Iterable[Scalar],
    sym: bool = True,
    dtype: DTypeLike | None = None,
    **options: Unpack[Options],
) -> Array:
    """The sum over ``k`` of ``(-1)**k * a[k] * cos(k * angle)``, as the angle makes one turn.

    >>> jaxnative.signal.windows.general_cosine(3, a=[0.75, 0.25]).round(3)
    Array([0.5, 1. , 0.5], dtype=float32)
    """
    if not isinstance(a, Iterable) or not (weights := tuple(a)):
        raise ValueError(f"a must be a sequence of one number or more, got {a!r}")
    return make_window(cosine_sum, as_length(M, "M"), not sym, dtype, options, a=weights)


@op(jit=False)
def general_hamming(
    M: int,
    *,
    alpha: Scalar = 0.54,
    sym: bool = True,
    dtype: DTypeLike | None = None,
    **options: Unpack[Options],
) -> Array:
    """``alpha - (1 - alpha) * cos(angle)``, as the angle makes one turn.

    >>> jaxnative.signal.windows.general_hamming(3, alpha=0.75).round(3)
    Array([0.5, 1. , 0.5], dtype=float32)
    """
    return general_cosine(M, a=(alpha, 1 - alpha), sym=sym, dtype=dtype, **options)


@op(jit=False)
def hamming(
    M: int, *, sym: bool = True, dtype: DTypeLike | None = None, **options: Unpack[Options]
) -> Array:
    """A raised cosine from 0.08 to 1.

    >>> jaxnative.signal.windows.hamming(3)
    Array([0.08..., 1. , 0.08...], dtype=float32)
    """
    return general_hamming(M, sym=sym, dtype=dtype, **options)


@op(jit=False)
def hann(
    M: int, *, sym: bool = True, dtype: DTypeLike | None = None, **options: Unpack[Options]
) -> Array:
    """A raised cosine from 0 to 1.

    >>> jaxnative.signal.windows.hann(4, sym=False).round(3)
    Array([0. , 0.5, 1. , 0.5], dtype=float32)
    """
    return general_cosine(M, a=(0.5, 0.5), sym=sym, dtype=dtype, **options)


@op(jit=False)
def blackman(
    M: int, *, sym: bool = True, dtype: DTypeLike | None = None, **options: Unpack[Options]
) -> Array:
    """Blackman's sum of three cosines.

    >>> jaxnative.signal.windows.blackman(5)[1:4].round(3)
    Array([0.34, 1.  , 0.34], dtype=float32)
    """
    return general_cosine(M, a=BLACKMAN, sym=sym, dtype=dtype, **options)


@op(jit=False)
def nuttall(
    M: int, *, sym: bool = True, dtype: DTypeLike | None = None, **options: Unpack[Options]
) -> Array:
    """Nuttall's sum of four cosines, which has the lowest side lobes of its kind.

    >>> jaxnative.signal.windows.nuttall(3).round(3)
    Array([0., 1., 0.], dtype=float32)
    """
    return general_cosine(M, a=_NUTTALL, sym=sym, dtype=dtype, **options)


@op(jit=False)
def bartlett(
    M: int, *, sym: bool = True, dtype: DTypeLike | None = None, **options: Unpack[Options]
) -> Array:
    """A triangle from 0 to 1 and back.

    >>> jaxnative.signal.windows.bartlett(5).round(3)
    Array([0. , 0.5, 1. , 0.5, 0. ], dtype=float32)
    """
    return make_window(triangle, as_length(M, "M"), not sym, dtype, options)


@op(jit=False)
def kaiser(
    M: int,
    *,
    beta: Scalar = 12.0,
    sym: bool = True,
    dtype: DTypeLike | None = None,
    **options: Unpack[Options],
) -> Array:
    """Kaiser's window, which a larger ``beta`` narrows.

    >>> jaxnative.signal.windows.kaiser(3, beta=1.0).round(3)
    Array([0.79, 1.  , 0.79], dtype=float32)
    """
    return make_window(_kaiser, as_length(M, "M"), not sym, dtype, options, beta=beta)


@op(jit=False)
def cosine(
    M: int, *, sym: bool = True, dtype: DTypeLike | None = None, **options: Unpack[Options]
) -> Array:
    """Half a period of a cosine, which would reach 0 half a step beyond each end.

    >>> jaxnative.signal.windows.cosine(3).round(3)
    Array([0.5, 1. , 0.5], dtype=float32)
    """
    return make_window(_cosine, as_length(M, "M"), not sym, dtype, options)


@op(jit=False)
def gaussian(
    M: int,
    *,
    std: Scalar = 1.0,
    sym: bool = True,
    dtype: DTypeLike | None = None,
    **options: Unpack[Options],
) -> Array:
    """A bell of height 1, whose deviation is ``std`` points.

    >>> jaxnative.signal.windows.gaussian(3)
    Array([0.6065..., 1. , 0.6065...], dtype=float32)
    """
    return make_window(_gaussian, as_length(M, "M"), not sym, dtype, options, std=std)


@op(jit=False)
def exponential(
    M: int,
    *,
    center: Scalar | None = None,
    tau: Scalar = 1.0,
    sym: bool = True,
    dtype: DTypeLike | None = None,
    **options: Unpack[Options],
) -> Array:
    """``exp(-abs(n - center) / tau)``. A ``center`` other than the middle needs ``sym=False``.

    >>> jaxnative.signal.windows.exponential(3, center=0, sym=False)
    Array([1. , 0.3678..., 0.1353...], dtype=float32)
    """
    if sym and center is not None:
        raise ValueError(f"center must be None for a symmetric window, got {center}")
    numbers = {"tau": tau} if center is None else {"tau": tau, "center": center}
    return make_window(_exponential, as_length(M, "M"), not sym, dtype, options, **numbers)


def _kaiser(offsets: Array, reach: Array, beta: Array) -> Array:
    require(beta >= 0, "beta must not be negative, got {beta}", beta=beta)
    return kaiser_curve(offsets, reach, jnp.where(beta >= 0, beta, jnp.nan))


def _cosine(offsets: Array, reach: Array) -> Array:
    return elementary.cos(offsets * (math.pi / (2 * reach + 1)))


def _gaussian(offsets: Array, reach: Array, std: Array) -> Array:
    return jnp.exp(-0.5 * jnp.square(offsets / require_positive("std", std)))


def _exponential(offsets: Array, reach: Array, tau: Array, center: Array | None = None) -> Array:
    distances = offsets if center is None else (offsets + reach) - center
    return jnp.exp(-jnp.abs(distances) / require_positive("tau", tau))
