"""Convolutions of ``[batch, channels, *spatial]`` arrays."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxnative._core.derivatives import with_derivatives
from jaxnative._core.dtypes import matmul_precision, widen
from jaxnative._kernels.nn.depthwise import depthwise
from jaxnative._kernels.nn.pullbacks import varying_alike, with_pullback
from jaxnative._kernels.nn.windows import (
    MOST_SLICES,
    Sizes,
    Window,
    padded,
    patches,
    tiles_to_channels,
)
from jaxnative._kernels.nn.xla_convolution import (
    by_xla,
    by_xla_channels_last,
    crops,
    in_tf32,
    mirrored,
    spread_edges,
    transposed_by_xla,
)
from jaxnative._xla.cutting import can_slice
from jaxnative._xla.dispatch import Kernel, Variant
from jaxnative._xla.storage import (
    is_large,
    map_when_ready,
    materialize,
    recompute_after,
    with_materialized_gradients,
)

Map = Callable[[Callable[[Array], Array], Array], Array]

_ELEMENTS_PER_BLOCK = 1 << 20
_MOST_UNBLOCKED = 3 << 20
_ELEMENTS_IN_CACHE = 1 << 22
_CHANNELS_FOR_THREADS = 128
# Transposing the weights pays if there are this many positions for each of their rows.
_TRANSPOSING_COST = 4


def convolve(x: Array, weight: Array, window: Window, groups: int = 1) -> Array:
    """By ``weight`` of ``[out_channels, channels / groups, *size]``, in the dtype to compute in."""
    # cuDNN has no convolution of integers.
    kernel = _on_a_cpu if jnp.issubdtype(x.dtype, jnp.integer) else _convolve
    return kernel(x, weight, window=window, groups=groups)


def convolve_transposed(x: Array, weight: Array, window: Window, groups: int, size: Sizes) -> Array:
    """The transpose of ``convolve`` for an input of spatial ``size``, applied to ``x``."""
    kernel = _transposed_on_a_cpu if jnp.issubdtype(x.dtype, jnp.integer) else _convolve_transposed
    return kernel(x, weight, window=window, groups=groups, size=size)


def _on_a_cpu(x: Array, weight: Array, window: Window, groups: int) -> Array:
    return _tuned(widen(x), widen(weight), window, groups)


def _transposed_on_a_cpu(
    x: Array, weight: Array, window: Window, groups: int, size: Sizes
) -> Array:
    x, weight = varying_alike(widen(x), widen(weight))
    if not (can_slice(x) and can_slice(weight)):
        return transposed_by_xla(x, weight, window, groups, size)
    ones, unpadded = (1,) * len(size), window._replace(padding=(0,) * len(size))
    if jnp.issubdtype(x.dtype, jnp.integer) or window.stride == ones:
        edges = zip(spread_edges(x, window, size), window.stride, strict=True)
        gaps = [(*edge, stride - 1) for edge, stride in edges]
        x = lax.pad(x, x.dtype.type(0), [(0, 0, 0), (0, 0, 0), *gaps])
        return _tuned(x, mirrored(weight, groups), unpadded._replace(stride=ones), groups)
    # The gradient of the strided convolution spends no products on the gaps.
    whole = window.covered(x.shape[2:])
    image = jnp.zeros_like(x, shape=(len(x), weight.shape[1] * groups, *whole))
    # It is differentiated in turn, so a dense one should have no pullback of its own.
    strided = _in_patches if groups == 1 else functools.partial(_tuned, groups=groups)
    [uncropped] = jax.vjp(lambda y: strided(y, weight, unpadded), image)[1](x)
    return padded(uncropped, crops(x, window, size))


_convolve = Kernel("convolution", by_xla, cpu=Variant(_on_a_cpu), cuda=in_tf32(by_xla))
_convolve_transposed = Kernel(
    "transposed_convolution",
    transposed_by_xla,
    cpu=Variant(_transposed_on_a_cpu),
    cuda=in_tf32(transposed_by_xla),
)


def _tuned(x: Array, weight: Array, window: Window, groups: int) -> Array:
    if not (can_slice(x) and can_slice(weight)):
        return by_xla(x, weight, window, groups)
    if groups == 1:
        return _dense(x, weight, window)
    if weight.shape[1] == 1:
        return depthwise(x, weight, window)
    by_group = jax.vmap(functools.partial(_by_matrix_products, window=window), (1, 0), 1)
    x = x.reshape(len(x), groups, -1, *x.shape[2:])
    return lax.collapse(by_group(x, weight.reshape(groups, -1, *weight.shape[1:])), 1, 3)


def _in_patches(x: Array, weight: Array, window: Window, map_blocks: Map = lax.map) -> Array:
    if not window.tiles():
        return _by_matrix_products(x, weight, window, map_blocks)
    ones = (1,) * len(window.size)  # Each tile is one position of a 1x1 convolution.
    whole = x[..., *map(slice, window.covered(window.output_size(x.shape[2:])))]
    x, weight = tiles_to_channels(whole, window.size), weight.reshape(len(weight), -1, *ones)
    return _by_matrix_products(x, weight, Window(ones, ones, window.padding, ones))


def _dense(x: Array, weight: Array, window: Window) -> Array:
    plain = functools.partial(by_xla, window=window)
    # Under shard_map its loop needs operands that vary alike, which only floats are made to.
    map_blocks = lax.map if jnp.issubdtype(x.dtype, jnp.integer) else map_when_ready
    tuned = functools.partial(_in_patches, window=window, map_blocks=map_blocks)
    library = functools.partial(by_xla_channels_last, window=window)
    forward = library if _xla_is_quicker(x, weight, window) else tuned

    pullback = functools.partial(_pullback, window=window)
    return (with_pullback(forward, plain, pullback) if is_large(x, weight) else forward)(x, weight)


def _pullback(cotangent: Array, x: Array, weight: Array, window: Window) -> tuple[Array, Array]:
    """Cuts the patches again. XLA's own gradients run at half the speed of these products."""

    def gradients(cotangent: Array, x: Array) -> tuple[Array, Array]:
        _, pull = jax.vjp(functools.partial(_in_patches, window=window), x, weight)
        by_input, by_weight = pull(cotangent)
        return by_input, by_weight

    x, images = recompute_after(cotangent, x), _images_per_block(x, weight, window)
    if images == len(x):
        return gradients(cotangent, x)

    def turn(index: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
        """A block's gradient takes the block's place, so that no other array is needed."""
        start = index * images
        blocks = (lax.dynamic_slice_in_dim(each, start, images) for each in (cotangent, sums[0]))
        by_input, by_weight = materialize(gradients(*blocks))
        return lax.dynamic_update_slice_in_dim(sums[0], by_input, start, 0), sums[1] + by_weight

    sums: tuple[Array, Array] = lax.fori_loop(
        0, len(x) // images, turn, (x, jnp.zeros_like(weight))
    )
    return sums


def _xla_is_quicker(x: Array, weight: Array, window: Window) -> bool:
    """XLA's CPU convolution writes no patches, which pays if they are large or scattered.

    It is quick only in 2-D float32, and uses several cores only for long rows or many channels.
    """
    limit = _ELEMENTS_PER_BLOCK if len(weight) >= _CHANNELS_FOR_THREADS else _ELEMENTS_IN_CACHE
    is_quick = x.dtype == jnp.float32 and len(window.size) == 2 and not window.tiles()
    is_scattered = max(window.size) > MOST_SLICES and max(window.stride) > 1
    return is_quick and (is_scattered or _scratch_per_image(x, weight, window) > limit)


def _by_matrix_products(
    x: Array, weight: Array, window: Window, map_blocks: Map = lax.map
) -> Array:
    """Patches times a matrix, in blocks that stay in cache: a few images, or a band of one."""
    size, scratch = window.output_size(x.shape[2:]), _scratch_per_image(x, weight, window)
    most_bands = size[0] // max(4 * window.offsets()[0][-1], 1)
    if scratch > _ELEMENTS_IN_CACHE and most_bands > 1:
        return _in_bands(x, weight, window, min(-(-scratch // _ELEMENTS_PER_BLOCK), most_bands))
    if _sums_rows(x, weight, window):
        product, matrix = _product_by_rows, jnp.moveaxis(weight, 2, 0)
        matrix = matrix.reshape(window.size[0] * len(weight), -1)
    else:
        product, matrix = _product, lax.collapse(weight, 1)

    def convolve(block: Array) -> Array:
        """In ``block`` and in the result, channels come first."""
        return product(matrix, block, window).reshape(len(weight), -1, *size)

    images = _images_per_block(x, weight, window)
    if images == len(x):
        [result] = with_materialized_gradients(convolve(materialize(x.swapaxes(0, 1))))
        return result.swapaxes(0, 1)

    # The backward pass cuts the patches again, rather than keep those of every block.
    @functools.partial(jax.checkpoint, prevent_cse=False)
    def turn(block: Array) -> Array:
        # XLA does not vectorise a loop that both shifts a block and finds its place in the batch.
        [block] = with_materialized_gradients(
            materialize(block.reshape(images, *x.shape[1:]).swapaxes(0, 1))
        )
        [result] = with_materialized_gradients(materialize(convolve(block)))
        return lax.collapse(result.swapaxes(0, 1), 0, 2)

    # Under vmap over a sharded axis, a reshape may merge axes or split them, but not both. And XLA
    # would copy the blocks if they had an axis of one image.
    blocks = map_blocks(turn, lax.collapse(x.reshape(-1, images, *x.shape[1:]), 1, 3))
    return lax.collapse(blocks.reshape(-1, images, len(weight), *size), 0, 2)


def _images_per_block(x: Array, weight: Array, window: Window) -> int:
    scratch = _scratch_per_image(x, weight, window)
    # Each block reads all the weights, so it should outweigh them.
    most = max(_ELEMENTS_PER_BLOCK, 2 * weight.size, scratch) // scratch
    if len(x) <= max(most, _MOST_UNBLOCKED // scratch):
        return len(x)
    return max(n for n in range(1, most + 1) if len(x) % n == 0)


def _sums_rows(x: Array, weight: Array, window: Window) -> bool:
    """Whether ``_product_by_rows`` writes less than whole patches, and multiplies little more."""
    wastes_rows = window.stride[0] > 1 or x.shape[2] > 1.25 * window.output_size(x.shape[2:])[0]
    writes_less = len(weight) < weight.shape[1] * math.prod(window.size[1:])
    is_light = _TRANSPOSING_COST * len(weight) <= len(x) * math.prod(x.shape[2:])
    return writes_less and is_light and not wastes_rows and 1 < window.size[0] <= 2 * MOST_SLICES


def _scratch_per_image(x: Array, weight: Array, window: Window) -> int:
    """The elements in an image's patches and in their product."""
    if max(window.size) == 1:  # A plain product, which gains nothing from blocks.
        return 1
    rows_summed = window.size[0] if _sums_rows(x, weight, window) else 1
    per_position = math.prod(weight.shape[1:]) // rows_summed + len(weight) * rows_summed
    return per_position * math.prod(window.output_size(x.shape[2:]))


def _in_bands(x: Array, weight: Array, window: Window, count: int) -> Array:
    """Cuts each image into ``count`` overlapping bands of rows, and convolves those as images."""
    height = window.output_size(x.shape[2:])[0]
    step = -(-height // count) * window.stride[0]
    overlap = max(window.offsets()[0][-1] + 1 - window.stride[0], 0)
    top, *rest = window.padding
    x = padded(x, [(top, (count + 1) * step - top - x.shape[2]), *[(0, 0)] * len(rest)])
    x = x.reshape(*x.shape[:2], count + 1, step, *x.shape[3:]).swapaxes(1, 2)
    bands = lax.collapse(jnp.concatenate([x[:, :-1], x[:, 1:, :, :overlap]], axis=3), 0, 2)
    result = _by_matrix_products(bands, weight, window._replace(padding=(0, *rest)))
    result = result.reshape(len(x), count, *result.shape[1:]).swapaxes(1, 2)
    return lax.collapse(result, 2, 4)[:, :, :height]


def _product(matrix: Array, x: Array, window: Window) -> Array:
    """``matrix`` times the patches of ``x``. In it and in the result, channels come first."""
    seen = x if window.tiles() and max(window.size) == 1 else patches(x[:, None], window, onto=1)
    columns = seen.reshape(matrix.shape[1], -1)
    dot = functools.partial(jnp.tensordot, axes=1, precision=matmul_precision())

    def by_columns(tangent: Array, result: Array, matrix: Array, columns: Array) -> Array:
        """Its transpose is a plain product. With a transposed left factor, XLA's may be slow."""
        return dot(lax.optimization_barrier(matrix.T), tangent, axes=(0, 0))

    if is_large(columns) and len(matrix) <= columns.shape[1] // _TRANSPOSING_COST:
        times = with_derivatives(dot, lambda t, y, matrix, columns: dot(t, columns), by_columns)
        return times(*varying_alike(matrix, columns)).reshape(len(matrix), x.shape[1], -1)
    return dot(matrix, columns).reshape(len(matrix), x.shape[1], -1)


def _product_by_rows(matrix: Array, x: Array, window: Window) -> Array:
    """Multiplies patches one row high by each row of the kernel, and sums the shifted products.

    For a 3x3 kernel that writes 6 arrays of the image's size, where whole patches need 10.
    """
    height, *inner = window.output_size(x.shape[2:])
    pitch = math.prod(inner)
    size, stride, padding, dilation = (field[1:] for field in window[:4])
    one_row = Window((1, *size), (1, *stride), (0, *padding), (1, *dilation))
    terms = jnp.split(_product(matrix, x, one_row), window.size[0])
    firsts = np.array(window.offsets()[0]) - window.padding[0]
    edges = ([(-at * pitch, (height + at - x.shape[2]) * pitch)] for at in firsts.tolist())
    total = functools.reduce(jnp.add, map(padded, terms, edges))
    # A row of padding adds zero, or NaN where a weight is not finite.
    blanks = jnp.sum(0 * lax.stop_gradient(matrix), 1, matrix.dtype).reshape(len(firsts), -1, 1)
    rows = firsts[:, None, None] + np.arange(height)
    from_padding = jnp.where((rows < 0) | (rows >= x.shape[2]), blanks, 0).sum(0, matrix.dtype)
    from_padding = materialize(from_padding, beside=total)[:, None, :, None]
    return total.reshape(*total.shape[:2], height, pitch) + from_padding
