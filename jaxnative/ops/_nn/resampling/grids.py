"""Sampling on a grid of positions, and the grids of affine maps."""

from __future__ import annotations

import functools

import jax.numpy as jnp
from jax import Array

from jaxnative._core.dims import check_shape, size_list
from jaxnative._core.dtypes import Kind, check_kind, check_same_dtype, widen
from jaxnative._core.op import alias, op
from jaxnative._core.types import Dims, Tensor
from jaxnative._kernels.nn.grid_sampling import sample
from jaxnative._xla.arithmetic import exact_quotient

# In the order of ATen's codes.
_MODES = ("bilinear", "nearest", "bicubic")
_PADDINGS = ("zeros", "border", "reflection")


@op
def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Array:
    """Reads ``[N, C, H, W]`` or ``[N, C, D, H, W]`` at the positions in ``grid``.

    Args:
        grid: ``[N, H', W', 2]`` or ``[N, D', H', W', 3]``. A position is ``(x, y)`` or
            ``(x, y, z)``, so the last dimension of ``input`` comes first. Each runs from -1 to 1.
        mode: "bilinear", "nearest", or for images "bicubic".
        padding_mode: What lies outside: "zeros", the nearest "border", or a "reflection".
        align_corners: Whether -1 and 1 are the centres of the outermost elements, and not their
            outer edges.

    >>> F.grid_sample(jnp.array([[[[2.0, 4.0]]]]), jnp.array([[[[0.0, 0.0], [1.0, 0.0]]]]))
    Array([[[[3., 2.]]]], dtype=float32)
    """
    check_kind(Kind.FLOAT, input=input)
    check_same_dtype(input=input, grid=grid)
    if input.ndim not in (4, 5) or 0 in input.shape[2:]:
        shape = input.shape
        raise ValueError(f"input must have 2 or 3 spatial dimensions, none empty, got {shape}")
    rank = input.ndim - 2
    check_shape((input.shape[0], *"DHW"[-rank:], rank), grid=grid)
    if mode not in (modes := _MODES if rank == 2 else _MODES[:2]):
        raise ValueError(f"mode must be one of {modes} for shape {input.shape}, got {mode!r}")
    if padding_mode not in _PADDINGS:
        raise ValueError(f"padding_mode must be one of {_PADDINGS}, got {padding_mode!r}")
    result = sample(widen(input), widen(grid), mode, padding_mode, bool(align_corners))
    return result.astype(input.dtype)


@op
def grid_sampler(
    input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Array:
    """``grid_sample`` with ATen's codes.

    Args:
        interpolation_mode: 0, 1 or 2 for "bilinear", "nearest" or "bicubic".
        padding_mode: 0, 1 or 2 for "zeros", "border" or "reflection".

    >>> ops.grid_sampler(jnp.array([[[[2.0, 4.0]]]]), jnp.full((1, 1, 1, 2), 9.0), 0, 1, False)
    Array([[[[4.]]]], dtype=float32)
    """
    for name, code in (("interpolation_mode", interpolation_mode), ("padding_mode", padding_mode)):
        if code not in range(3):
            raise ValueError(f"{name} must be 0, 1 or 2, got {code}")
    mode, padding = _MODES[interpolation_mode], _PADDINGS[padding_mode]
    return grid_sample(input, grid, mode, padding, align_corners)


@op
def grid_sampler_2d(
    input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Array:
    """``grid_sampler`` for images.

    >>> ops.grid_sampler_2d(jnp.ones((1, 3, 8, 8)), jnp.zeros((1, 4, 5, 2)), 0, 0, False).shape
    (1, 3, 4, 5)
    """
    check_shape("NCHW", input=input)
    return grid_sampler(input, grid, interpolation_mode, padding_mode, align_corners)


@op
def grid_sampler_3d(
    input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Array:
    """``grid_sampler`` for volumes.

    >>> volume, grid = jnp.ones((1, 3, 8, 8, 8)), jnp.zeros((1, 4, 5, 6, 3))
    >>> ops.grid_sampler_3d(volume, grid, 0, 0, False).shape
    (1, 3, 4, 5, 6)
    """
    check_shape("NCDHW", input=input)
    return grid_sampler(input, grid, interpolation_mode, padding_mode, align_corners)


@op
def affine_grid(theta: Tensor, size: Dims, align_corners: bool | None = None) -> Array:
    """The grid on which ``grid_sample`` reads an image or a volume through an affine map.

    Args:
        theta: ``[N, 2, 3]`` or ``[N, 3, 4]``. It maps a position in the result to one in the input.
        size: The shape of the result of sampling: ``(N, C, H, W)`` or ``(N, C, D, H, W)``.
        align_corners: The same as for ``grid_sample``.

    >>> F.affine_grid(jnp.array([[[2.0, 0.0, 0.0], [0.0, 1.0, 3.0]]]), (1, 1, 1, 2))[0, 0]
    Array([[-1.,  3.],
           [ 1.,  3.]], dtype=float32)
    """
    check_kind(Kind.FLOAT, theta=theta)
    shape = size_list(size, "size")
    if len(shape) not in (4, 5) or 0 in shape:
        raise ValueError(f"size must have 4 or 5 positive items, got {size}")
    rank = len(shape) - 2
    check_shape((shape[0], rank, rank + 1), theta=theta)
    *columns, offset = jnp.unstack(jnp.expand_dims(widen(theta), range(1, rank + 1)), axis=-1)

    def centres(axis: int) -> Array:
        """From -1 to 1 along the ``axis``-th dimension from the last. A lone element is at 0."""
        count = jnp.asarray(shape[-1 - axis]).astype(offset.dtype)
        steps = 2 * jnp.arange(shape[-1 - axis], dtype=offset.dtype) - (count - 1)
        scaled = exact_quotient(steps, jnp.maximum(count - bool(align_corners), 1))
        return jnp.expand_dims(scaled, range(1, axis + 2))

    terms = (column * centres(axis) for axis, column in enumerate(columns))
    return (functools.reduce(jnp.add, terms) + offset).astype(theta.dtype)


affine_grid_generator = alias(affine_grid, "affine_grid_generator")
