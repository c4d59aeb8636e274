"""Covariance and correlation."""

from __future__ import annotations

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.dims import check_shape
from jaxnative._core.dtypes import Kind, check_kind, compute_dtype, real_dtype
from jaxnative._core.op import op
from jaxnative._core.promotion import promote_types, scalar_as
from jaxnative._core.reduction import float_count, float_dtype
from jaxnative._core.types import Scalar, Tensor
from jaxnative._core.value_checks import require
from jaxnative._kernels.linalg.products import matrix_product
from jaxnative._kernels.math.division import divide
from jaxnative._kernels.reduce.moments import average
from jaxnative._kernels.reduce.norms import special_norm


@op
def cov(
    input: Tensor,
    *,
    correction: Scalar = 1,
    fweights: Tensor | None = None,
    aweights: Tensor | None = None,
) -> Array:
    """The covariance matrix of the rows of ``input``. For a single row it has no dimensions.

    Args:
        correction: What to subtract from the number of observations, as in ``var``.
        fweights: Integers that say how often each column was observed.
        aweights: Floats that say how much each column matters. Under a transform, a negative
            weight of either kind gives NaN, and so do weights that are all 0.

    >>> ops.cov(jnp.array([[0, 1, 2], [4, 2, 0]])).tolist()
    [[1.0, -2.0], [-2.0, 4.0]]
    """
    rows = _variables(input)
    dtype = float_dtype(
        rows.dtype if aweights is None else promote_types(rows.dtype, aweights.dtype)
    )
    x = rows.astype(compute_dtype(dtype))
    real = real_dtype(x.dtype)
    lost = scalar_as("correction", correction, real)
    if fweights is None and aweights is None:
        deviations = weighted = x - average(x, (1,))[:, None]
        freedom = float_count(x, (1,)) - lost
    else:
        importance = _weights("aweights", aweights, Kind.FLOAT, x)
        weights = _weights("fweights", fweights, Kind.INTEGER, x) * importance
        total = jnp.sum(weights)
        require(total != 0, "the weights must not sum to 0")
        shares = divide(weights, total)
        deviations = x - jnp.sum(x * shares, 1, keepdims=True)
        weighted = deviations * weights
        freedom = total - (lost if aweights is None else lost * jnp.sum(shares * importance))
    products = matrix_product(deviations, weighted.T.conj())
    return _divide_products(divide, products, jnp.where(freedom < 0, 0, freedom)).astype(dtype)


@op
def corrcoef(input: Tensor) -> Array:
    """The correlation matrix of the rows of ``input``. A constant row gives NaN.

    >>> ops.corrcoef(jnp.array([[0, 0, 2, 2], [3, 3, 1, 1]])).tolist()
    [[1.0, -1.0], [-1.0, 1.0]]
    """
    rows = _variables(input)
    dtype = float_dtype(rows.dtype)
    x = rows.astype(compute_dtype(dtype))
    deviations = x - average(x, (1,))[:, None]
    # A row's scale has no effect, and so may be one whose squares are in range.
    scales = special_norm(lax.stop_gradient(deviations), 2, (1,))[:, None]
    scaled = divide(deviations, scales.astype(x.dtype))
    products = matrix_product(scaled, scaled.T.conj())
    squares = jnp.diagonal(products).real

    def bounded(part: Array, lengths: Array) -> Array:
        ratio = divide(part, lengths)
        return jnp.where(jnp.abs(ratio) > 1, jnp.sign(ratio), ratio)

    return _divide_products(bounded, products, jnp.sqrt(squares[:, None] * squares)).astype(dtype)


def _variables(input: Array) -> Array:
    """``input`` with a row for each variable."""
    check_kind(Kind.NUMERIC, input=input)
    if input.ndim > 2:
        raise ValueError(f"input must have at most 2 dimensions, got shape {input.shape}")
    return jnp.atleast_2d(input)


def _weights(name: str, weights: Array | None, kind: Kind, x: Array) -> Array:
    """One for each column of ``x``, with NaN for a negative one."""
    if weights is None:
        return jnp.ones(x.shape[1], real_dtype(x.dtype))
    weights = jnp.atleast_1d(weights)
    check_kind(kind, **{name: weights})
    check_shape(x.shape[1:], **{name: weights})
    require(weights >= 0, f"{name} must not be negative, got {{weight}}", weight=weights)
    return jnp.where(weights >= 0, weights.astype(real_dtype(x.dtype)), jnp.nan)


def _divide_products(
    quotient: Callable[[Array, Array], Array], products: Array, divisor: Array
) -> Array:
    """Divides the real and imaginary parts of ``products``. A 1 by 1 result becomes 0-dim."""
    result = quotient(products.real, divisor)
    if jnp.iscomplexobj(products):
        result = lax.complex(result, quotient(products.imag, divisor))
    return result[0, 0] if result.shape == (1, 1) else result
