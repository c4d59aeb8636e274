"""The transforms of ``torch.fft``, over ATen's three."""

from __future__ import annotations

import enum

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.dims import int_list, wrap_dims
from jaxnative._core.dtypes import DEFAULT_FLOAT, Kind, check_kind, check_not_half, kind_of
from jaxnative._core.op import op
from jaxnative._core.types import Dims, Tensor
from jaxnative.ops._signal.fourier import check_points, fft_c2c, fft_c2r, fft_r2c

# ATen's ``normalization`` code for a forward transform. The inverse's is 2 minus this.
_NORMALIZATIONS = {None: 0, "backward": 0, "ortho": 1, "forward": 2}


class _Half(enum.Enum):
    """Which side of a transform holds only half of a Hermitian sequence. The other is real."""

    NEITHER = enum.auto()
    INPUT = enum.auto()
    RESULT = enum.auto()


@op
def fft_fft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Array:
    """The discrete Fourier transform along ``dim``. Bools and integers count as float32.

    Args:
        n: The number of points, to which ``input`` is cut or padded with zeros.
        norm: Which of a transform and its inverse divides by ``n``: ``"backward"``, the default,
            or ``"forward"``. With ``"ortho"`` both divide by ``sqrt(n)``.

    >>> jaxnative.fft.fft(jnp.array([3.0, 1.0])).real
    Array([4., 2.], dtype=float32)
    """
    return _along(input, n, dim, norm, _Half.NEITHER, forward=True)


@op
def fft_ifft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Array:
    """The inverse of ``fft`` with the same ``norm``.

    >>> jaxnative.fft.ifft(jnp.array([4.0, 2.0])).real
    Array([3., 1.], dtype=float32)
    """
    return _along(input, n, dim, norm, _Half.NEITHER, forward=False)


@op
def fft_rfft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Array:
    """The first ``n // 2 + 1`` frequencies of the ``fft`` of real ``input``. The rest mirror them.

    >>> jaxnative.fft.rfft(jnp.ones(4)).real
    Array([4., 0., 0.], dtype=float32)
    """
    return _along(input, n, dim, norm, _Half.RESULT, forward=True)


@op
def fft_irfft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Array:
    """The inverse of ``rfft``, with ``n`` points: by default, ``2 * (input.shape[dim] - 1)``.

    >>> jaxnative.fft.irfft(jnp.array([3.0, 0.0]), 3)
    Array([1., 1., 1.], dtype=float32)
    """
    return _along(input, n, dim, norm, _Half.INPUT, forward=False)


@op
def fft_hfft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Array:
    """The real ``fft`` of a Hermitian signal, given its first half. ``n`` is as in ``irfft``.

    >>> jaxnative.fft.hfft(jnp.array([1, 1j, 0]))
    Array([ 1.,  3.,  1., -1.], dtype=float32)
    """
    return _along(input, n, dim, norm, _Half.INPUT, forward=True)


@op
def fft_ihfft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Array:
    """The inverse of ``hfft``: the first ``n // 2 + 1`` points of the ``ifft`` of real ``input``.

    >>> jaxnative.fft.ihfft(jnp.array([3.0, 1.0])).real
    Array([2., 1.], dtype=float32)
    """
    return _along(input, n, dim, norm, _Half.RESULT, forward=False)


@op
def fft_fftn(
    input: Tensor, s: Dims | None = None, dim: Dims | None = None, norm: str | None = None
) -> Array:
    """``fft`` along each of ``dim``.

    Args:
        s: The number of points along each. -1 stands for the default.
        dim: By default, the last ``len(s)`` dimensions, or without ``s`` all.

    >>> jaxnative.fft.fftn(jnp.ones((2, 2))).real[0]
    Array([4., 0.], dtype=float32)
    """
    return _over(input, s, dim, norm, _Half.NEITHER, forward=True)


