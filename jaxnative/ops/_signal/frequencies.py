"""The frequencies of a transform's result, and their order."""

from __future__ import annotations

from typing import Unpack

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from jaxnative._core.compilation import compiled
from jaxnative._core.dims import check_min_ndim, int_list, wrap_dim
from jaxnative._core.dtypes import (
    DEFAULT_FLOAT,
    DType,
    Kind,
    check_kind,
    compute_dtype,
    index_dtype,
)
from jaxnative._core.op import op
from jaxnative._core.options import Options, as_length, create_with, dtype_or
from jaxnative._core.types import Dims, Scalar, Tensor
from jaxnative._xla.arithmetic import exact_quotient
from jaxnative._xla.invariants import hoist_scalars
from jaxnative.ops._creation.numbers import number_as
from jaxnative.ops._shape.rearranging import roll


@op(jit=False, dtype_from_out=True)
def fft_fftfreq(
    n: int, d: Scalar = 1.0, *, dtype: DTypeLike | None = None, **options: Unpack[Options]
) -> Array:
    """The frequencies in the ``fft`` of ``n`` samples that are ``d`` apart, in cycles a unit.

    >>> jaxnative.fft.fftfreq(4)
    Array([ 0.  ,  0.25, -0.5 , -0.25], dtype=float32)
    """
    return _create(n, d, False, dtype, options)


@op(jit=False, dtype_from_out=True)
def fft_rfftfreq(
    n: int, d: Scalar = 1.0, *, dtype: DTypeLike | None = None, **options: Unpack[Options]
) -> Array:
    """The frequencies in the ``rfft`` of ``n`` samples that are ``d`` apart. None is negative.

    >>> jaxnative.fft.rfftfreq(4, 0.5)
    Array([0. , 0.5, 1. ], dtype=float32)
    """
    return _create(n, d, True, dtype, options)


def _create(n: int, d: Scalar, onesided: bool, dtype: DTypeLike | None, options: Options) -> Array:
    target = dtype_or(DEFAULT_FLOAT, dtype)
    check_kind(Kind.FLOAT, dtype=target)
    n, spacing = as_length(n, "n"), number_as("d", d, compute_dtype(target))
    return create_with(options, lambda: _frequencies(spacing, n, onesided, target))


@compiled
def _frequencies(spacing: Scalar, n: int, onesided: bool, dtype: DType) -> Array:
    cycles = lax.iota(index_dtype(), n // 2 + 1 if onesided else n)
    if not onesided:
        cycles = jnp.where(cycles < (n + 1) // 2, cycles, cycles - n)
    [duration] = hoist_scalars(cycles.shape, n * spacing, cheap=True)
    return exact_quotient(cycles.astype(duration.dtype), duration).astype(dtype)


@op
def fft_fftshift(input: Tensor, dim: Dims | None = None) -> Array:
    """Puts a spectrum in order of rising frequency along ``dim``, by default every dimension.

    >>> jaxnative.fft.fftshift(jnp.array([0, 1, 2, -2, -1]))
    Array([-2, -1,  0,  1,  2], dtype=int32)
    """
    return _rolled_by_half(input, dim, 1)


@op
def fft_ifftshift(input: Tensor, dim: Dims | None = None) -> Array:
    """The inverse of ``fftshift``, from which it differs at odd sizes.

    >>> jaxnative.fft.ifftshift(jnp.array([-2, -1, 0, 1, 2]))
    Array([ 0,  1,  2, -2, -1], dtype=int32)
    """
    return _rolled_by_half(input, dim, -1)


def _rolled_by_half(input: Array, dim: Dims | None, direction: int) -> Array:
    check_min_ndim(1, input)
    dims = range(input.ndim) if dim is None else int_list(dim, "dim")
    if not (axes := [wrap_dim(each, input.ndim) for each in dims]):
        raise ValueError(f"dim must name a dimension, got {dim}")
    return roll(input, [direction * (input.shape[axis] // 2) for axis in axes], axes)
