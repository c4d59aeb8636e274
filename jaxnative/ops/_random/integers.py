"""Uniform draws of integers."""

from __future__ import annotations

from typing import Any, Unpack

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.export import is_symbolic_dim
from jax.typing import DTypeLike

from jaxnative._core.arguments import admit_static
from jaxnative._core.dtypes import DType, Kind, check_kind, index_dtype, kind_of
from jaxnative._core.marks import mark_unless
from jaxnative._core.op import op
from jaxnative._core.options import Options, as_length, as_size, create_with, dtype_or
from jaxnative._core.types import Dims, Scalar, Tensor
from jaxnative._core.value_checks import is_traced, require
from jaxnative._kernels.math.rounding import floor_to_digits
from jaxnative._kernels.random import variates
from jaxnative._kernels.random.bits import Stream
from jaxnative._kernels.random.discrete import permutations
from jaxnative._xla.cutting import known_at_least
from jaxnative._xla.invariants import hoist_scalars
from jaxnative.ops._random.templates import Blank, Shape, Template, fill, read_template


@op(jit=False)
def random(
    key: Array,
    input: Template,
    *bounds: Scalar | None,
    from_: Scalar | None = None,
    to: Scalar | None = None,
    dtype: DTypeLike | None = None,
) -> Array:
    """Uniform integers in ``[from_, to)``, with the shape and dtype of ``input``.

    The positional bounds are ``to`` alone, or ``from_, to``. Without ``to`` the draws run up to
    and including the dtype's maximum, which for a float is ``2**digits``. Beyond that, a draw is
    rounded down to a value that the float holds.

    >>> dice = ops.random(jax.random.key(0), (1000,), 1, 7, dtype=jnp.int32)
    >>> jnp.unique(dice)
    Array([1, 2, 3, 4, 5, 6], dtype=int32)
    """
    blank = read_template(input, dtype, Kind.ORDERED)
    from_, to = _read_bounds(bounds, from_=from_, to=to)
    return _between(key, blank, from_=from_, to=_limits(blank.dtype)[2] + 1 if to is None else to)


@op(jit=False, dtype_from_out=True)
def randint(
    key: Array,
    *bounds_and_size: Scalar | Dims,
    low: Scalar | None = None,
    high: Scalar | None = None,
    size: Dims | None = None,
    dtype: DTypeLike | None = None,
    **options: Unpack[Options],
) -> Array:
    """Uniform integers in ``[low, high)``: ``randint(key, high, size)``, or with ``low`` first.

    >>> jnp.unique(ops.randint(jax.random.key(0), 1, 7, (1000,)))
    Array([1, 2, 3, 4, 5, 6], dtype=int32)
    """
    bounds: tuple[Any, ...] = bounds_and_size
    if size is None:
        if not bounds or not isinstance(bounds[-1], tuple | list):
            raise TypeError(f"the last argument must be size, a sequence of ints, got {bounds}")
        bounds, size = bounds[:-1], bounds[-1]
    dtype = dtype_or(index_dtype(), dtype)
    return randint_like(key, as_size(size), *bounds, low=low, high=high, dtype=dtype, **options)


@op(jit=False)
def randint_like(
    key: Array,
    input: Template,
    *bounds: Scalar,
    low: Scalar | None = None,
    high: Scalar | None = None,
    dtype: DTypeLike | None = None,
    **options: Unpack[Options],
) -> Array:
    """Uniform integers in ``[low, high)``, with the shape of ``input`` and by default its dtype.

    The positional bounds are ``high`` alone, or ``low, high``.

    >>> jnp.unique(ops.randint_like(jax.random.key(0), jnp.zeros(100), 3))
    Array([0., 1., 2.], dtype=float32)
    """
    blank = read_template(input, dtype, Kind.ORDERED)
    low, high = _read_bounds(bounds, low=low, high=high)
    return create_with(options, lambda: _between(key, blank, low=low, high=high))


@op(jit=False, dtype_from_out=True)
def randperm(
    key: Array, n: int, *, dtype: DTypeLike | None = None, **options: Unpack[Options]
) -> Array:
    """The integers from 0 to ``n - 1``, in a random order.

    >>> jnp.sort(ops.randperm(jax.random.key(0), 4))
    Array([0, 1, 2, 3], dtype=int32)
    """
    n = as_length(n, "n")
    blank = read_template((n,), dtype_or(index_dtype(), dtype), Kind.REAL)
    if known_at_least(n, (most := _limits(blank.dtype)[2] + 1) + 1):
        raise ValueError(f"n must be at most {most} for {blank.dtype}, got {n}")
    return create_with(options, lambda: fill(key, blank, _draw_permutation))