@op
def fft_ifftn(
    input: Tensor, s: Dims | None = None, dim: Dims | None = None, norm: str | None = None
) -> Array:
    """The inverse of ``fftn`` with the same ``norm``.

    >>> jaxnative.fft.ifftn(jnp.ones((2, 2))).real[0]
    Array([1., 0.], dtype=float32)
    """
    return _over(input, s, dim, norm, _Half.NEITHER, forward=False)


@op
def fft_rfftn(
    input: Tensor, s: Dims | None = None, dim: Dims | None = None, norm: str | None = None
) -> Array:
    """``fftn`` of real ``input``, with ``s[-1] // 2 + 1`` frequencies on the last of ``dim``.

    >>> jaxnative.fft.rfftn(jnp.ones((2, 4))).real[0]
    Array([8., 0., 0.], dtype=float32)
    """
    return _over(input, s, dim, norm, _Half.RESULT, forward=True)


@op
def fft_irfftn(
    input: Tensor, s: Dims | None = None, dim: Dims | None = None, norm: str | None = None
) -> Array:
    """The inverse of ``rfftn``. ``s[-1]`` is as ``n`` in ``irfft``.

    >>> jaxnative.fft.irfftn(jnp.ones((2, 2)))[0]
    Array([1., 0.], dtype=float32)
    """
    return _over(input, s, dim, norm, _Half.INPUT, forward=False)


@op
def fft_hfftn(
    input: Tensor, s: Dims | None = None, dim: Dims | None = None, norm: str | None = None
) -> Array:
    """The real ``fftn`` of a Hermitian signal, given its first half on the last of ``dim``.

    >>> jaxnative.fft.hfftn(jnp.ones((2, 2)))[0]
    Array([4., 0.], dtype=float32)
    """
    return _over(input, s, dim, norm, _Half.INPUT, forward=True)


@op
def fft_ihfftn(
    input: Tensor, s: Dims | None = None, dim: Dims | None = None, norm: str | None = None
) -> Array:
    """The inverse of ``hfftn``, for real ``input``.

    >>> jaxnative.fft.ihfftn(jnp.ones((2, 2))).real[0]
    Array([1., 0.], dtype=float32)
    """
    return _over(input, s, dim, norm, _Half.RESULT, forward=False)


@op
def fft_fft2(
    input: Tensor, s: Dims | None = None, dim: Dims = (-2, -1), norm: str | None = None
) -> Array:
    """``fftn``, by default over the last two dimensions.

    >>> jaxnative.fft.fft2(jnp.ones((2, 2))).real[0]
    Array([4., 0.], dtype=float32)
    """
    return fft_fftn(input, s, dim, norm)


@op
def fft_ifft2(
    input: Tensor, s: Dims | None = None, dim: Dims = (-2, -1), norm: str | None = None
) -> Array:
    """``ifftn``, by default over the last two dimensions.

    >>> jaxnative.fft.ifft2(jnp.ones((2, 2))).real[0]
    Array([1., 0.], dtype=float32)
    """
    return fft_ifftn(input, s, dim, norm)


@op
def fft_rfft2(
    input: Tensor, s: Dims | None = None, dim: Dims = (-2, -1), norm: str | None = None
) -> Array:
    """``rfftn``, by default over the last two dimensions.

    >>> jaxnative.fft.rfft2(jnp.ones((2, 4))).real[0]
    Array([8., 0., 0.], dtype=float32)
    """
    return fft_rfftn(input, s, dim, norm)


@op
def fft_irfft2(
    input: Tensor, s: Dims | None = None, dim: Dims = (-2, -1), norm: str | None = None
) -> Array:
    """``irfftn``, by default over the last two dimensions.

    >>> jaxnative.fft.irfft2(jnp.ones((2, 2)))[0]
    Array([1., 0.], dtype=float32)
    """
    return fft_irfftn(input, s, dim, norm)


