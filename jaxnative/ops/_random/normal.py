"""Normal draws."""

from __future__ import annotations

from typing import Unpack

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from jaxnative._core.compilation import compiled
from jaxnative._core.dims import broadcast_shape
from jaxnative._core.dtypes import DType, Kind, check_kind, compute_dtype, kind_of, real_dtype
from jaxnative._core.op import alias, op
from jaxnative._core.options import Options, as_size, create_with, dtype_or, read_size
from jaxnative._core.promotion import is_number, result_type
from jaxnative._core.types import Dims, Scalar, Tensor
from jaxnative._core.value_checks import require
from jaxnative._kernels.math.rounding import saturate
from jaxnative._kernels.random import variates
from jaxnative._xla.invariants import hoist_scalars
from jaxnative._xla.opacity import opaque_constants
from jaxnative.ops._random.templates import (
    Shape,
    Template,
    by_parts,
    fill,
    read_template,
    real_scalars,
)


@op(jit=False, dtype_from_out=True)
def randn(
    key: Array,
    *sizes: Dims,
    size: Dims | None = None,
    dtype: DTypeLike | None = None,
    **options: Unpack[Options],
) -> Array:
    """Standard normal draws, of a shape given as several ints or as one sequence.

    Each part of a complex draw has a variance of 1/2.

    >>> round(float(ops.randn(jax.random.key(0), 100, 100).std()), 1)
    1.0
    """
    return randn_like(key, read_size(sizes, size), dtype=dtype, **options)


@op(jit=False)
def randn_like(
    key: Array, input: Template, *, dtype: DTypeLike | None = None, **options: Unpack[Options]
) -> Array:
    """Standard normal draws with the shape of ``input``, and by default its dtype and devices.

    >>> ops.randn_like(jax.random.key(0), jnp.zeros((2, 3))).shape
    (2, 3)
    """
    blank = read_template(input, dtype, Kind.INEXACT)
    return create_with(options, lambda: fill(key, blank, _draw_standard))


@op(jit=False)
def normal(
    key: Array,
    mean: Tensor,
    std: Tensor = 1.0,
    size: Dims | None = None,
    *,
    dtype: DTypeLike | None = None,
    **options: Unpack[Options],
) -> Array:
    """Normal draws, one for each element of ``mean`` and ``std``, or of ``size`` for two numbers.

    The dtype is that of ``mean``, or of ``std`` if ``mean`` is a number; by size it is float32.
    As in PyTorch the gradient is zero: write ``mean + std * randn(key, size)`` for one.

    >>> ops.normal(jax.random.key(0), jnp.array([0.0, 100.0]), 0.1).round()
    Array([  0., 100.], dtype=float32)
    >>> ops.normal(jax.random.key(0), 0.0, 0.02, (3, 4)).shape
    (3, 4)
    """
    if size is not None:
        return create_with(options, lambda: normal_(key, as_size(size), mean, std, dtype=dtype))
    if isinstance(mean, int | float) and isinstance(std, int | float):
        raise TypeError(f"size is needed when mean and std are numbers, got {mean} and {std}")
    return create_with(options, lambda: _normal_by_element(key, mean, std, dtype))


@op(jit=False)
def normal_(
    key: Array,
    input: Template,
    mean: Scalar = 0.0,
    std: Scalar = 1.0,
    *,
    dtype: DTypeLike | None = None,
) -> Array:
    """Normal draws with the shape and dtype of ``input``, whose values are not read.

    As in PyTorch, ``mean`` is added to both parts of a complex draw.

    >>> ops.normal_(jax.random.key(0), jnp.zeros(2), 100.0, 0.1).round()
    Array([100., 100.], dtype=float32)
    """
    return fill(key, read_template(input, dtype, Kind.INEXACT), draw_normal, mean=mean, std=std)


normal_functional = alias(normal_, "normal_functional")


def draw_normal(key: Array, shape: Shape, dtype: DType, mean: Scalar, std: Scalar) -> Array:
    mean, std = real_scalars(dtype, mean=mean, std=std)
    return _normal(key, shape, dtype, lax.complex(mean, mean) if dtype.kind == "c" else mean, std)


@compiled(name="normal")
def _normal_by_element(key: Tensor, mean: Tensor, std: Tensor, dtype: DTypeLike | None) -> Array:
    shape = broadcast_shape(mean=mean, std=std)
    name, source = ("std", std) if is_number(mean) and not is_number(std) else ("mean", mean)
    target = dtype_or(result_type(source), dtype)
    check_kind(Kind.INEXACT, **{name if dtype is None else "dtype": target})
    check_kind(Kind.ORDERED, std=std)
    if kind_of(target) != Kind.COMPLEX:
        check_kind(Kind.ORDERED, mean=mean)
    wide = compute_dtype(target)
    mean, std = opaque_constants(mean.astype(wide), std.astype(real_dtype(wide)))
    return _normal(key, shape, target, mean, std)


def _normal(key: Array, shape: Shape, dtype: DType, mean: Array, std: Array) -> Array:
    require(std >= 0, "std must not be negative or NaN, got {std}", std=std)
    mean, std = hoist_scalars(shape, mean, jnp.where(std >= 0, std, jnp.nan))
    return saturate(mean + _centred(key, shape, dtype, std), dtype)


def _draw_standard(key: Array, shape: Shape, dtype: DType) -> Array:
    return _centred(key, shape, dtype, 1.0).astype(dtype)


def _centred(key: Array, shape: Shape, dtype: DType, std: Array | float) -> Array:
    """In the dtype to compute in. The parts of a complex draw share its variance."""
    scale = std * 0.5**0.5 if kind_of(dtype) == Kind.COMPLEX else std
    return by_parts(lambda word: scale * variates.normal(word), key, shape, dtype)
