"""What depends on a matrix's numerical rank: the rank itself, pseudo-inverses, least squares."""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.dims import broadcast_shape
from jaxnative._core.dtypes import Kind, check_kind, check_same_dtype, index_dtype, real_dtype
from jaxnative._core.op import op
from jaxnative._core.types import Scalar, Tensor
from jaxnative._kernels.linalg.hermitian import eigh
from jaxnative._kernels.linalg.matrices import first_zero
from jaxnative._kernels.linalg.products import matrix_product
from jaxnative._kernels.linalg.pseudo_inverse import (
    fit_by_qr,
    is_negligible,
    minimum_norm_fit,
    pseudo_inverse,
    with_pinv_derivative,
)
from jaxnative._kernels.linalg.singular import singular_values
from jaxnative.ops._linalg.checks import (
    check_matrices,
    check_square_matrices,
    holds_vectors,
    require_finite,
    require_no_nan,
    require_regular,
)
from jaxnative.ops._linalg.products import batch_shape

_DRIVERS = ("gels", "gelsy", "gelsd", "gelss")


class Lstsq(NamedTuple):
    solution: Array
    residuals: Array
    rank: Array
    singular_values: Array


def _check_input(input: Array, hermitian: bool) -> None:
    (check_square_matrices if hermitian else check_matrices)("input", input)


def _tolerance(name: str, value: Array, input: Array) -> Array:
    check_kind(Kind.ORDERED, **{name: value})
    broadcast_shape(**{"the batch of input": jnp.empty(input.shape[:-2]), name: value})
    return lax.stop_gradient(value).astype(real_dtype(input.dtype))


def _rounding_error(input: Array) -> Array:
    """Relative to the largest singular value."""
    dtype = real_dtype(input.dtype)
    return jnp.asarray(jax.core.max_dim(*input.shape[-2:])).astype(dtype) * jnp.finfo(dtype).eps


def _tolerances(input: Array, atol: Array | None, rtol: Array | None) -> tuple[Array, Array]:
    default = _rounding_error(input)
    atol = jnp.zeros_like(default) if atol is None else _tolerance("atol", atol, input)
    rtol = jnp.where(atol > 0, 0, default) if rtol is None else _tolerance("rtol", rtol, input)
    broadcast_shape(atol=atol, rtol=rtol)
    return atol, rtol


def _check_alone(name: str, atol: Array | None, rtol: Array | None) -> None:
    if atol is not None or rtol is not None:
        raise TypeError(f"takes either {name}, or atol and rtol, got both")


@op(aliases={"A": "input"})
def linalg_matrix_rank(
    input: Tensor,
    tol: Tensor | None = None,
    hermitian: bool = False,
    *,
    atol: Tensor | None = None,
    rtol: Tensor | None = None,
) -> Array:
    """How many singular values exceed both ``atol`` and ``rtol`` times the largest.

    Args:
        tol: The older spelling of ``atol`` with ``rtol=0``.
        hermitian: Whether to use ``eigh``, which reads only the lower triangle.
        atol: A number, or one for each matrix.
        rtol: Likewise. By default 0 if ``atol`` is positive, and else the dtype's epsilon times
            the longer side.

    >>> linalg.matrix_rank(jnp.ones((3, 3)))
    Array(1, dtype=int32)
    """
    _check_input(input, hermitian)
    if tol is not None:
        _check_alone("tol", atol, rtol)
        atol, rtol = _tolerance("tol", tol, input), jnp.zeros(())
    require_finite("input", jnp.tril(input) if hermitian else input)
    values = eigh(input)[0] if hermitian else singular_values(input)
    rank = jnp.sum(~is_negligible(values, *_tolerances(input, atol, rtol)), -1, index_dtype())
    return _unless_nan(rank, values)


def _unless_nan(rank: Array, values: Array) -> Array:
    return jnp.where(jnp.any(jnp.isnan(values), -1), -1, rank)


@op(aliases={"A": "input"})
def linalg_pinv(
    input: Tensor,
    rcond: Tensor | None = None,
    hermitian: bool = False,
    *,
    atol: Tensor | None = None,
    rtol: Tensor | None = None,
) -> Array:
    """The pseudo-inverse, over the singular values that ``matrix_rank`` would count.

    ``rcond`` is the older name of ``rtol``.

    >>> linalg.pinv(jnp.array([[0.0, 4.0]])).ravel() + 0
    Array([0.  , 0.25], dtype=float32)
    """
    _check_input(input, hermitian)
    if rcond is not None:
        _check_alone("rcond", atol, rtol)
        rtol = _tolerance("rcond", rcond, input)
    if not hermitian:
        require_no_nan("input", input)
    return pseudo_inverse(input, *_tolerances(input, atol, rtol), hermitian)


@op
def pinverse(input: Tensor, rcond: Scalar = 1e-15) -> Array:
    """The pseudo-inverse. A singular value up to ``rcond`` times the largest counts as 0.

    >>> ops.pinverse(jnp.array([[0.0, 4.0]])).ravel() + 0
    Array([0.  , 0.25], dtype=float32)
    """
    return linalg_pinv(input, jnp.asarray(rcond))


@op(aliases={"A": "input", "B": "b"})
def linalg_lstsq(
    input: Tensor, b: Tensor, rcond: Scalar | None = None, *, driver: str | None = None
) -> Lstsq:
    """The shortest ``X`` that brings ``input @ X`` nearest to ``b``. Batches broadcast.

    Args:
        b: Matrices, with as many dimensions as ``input``, or vectors of shape ``input.shape[:-1]``.
        rcond: The ``rtol`` of ``matrix_rank``. If negative, the dtype's epsilon.
        driver: Decides which results are not empty. ``"gelsy"``, the default, gives the rank;
            ``"gels"`` needs full rank, and gives the squared residuals of a tall matrix;
            ``"gelsd"`` and ``"gelss"`` give both, and the singular values.

    >>> linalg.lstsq(jnp.ones((4, 1)), jnp.array([1.0, 1.0, 3.0, 3.0])).solution.round()
    Array([2.], dtype=float32)
    """
    check_matrices("input", input)
    check_same_dtype(input=input, b=b)
    method = "gelsy" if driver is None else driver.lower()
    if method not in _DRIVERS:
        raise ValueError(f"driver must be None or one of {_DRIVERS}, got {driver!r}")
    vectors = holds_vectors(b, input)
    right = b[..., None] if vectors else b
    if right.ndim != input.ndim or right.shape[-2] != input.shape[-2]:
        raise ValueError(f"b {b.shape} must have the dimensions and rows of input {input.shape}")
    batch_shape(input=input, b=right)
    require_finite("input", input)

    rtol = _rounding_error(input) if rcond is None else _tolerance("rcond", rcond, input)
    rtol = jnp.where(rtol < 0, jnp.finfo(rtol.dtype).eps, rtol)
    residuals = values = jnp.zeros(0, rtol.dtype)
    constants = lax.stop_gradient((input, right))
    if method == "gels":
        x, triangle = fit_by_qr(*constants)
        require_regular("input", first_zero(triangle))
        rank, rtol = jnp.zeros(0, index_dtype()), jnp.zeros_like(rtol)
    else:
        x, rank, found = minimum_norm_fit(*constants, rtol)
        rank, values = _unless_nan(rank, found), values if method == "gelsy" else found
    x = with_pinv_derivative(x, input, right, rtol)
    if method != "gelsy" and input.shape[-2] > input.shape[-1]:
        errors = matrix_product(input, x) - right
        residuals = jnp.sum((errors * errors.conj()).real, -2)
    return Lstsq(x[..., 0] if vectors else x, residuals, rank, values)
