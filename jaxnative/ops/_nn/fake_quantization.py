"""Rounds floats to the values of a quantized dtype, for quantization-aware training."""

from __future__ import annotations

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.derivatives import with_derivatives
from jaxnative._core.dims import check_shape, wrap_dim
from jaxnative._core.dtypes import Kind, check_kind, kind_of, widen
from jaxnative._core.op import op
from jaxnative._core.promotion import one_element
from jaxnative._core.types import Scalar, Tensor
from jaxnative._core.value_checks import require_or_mark
from jaxnative._xla.arithmetic import exact_quotient
from jaxnative.ops._reductions.extrema import amax, amin

_SMALLEST_SCALE = 6.1e-5


def _levels(x: Array, scale: Array, zero_point: Array, *, shifts_first: bool) -> Array:
    """The integer that stands for each element, before it is clamped."""
    steps = x * exact_quotient(jnp.ones_like(scale), scale)
    return jnp.round(steps + zero_point) if shifts_first else jnp.round(steps) + zero_point


def _fake_quantize(
    input: Array,
    scale: Array,
    zero_point: Array,
    limits: tuple[int, int],
    *,
    shifts_first: bool = False,
    grad_factor: Scalar | None = None,
) -> Array:
    """With a ``grad_factor``, the scale and the zero point have gradients too."""
    check_kind(Kind.FLOAT, input=input)
    low, high = limits
    if low > high:
        raise ValueError(f"quant_min must be at most quant_max, got {low} and {high}")
    levels = functools.partial(_levels, shifts_first=shifts_first)

    def rounded(x: Array, scale: Array, zero_point: Array, factor: Array) -> Array:
        return (jnp.fmin(jnp.fmax(levels(x, scale, zero_point), low), high) - zero_point) * scale

    def is_inside(x: Array, scale: Array, zero_point: Array) -> Array:
        return (levels(x, scale, zero_point) >= low) & (levels(x, scale, zero_point) <= high)

    def of_input(tangent: Array, y: Array, *operands: Array) -> Array:
        return tangent * is_inside(*operands[:3])

    def of_scale(tangent: Array, y: Array, x: Array, scale: Array, zero: Array, k: Array) -> Array:
        return tangent * (k * jnp.where(is_inside(x, scale, zero), y - x, y) / scale)

    def of_zero(tangent: Array, y: Array, x: Array, scale: Array, zero: Array, k: Array) -> Array:
        return tangent * jnp.where(is_inside(x, scale, zero), 0, -k * scale)

    x, learned = widen(input), (None, None) if grad_factor is None else (of_scale, of_zero)
    # PyTorch rounds the scale to float32, whatever the input's dtype is.
    numbers = (scale.astype(jnp.float32), zero_point, jnp.asarray(grad_factor if learned[0] else 0))
    function = with_derivatives(rounded, of_input, *learned, None)
    return function(x, *(each.astype(x.dtype) for each in numbers)).astype(input.dtype)


def _check_zero_point(zero_point: Array, low: int, high: int) -> None:
    message = f"zero_point must be in [{low}, {high}], got {{value}}"
    require_or_mark((zero_point >= low) & (zero_point <= high), message, value=zero_point)


def _along(input: Array, axis: int, **vectors: Array) -> list[Array]:
    axis = wrap_dim(axis, input.ndim)
    check_shape((input.shape[axis],), **vectors)
    return [x.reshape(-1, *[1] * (input.ndim - 1 - axis)) for x in vectors.values()]


def _nearest_level(zero_point: Array, low: int, high: int) -> Array:
    """A zero point that is being learned is a float, whose gradient passes straight through."""
    return with_derivatives(lambda x: jnp.clip(jnp.round(x), low, high), lambda t, *_: t)(
        zero_point
    )


