"""ATen's three discrete Fourier transforms, to which PyTorch lowers all of ``torch.fft``."""

from __future__ import annotations

import math

import jax.numpy as jnp
from jax import Array
from jax.export import is_symbolic_dim

from jaxnative._core.dims import wrap_dims
from jaxnative._core.dtypes import Kind, check_kind, check_not_half
from jaxnative._core.op import op
from jaxnative._core.types import Dims, Tensor


@op
def fft_c2c(input: Tensor, dim: Dims, normalization: int, forward: bool) -> Array:
    """The Fourier transform of complex ``input`` over ``dim``, or unless ``forward`` its inverse.

    ``normalization`` is 0, 1 or 2, to divide by 1, ``sqrt(n)`` or the number of points ``n``.

    >>> ops.fft_c2c(jnp.array([3 + 0j, 1]), [0], 2, True)
    Array([2.+0.j, 1.+0.j], dtype=complex64)
    """
    check_kind(Kind.COMPLEX, input=input)
    if dim == ():
        return input
    transform = jnp.fft.fftn if forward else jnp.fft.ifftn
    result = transform(input, axes=(axes := _axes(input, dim)))
    return _normalised(result, [input.shape[axis] for axis in axes], normalization, forward)


@op
def fft_r2c(input: Tensor, dim: Dims, normalization: int, onesided: bool) -> Array:
    """Like ``fft_c2c``, forward from real ``input``.

    With ``onesided``, the last of ``dim`` keeps ``n // 2 + 1`` frequencies. The rest mirror them.

    >>> ops.fft_r2c(jnp.ones(4), [0], 0, True).real
    Array([4., 0., 0.], dtype=float32)
    """
    check_kind(Kind.FLOAT, input=input)
    check_not_half(input=input)
    transform = jnp.fft.rfftn if onesided else jnp.fft.fftn
    result = transform(input, axes=(axes := _axes(input, dim)))
    return _normalised(result, [input.shape[axis] for axis in axes], normalization, True)


@op
def fft_c2r(input: Tensor, dim: Dims, normalization: int, last_dim_size: int) -> Array:
    """The inverse of a one-sided ``fft_r2c``, with ``last_dim_size`` points on the last ``dim``.

    >>> ops.fft_c2r(jnp.array([3 + 0j, 0]), [0], 2, 3)
    Array([1., 1., 1.], dtype=float32)
    """
    check_kind(Kind.COMPLEX, input=input)
    axes = _axes(input, dim)
    if last_dim_size < 1 or input.shape[axes[-1]] < last_dim_size // 2 + 1:
        raise ValueError(
            f"last_dim_size must be from 1 to {2 * input.shape[axes[-1]] - 1}, got {last_dim_size}"
        )
    sizes = [*(input.shape[axis] for axis in axes[:-1]), last_dim_size]
    return _normalised(jnp.fft.irfftn(input, sizes, axes), sizes, normalization, False)


def check_points(points: dict[int, int]) -> None:
    """Refuses a number of points, along any axis, that XLA cannot transform."""
    for axis, count in points.items():
        if is_symbolic_dim(count):
            raise ValueError(f"the number of points along dim {axis} must be known, got {count}")
        if count < 1:
            raise ValueError(f"the number of points along dim {axis} must be positive, got {count}")


def _axes(input: Array, dim: Dims) -> tuple[int, ...]:
    axes = wrap_dims(dim, input.ndim)
    if not axes or not input.ndim:
        raise ValueError(f"dim must name dimensions of shape {input.shape}, got {dim}")
    check_points({axis: input.shape[axis] for axis in axes})
    return axes


def _normalised(result: Array, sizes: list[int], normalization: int, forward: bool) -> Array:
    """JAX has already divided an inverse transform by the number of points."""
    if normalization not in (0, 1, 2):
        raise ValueError(f"normalization must be 0, 1 or 2, got {normalization}")
    scale: float = math.prod(sizes) ** ((not forward) - normalization / 2)
    return result if scale == 1 else result * scale
