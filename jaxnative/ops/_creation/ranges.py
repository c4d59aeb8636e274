"""Evenly spaced numbers."""

from __future__ import annotations

import math
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.export import is_symbolic_dim
from jax.typing import DTypeLike

from jaxnative._core.arguments import admit_static
from jaxnative._core.compilation import compiled
from jaxnative._core.derivatives import with_derivatives
from jaxnative._core.dtypes import (
    DEFAULT_FLOAT,
    DType,
    Kind,
    check_kind,
    compute_dtype,
    index_dtype,
    kind_of,
    real_dtype,
)
from jaxnative._core.op import op
from jaxnative._core.options import Options, as_length, create_with, dtype_or
from jaxnative._core.types import Scalar, Tensor
from jaxnative._xla.arithmetic import exact_quotient
from jaxnative._xla.invariants import hoist_scalars
from jaxnative.ops._creation.numbers import default_dtype, number_as


@op(jit=False, dtype_from_out=True)
def arange(
    start: float | None = None,
    end: float | None = None,
    step: float = 1,
    *,
    dtype: DTypeLike | None = None,
    **options: Unpack[Options],
) -> Array:
    """The numbers ``step`` apart from ``start`` up to, but without, ``end``. One alone is ``end``.

    They decide the length, so none may be traced. The dtype is float32 if any is a float.

    >>> ops.arange(3), ops.arange(1, 0, -0.5)
    (Array([0, 1, 2], dtype=int32), Array([1. , 0.5], dtype=float32))
    """
    if end is None:
        start, end = None, start
    given = {"start": 0 if start is None else start, "end": end, "step": step}
    first, stop, stride = numbers = [_finite(*item) for item in given.items()]
    has_float = any(isinstance(number, float) for number in numbers)
    target = dtype_or(DEFAULT_FLOAT if has_float else index_dtype(), dtype)
    check_kind(Kind.REAL, dtype=target)
    is_integral = kind_of(target) == Kind.INTEGER
    if (int(stride) if is_integral and isinstance(stride, float) else stride) == 0:
        raise ValueError(f"step must not be 0 in {target}, got {step}")
    if stop < first if stride > 0 else stop > first:
        raise ValueError(f"step must lead from start, {first}, to end, {stop}, got {step}")

    # PyTorch cuts off fractions before it counts for int64, and afterwards for other integers.
    whole = [int(number) if isinstance(number, float) else number for number in numbers]
    if has_float and (dtype is None or np.dtype(dtype) != np.int64):
        length = math.ceil((stop - first) / stride)
    else:
        length = -((whole[0] - whole[1]) // whole[2])
    if is_integral or any(map(is_symbolic_dim, numbers)):
        terms = _whole_terms(whole[0], whole[2], length, target)
        if (whole[0], whole[2]) == (0, 1):
            return create_with(options, lambda: _count_from_zero(length, target))
        return create_with(options, lambda: _count(terms, length, target))
    terms, origin = _split_terms(first, stride, length, compute_dtype(target))
    return create_with(options, lambda: _count_finely(terms, origin, length, target))


def _finite(name: str, value: Any) -> Any:
    number = admit_static(name, value)
    if not isinstance(number, int | float) and not is_symbolic_dim(number):
        raise TypeError(f"{name} must be a real number, got {value!r}")
    if isinstance(number, float) and not math.isfinite(number):
        raise ValueError(f"{name} must be finite, got {number}")
    return number


def _whole_terms(start: int, step: int, length: int, dtype: DType) -> Tensor:
    """``start`` and ``step`` in the index dtype.

    A ``dtype`` narrower than that wraps around, as in PyTorch. One of the same width refuses a
    range that overflows, since with x64 off it may stand for int64.
    """
    carrier = index_dtype()
    if any(map(is_symbolic_dim, (start, step, length))):
        return jnp.array([start, step], carrier)
    if length and dtype.itemsize == carrier.itemsize:
        for name, value in (("start", start), ("the last element", start + (length - 1) * step)):
            number_as(name, value, dtype)
    modulus = 2 ** (8 * carrier.itemsize)
    return np.array([start % modulus, step % modulus], f"u{carrier.itemsize}").view(carrier)


@compiled(name="arange")
def _count(terms: Tensor, length: int, dtype: DType) -> Array:
    start, step = hoist_scalars((length,), *terms, cheap=True)
    return (start + lax.iota(terms.dtype, length) * step).astype(dtype)


@compiled(name="arange")
def _count_from_zero(length: int, dtype: DType) -> Array:
    return lax.iota(index_dtype(), length).astype(dtype)


def _split_terms(start: float, step: float, length: int, dtype: DType) -> tuple[Tensor, int]:
    """Splits the element nearest to 0, and the step, each into a head and a tail.

    Returns the heads and tails as one vector, and that element's index. The heads are multiples of
    a power of two, so that ``dtype`` adds them exactly. Each element is then rounded once, as if
    computed in doubles: a step of 0.1 gives the float32 nearest to 0.9.
    """
    origin = round(min(max(-start / step, 0), max(length - 1, 0)))
    terms = np.array([start + origin * step, step * (length > 1)], np.float64)
    exponent = math.frexp(max(abs(start), abs(start + length * step)))[1]
    grid = 2.0 ** max(exponent + 1 - int(np.finfo(dtype).nmant), int(np.finfo(dtype).minexp))
    heads = np.trunc(terms / grid) * grid
    with np.errstate(over="ignore"):
        return np.concatenate([heads, terms - heads]).astype(dtype), origin


@compiled(name="arange")
def _count_finely(terms: Tensor, origin: Scalar, length: int, dtype: DType) -> Array:
    origin, *parts = hoist_scalars((length,), origin, *terms, cheap=True)
    start, step, start_tail, step_tail = parts
    index = (lax.iota(origin.dtype, length) - origin).astype(terms.dtype)
    return ((start + index * step) + (start_tail + index * step_tail)).astype(dtype)


@op(jit=False, dtype_from_out=True)
def linspace(
    start: Scalar,
    end: Scalar,
    steps: int,
    *,
    dtype: DTypeLike | None = None,
    **options: Unpack[Options],
) -> Array:
    """``steps`` evenly spaced numbers, of which the first is ``start`` and the last ``end``.

    An integer ``dtype`` cuts off the fractions of the two ends, and then of each element.

    >>> ops.linspace(0, 1, 5)
    Array([0.  , 0.25, 0.5 , 0.75, 1.  ], dtype=float32)
    """
    ends, target = _read_ends(start, end, dtype)
    return create_with(options, lambda: _linspace(*ends, as_length(steps, "steps"), target))


@op(jit=False, dtype_from_out=True)
def logspace(
    start: Scalar,
    end: Scalar,
    steps: int,
    base: Scalar = 10.0,
    *,
    dtype: DTypeLike | None = None,
    **options: Unpack[Options],
) -> Array:
    """``base`` to the power of each of ``linspace(start, end, steps)``.

    >>> ops.logspace(-1, 2, 4, base=2)
    Array([0.5, 1. , 2. , 4. ], dtype=float32)
    """
    ends, target = _read_ends(start, end, dtype)
    steps = as_length(steps, "steps")
    return create_with(options, lambda: _logspace(*ends, _in_two_floats(base), steps, target))


def _read_ends(
    start: Scalar, end: Scalar, dtype: DTypeLike | None
) -> tuple[tuple[Tensor, Tensor], DType]:
    """The ends in the dtype to compute in, and the result's dtype."""
    ends = {"start": start, "end": end}
    is_complex = any(kind_of(default_dtype(*item)) == Kind.COMPLEX for item in ends.items())
    target = dtype_or(np.complex64 if is_complex else DEFAULT_FLOAT, dtype)
    check_kind(Kind.COMPLEX if is_complex else Kind.NUMERIC, dtype=target)
    first, last = (number_as(*item, compute_dtype(target)) for item in ends.items())
    return (first, last), target


def _in_two_floats(base: Scalar) -> list[Tensor]:
    """Terms that add up to ``base``. Its rounding would be multiplied by the exponent."""
    head = number_as("base", base, dtype_or(np.float64, None))
    is_exact = isinstance(head, jax.Array) or not np.isfinite(head)
    return [head, np.array(0 if is_exact else float(base) - float(head), head.dtype)]


def _evenly_spaced(start: Array, end: Array, steps: int, last: Array) -> Array:
    """Counts from the nearer end, so that both are exact. ``last`` is ``steps - 1``."""
    last = last.astype(real_dtype(start.dtype))
    gaps = jnp.maximum(last, 2)  # With two elements the step is unused, and could overflow.
    step = jnp.where(
        jnp.isinf(end - start), end / gaps - start / gaps, exact_quotient(end - start, gaps)
    )
    start, end, step, last = hoist_scalars(
        (steps,), start, end, jnp.where(last > 1, step, 0), last, cheap=True
    )
    index = lax.iota(jnp.int32, steps).astype(last.dtype)
    is_early = (2 * index < last) | (last == 0)
    return jnp.where(is_early, start, end) + step * jnp.where(is_early, index, index - last)


@compiled(name="linspace")
def _linspace(start: Scalar, end: Scalar, steps: int, dtype: DType) -> Array:
    last = jnp.asarray(steps - 1, jnp.int32)
    if kind_of(dtype) != Kind.INTEGER:
        return _evenly_spaced(start, end, steps, last).astype(dtype)
    with jax.enable_x64(True):  # float32 would be off by whole numbers.
        return _evenly_spaced(
            start.astype(jnp.float64), end.astype(jnp.float64), steps, last
        ).astype(dtype)


@compiled(name="logspace")
def _logspace(start: Scalar, end: Scalar, base: list[Scalar], steps: int, dtype: DType) -> Array:
    last = jnp.asarray(steps - 1, jnp.int32)
    if kind_of(dtype) == Kind.COMPLEX:
        return jnp.exp(_evenly_spaced(start, end, steps, last) * jnp.log(base[0].astype(dtype)))
    fixed = lax.stop_gradient((start, end, *base))
    with jax.enable_x64(True):  # In float32, the power of 30 would have lost two digits.
        low, high, head, tail = (number.astype(jnp.float64) for number in fixed)
        powers = jnp.power(head + tail, _evenly_spaced(low, high, steps, last)).astype(dtype)
    if kind_of(dtype) == Kind.INTEGER:
        return powers
    logarithms = _evenly_spaced(start, end, steps, last) * jnp.log(base[0].astype(start.dtype))
    return _growing_with(logarithms, powers)


_growing_with = with_derivatives(
    lambda logarithms, powers: powers, lambda t, y, *_: (t * y).astype(y.dtype), None
)
