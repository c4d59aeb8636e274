"""Convolutions of ``[batch, channels, *spatial]`` arrays."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxnative._core.derivatives import with_derivatives
from jaxnative._core.dtypes import matmul_precision
from jaxnative._xla.cutting import may_cut
from jaxnative._xla.platforms import on_cpu

Sizes = tuple[int, ...]

_ELEMENTS_PER_BLOCK = 1 << 20
_ELEMENTS_IN_CACHE = 1 << 22
_CHANNELS_FOR_THREADS = 128
# XLA joins this many slices in one loop. Beyond that it compiles a loop for each.
_MOST_SLICES = 8
_TAPS_PER_PASS = 32


class Window(NamedTuple):
    """How a kernel moves over the input. Each field has one entry for each spatial axis."""

    size: Sizes
    stride: Sizes
    padding: Sizes
    dilation: Sizes

    def output_size(self, spatial: Sizes) -> Sizes:
        return tuple(
            (n + 2 * padding - dilation * (size - 1) - 1) // stride + 1
            for n, size, stride, padding, dilation in zip(spatial, *self, strict=True)
        )

    def edges(self) -> list[tuple[int, int]]:
        return [(padding, padding) for padding in self.padding]

    def offsets(self) -> list[range]:
        """Where the taps lie along each axis."""
        return [range(0, k * d, d) for k, d in zip(self.size, self.dilation, strict=True)]


def xla_convolution(x: Array, weight: Array, window: Window, groups: int = 1) -> Array:
    return lax.conv_general_dilated(
        x,
        weight,
        window.stride,
        window.edges(),
        rhs_dilation=window.dilation,
        feature_group_count=groups,
        precision=matmul_precision(),
    )


def dense(x: Array, weight: Array, window: Window) -> Array:
    """The convolution in one group, by ``weight`` of ``[out_channels, channels, *size]``."""
    native = functools.partial(xla_convolution, window=window)
    products = functools.partial(_by_matrix_products, window=window)
    if not (may_cut(x) and may_cut(weight)):
        return native(x, weight)
    if jnp.issubdtype(x.dtype, jnp.integer):  # cuDNN has no such convolution.
        return products(x, weight)
    if _xla_is_quicker(x, weight, window):
        return native(x, weight)
    return on_cpu(products, native, x, weight)


def depthwise(x: Array, weight: Array, window: Window) -> Array:
    """The convolution of each channel alone, by ``weight`` of ``[channels * k, 1, *size]``."""
    native = functools.partial(xla_convolution, window=window, groups=x.shape[1])
    shifts = functools.partial(_by_shifts, window=window)
    # The transpose of an unrolled loop holds a copy of the input for each tap.
    rolled = functools.partial(shifts, unroll=1)
    tuned = with_derivatives(
        shifts,
        lambda t, y, x, w: jax.jvp(lambda x: rolled(x, w), [x], [t])[1],
        lambda t, y, x, w: jax.jvp(lambda w: rolled(x, w), [w], [t])[1],
    )
    return on_cpu(tuned, native, x, weight)


def _padded(x: Array, edges: Sequence[tuple[int, int]]) -> Array:
    """Adds zeros around the last axes. A negative edge crops."""
    leading = [(0, 0)] * (x.ndim - len(edges))
    return lax.pad(x, x.dtype.type(0), [(*edge, 0) for edge in (*leading, *edges)])


def _spaced(start: int, count: int, step: int) -> slice:
    return slice(start, start + (count - 1) * step + 1, step)


def _xla_is_quicker(x: Array, weight: Array, window: Window) -> bool:
    """XLA's CPU convolution writes no patches, which pays if they are large or scattered.

    It is quick only in 2-D float32, and uses several cores only for long rows or many channels.
    """
    limit = _ELEMENTS_PER_BLOCK if len(weight) >= _CHANNELS_FOR_THREADS else _ELEMENTS_IN_CACHE
    is_quick = x.dtype == jnp.float32 and len(window.size) == 2
    is_scattered = max(window.size) > _MOST_SLICES and max(window.stride) > 1
    return is_quick and (is_scattered or _scratch_per_image(x, weight, window) > limit)


def _by_matrix_products(x: Array, weight: Array, window: Window) -> Array:
    """Patches times a matrix, in blocks that stay in cache: a few images, or a band of one."""
    size, scratch = window.output_size(x.shape[2:]), _scratch_per_image(x, weight, window)
    most_bands = size[0] // max(4 * window.offsets()[0][-1], 1)
    if scratch > _ELEMENTS_IN_CACHE and most_bands > 1:
        return _in_bands(x, weight, window, min(-(-scratch // _ELEMENTS_PER_BLOCK), most_bands))
    if _sums_rows(x, weight, window):
        product, matrix = _product_by_rows, jnp.moveaxis(weight, (2, 1), (0, -1))
        matrix = matrix.reshape(window.size[0] * len(weight), -1)
    else:
        product, matrix = _product, jnp.moveaxis(weight, 1, -1).reshape(len(weight), -1)

    # The backward pass cuts the patches again, rather than keep those of every block.
    @functools.partial(jax.checkpoint, prevent_cse=False)
    def convolve(block: Array) -> Array:
        return product(matrix, block.swapaxes(0, 1), window).swapaxes(0, 1)

    # Each block reads all the weights, so it should outweigh them.
    most_images = max(_ELEMENTS_PER_BLOCK, 2 * weight.size, scratch) // scratch
    images = max(n for n in range(1, min(most_images, len(x)) + 1) if len(x) % n == 0)
    blocks = lax.map(convolve, x.reshape(-1, images, *x.shape[1:]))
    # Under vmap over a sharded axis, a reshape may merge axes or split them, but not both.
    return lax.collapse(blocks, 0, 2).reshape(len(x), len(weight), *size)


def _sums_rows(x: Array, weight: Array, window: Window) -> bool:
    """Whether ``_product_by_rows`` writes less than whole patches, and multiplies little more."""
    wastes_rows = window.stride[0] > 1 or x.shape[2] > 1.25 * window.output_size(x.shape[2:])[0]
    writes_less = len(weight) < weight.shape[1] * math.prod(window.size[1:])
    return writes_less and not wastes_rows and window.size[0] <= 2 * _MOST_SLICES


def _scratch_per_image(x: Array, weight: Array, window: Window) -> int:
    """The elements in an image's patches and in their product."""
    rows_summed = window.size[0] if _sums_rows(x, weight, window) else 1
    per_position = math.prod(weight.shape[1:]) // rows_summed + len(weight) * rows_summed
    return per_position * math.prod(window.output_size(x.shape[2:]))


