"""Samplers with a parameter for each element, and the derivatives of gamma and Dirichlet draws.

An invalid parameter raises in an eager call. Under a transform, its draw is NaN.
"""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array

from jaxnative._core.derivatives import with_derivatives
from jaxnative._core.dtypes import DType, Kind, check_kind
from jaxnative._core.op import op
from jaxnative._core.promotion import pointwise, promote
from jaxnative._core.types import Tensor
from jaxnative._core.value_checks import require
from jaxnative._kernels.math.rounding import saturate, smallest_positive
from jaxnative._kernels.random import poisson_and_binomial
from jaxnative._kernels.random.bits import Stream
from jaxnative._kernels.random.gamma_variates import gamma_factors
from jaxnative._kernels.random.pathwise import beta_derivative, gamma_derivative
from jaxnative._xla.opacity import opaque_constants


@op
def poisson(key: Tensor, input: Tensor) -> Array:
    """A Poisson draw for each rate in ``input``, in its dtype. The gradient is zero.

    >>> ops.poisson(jax.random.key(0), jnp.array([0.0, 4.0, 4.0]))
    Array([0., 1., ...], dtype=float32)
    """
    rate, dtype = _non_negative(input)
    [rate] = opaque_constants(rate)
    draws = poisson_and_binomial.poisson(Stream.of(key, rate.shape, rate.dtype), rate)
    return saturate(jnp.where(rate >= 0, draws, jnp.nan), dtype)


@op
def binomial(key: Tensor, count: Tensor, prob: Tensor) -> Array:
    """The successes in ``count`` trials of chance ``prob``. Both are floats, and they broadcast.

    >>> ops.binomial(jax.random.key(0), jnp.array([7.0, 7.0]), jnp.array([0.0, 1.0]))
    Array([0., 7.], dtype=float32)
    """
    check_kind(Kind.FLOAT, count=count, prob=prob)
    operands, dtype = promote(wide_scalars=True, count=count, prob=prob)
    count, prob = opaque_constants(*_aligned(*operands))
    whole = (count >= 0) & (count < jnp.inf) & (count == jnp.floor(count))
    chance = (prob >= 0) & (prob <= 1)
    require(whole, "count must be a whole number of at least 0, got {count}", count=count)
    require(chance, "prob must be in [0, 1], got {prob}", prob=prob)
    draws = poisson_and_binomial.binomial(Stream.of(key, count.shape, count.dtype), count, prob)
    return saturate(jnp.where(whole & chance, draws, jnp.nan), dtype)


@op
def standard_gamma(key: Tensor, input: Tensor) -> Array:
    """A gamma draw of scale 1 for each shape in ``input``, differentiable in the shape.

    A draw is never 0: one that would underflow is raised to the smallest normal number (in
    float16, the smallest subnormal).

    >>> draws = ops.standard_gamma(jax.random.key(0), jnp.full(20_000, 0.005))
    >>> bool((draws > 0).all())
    True
    """
    alpha, dtype = _non_negative(input)
    [fixed] = opaque_constants(alpha)
    body, decay = gamma_factors(Stream.of(key, alpha.shape, alpha.dtype), fixed)
    root = jnp.exp(-0.5 * decay / fixed)  # Its square may underflow where the draw does not.
    draws = _gamma_draws(alpha, (body * root) * root)
    return saturate(_keeping_gradient(draws, jnp.maximum(draws, smallest_positive(dtype))), dtype)


@op
def sample_dirichlet(key: Tensor, input: Tensor) -> Array:
    """A Dirichlet draw for each row of concentrations along the last dimension of ``input``.

    Every share lies strictly between 0 and 1. The gradient is that of PyTorch's ``rsample``.

    >>> shares = ops.sample_dirichlet(jax.random.key(0), jnp.array([1.0, 2.0, 3.0]))
    >>> round(float(shares.sum()), 5)
    1.0
    """
    alpha, dtype = _non_negative(input)
    rows = jnp.atleast_1d(alpha)
    [fixed] = opaque_constants(rows)
    body, decay = gamma_factors(Stream.of(key, rows.shape, rows.dtype), fixed)
    # With small concentrations a whole row of gamma draws underflows, but not their ratios.
    depth = jnp.minimum(decay / fixed, jnp.finfo(rows.dtype).max)
    weights = body * jnp.exp(jnp.min(depth, -1, keepdims=True, initial=jnp.inf) - depth)
    shares = weights / jnp.sum(weights, -1, keepdims=True)
    shares = _dirichlet_draws(rows, shares)
    inside = jnp.clip(shares, smallest_positive(dtype), 1 - float(jnp.finfo(dtype).epsneg))
    return _keeping_gradient(shares, inside).reshape(alpha.shape).astype(dtype)


@pointwise(accepts=Kind.FLOAT)
def standard_gamma_grad(input: Tensor, output: Tensor) -> Array:
    """The derivative of the gamma draw ``output`` in its shape ``input``, at a fixed quantile.

    >>> ops.standard_gamma_grad(jnp.array([1.0, 100.0]), jnp.array([1.0, 100.0]))
    Array([1.1735..., 1.0016...], dtype=float32)
    """
    return gamma_derivative(*_aligned(input, output))


@pointwise(accepts=Kind.FLOAT)
def dirichlet_grad(x: Tensor, alpha: Tensor, total: Tensor) -> Array:
    """The derivative in ``alpha`` of a draw ``x`` of Beta(alpha, total - alpha), over ``1 - x``.

    >>> ops.dirichlet_grad(jnp.array([0.5]), jnp.array([1.0]), jnp.array([2.0]))
    Array([0.6931...], dtype=float32)
    """
    return beta_derivative(*_aligned(x, alpha, total - alpha))


def _aligned(*arrays: Array) -> list[Array]:
    """Broadcasts to one shape, and also to one sharding, which an explicit mesh insists on."""
    zeros = jnp.zeros_like(sum(arrays[1:], arrays[0]))
    return [array + zeros for array in arrays]


def _non_negative(input: Array) -> tuple[Array, DType]:
    """``input`` in the dtype to compute in, and the result's dtype."""
    check_kind(Kind.FLOAT, input=input)
    [wide], dtype = promote(input=input)
    require(wide >= 0, "input must not be negative or NaN, got {value}", value=wide)
    return wide, dtype


def _gamma_tangent(tangent: Array, draws: Array, alpha: Array, _: Array) -> Array:
    return tangent * gamma_derivative(alpha, draws)


def _dirichlet_tangent(tangent: Array, shares: Array, alpha: Array, _: Array) -> Array:
    """Each share moves as its beta marginal does, and the others give way in proportion."""
    # The total less the largest concentration would cancel.
    major = alpha > 0.75 * jnp.sum(alpha, -1, keepdims=True)
    minor_total = jnp.sum(jnp.where(major, 0, alpha), -1, keepdims=True)
    others = jnp.where(major, minor_total, jnp.sum(alpha, -1, keepdims=True) - alpha)
    fixed = (alpha == 0) | (others == 0)
    moved = tangent * jnp.where(fixed, 0, beta_derivative(shares, alpha, others))
    return moved - shares * jnp.sum(moved, -1, keepdims=True)


_gamma_draws = with_derivatives(lambda alpha, draws: draws, _gamma_tangent, None)
_dirichlet_draws = with_derivatives(lambda alpha, shares: shares, _dirichlet_tangent, None)
_keeping_gradient = with_derivatives(lambda x, clipped: clipped, lambda t, y, x, clipped: t, None)