@op
def fft_hfft2(
    input: Tensor, s: Dims | None = None, dim: Dims = (-2, -1), norm: str | None = None
) -> Array:
    """``hfftn``, by default over the last two dimensions.

    >>> jaxnative.fft.hfft2(jnp.ones((2, 2)))[0]
    Array([4., 0.], dtype=float32)
    """
    return fft_hfftn(input, s, dim, norm)


@op
def fft_ihfft2(
    input: Tensor, s: Dims | None = None, dim: Dims = (-2, -1), norm: str | None = None
) -> Array:
    """``ihfftn``, by default over the last two dimensions.

    >>> jaxnative.fft.ihfft2(jnp.ones((2, 2))).real[0]
    Array([1., 0.], dtype=float32)
    """
    return fft_ihfftn(input, s, dim, norm)


def _along(
    input: Array, n: int | None, dim: int, norm: str | None, half: _Half, *, forward: bool
) -> Array:
    if n is not None and n < 1:
        raise ValueError(f"n must be positive, got {n}")
    return _over(input, n, dim, norm, half, forward=forward)


def _over(
    input: Array, s: Dims | None, dim: Dims | None, norm: str | None, half: _Half, *, forward: bool
) -> Array:
    if norm not in _NORMALIZATIONS:
        raise ValueError(f"norm must be 'backward', 'ortho', 'forward' or None, got {norm!r}")
    normalization = _NORMALIZATIONS[norm] if forward else 2 - _NORMALIZATIONS[norm]
    check_not_half(input=input)
    x = input if kind_of(input.dtype) in Kind.INEXACT else input.astype(DEFAULT_FLOAT)
    points = _points(x.shape, s, dim, half)
    axes = tuple(points)

    if half is _Half.NEITHER:
        return fft_c2c(_complex(_resized(x, points)), axes, normalization, forward)
    # Conjugating the complex side reverses the direction of a transform whose other side is real.
    if half is _Half.RESULT:
        check_kind(Kind.ORDERED, input=input)
        result = fft_r2c(_resized(x, points), axes, normalization, True)
        return result if forward else jnp.conj(result)
    length = points[axes[-1]]
    x = _complex(_resized(x, points | {axes[-1]: length // 2 + 1}))
    return fft_c2r(jnp.conj(x) if forward else x, axes, normalization, length)


def _points(
    shape: tuple[int, ...], s: Dims | None, dim: Dims | None, half: _Half
) -> dict[int, int]:
    """The number of points along each transformed axis, in the order of ``dim``."""
    sizes, ndim = None if s is None else int_list(s, "s"), len(shape)
    if dim is None:
        if sizes and len(sizes) > ndim:
            raise ValueError(f"s must have at most {ndim} items for shape {shape}, got {s}")
        dim = tuple(range(0 if sizes is None else ndim - len(sizes), ndim))
    axes = wrap_dims(dim, ndim)
    if axes and not ndim:
        raise IndexError(f"input has no dimensions, got dim {dim}")
    if not axes and half is not _Half.NEITHER:
        raise ValueError(f"dim must name a dimension of shape {shape}, got {dim}")
    if sizes is not None and len(sizes) != len(axes):
        raise ValueError(f"s must have one item for each of dim {dim}, got {s}")

    points = {axis: shape[axis] for axis in axes}
    if half is _Half.INPUT:
        points[axes[-1]] = 2 * (shape[axes[-1]] - 1)
    points |= {axis: size for axis, size in zip(axes, sizes or (), strict=False) if size != -1}
    check_points(points)
    return points


def _resized(x: Array, sizes: dict[int, int]) -> Array:
    """Cut, or padded with zeros, at the end of each axis in ``sizes``."""
    edges = [(0, sizes.get(axis, size) - size, 0) for axis, size in enumerate(x.shape)]
    if all(edge == (0, 0, 0) for edge in edges):
        return x
    return lax.pad(x, jnp.zeros((), x.dtype), edges)


def _complex(x: Array) -> Array:
    return x.astype(jnp.promote_types(x.dtype, jnp.complex64))