@op
def fake_quantize_per_tensor_affine(
    input: Tensor, scale: Tensor, zero_point: Tensor, quant_min: int, quant_max: int
) -> Array:
    """Rounds to the nearest ``(q - zero_point) * scale``, for ``quant_min <= q <= quant_max``.

    The gradient passes straight through, except where an element is clamped. ``scale`` and
    ``zero_point`` are numbers, or arrays of one element.

    >>> ops.fake_quantize_per_tensor_affine(jnp.array([0.3, 9.0]), 0.5, 0, 0, 3)
    Array([0.5, 1.5], dtype=float32)
    """
    scale, zero_point = one_element("scale", scale), one_element("zero_point", zero_point)
    _check_zero_point(zero_point, quant_min, quant_max)
    return _fake_quantize(input, scale, zero_point, (quant_min, quant_max))


@op
def fake_quantize_per_channel_affine(
    input: Tensor, scale: Tensor, zero_point: Tensor, axis: int, quant_min: int, quant_max: int
) -> Array:
    """``fake_quantize_per_tensor_affine``, with a scale and zero point for each index of ``axis``.

    >>> x, scale, zero_point = jnp.full(2, 0.7), jnp.array([0.5, 1.0]), jnp.zeros(2, int)
    >>> ops.fake_quantize_per_channel_affine(x, scale, zero_point, 0, 0, 3)
    Array([0.5, 1. ], dtype=float32)
    """
    is_float = kind_of(zero_point.dtype) == Kind.FLOAT
    if not is_float:
        _check_zero_point(zero_point, quant_min, quant_max)
    scale, zero_point = _along(input, axis, scale=scale, zero_point=zero_point)
    return _fake_quantize(input, scale, zero_point, (quant_min, quant_max), shifts_first=is_float)


@op
def fake_quantize_learnable_per_tensor_affine(
    input: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    quant_min: int,
    quant_max: int,
    grad_factor: Scalar = 1.0,
) -> Array:
    """``fake_quantize_per_tensor_affine``, with gradients for the scale and the zero point.

    Those are the ones of learned step size quantization, times ``grad_factor``.

    >>> ops.fake_quantize_learnable_per_tensor_affine(jnp.ones(1), jnp.ones(1), jnp.zeros(1), 0, 3)
    Array([1.], dtype=float32)
    """
    zero_point = _nearest_level(one_element("zero_point", zero_point), quant_min, quant_max)
    scale, limits = one_element("scale", scale), (quant_min, quant_max)
    return _fake_quantize(input, scale, zero_point, limits, grad_factor=grad_factor)


@op
def fake_quantize_learnable_per_channel_affine(
    input: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    axis: int,
    quant_min: int,
    quant_max: int,
    grad_factor: Scalar = 1.0,
) -> Array:
    """``fake_quantize_learnable_per_tensor_affine``, for each index of ``axis``.

    >>> x = jnp.ones(1)
    >>> ops.fake_quantize_learnable_per_channel_affine(x, x, jnp.zeros(1), 0, 0, 3)
    Array([1.], dtype=float32)
    """
    scale, zero_point = _along(input, axis, scale=scale, zero_point=zero_point)
    zero_point, limits = _nearest_level(zero_point, quant_min, quant_max), (quant_min, quant_max)
    return _fake_quantize(input, scale, zero_point, limits, grad_factor=grad_factor)


def _choose_scale_and_zero_point(
    least: Array, most: Array, low: int, high: int, symmetric: bool
) -> list[Array]:
    """The scale and the zero point whose levels span ``least``, ``most`` and 0.

    It works in float64, since for a range that is symmetric about 0 the zero point is close to a
    rounding tie.
    """

    def single(x: Array) -> Array:
        return x.astype(jnp.float32).astype(jnp.float64)

    with jax.enable_x64(True):
        least, most = single(least), single(most)
        is_centred = (least < 0) & (most > 0) & symmetric
        below, above = (high - low) // 2 + 1, (high - low) // 2
        step = jnp.maximum(single(-least / below), single(most / above))
        least = jnp.where(is_centred, single(-step * below), jnp.minimum(least, 0))
        most = jnp.where(is_centred, single(step * above), jnp.maximum(most, 0))
        scale = single((most - least) / (high - low))
        scale = jnp.where(scale == 0, single(jnp.asarray(0.1)), scale)
        # A range that is too narrow is widened, in proportion.
        smallest = single(jnp.asarray(_SMALLEST_SCALE))
        growth = single(jnp.maximum(smallest / scale, 1))
        least, most, scale = (
            single(least * growth),
            single(most * growth),
            jnp.maximum(scale, smallest),
        )
        # Both ends give the same zero point except for rounding error, which is smaller at the end
        # nearer to 0.
        is_nearer = abs(low) - least / scale < abs(high) + most / scale
        zero_point = jnp.where(is_nearer, low - least / scale, high - most / scale)
        zero_point = jnp.round(jnp.where(is_centred, (low + high) / 2, zero_point))
        return [scale.astype(jnp.float32), jnp.clip(zero_point, low, high).astype(jnp.int32)]


