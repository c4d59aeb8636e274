"""Samplers with scalar parameters, which fill a shape, and ``normal``.

An invalid parameter raises in an eager call, and gives NaN under a transform. As in PyTorch, these
draws have a zero gradient.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from jaxnative._core.arguments import admit_static
from jaxnative._core.compilation import compiled
from jaxnative._core.containers import refuse_container
from jaxnative._core.dims import broadcast_shape, size_list
from jaxnative._core.dtypes import (
    DEFAULT_FLOAT,
    DType,
    Kind,
    canonical,
    check_kind,
    compute_dtype,
    index_dtype,
    kind_of,
    real_dtype,
)
from jaxnative._core.op import op
from jaxnative._core.promotion import is_number, result_type, scalar_as
from jaxnative._core.types import Dims, Scalar, Static, Tensor
from jaxnative._core.value_checks import is_traced, require
from jaxnative._kernels.math.rounding import (
    floor_to_digits,
    inner_bounds,
    saturate,
    smallest_positive,
)
from jaxnative._kernels.random import variates
from jaxnative._kernels.random.bits import Stream
from jaxnative._xla.invariants import invariants
from jaxnative._xla.opacity import as_given

Template: TypeAlias = Tensor | jax.ShapeDtypeStruct | tuple[int, ...] | list[int]
"""What gives a result its shape and dtype: an array, a ``ShapeDtypeStruct`` or a shape."""

Shape: TypeAlias = tuple[int, ...]
Sampler: TypeAlias = Callable[..., Array]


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
    given = len(bounds) + (from_ is not None) + (to is not None)
    if given > 2 or (bounds and from_ is not None):
        raise TypeError(f"give to, or from_ and to; got {bounds}, from_={from_} and to={to}")
    if len(bounds) == 2:
        from_, to = bounds
    elif bounds:
        from_, to = (None, *bounds) if to is None else (*bounds, to)
    like, shape, dtype = _read_template(input, dtype, Kind.ORDERED)
    lowest, highest, default = _integer_limits(dtype)
    first = _bound("from_", 0 if from_ is None else from_, 0, lowest, highest, dtype)
    last = _bound("to", default + 1 if to is None else to, 1, lowest, highest, dtype)
    return _fill(key, like, {"first": first, "last": last}, shape, dtype, _random)


def _integer_limits(dtype: DType) -> tuple[int, int, int]:
    """The least and greatest integers that may be drawn, and the greatest by default."""
    if kind_of(dtype) == Kind.BOOL:
        return 0, 1, 1
    if kind_of(dtype) == Kind.INTEGER:
        return jnp.iinfo(dtype).min, jnp.iinfo(dtype).max, jnp.iinfo(dtype).max
    info, integers = jnp.finfo(dtype), jnp.iinfo(index_dtype())
    largest = int(info.max)
    return max(-largest, integers.min), min(largest, integers.max), 2 ** (int(info.nmant) + 1)


def _bound(
    name: str, value: Scalar, past: int, lowest: int, highest: int, dtype: DType
) -> tuple[Tensor, Tensor]:
    """``value - past`` in the dtype to draw in, and whether it lies within the limits.

    Python ints are checked here, since ``to`` may be one more than any array can hold.
    """
    wide = index_dtype() if kind_of(dtype) == Kind.FLOAT else dtype
    carrier = np.dtype(f"{'u' if wide.kind == 'u' else 'i'}{max(wide.itemsize, 4)}")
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


def _random(
    key: Array, shape: Shape, dtype: DType, first: tuple[Array, Array], last: tuple[Array, Array]
) -> Array:
    (start, start_fits), (end, end_fits) = first, last
    require(start_fits & end_fits, f"from_ and to must be within the range of {dtype}")
    low, digits = start, None
    if kind_of(dtype) == Kind.FLOAT:
        digits = int(jnp.finfo(dtype).nmant) + 1
        low = -floor_to_digits(-start, digits)
    ordered = (start <= low) & (low <= end)
    message = f"[from_, to) must hold a value of {dtype}, got [{{start}}, {{end}} + 1)"
    require(ordered, message, start=start, end=end)

    width = 8 * low.dtype.itemsize
    high_word, low_word = Stream.of(key, shape, np.dtype(f"float{width}")).pair()
    count = (end - low).astype(high_word.dtype) + 1
    low, count, valid = invariants(shape, low, count, start_fits & end_fits & ordered)
    draws = low + variates.below(count, high_word, low_word).astype(low.dtype)
    if digits is None:
        return jnp.where(valid, draws, 0).astype(dtype)
    return jnp.where(valid, floor_to_digits(draws, digits).astype(dtype), jnp.nan)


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
    like, shape, dtype = _read_template(input, dtype, Kind.INEXACT)
    return _fill(key, like, {"from_": from_, "to": to}, shape, dtype, _uniform)


def _uniform(key: Array, shape: Shape, dtype: DType, from_: Scalar, to: Scalar) -> Array:
    part = real_dtype(dtype)
    low, high = _parameters(part, from_=from_, to=to)
    largest = float(jnp.finfo(part).max)
    valid = (low <= high) & (low >= -largest) & (high <= largest) & (high - low <= largest)
    message = f"[from_, to) must be a range whose ends and width fit {part}, got [{{a}}, {{b}})"
    require(valid, message, a=low, b=high)
    width = jnp.where(valid, high - low, jnp.nan)
    low, width, least, greatest = invariants(shape, low, width, *inner_bounds(low, high, part))

    def draw(word: Array) -> Array:
        return jnp.clip(low + variates.unit(word) * width, least, greatest).astype(part)

    return _by_parts(draw, key, shape, dtype)


@op(jit=False)
def normal(
    key: Array,
    mean: Tensor,
    std: Tensor = 1.0,
    size: Dims | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Array:
    """Normal draws, one for each element of ``mean`` and ``std``, or of ``size`` for two numbers.

    The dtype is that of ``mean``, or of ``std`` if ``mean`` is a number; by size it is float32.
    As in PyTorch the gradient is zero: write ``mean + std * normal(key, 0, 1, size)`` for one.

    >>> ops.normal(jax.random.key(0), jnp.array([0.0, 100.0]), 0.1).round()
    Array([  0., 100.], dtype=float32)
    >>> ops.normal(jax.random.key(0), 0.0, 0.02, (3, 4)).shape
    (3, 4)
    """
    if size is not None:
        like, shape, dtype = _read_template(
            size_list(admit_static("size", size), "size"), dtype, Kind.INEXACT, "dtype"
        )
        return _fill(key, like, {"mean": mean, "std": std}, shape, dtype, _normal_by_size)
    if isinstance(mean, int | float) and isinstance(std, int | float):
        raise TypeError(f"size is needed when mean and std are numbers, got {mean} and {std}")
    return _normal_by_element(key, mean, std, dtype)


def _normal_by_size(key: Array, shape: Shape, dtype: DType, mean: Scalar, std: Scalar) -> Array:
    centre, spread = _parameters(real_dtype(dtype), mean=mean, std=std)
    # PyTorch adds this form's mean to both parts of a complex draw.
    return _normal(
        key, shape, dtype, lax.complex(centre, centre) if dtype.kind == "c" else centre, spread
    )


@compiled(name="normal")
def _normal_by_element(key: Tensor, mean: Tensor, std: Tensor, dtype: DTypeLike | None) -> Array:
    shape = broadcast_shape(mean=mean, std=std)
    name, source = ("std", std) if is_number(mean) and not is_number(std) else ("mean", mean)
    target = result_type(source) if dtype is None else canonical(dtype)
    check_kind(Kind.INEXACT, **{name if dtype is None else "dtype": target})
    check_kind(Kind.ORDERED, std=std)
    if kind_of(target) != Kind.COMPLEX:
        check_kind(Kind.ORDERED, mean=mean)
    wide = compute_dtype(target)
    mean, std = as_given(mean.astype(wide), std.astype(real_dtype(wide)))
    return _normal(key, shape, target, mean, std)


def _normal(key: Array, shape: Shape, dtype: DType, mean: Array, std: Array) -> Array:
    require(std >= 0, "std must not be negative or NaN, got {std}", std=std)
    mean, std = invariants(shape, mean, jnp.where(std >= 0, std, jnp.nan))
    if kind_of(dtype) == Kind.COMPLEX:
        std = std * 0.5**0.5
        return mean + _by_parts(lambda word: std * variates.normal(word), key, shape, dtype)
    return saturate(mean + std * variates.normal(_words(key, shape, dtype)), dtype)


@op(jit=False)
def log_normal(
    key: Array,
    input: Template,
    mean: Scalar = 1.0,
    std: Scalar = 2.0,
    *,
    dtype: DTypeLike | None = None,
) -> Array:
    """Positive draws whose logarithm has the given ``mean`` and ``std``, shaped like ``input``."""
    like, shape, dtype = _read_template(input, dtype, Kind.FLOAT)
    return _fill(key, like, {"mean": mean, "std": std}, shape, dtype, _log_normal)


def _log_normal(key: Array, shape: Shape, dtype: DType, mean: Scalar, std: Scalar) -> Array:
    mean, std = _parameters(dtype, mean=mean, std=std)
    mean, std = invariants(shape, mean, _positive("std", std))
    value = jnp.exp(mean + std * variates.normal(_words(key, shape, dtype)))
    return saturate(jnp.maximum(value, smallest_positive(dtype)), dtype)


@op(jit=False)
def cauchy(
    key: Array,
    input: Template,
    median: Scalar = 0.0,
    sigma: Scalar = 1.0,
    *,
    dtype: DTypeLike | None = None,
) -> Array:
    """Cauchy draws with quartiles ``sigma`` either side of ``median``, shaped like ``input``."""
    like, shape, dtype = _read_template(input, dtype, Kind.FLOAT)
    return _fill(key, like, {"median": median, "sigma": sigma}, shape, dtype, _cauchy)


def _cauchy(key: Array, shape: Shape, dtype: DType, median: Scalar, sigma: Scalar) -> Array:
    median, sigma = _parameters(dtype, median=median, sigma=sigma)
    median, sigma = invariants(shape, median, _positive("sigma", sigma))
    return saturate(median + sigma * variates.cauchy(_words(key, shape, dtype)), dtype)


@op(jit=False)
def exponential(
    key: Array, input: Template, lambd: Scalar = 1.0, *, dtype: DTypeLike | None = None
) -> Array:
    """Exponential draws of rate ``lambd``, shaped like ``input``. A finite rate never gives 0."""
    like, shape, dtype = _read_template(input, dtype, Kind.FLOAT)
    return _fill(key, like, {"lambd": lambd}, shape, dtype, _exponential)


def _exponential(key: Array, shape: Shape, dtype: DType, lambd: Scalar) -> Array:
    [rate] = _parameters(dtype, lambd=lambd)
    rate, scale = invariants(shape, rate, 1 / _positive("lambd", rate))
    value = variates.exponential(_words(key, shape, dtype)) * scale
    value = jnp.where(rate == jnp.inf, 0, jnp.maximum(value, smallest_positive(dtype)))
    return saturate(value, dtype)


@op(jit=False)
def geometric(key: Array, input: Template, p: Scalar, *, dtype: DTypeLike | None = None) -> Array:
    """The number of trials up to and including the first success, shaped like ``input``.

    A draw that is too large for the dtype becomes its maximum. Under a transform, an invalid ``p``
    gives 0 in an integer dtype.
    """
    like, shape, dtype = _read_template(input, dtype, Kind.REAL)
    return _fill(key, like, {"p": p}, shape, dtype, _geometric)


def _geometric(key: Array, shape: Shape, dtype: DType, p: Scalar) -> Array:
    wide = np.dtype(f"float{max(8 * dtype.itemsize, 32)}")
    [p] = _parameters(wide, p=p)
    valid = (p > 0) & (p < 1)
    require(valid, "p must be in (0, 1), got {p}", p=p)
    valid, scale = invariants(shape, valid, -1 / jnp.log1p(-p))
    wait = variates.exponential(_words(key, shape, wide)) * scale
    if kind_of(dtype) == Kind.INTEGER:
        return jnp.where(valid, jnp.ceil(wait), 0).astype(dtype)  # XLA's cast saturates.
    return saturate(jnp.where(valid, jnp.ceil(wait), jnp.nan), dtype)


def _read_template(
    input: Template, dtype: DTypeLike | None, accepted: Kind, name: str = "input"
) -> tuple[Array | None, Shape, DType]:
    """``input`` if it is on a device, and the result's shape and dtype."""
    refuse_container(name, input)
    if isinstance(input, tuple | list):
        shape, own = size_list(admit_static("input", input), "input"), DEFAULT_FLOAT
    elif hasattr(input, "shape") and hasattr(input, "dtype"):
        shape, own = tuple(input.shape), input.dtype
    else:
        raise TypeError(f"input must be an array, a ShapeDtypeStruct or a shape, got {input!r}")
    target = canonical(own if dtype is None else dtype)
    check_kind(accepted, **{name if dtype is None else "dtype": target})
    return input if isinstance(input, jax.Array) else None, shape, target