def _in_bands(x: Array, weight: Array, window: Window, count: int) -> Array:
    """Cuts each image into ``count`` overlapping bands of rows, and convolves those as images."""
    height = window.output_size(x.shape[2:])[0]
    step = -(-height // count) * window.stride[0]
    overlap = max(window.offsets()[0][-1] + 1 - window.stride[0], 0)
    top, *rest = window.padding
    x = _padded(x, [(top, (count + 1) * step - top - x.shape[2]), *[(0, 0)] * len(rest)])
    x = x.reshape(*x.shape[:2], count + 1, step, *x.shape[3:]).swapaxes(1, 2)
    bands = lax.collapse(jnp.concatenate([x[:, :-1], x[:, 1:, :, :overlap]], axis=3), 0, 2)
    result = _by_matrix_products(bands, weight, window._replace(padding=(0, *rest)))
    result = result.reshape(len(x), count, *result.shape[1:]).swapaxes(1, 2)
    return lax.collapse(result, 2, 4)[:, :, :height]


def _product(matrix: Array, x: Array, window: Window) -> Array:
    """``matrix`` times the patches of ``x``. In it and in the result, channels come first."""
    size, patches = window.output_size(x.shape[2:]), _padded(x, window.edges())
    # An axis at a time, so that compile time grows with the kernel's sides and not its volume.
    for axis in range(-1, -1 - len(size), -1):
        patches = _taps(patches, axis, window.offsets()[axis], size[axis], window.stride[axis])
    product = jnp.dot(matrix, lax.collapse(patches, 1), precision=matmul_precision())
    return product.reshape(len(matrix), x.shape[1], -1)


def _taps(x: Array, axis: int, offsets: range, count: int, stride: int) -> Array:
    """What each tap along the negative ``axis`` sees of ``x``, joined on axis 0."""
    later = [slice(None)] * (-1 - axis)
    if len(offsets) <= _MOST_SLICES:
        return jnp.concatenate([x[..., _spaced(at, count, stride), *later] for at in offsets])
    positions = jnp.array(offsets)[:, None] + stride * jnp.arange(count)[None]
    seen = x.at[..., positions, *later].get(mode="promise_in_bounds")
    return lax.collapse(jnp.moveaxis(seen, axis - 1, 0), 0, 2)


def _product_by_rows(matrix: Array, x: Array, window: Window) -> Array:
    """Multiplies patches one row high by each row of the kernel, and sums the shifted products.

    For a 3x3 kernel that writes 6 arrays of the image's size, where whole patches need 10.
    """
    height, *inner = window.output_size(x.shape[2:])
    pitch = math.prod(inner)
    size, stride, padding, dilation = (field[1:] for field in window)
    one_row = Window((1, *size), (1, *stride), (0, *padding), (1, *dilation))
    terms = jnp.split(_product(matrix, x, one_row), window.size[0])
    # A row of padding adds zero, or NaN where a weight is not finite.
    blanks = jnp.split(jnp.sum(0 * matrix, 1, matrix.dtype), window.size[0])

    def shifted(offset: int, term: Array, blank: Array) -> Array:
        above = window.padding[0] - offset
        edges = [(above * pitch, (height - above - x.shape[2]) * pitch)]
        is_inside = _padded(jnp.ones(term.shape[-1], bool), edges)
        return jnp.where(is_inside[None, None], _padded(term, edges), blank[:, None, None])

    return functools.reduce(jnp.add, map(shifted, window.offsets()[0], terms, blanks))


def _by_shifts(x: Array, weight: Array, window: Window, unroll: int = _TAPS_PER_PASS) -> Array:
    """A weighted sum of shifted slices. XLA makes one pass of each unrolled run of taps."""
    batch, channels, *spatial = x.shape
    size = window.output_size(tuple(spatial))
    spans = [_spaced(0, n, stride) for n, stride in zip(size, window.stride, strict=True)]
    padded = _padded(x, window.edges())[:, :, None]
    starts = np.array([(0, 0, 0, *tap) for tap in itertools.product(*window.offsets())], np.int32)
    factors = weight.reshape(len(weight), -1).T.reshape(len(starts), 1, channels, -1, 1, 1, 1)
    extent = (batch, channels, 1, *(span.stop for span in spans))

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def term(start: Array, factor: Array) -> Array:
        shifted = lax.dynamic_slice(padded, start, extent, allow_negative_indices=False)
        return shifted[..., *spans] * factor

    zeros = jnp.zeros_like(term(starts[0], factors[0]))
    total, _ = lax.scan(
        lambda total, tap: (total + term(*tap), None), zeros, (starts, factors), unroll=unroll
    )
    return total.reshape(batch, len(weight), *size)
