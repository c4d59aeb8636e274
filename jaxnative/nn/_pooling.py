"""The poolings whose arguments in ``torch.nn.functional`` are not those of ATen's operators."""

from __future__ import annotations

from typing import Any

from jax import Array

from jaxnative import ops
from jaxnative._core.op import op
from jaxnative._core.types import Dims, Tensor
from jaxnative.ops._nn.pooling.adaptive import OutputSize
from jaxnative.ops._nn.pooling.fractional import Ratio
from jaxnative.ops._nn.pooling.unpooling import unpool


@op
def adaptive_max_pool1d(
    input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> Any:
    """Like ``adaptive_max_pool2d``, for ``[N, C, L]`` or ``[C, L]``.

    >>> F.adaptive_max_pool1d(jnp.array([[3.0, 1.0, 2.0]]), 2)
    Array([[3., 2.]], dtype=float32)
    """
    pooled = ops.adaptive_max_pool1d(input, output_size)
    return pooled if return_indices else pooled[0]


@op
def adaptive_max_pool2d(
    input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> Any:
    """The maxima of ``[N, C, H, W]``, or ``[C, H, W]``, over windows that give ``output_size``.

    A size of None keeps the input's. Ties, NaN and ``return_indices`` are as in ``max_pool2d``.

    >>> F.adaptive_max_pool2d(jnp.array([[[3.0, 1.0, 2.0]]]), (1, 2))
    Array([[[3., 2.]]], dtype=float32)
    """
    pooled = ops.adaptive_max_pool2d(input, output_size)
    return pooled if return_indices else pooled[0]


@op
def adaptive_max_pool3d(
    input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> Any:
    """Like ``adaptive_max_pool2d``, for ``[N, C, D, H, W]`` or ``[C, D, H, W]``.

    >>> F.adaptive_max_pool3d(jnp.array([[[[3.0, 1.0, 2.0]]]]), (1, 1, 2))
    Array([[[[3., 2.]]]], dtype=float32)
    """
    pooled = ops.adaptive_max_pool3d(input, output_size)
    return pooled if return_indices else pooled[0]


@op
def fractional_max_pool2d(
    key: Tensor | None,
    input: Tensor,
    kernel_size: Dims,
    output_size: Dims | None = None,
    output_ratio: Ratio | None = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> Any:
    """Like ``max_pool2d``, with steps of irregular length that are drawn for each channel.

    Args:
        key: May be None if ``_random_samples`` is given.
        output_ratio: In place of ``output_size``, its ratio to the input's, rounded down.
        _random_samples: ``[N, C, 2]`` in [0, 1), in place of the draws.

    >>> x = jnp.ones((4, 10, 10))
    >>> F.fractional_max_pool2d(jax.random.key(0), x, 2, output_ratio=0.75).shape
    (4, 7, 7)
    """
    options = kernel_size, output_size, output_ratio, True, _random_samples
    pooled = ops.fractional_max_pool2d_with_indices(key, input, *options)
    return pooled if return_indices else pooled[0]


@op
def fractional_max_pool3d(
    key: Tensor | None,
    input: Tensor,
    kernel_size: Dims,
    output_size: Dims | None = None,
    output_ratio: Ratio | None = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> Any:
    """Like ``fractional_max_pool2d``, for ``[N, C, D, H, W]`` or ``[C, D, H, W]``.

    >>> x = jnp.ones((4, 10, 10, 10))
    >>> F.fractional_max_pool3d(jax.random.key(0), x, 2, output_ratio=0.75).shape
    (4, 7, 7, 7)
    """
    options = kernel_size, output_size, output_ratio, True, _random_samples
    pooled = ops.fractional_max_pool3d_with_indices(key, input, *options)
    return pooled if return_indices else pooled[0]


@op
def max_unpool2d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Dims,
    stride: Dims | None = None,
    padding: Dims = 0,
    output_size: Dims | None = None,
) -> Array:
    """Puts each maximum back at the index that ``max_pool2d`` gave for it, among zeros.

    ``kernel_size``, ``stride`` and ``padding`` are the pooling's, and only give the result's size.
    ``output_size`` picks another that is within a stride of it, and may be a batch's whole shape.

    >>> F.max_unpool2d(jnp.array([[[3.0, 2.0]]]), jnp.array([[[1, 2]]]), (1, 2))
    Array([[[0., 3., 2., 0.]]], dtype=float32)
    """
    return unpool(2, input, indices, kernel_size, stride, padding, output_size)


@op
def max_unpool3d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Dims,
    stride: Dims | None = None,
    padding: Dims = 0,
    output_size: Dims | None = None,
) -> Array:
    """Like ``max_unpool2d``, for ``[N, C, D, H, W]`` or ``[C, D, H, W]``.

    >>> F.max_unpool3d(jnp.array([[[[3.0, 2.0]]]]), jnp.array([[[[1, 2]]]]), (1, 1, 2))
    Array([[[[0., 3., 2., 0.]]]], dtype=float32)
    """
    return unpool(3, input, indices, kernel_size, stride, padding, output_size)
