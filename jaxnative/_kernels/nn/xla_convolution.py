"""XLA's own convolutions of ``[batch, channels, *spatial]`` arrays, which on GPU are cuDNN's."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.dtypes import matmul_precision
from jaxnative._kernels.linalg.products import accumulating
from jaxnative._kernels.nn.windows import Edges, Sizes, Window
from jaxnative._xla.dispatch import Variant


def by_xla(x: Array, weight: Array, window: Window, groups: int = 1) -> Array:
    geometry = {"window_strides": window.stride, "padding": window.edges()}
    return _convolution(x, weight, groups, **geometry, rhs_dilation=window.dilation)


def by_xla_channels_last(x: Array, weight: Array, window: Window) -> Array:
    """``by_xla`` in 2-D, in the one layout that XLA's CPU library takes.

    XLA moves a convolution to that layout only outside loops. In one, it is 100 times slower.
    """
    geometry = {"window_strides": window.stride, "padding": window.edges()}
    layout = {"dimension_numbers": ("NHWC", "HWIO", "NHWC"), "rhs_dilation": window.dilation}
    x, weight = x.transpose(0, 2, 3, 1), weight.transpose(2, 3, 1, 0)
    return _convolution(x, weight, 1, **geometry, **layout).transpose(0, 3, 1, 2)


def transposed_by_xla(x: Array, weight: Array, window: Window, groups: int, size: Sizes) -> Array:
    """A convolution by the mirrored kernel, of ``x`` spread out by the stride."""
    geometry = {"window_strides": (1,) * len(size), "padding": spread_edges(x, window, size)}
    dilations = {"lhs_dilation": window.stride, "rhs_dilation": window.dilation}
    return _convolution(x, mirrored(weight, groups), groups, **geometry, **dilations)


def _convolution(x: Array, weight: Array, groups: int, **geometry: Any) -> Array:
    product = functools.partial(lax.conv_general_dilated, feature_group_count=groups, **geometry)
    return accumulating(product, x, weight)


def mirrored(weight: Array, groups: int) -> Array:
    """The weight of the convolution that is the transpose of one by ``weight``."""
    grouped = weight.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2)
    return jnp.flip(lax.collapse(grouped, 0, 2), range(2, weight.ndim))


def crops(x: Array, window: Window, size: Sizes) -> Edges:
    """The padding that takes the area under the windows of ``x`` to ``size``."""
    whole = window.covered(x.shape[2:])
    return [(-p, m + p - n) for p, m, n in zip(window.padding, size, whole, strict=True)]


def spread_edges(x: Array, window: Window, size: Sizes) -> Edges:
    """The padding of ``x``, once spread out, for a transposed convolution of ``size``."""
    pairs = zip(window.spans(), crops(x, window, size), strict=True)
    return [(span - 1 + a, span - 1 + b) for span, (a, b) in pairs]


def in_tf32(convolution: Callable[..., Array]) -> Variant[Array]:
    """As by PyTorch's default, a GPU convolves float32 with 10 bits of each operand's fraction."""

    def run(x: Array, weight: Array, **options: Any) -> Array:
        with jax.default_matmul_precision("tensorfloat32"):
            return convolution(x, weight, **options)

    needs = {
        "float32": lambda x, *_, **__: x.dtype == jnp.float32,
        "jax.default_matmul_precision to be unset": lambda *_, **__: matmul_precision() is not None,
    }
    return Variant(run, needs, "tf32")
