"""Convolutions of ``[batch, channels, *spatial]`` arrays."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxnative._core.derivatives import with_derivatives
from jaxnative._core.dtypes import matmul_precision

Sizes = tuple[int, ...]
Bilinear = Callable[[Array, Array], Array]

_POSITIONS_PER_BLOCK = 16384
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

    def offsets(self) -> list[range]:
        """Where the taps lie along each axis."""
        return [range(0, k * d, d) for k, d in zip(self.size, self.dilation, strict=True)]


def xla_convolution(x: Array, weight: Array, window: Window, groups: int = 1) -> Array:
    return lax.conv_general_dilated(
        x,
        weight,
        window.stride,
        [(padding, padding) for padding in window.padding],
        rhs_dilation=window.dilation,
        feature_group_count=groups,
        precision=matmul_precision(),
    )


def dense(x: Array, weight: Array, window: Window) -> Array:
    """The convolution in one group, by ``weight`` of ``[out_channels, channels, *size]``."""
    native = functools.partial(xla_convolution, window=window)
    products = functools.partial(_by_matrix_products, window=window)
    if any(jax.typeof(x).sharding.spec):  # A loop cannot run over a sharded axis.
        return native(x, weight)
    if jnp.issubdtype(x.dtype, jnp.integer):  # cuDNN has no such convolution.
        return products(x, weight)
    if x.dtype != jnp.float32 or not _products_pay(x, weight, window):
        return native(x, weight)
    return _tuned_for_cpu(native, products, differentiated=native)(x, weight)


def depthwise(x: Array, weight: Array, window: Window) -> Array:
    """The convolution of each channel alone, by ``weight`` of ``[channels * k, 1, *size]``."""
    native = functools.partial(xla_convolution, window=window, groups=x.shape[1])
    shifts = functools.partial(_by_shifts, window=window)
    # The transpose of an unrolled loop holds a copy of the input for each tap.
    rolled = functools.partial(shifts, unroll=1)
    return _tuned_for_cpu(native, shifts, differentiated=rolled)(x, weight)


def _tuned_for_cpu(native: Bilinear, cpu: Bilinear, differentiated: Bilinear) -> Bilinear:
    """Runs ``cpu`` on a CPU, with the derivatives of ``differentiated``, and else ``native``."""
    tuned = with_derivatives(
        cpu,
        lambda t, y, x, w: jax.jvp(lambda x: differentiated(x, w), [x], [t])[1],
        lambda t, y, x, w: jax.jvp(lambda w: differentiated(x, w), [w], [t])[1],
    )
    return functools.partial(lax.platform_dependent, cpu=tuned, default=native)


def _padded(x: Array, window: Window, extra_rows: int = 0) -> Array:
    first, *rest = window.padding
    leading = [(0, 0)] * (x.ndim - len(window.padding))
    edges = [*leading, (first, first + extra_rows), *((p, p) for p in rest)]
    return lax.pad(x, x.dtype.type(0), [(*edge, 0) for edge in edges])


def _spaced(start: int, count: int, step: int) -> slice:
    return slice(start, start + (count - 1) * step + 1, step)


def _products_pay(x: Array, weight: Array, window: Window) -> bool:
    """Whether matrix products were measured to beat XLA's convolution on a CPU.

    In 3-D they do by far. In 2-D they do only while an image's patches stay in cache, and XLA has
    too few channels to be efficient.
    """
    if len(window.size) == 3:
        return True
    height, width = window.output_size(x.shape[2:])
    rows_multiplied = x.shape[2] + 2 * window.padding[0]
    if window.size[0] == 1 or rows_multiplied > 1.15 * height or height * width < 1500:
        return False
    out_channels, channels = weight.shape[:2]
    return channels <= 4 or (max(channels, 48) <= out_channels <= 64 and height * width <= 4096)


def _by_matrix_products(x: Array, weight: Array, window: Window) -> Array:
    """Patches times a matrix, for one image, or one block of its rows, at a time.

    A patch spans every spatial axis but the first, whose taps are summed after the product. For a
    3x3 kernel that writes 6 arrays of the image's size, where whole patches need 10.
    """
    height, *inner = window.output_size(x.shape[2:])
    row_offsets, *patch_offsets = window.offsets()
    row_stride, *strides = window.stride
    overlap = row_offsets[-1]
    count = -(-height // max(_POSITIONS_PER_BLOCK // math.prod(inner), 4 * overlap, 1))
    rows = -(-height // count)
    matrices = jnp.moveaxis(weight, (2, 1), (0, -1)).reshape(len(row_offsets), len(weight), -1)

    def convolve_block(image: Array, start: Array) -> Array:
        band = lax.dynamic_slice_in_dim(image, start, (rows - 1) * row_stride + overlap + 1, axis=1)
        taps = itertools.product(*patch_offsets)
        patches = jnp.concatenate([band[..., *map(_spaced, tap, inner, strides)] for tap in taps])
        terms = jnp.tensordot(matrices, patches, 1, precision=matmul_precision())
        shifted = (terms[i, :, _spaced(at, rows, row_stride)] for i, at in enumerate(row_offsets))
        return functools.reduce(jnp.add, shifted)

    def convolve_image(image: Array) -> Array:
        padded = _padded(image, window, extra_rows=(count * rows - height) * row_stride)
        starts = jnp.arange(count) * rows * row_stride
        blocks: Array = lax.map(functools.partial(convolve_block, padded), starts)
        return blocks.swapaxes(0, 1).reshape(len(weight), count * rows, *inner)[:, :height]

    images: Array = lax.map(convolve_image, x)
    return images


def _by_shifts(x: Array, weight: Array, window: Window, unroll: int = _TAPS_PER_PASS) -> Array:
    """A weighted sum of shifted slices. XLA makes one pass of each unrolled run of taps."""
    batch, channels, *spatial = x.shape
    size = window.output_size(tuple(spatial))
    spans = [_spaced(0, n, stride) for n, stride in zip(size, window.stride, strict=True)]
    padded = _padded(x, window)[:, :, None]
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
