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
from jaxnative._kernels.nn.windows import Sizes, Window, members, padded, spaced

_Map = Callable[[Array], Array]

_TAPS_PER_PASS = 32
_MOST_SLICED_TAPS = 64


def depthwise(x: Array, weight: Array, window: Window) -> Array:
    """``x`` of ``[batch, channels, *spatial]`` by ``weight`` of ``[channels * k, 1, *size]``.

    The derivatives are written so that their transposes are quick, and small in memory.
    """
    is_small = math.prod(window.size) <= _MOST_SLICED_TAPS

    def forward(x: Array, factors: Array) -> Array:
        if is_small:
            return _sliced(x, factors, window)
        return _looped(x, factors, window, unroll=_TAPS_PER_PASS)

    def by_input(tangent: Array, result: Array, x: Array, factors: Array) -> Array:
        if (
            not is_small
        ):  # The transpose of an unrolled loop holds a copy of the input for each tap.
            return _linearized(lambda x: _looped(x, factors, window), x, tangent)
        if max(window.stride) > 1:
            return _sliced(tangent, factors, window)
        reach = zip(window.spans(), window.padding, strict=True)
        mirrored = window._replace(padding=tuple(span - 1 - padding for span, padding in reach))

        def gradient(cotangent: Array) -> Array:
            return _sliced(cotangent, factors[::-1], mirrored).sum(2, keepdims=True)

        pushed: Array = jax.linear_transpose(gradient, result)(tangent)[0]
        return pushed

    def by_weight(tangent: Array, result: Array, x: Array, factors: Array) -> Array:
        if not is_small:
            return _linearized(lambda w: _looped(x, w, window), factors, tangent)
        gradient = functools.partial(_weight_gradient, x, window)
        return _with_transpose(functools.partial(forward, x), gradient, tangent, result.shape)

    shape = (-1, 1, x.shape[1], len(weight) // x.shape[1], *[1] * len(window.size))
    factors = weight.reshape(len(weight), -1).T.reshape(shape)
    x, factors = varying_alike(x, factors)
    result = with_derivatives(forward, by_input, by_weight)(x[:, :, None], factors)
    return lax.collapse(result, 1, 3)


def varying_alike(a: Array, b: Array) -> tuple[Array, Array]:
    """Under ``shard_map``, a product's explicit transpose needs both to vary over the same axes."""
    return a * jnp.ones_like(b, shape=()), b * jnp.ones_like(a, shape=())


def _linearized(function: _Map, x: Array, tangent: Array) -> Array:
    pushed: Array = jax.jvp(function, [x], [tangent])[1]
    return pushed


def _sliced(x: Array, factors: Array, window: Window) -> Array:
    """XLA makes one pass of this, and one of its transpose for ``x``."""
    return functools.reduce(jnp.add, map(jnp.multiply, members(x, window), factors))


def _weight_gradient(x: Array, window: Window, cotangent: Array) -> Array:
    """One reduction with a result for each tap. For a plain sum, XLA would store each product."""
    products = [seen * cotangent for seen in members(x, window)]
    # It adds in sequence, so it takes only a plane at a time.
    plane, zeros = range(3, x.ndim)[-2:], [x.dtype.type(0)] * len(products)
    sums = lax.reduce(products, zeros, lambda a, b: list(map(lax.add, a, b)), plane)
    by_plane = jnp.expand_dims(jnp.stack(sums), [axis + 1 for axis in plane])
    return by_plane.sum((1, *range(4, by_plane.ndim)), keepdims=True)


def _with_transpose(linear: _Map, transpose: _Map, x: Array, shape: Sizes) -> Array:
    """``linear(x)``, of ``shape``, for which reverse mode calls ``transpose``.

    ``custom_vjp`` has no forward mode and ``linear_call`` no ``vmap``, but a linear solve has both.
    The system is ``a = x`` and ``b - linear(a) = 0``.
    """
    # A solve can be transposed only if all of its right-hand side depends on x.
    zeros = jnp.broadcast_to(x[:0].sum(), shape)
    solution: tuple[Array, Array] = lax.custom_linear_solve(
        lambda pair: (pair[0], pair[1] - linear(pair[0])),
        (x, zeros),
        solve=lambda _, pair: (pair[0], pair[1] + linear(pair[0])),
        transpose_solve=lambda _, pair: (pair[0] + transpose(pair[1]), pair[1]),
    )
    return solution[1]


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
