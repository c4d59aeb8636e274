"""Reads images and volumes at arbitrary positions."""

import functools
import itertools
import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._kernels.nn.resampling_taps import cubic_weight


class _Tap(NamedTuple):
    """For each position, one element along one axis. Outside the array it counts as 0."""

    place: Array
    is_inside: Array
    weight: Array


def _padded(position: Array, size: int, padding: str, align_corners: bool) -> Array:
    """Where ``position`` falls once the array is extended. On a border it has no gradient."""
    if padding == "zeros":
        return position
    last = jnp.asarray(size - 1).astype(position.dtype)
    if padding == "reflection":
        start, span = (0.0, last) if align_corners else (-0.5, last + 1)
        period = jnp.maximum(2 * span, 1)
        distance = jnp.abs(position - start)
        rest = distance - period * jnp.floor(lax.stop_gradient(distance) / period)
        position = jnp.where(rest <= span, rest, period - rest) + start
    return jnp.where(position <= 0, 0, jnp.where(position >= last, last, position))


def _taps(coordinate: Array, size: int, mode: str, padding: str, align_corners: bool) -> list[_Tap]:
    extent = jnp.asarray(size).astype(coordinate.dtype)
    if align_corners:
        position = (coordinate + 1) * ((extent - 1) / 2)
    else:
        position = (coordinate + 1) * (extent / 2) - 0.5

    def tap(whole: Array, weight: Array) -> _Tap:
        is_inside = (whole > -1) & (whole < extent)
        return _Tap(jnp.where(is_inside, whole, 0).astype(jnp.int32), is_inside, weight)

    pad = functools.partial(_padded, size=size, padding=padding, align_corners=align_corners)
    if mode != "bicubic":
        position = pad(position)
    if mode == "nearest":
        return [tap(jnp.round(position), jnp.where(jnp.isnan(position), jnp.nan, 1))]
    below = jnp.floor(position)
    fraction = position - below
    if mode == "bilinear":
        return [tap(below, 1 - fraction), tap(below + 1, fraction)]
    distances = (1 + fraction, fraction, 1 - fraction, 2 - fraction)
    return [tap(pad(below + step), cubic_weight(d)) for step, d in enumerate(distances, -1)]


def sample(x: Array, grid: Array, mode: str, padding: str, align_corners: bool) -> Array:
    """``x`` is ``[N, C, *sizes]``. ``grid`` is ``[N, *positions, len(sizes)]``, last axis first."""
    batch, channels, *sizes = x.shape
    flat = x.reshape(batch, channels, math.prod(sizes))
    points = grid.reshape(batch, 1, math.prod(grid.shape[1:-1]), len(sizes))
    by_axis = [
        _taps(points[..., -1 - axis], size, mode, padding, align_corners)
        for axis, size in enumerate(sizes)
    ]

    def term(corner: tuple[_Tap, ...]) -> Array:
        index, is_inside, weight = corner[0]
        for tap, size in zip(corner[1:], sizes[1:], strict=True):
            index, is_inside = index * size + tap.place, is_inside & tap.is_inside
            weight *= tap.weight
        return jnp.where(is_inside, jnp.take_along_axis(flat, index, 2, "clip"), 0) * weight

    total = functools.reduce(jnp.add, map(term, itertools.product(*by_axis)))
    return total.reshape(batch, channels, *grid.shape[1:-1])