@compiled
def _fill(
    key: Tensor,
    like: Tensor | None,
    parameters: dict[str, Scalar],
    shape: Shape,
    dtype: DType,
    sampler: Static[Sampler],
) -> Array:
    draws = sampler(key, shape, dtype, **parameters)
    if like is None:
        return draws
    # Nothing is read from `like`, but the draws are made on its devices and sharded as it is.
    if (sharding := jax.typeof(like).sharding).mesh.explicit_axes:
        draws = jax.sharding.reshard(draws, sharding)
    return jnp.where(True, draws, jnp.real(lax.stop_gradient(like)).astype(dtype))


def _parameters(dtype: DType, **scalars: Any) -> tuple[Array, ...]:
    """The named real scalars, in the dtype that draws of ``dtype`` are computed in."""
    for name, value in scalars.items():
        if not isinstance(value, jax.Array) or value.ndim:
            got = f"an array of shape {value.shape}" if isinstance(value, jax.Array) else value
            raise TypeError(f"{name} must be a number or a 0-dim array, got {got}")
    return as_given(*(scalar_as(*item, compute_dtype(dtype)) for item in scalars.items()))


def _positive(name: str, value: Array) -> Array:
    require(value > 0, f"{name} must be positive, got {{value}}", value=value)
    return jnp.where(value > 0, value, jnp.nan)


def _words(key: Array, shape: Shape, dtype: DType) -> Array:
    return Stream.of(key, shape, compute_dtype(dtype)).word()


def _by_parts(draw: Callable[[Array], Array], key: Array, shape: Shape, dtype: DType) -> Array:
    """Applies ``draw`` to one word for each real number, of which a complex element has two."""
    if kind_of(dtype) != Kind.COMPLEX:
        return draw(_words(key, shape, dtype))
    return lax.complex(*map(draw, Stream.of(key, shape, real_dtype(dtype)).pair()))
