"""The convolution of each channel alone, as a weighted sum of shifted slices."""

import functools
import itertools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxnative._core.derivatives import with_derivatives
from jaxnative._kernels.nn.pullbacks import varying_alike, with_pullback
from jaxnative._kernels.nn.windows import (
    Window,
    materialized_tap_slices,
    padded,
    spaced,
    tap_slices,
)
from jaxnative._xla.storage import materialize, recompute_after

_TAPS_PER_PASS = 32
_MOST_SLICED_TAPS = 64


def depthwise(x: Array, weight: Array, window: Window) -> Array:
    """``x`` of ``[batch, channels, *spatial]`` by ``weight`` of ``[channels * k, 1, *size]``.

    The gradients are written to be quick, and small in memory.
    """
    shape = (-1, 1, x.shape[1], len(weight) // x.shape[1], *[1] * len(window.size))
    factors = weight.reshape(len(weight), -1).T.reshape(shape)
    kernel = _in_one_pass if math.prod(window.size) <= _MOST_SLICED_TAPS else _in_a_loop
    return lax.collapse(kernel(x[:, :, None], factors, window), 1, 3)


def _in_one_pass(x: Array, factors: Array, window: Window) -> Array:
    def plain(x: Array, factors: Array) -> Array:
        return _weighted(tap_slices(x, window), factors)

    def forward(x: Array, factors: Array) -> Array:
        return _weighted(materialized_tap_slices(x, window), factors)

    def pullback(cotangent: Array, x: Array, factors: Array) -> tuple[Array, Array]:
        if max(window.stride) > 1:
            cotangent = materialize(cotangent)
            [by_input] = jax.linear_transpose(lambda x: plain(x, factors), x)(cotangent)
        else:  # A convolution by the mirrored kernel, whose padding may be negative.
            reach = np.subtract(window.spans(), 1) - window.padding
            added, cropped = np.maximum(reach, 0).tolist(), np.minimum(reach, 0).tolist()
            source = materialize(padded(cotangent, [(n, n) for n in added]))
            taps = tap_slices(source, window._replace(padding=tuple(cropped)))
            by_input = _weighted(taps, factors[::-1]).sum(2, x.dtype, keepdims=True)
            cotangent = padded(source, [(-n, -n) for n in added])
        return by_input, _weight_gradient(
            materialized_tap_slices(recompute_after(cotangent, x), window), cotangent
        )

    return with_pullback(forward, plain, pullback)(x, factors)


def _weighted(taps: list[Array], factors: Array) -> Array:
    """XLA makes one pass of this, and one of its transpose."""
    return functools.reduce(jnp.add, map(jnp.multiply, taps, factors))


def _weight_gradient(taps: list[Array], cotangent: Array) -> Array:
    """One reduction with a result for each tap. For a plain sum, XLA would store each product."""
    products = [seen * cotangent for seen in taps]
    # It adds in sequence, so it takes only a plane at a time.
    plane, zeros = range(3, cotangent.ndim)[-2:], [cotangent.dtype.type(0)] * len(products)
    sums = lax.reduce(products, zeros, lambda a, b: list(map(lax.add, a, b)), plane)
    by_plane = jnp.expand_dims(jnp.stack(sums), [axis + 1 for axis in plane])
    return by_plane.sum((1, *range(4, by_plane.ndim)), keepdims=True)


def _in_a_loop(x: Array, factors: Array, window: Window) -> Array:
    # The transpose of an unrolled loop would hold a copy of the input for each tap.
    def by_input(tangent: Array, result: Array, x: Array, factors: Array) -> Array:
        return _linearized(lambda x: _looped(x, factors, window), x, tangent)

    def by_weight(tangent: Array, result: Array, x: Array, factors: Array) -> Array:
        return _linearized(lambda w: _looped(x, w, window), factors, tangent)

    forward = functools.partial(_looped, window=window, unroll=_TAPS_PER_PASS)
    return with_derivatives(forward, by_input, by_weight)(*varying_alike(x, factors))


def _linearized(function: Callable[[Array], Array], x: Array, tangent: Array) -> Array:
    pushed: Array = jax.jvp(function, [x], [tangent])[1]
    return pushed


def _looped(x: Array, factors: Array, window: Window, unroll: int = 1) -> Array:
    """A tap at a time. XLA makes one pass of each unrolled run of taps."""
    size = window.output_size(x.shape[3:])
    spans = [spaced(0, n, stride) for n, stride in zip(size, window.stride, strict=True)]
    source, extent = padded(x, window.edges()), (*x.shape[:3], *(span.stop for span in spans))
    starts = np.array([(0, 0, 0, *tap) for tap in itertools.product(*window.offsets())], np.int32)

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def term(start: Array, factor: Array) -> Array:
        shifted = lax.dynamic_slice(source, start, extent, allow_negative_indices=False)
        return shifted[..., *spans] * factor

    zeros = jnp.zeros_like(term(starts[0], factors[0]))
    total, _ = lax.scan(
        lambda total, tap: (total + term(*tap), None), zeros, (starts, factors), unroll=unroll
    )
    return total