def _draw_permutation(key: Array, shape: Shape, dtype: DType) -> Array:
    return permutations(key, shape).astype(dtype)


def _read_bounds(positional: tuple[Any, ...], **named: Scalar | None) -> tuple[Scalar, Scalar]:
    """The lower and upper bound. A lone positional one is the upper, unless that is named."""
    low, high = named.values()
    if len(positional) + (high is not None) > 2 or (positional and low is not None):
        given = ", ".join(f"{name}={bound}" for name, bound in named.items() if bound is not None)
        raise TypeError(
            f"takes each bound once, got {positional} by position and {given or 'no other'}"
        )
    if len(positional) == 2:
        low, high = positional
    elif positional:
        low, high = (None, *positional) if high is None else (*positional, high)
    return 0 if low is None else low, high


def _between(key: Array, blank: Blank, **bounds: Scalar) -> Array:
    low, high = bounds.items()
    first, last = _bound(*low, 0, blank.dtype), _bound(*high, 1, blank.dtype)
    return fill(key, blank, _draw_between, first=first, last=last)


def _limits(dtype: DType) -> tuple[int, int, int]:
    """The least and greatest integers that may be drawn in ``dtype``, and a third limit.

    Up to the third, ``dtype`` holds every integer exactly.
    """
    if kind_of(dtype) == Kind.BOOL:
        return 0, 1, 1
    if kind_of(dtype) == Kind.INTEGER:
        return jnp.iinfo(dtype).min, jnp.iinfo(dtype).max, jnp.iinfo(dtype).max
    info, integers = jnp.finfo(dtype), jnp.iinfo(index_dtype())
    largest = int(info.max)
    return max(-largest, integers.min), min(largest, integers.max), 2 ** (int(info.nmant) + 1)


def _bound(name: str, value: Any, past: int, dtype: DType) -> tuple[Tensor, Tensor]:
    """``value - past`` in the dtype to draw in, and whether it lies within the limits.

    Python ints are checked here, since the upper may be one more than any array can hold.
    """
    lowest, highest, _ = _limits(dtype)
    wide = index_dtype() if kind_of(dtype) == Kind.FLOAT else dtype
    carrier = np.dtype(f"{'u' if wide.kind == 'u' else 'i'}{max(wide.itemsize, 4)}")
    value = jnp.asarray(value) if is_symbolic_dim(value) else value
    if is_traced(value):
        check_kind(Kind.INTEGER, **{name: value})
        if value.ndim:
            raise TypeError(f"{name} must be an int, got an array of shape {value.shape}")
        own = jnp.iinfo(value.dtype)
        low, high = np.array([max(lowest + past, own.min), min(highest + past, own.max)], own.dtype)
        return value.astype(carrier) - past, (value >= low) & (value <= high)
    value = admit_static(name, value)
    if not isinstance(value, int):
        raise TypeError(f"{name} must be an int, got {value!r}")
    if not lowest <= value - past <= highest:
        raise ValueError(
            f"{name} must be in [{lowest + past}, {highest + past}] for {dtype}, got {value}"
        )
    return np.array(value - past, carrier), True


def _draw_between(
    key: Array, shape: Shape, dtype: DType, first: tuple[Array, Array], last: tuple[Array, Array]
) -> Array:
    (start, start_fits), (end, end_fits) = first, last
    require(start_fits & end_fits, f"the bounds must be within the range of {dtype}")
    low, digits = start, None
    if kind_of(dtype) == Kind.FLOAT:
        digits = int(jnp.finfo(dtype).nmant) + 1
        low = -floor_to_digits(-start, digits)
    ordered = (start <= low) & (low <= end)
    message = f"the bounds must enclose a value of {dtype}, got [{{start}}, {{end}} + 1)"
    require(ordered, message, start=start, end=end)

    width = 8 * low.dtype.itemsize
    high_word, low_word = Stream.of(key, shape, np.dtype(f"float{width}")).pair()
    count = (end - low).astype(high_word.dtype) + 1
    low, count, valid = hoist_scalars(shape, low, count, start_fits & end_fits & ordered)
    draws = low + variates.below(count, high_word, low_word).astype(low.dtype)
    if digits is None:
        return mark_unless(valid, jnp.where(valid, draws, 0).astype(dtype))
    return jnp.where(valid, floor_to_digits(draws, digits).astype(dtype), jnp.nan)
