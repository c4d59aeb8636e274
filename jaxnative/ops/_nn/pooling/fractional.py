"""Max pooling over windows at irregular steps: Graham, "Fractional Max-Pooling" (2014)."""

from __future__ import annotations

from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.dims import check_shape
from jaxnative._core.dtypes import Kind, check_kind, check_same_dtype, compute_dtype, widen
from jaxnative._core.op import op
from jaxnative._core.types import Dims, Static, Tensor
from jaxnative._core.value_checks import require_or_mark
from jaxnative._kernels.nn import pooling
from jaxnative._kernels.nn.windows import Sizes
from jaxnative._xla.arithmetic import exact_quotient
from jaxnative.ops._nn.spatial import any_below, check_filled, sizes_from

Ratio: TypeAlias = Static[float | tuple[float, ...] | list[float]]


def _positions(sample: Array, n: int, count: int, size: int) -> Array:
    """``[..., count, size]``: the windows along one axis. The last one ends where the axis does."""
    limits, sample = jnp.finfo(sample.dtype), widen(lax.stop_gradient(sample))[..., None]

    def rounded(x: Any) -> Array:
        """PyTorch rounds each step to the samples' dtype, and that decides where windows fall."""
        return lax.reduce_precision(jnp.asarray(x).astype(sample.dtype), limits.nexp, limits.nmant)

    index, last = jnp.arange(count), n - size
    step = rounded(exact_quotient(rounded(last), rounded(jax.core.max_dim(count - 1, 1))))
    reached, skipped = rounded(rounded(rounded(index) + sample) * step), rounded(sample * step)
    starts = reached.astype(index.dtype) - skipped.astype(index.dtype)
    starts = jnp.where(index == count - 1, last, jnp.clip(starts, 0, last))
    return starts[..., None] + jnp.arange(size)


def _pool(
    rank: int, input: Array, kernel_size: Dims, output_size: Dims, samples: Array
) -> tuple[Array, Array]:
    check_kind(Kind.FLOAT, input=input)
    check_filled(input, rank)
    spatial, size = input.shape[-rank:], sizes_from(1, "kernel_size", kernel_size, rank)
    count = sizes_from(0, "output_size", output_size, rank)
    if any_below(0, tuple(n - k - m + 1 for n, k, m in zip(spatial, size, count, strict=True))):
        raise ValueError(
            f"an image of size {spatial} is too small for output_size {count} with "
            f"kernel_size {size}"
        )
    batched = input.ndim == rank + 2
    batch = input.shape[0] if batched else 1
    check_shape(("batch", input.shape[-rank - 1], rank), random_samples=samples)
    if any_below(batch, samples.shape[:1]):
        raise ValueError(f"random_samples must have {batch} rows, got shape {samples.shape}")
    by_axis = jnp.unstack(samples[:batch] if batched else samples[0], axis=-1)
    by_axis = by_axis[::-1] if rank == 2 else by_axis
    return pooling.max_among(input, list(map(_positions, by_axis, spatial, count, size)))


def _with_samples(rank: int, input: Array, *arguments: Any) -> tuple[Array, Array]:
    samples = arguments[-1]
    check_same_dtype(input=input, random_samples=samples)
    message = "random_samples must be in [0, 1], got {sample}"
    require_or_mark((samples >= 0) & (samples <= 1), message, sample=samples)
    return _pool(rank, input, *arguments)


def _scaled(spatial: Sizes, ratio: Ratio | None) -> Sizes:
    ratios: Any = ratio if isinstance(ratio, tuple | list) else (ratio,) * len(spatial)
    if len(ratios) != len(spatial) or not all(isinstance(r, int | float) for r in ratios):
        raise ValueError(
            f"without output_size, output_ratio must be 1 or {len(spatial)} numbers, got {ratio}"
        )
    return tuple(int(n * r) for n, r in zip(spatial, ratios, strict=True))


def _at_random(
    rank: int,
    key: Array | None,
    input: Array,
    kernel_size: Dims,
    output_size: Dims | None,
    output_ratio: Ratio | None,
    samples: Array | None,
) -> tuple[Array, Array]:
    check_filled(input, rank)
    size = _scaled(input.shape[-rank:], output_ratio) if output_size is None else output_size
    if samples is not None:
        return _with_samples(rank, input, kernel_size, size, samples)
    if key is None:
        raise ValueError("key must be a PRNG key unless _random_samples is given, got None")
    check_kind(Kind.FLOAT, input=input)
    shape = (1, *input.shape[:-rank], rank)[-3:]
    samples = jax.random.uniform(key, shape, compute_dtype(input.dtype))
    return _pool(rank, input, kernel_size, size, samples)


@op
def fractional_max_pool2d(
    input: Tensor, kernel_size: Dims, output_size: Dims, random_samples: Tensor
) -> tuple[Array, Array]:
    """ATen's form of ``F.fractional_max_pool2d``, which draws nothing and gives the indices too.

    ``random_samples`` is ``[N, C, 2]`` in [0, 1): each channel's offset in width, then in height.

    >>> x = jnp.arange(6.0).reshape(1, 1, 6)
    >>> ops.fractional_max_pool2d(x, 1, (1, 3), jnp.full((1, 1, 2), 0.25))[0]
    Array([[[0., 3., 5.]]], dtype=float32)
    """
    return _with_samples(2, input, kernel_size, output_size, random_samples)


@op
def fractional_max_pool3d(
    input: Tensor, kernel_size: Dims, output_size: Dims, random_samples: Tensor
) -> tuple[Array, Array]:
    """Like ``fractional_max_pool2d``, with offsets ``[N, C, 3]`` in depth, height and width.

    >>> ops.fractional_max_pool3d(jnp.ones((1, 5, 5, 5)), 2, 3, jnp.zeros((1, 1, 3)))[0].shape
    (1, 3, 3, 3)
    """
    return _with_samples(3, input, kernel_size, output_size, random_samples)


@op
def fractional_max_pool2d_with_indices(
    key: Tensor | None,
    input: Tensor,
    kernel_size: Dims,
    output_size: Dims | None = None,
    output_ratio: Ratio | None = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> tuple[Array, Array]:
    """``F.fractional_max_pool2d`` with its indices, whatever ``return_indices`` is.

    >>> x = jnp.ones((1, 5, 5))
    >>> F.fractional_max_pool2d_with_indices(jax.random.key(0), x, 2, 3)[1].shape
    (1, 3, 3)
    """
    return _at_random(2, key, input, kernel_size, output_size, output_ratio, _random_samples)


@op
def fractional_max_pool3d_with_indices(
    key: Tensor | None,
    input: Tensor,
    kernel_size: Dims,
    output_size: Dims | None = None,
    output_ratio: Ratio | None = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> tuple[Array, Array]:
    """``F.fractional_max_pool3d`` with its indices, whatever ``return_indices`` is.

    >>> x = jnp.ones((1, 5, 5, 5))
    >>> F.fractional_max_pool3d_with_indices(jax.random.key(0), x, 2, 3)[1].shape
    (1, 3, 3, 3)
    """
    return _at_random(3, key, input, kernel_size, output_size, output_ratio, _random_samples)
