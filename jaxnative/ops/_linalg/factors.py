"""LU and QR factors, packed as LAPACK has them."""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.dims import check_min_ndim, check_shape
from jaxnative._core.dtypes import Kind, check_kind, check_not_half, check_same_dtype
from jaxnative._core.op import op
from jaxnative._core.types import Tensor
from jaxnative._core.value_checks import require
from jaxnative._kernels.linalg.factored import reflect
from jaxnative._xla.cutting import reaches


class LUUnpack(NamedTuple):
    P: Array
    L: Array
    U: Array


class Geqrf(NamedTuple):
    a: Array
    tau: Array


def check_matrices(name: str, x: Array) -> None:
    """Refuses what cannot be factored."""
    check_kind(Kind.INEXACT, **{name: x})
    check_not_half(**{name: x})
    check_min_ndim(2, x, name)


def read_pivots(lu: Array, pivots: Array) -> tuple[Array, Array]:
    """The permutation of the rows, and for each matrix a factor of 1, or NaN for bad pivots."""
    *batch, rows, columns = lu.shape
    check_kind(Kind.INTEGER, LU_pivots=pivots)
    check_shape((*batch, jax.core.min_dim(rows, columns)), LU_pivots=pivots)
    valid = (pivots >= 1) & (pivots.astype(int) <= rows)
    require(valid, f"LU_pivots must be in [1, {rows}], got {{pivot}}", pivot=pivots)
    swaps = jnp.where(valid, pivots - 1, 0).astype(jnp.int32)
    factor = jnp.where(jnp.all(valid, -1), 1, jnp.nan)[..., None, None]
    return lax.linalg.lu_pivots_to_permutation(swaps, rows), factor


@op
def lu_unpack(
    LU_data: Tensor, LU_pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True
) -> LUUnpack:
    """The matrices of ``A = P @ L @ U``, from packed factors and pivots that count from 1.

    Without ``unpack_data``, ``L`` and ``U`` are empty, and without ``unpack_pivots`` so is ``P``.

    >>> ops.lu_unpack(jnp.array([[4.0, 2.0], [0.5, 3.0]]), jnp.array([2, 2])).P
    Array([[0., 1.],
           [1., 0.]], dtype=float32)
    """
    check_kind(Kind.INEXACT, LU_data=LU_data)
    check_min_ndim(2, LU_data, "LU_data")
    rows, rank = LU_data.shape[-2], jax.core.min_dim(*LU_data.shape[-2:])
    order = lower = upper = jnp.zeros(0, LU_data.dtype)
    if unpack_pivots:
        permutation, valid = read_pivots(LU_data, LU_pivots)
        order = jnp.where(jnp.arange(rows)[:, None] == permutation[..., None, :], valid, valid - 1)
    if unpack_data:
        lower = jnp.tril(LU_data[..., :rank], -1) + jnp.eye(rows, rank, dtype=LU_data.dtype)
        upper = jnp.triu(LU_data[..., :rank, :])
    return LUUnpack(order.astype(LU_data.dtype), lower, upper)


@op
def geqrf(input: Tensor) -> Geqrf:
    """QR factors: ``R`` with the Householder vectors of ``Q`` below it, and their scales.

    As in PyTorch, it has no gradient.

    >>> ops.geqrf(jnp.array([[0.0], [4.0]]))
    Geqrf(a=Array([[-4.],
           [ 1.]], dtype=float32), tau=Array([1.], dtype=float32))
    """
    check_matrices("input", input)
    transposed, tau = jnp.linalg.qr(input, mode="raw")
    return Geqrf(transposed.mT, tau)


@op(aliases={"tau": "input2", "other": "input3"})
def ormqr(
    input: Tensor, input2: Tensor, input3: Tensor, left: bool = True, transpose: bool = False
) -> Array:
    """Multiplies ``input3`` by the ``Q`` whose vectors and scales ``geqrf`` gave.

    ``Q`` is on the ``left``, or else on the right. With ``transpose`` its adjoint is used.

    >>> column = jnp.array([[0.0], [4.0]])
    >>> ops.ormqr(*ops.geqrf(column), column, transpose=True).ravel()
    Array([-4.,  0.], dtype=float32)
    """
    check_matrices("input", input)
    check_same_dtype(input=input, input2=input2, input3=input3)
    *batch, rows, columns = input.shape
    check_shape((*batch, "k"), input2=input2)
    check_shape((*batch, rows, "n") if left else (*batch, "m", rows), input3=input3)
    if any(reaches(input2.shape[-1] - size, 1) for size in (rows, columns)):
        raise ValueError(
            f"input2 {input2.shape} has more scales than input {input.shape} has room for"
        )
    if left:
        return reflect(input, input2, input3, transpose)
    return reflect(input, input2, input3.conj().mT, not transpose).conj().mT
