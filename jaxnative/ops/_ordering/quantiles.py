"""Quantiles."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array
from jax.export import is_symbolic_dim

from jaxnative._core.dims import wrap_dim
from jaxnative._core.dtypes import Kind, check_kind, check_same_dtype
from jaxnative._core.marks import mark_unless
from jaxnative._core.op import op
from jaxnative._core.promotion import is_number
from jaxnative._core.types import Tensor
from jaxnative._core.value_checks import require
from jaxnative._kernels.math.float_bits import leading_bits
from jaxnative._kernels.order.selection import ranked_positions
from jaxnative._kernels.order.sorting import bit_length, position_dtype, take
from jaxnative.ops._pointwise.arithmetic import lerp

_INTERPOLATIONS = ("linear", "lower", "higher", "midpoint", "nearest")
_FLOAT32_BITS = 24


@op
def quantile(
    input: Tensor,
    q: Tensor,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Array:
    """The ``q``-th quantiles along ``dim``, or of all elements. A NaN among them gives NaN.

    Args:
        q: A number in [0, 1], or a 1-D array of them, which adds a first dimension to the result.
            Under a transform, a ``q`` outside that range gives NaN.
        interpolation: What to take between two elements: ``"linear"``, ``"lower"``, ``"higher"``,
            ``"midpoint"`` or ``"nearest"`` (the one of even rank, at a tie).

    >>> ops.quantile(jnp.array([4.0, 1.0, 3.0, 2.0]), jnp.array([0.5, 1.0]))
    Array([2.5, 4. ], dtype=float32)
    """
    return _quantile(input, q, dim, keepdim, interpolation, skip_nan=False)


@op
def nanquantile(
    input: Tensor,
    q: Tensor,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Array:
    """Like ``quantile``, of the elements that are not NaN. It is NaN if there are none.

    >>> ops.nanquantile(jnp.array([1.0, jnp.nan, 2.0]), 0.5)
    Array(1.5, dtype=float32)
    """
    return _quantile(input, q, dim, keepdim, interpolation, skip_nan=True)


def _quantile(
    input: Array, q: Array, dim: int | None, keepdim: bool, interpolation: str, skip_nan: bool
) -> Array:
    _check_arguments(input, q, interpolation)
    in_range = (q >= 0) & (q <= 1)
    require(in_range, "q must be in [0, 1], got {q}", q=q)
    axis = None if dim is None else wrap_dim(dim, input.ndim)
    rows = input.ravel() if axis is None else jnp.moveaxis(jnp.atleast_1d(input), axis, -1)
    length = rows.shape[-1]

    fractions = (
        jnp.where(in_range, q, 0).astype(input.dtype).reshape((1,) * (rows.ndim - 1) + (-1,))
    )
    nans = jnp.sum(jnp.isnan(rows), axis=-1, keepdims=True, dtype=position_dtype(length))
    rank, excess = _split_rank(fractions, jnp.maximum(length - 1 - nans, 0), length)
    if not skip_nan:
        # NaN sorts last.
        rank, excess = jnp.where(nans > 0, length - 1, rank), jnp.where(nans > 0, 0, excess)

    result = jnp.moveaxis(_interpolate(rows, rank, excess, interpolation), -1, 0)
    result = mark_unless(in_range.reshape((-1,) + (1,) * (result.ndim - 1)), result)
    shape = rows.shape[:-1]
    if keepdim:
        shape = tuple(1 if axis in (None, i) else size for i, size in enumerate(input.shape))
    return result.reshape(q.shape + shape)


def _check_arguments(input: Array, q: Array, interpolation: str) -> None:
    if input.dtype not in (jnp.float32, jnp.float64):
        raise TypeError(f"input must be float32 or float64, got {input.dtype}")
    if input.size == 0:
        raise ValueError(f"input must not be empty, got shape {input.shape}")
    if q.ndim > 1:
        raise ValueError(f"q must be a number or 1-D, got shape {q.shape}")
    check_kind(Kind.REAL, q=q)
    if not is_number(q):
        check_same_dtype(input=input, q=q)
    if interpolation not in _INTERPOLATIONS:
        raise ValueError(f"interpolation must be one of {_INTERPOLATIONS}, got {interpolation!r}")


def _split_rank(q: Array, last: Array, length: int) -> tuple[Array, Array]:
    """The whole and fractional parts of ``q * last``, where ``last`` is less than ``length``."""
    # The product must round as PyTorch's does. The select keeps it out of a fused multiply-add.
    terms = [jnp.where(last > 0, q * last.astype(q.dtype), 0)]
    if q.dtype == jnp.float32 and (is_symbolic_dim(length) or length > 2**_FLOAT32_BITS):
        # float32 cannot hold such a rank, but products of half-width pieces are exact.
        width = _FLOAT32_BITS // 2
        head = leading_bits(q, width)
        digits = (last >> shift & 2**width - 1 for shift in range(0, bit_length(length), width))
        pieces = [digit.astype(q.dtype) * 2.0 ** (width * i) for i, digit in enumerate(digits)]
        fits = last < 2**_FLOAT32_BITS
        exact = (part * piece for part in (head, q - head) for piece in pieces)
        terms = [jnp.where(fits, terms[0], 0), *(jnp.where(fits, 0, term) for term in exact)]
    stacked = jnp.stack(terms)
    whole = jnp.floor(stacked)
    excess = jnp.sum(stacked - whole, axis=0)
    carry = jnp.floor(excess)
    rank = jnp.sum(whole.astype(last.dtype), axis=0, dtype=last.dtype) + carry.astype(last.dtype)
    return rank, excess - carry


def _interpolate(rows: Array, rank: Array, excess: Array, interpolation: str) -> Array:
    lower, successor = ranked_positions(rows, rank)
    higher = jnp.where(excess > 0, successor, lower)
    if interpolation == "nearest":
        rounds_up = (excess > 0.5) | ((excess == 0.5) & (rank % 2 == 1))
        return take(rows, jnp.where(rounds_up, higher, lower))
    if interpolation in ("lower", "higher"):
        return take(rows, lower if interpolation == "lower" else higher)
    weight = excess if interpolation == "linear" else jnp.full_like(excess, 0.5)
    return _lerp_without_overflow(take(rows, lower), take(rows, higher), weight)


def _lerp_without_overflow(low: Array, high: Array, weight: Array) -> Array:
    """``lerp``, or a weighted mean where the difference that it takes would not be finite."""
    far = jnp.isinf(high - low) | jnp.isinf(low)
    # A weight of 0 comes with equal ends, and must not multiply an infinity.
    share = jnp.where(far & (weight > 0), weight, 0.5)
    mean = (1 - share) * jnp.where(far, low, 0) + share * jnp.where(far, high, 0)
    return jnp.where(far, mean, lerp(jnp.where(far, 0, low), jnp.where(far, 0, high), weight))