@op
def fused_moving_avg_obs_fake_quant(
    input: Tensor,
    observer_on: Tensor,
    fake_quant_on: Tensor,
    running_min: Tensor,
    running_max: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    averaging_const: Scalar,
    quant_min: int,
    quant_max: int,
    ch_axis: int,
    per_row_fake_quant: bool = False,
    symmetric_quant: bool = False,
) -> tuple[Array, ...]:
    """Moves a running range toward that of ``input``, and fake-quantizes to that range.

    Args:
        observer_on: Whether the range moves. An infinite one is replaced by the input's.
        fake_quant_on: Whether ``input`` is rounded. If not, the scale and the zero point stay.
        per_row_fake_quant: Whether each row has a range of its own. ``ch_axis`` must then be 0.

    Returns:
        The result, and the new ``running_min``, ``running_max``, ``scale`` and ``zero_point``.

    >>> x, on, unset = jnp.array([0.0, 0.9, 3.0]), jnp.ones(1), jnp.array(jnp.inf)
    >>> state = unset, -unset, jnp.ones(1), jnp.zeros(1, int)
    >>> ops.fused_moving_avg_obs_fake_quant(x, on, on, *state, 0.01, 0, 3, 0)[0]
    Array([0., 1., 3.], dtype=float32)
    """
    check_kind(Kind.FLOAT, input=input, running_min=running_min, running_max=running_max)
    if per_row_fake_quant and (ch_axis != 0 or input.ndim == 0):
        raise ValueError(f"ch_axis must be 0, and input have it, got {ch_axis} for {input.shape}")
    count = input.shape[0] if per_row_fake_quant else 1
    ranges = {"running_min": running_min, "running_max": running_max}
    for name, array in (ranges | {"scale": scale, "zero_point": zero_point}).items():
        if array.size != count:
            raise ValueError(
                f"{name} must have {count} elements, got shape {array.shape}; "
                "PyTorch's observers take their shapes in their first call"
            )
    observes = one_element("observer_on", observer_on) != 0
    quantizes = one_element("fake_quant_on", fake_quant_on) != 0
    rows = lax.stop_gradient(widen(input)).reshape(count, -1)

    def moved(old: Array, seen: Array) -> Array:
        old, seen = lax.stop_gradient(old), seen.reshape(old.shape)
        new = jnp.where(jnp.isinf(old), seen, old + averaging_const * (seen - old))
        return jnp.where(observes, new, old).astype(old.dtype)

    least, most = moved(running_min, amin(rows, 1)), moved(running_max, amax(rows, 1))
    message = "running_min must be at most running_max, got {least} and {most}"
    require_or_mark((least <= most) | ~quantizes, message, least=least, most=most)
    chosen = _choose_scale_and_zero_point(
        least.ravel(), most.ravel(), quant_min, quant_max, symmetric_quant
    )
    scale, zero_point = (
        jnp.where(quantizes, new.reshape(old.shape).astype(old.dtype), lax.stop_gradient(old))
        for new, old in zip(chosen, (scale, zero_point), strict=True)
    )
    shape = (count, *[1] * input.ndim)[: input.ndim]
    y = _fake_quantize(
        input, scale.reshape(shape), zero_point.reshape(shape), (quant_min, quant_max)
    )
    return jnp.where(quantizes, y, input), least, most, scale, zero_point
