"""Variance and standard deviation."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array

from jaxnative._core.dtypes import Kind, check_kind, compute_dtype, real_dtype
from jaxnative._core.op import op
from jaxnative._core.promotion import scalar_as
from jaxnative._core.reduction import Axes, float_count, reduce
from jaxnative._core.types import Dims, Scalar, Tensor
from jaxnative._kernels.reduce.moments import spread_and_mean
from jaxnative.ops._dimension_names import takes_names


def _correction(unbiased: bool | None, correction: Scalar | None) -> Scalar:
    if unbiased is None:
        return 1 if correction is None else correction
    if correction is not None:
        raise TypeError(f"correction cannot be given with unbiased={unbiased}")
    return int(unbiased)


def _statistics(
    input: Array,
    dim: Dims | bool | None,
    unbiased: bool | None,
    keepdim: bool,
    correction: Scalar | None,
    root: bool,
) -> tuple[Array, Array]:
    check_kind(Kind.INEXACT, input=input)
    if isinstance(dim, bool) and unbiased is None:
        dim, unbiased = None, dim
    real = real_dtype(input.dtype)
    lost = scalar_as("correction", _correction(unbiased, correction), compute_dtype(real))

    def kernel(x: Array, axes: Axes) -> tuple[Array, Array]:
        if x.size == 0:
            mean = jnp.sum(x, axes) + jnp.nan * (1 + 1j if jnp.iscomplexobj(x) else 1)
            return mean.real, mean
        divisor = jnp.maximum(float_count(x, axes) - lost, 0)
        return spread_and_mean(x, divisor, axes, root)

    spread, mean = reduce(kernel, input, dim, keepdim)
    return spread.astype(real), mean.astype(input.dtype)


@takes_names
@op
def var(
    input: Tensor,
    dim: Dims | bool | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: Scalar | None = None,
) -> Array:
    """The sum of squared deviations over ``dim``, divided by ``max(0, n - correction)``.

    ``correction`` is 1 by default, where NumPy's is 0. ``unbiased=False`` is the older way to
    make it 0, and as in PyTorch a bool in place of ``dim`` is ``unbiased``.

    >>> ops.var(jnp.array([1.0, 2.0]))
    Array(0.5, dtype=float32)
    """
    return _statistics(input, dim, unbiased, keepdim, correction, root=False)[0]


@takes_names
@op
def std(
    input: Tensor,
    dim: Dims | bool | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: Scalar | None = None,
) -> Array:
    """The square root of ``var``, even where that overflows. The gradient at 0 is 0.

    >>> ops.std(jnp.array([[1.0, 3.0], [5.0, 5.0]]), 1, correction=0)
    Array([1., 0.], dtype=float32)
    """
    return _statistics(input, dim, unbiased, keepdim, correction, root=True)[0]


@takes_names
@op
def var_mean(
    input: Tensor,
    dim: Dims | bool | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: Scalar | None = None,
) -> tuple[Array, Array]:
    """``var`` and the mean, for the cost of ``var`` alone.

    >>> print(*ops.var_mean(jnp.array([1.0, 2.0])))
    0.5 1.5
    """
    return _statistics(input, dim, unbiased, keepdim, correction, root=False)


@takes_names
@op
def std_mean(
    input: Tensor,
    dim: Dims | bool | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: Scalar | None = None,
) -> tuple[Array, Array]:
    """``std`` and the mean, for the cost of ``std`` alone.

    >>> print(*ops.std_mean(jnp.array([1.0, 3.0]), correction=0))
    1.0 2.0
    """
    return _statistics(input, dim, unbiased, keepdim, correction, root=True)
