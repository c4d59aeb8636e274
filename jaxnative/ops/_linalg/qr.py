"""QR factors, whole or packed as LAPACK has them."""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxnative._core.dims import check_shape
from jaxnative._core.dtypes import check_same_dtype
from jaxnative._core.op import alias, op
from jaxnative._core.types import Tensor
from jaxnative._kernels.linalg.products import adjoint
from jaxnative._kernels.linalg.qr import qr_factors
from jaxnative._kernels.linalg.reflections import leading_columns, packed_qr, reflect
from jaxnative._xla.cutting import known_at_least
from jaxnative.ops._linalg.checks import check_matrices


class QR(NamedTuple):
    Q: Array
    R: Array


class Geqrf(NamedTuple):
    a: Array
    tau: Array


@op
def linalg_qr(A: Tensor, mode: str = "reduced") -> QR:
    """``A = Q @ R``, with orthonormal columns in ``Q`` and an upper triangle in ``R``.

    ``Q`` is square if ``mode`` is ``"complete"``, and empty if it is ``"r"``.

    >>> [x.shape for x in linalg.qr(jnp.eye(5, 2))]
    [(5, 2), (2, 2)]
    """
    check_matrices("A", A)
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f"mode must be 'reduced', 'complete' or 'r', got {mode!r}")
    q, r = qr_factors(A, mode == "complete")
    return QR(jnp.zeros(0, A.dtype) if mode == "r" else q, r)


@op
def geqrf(input: Tensor) -> Geqrf:
    """QR factors: ``R`` with the Householder vectors of ``Q`` below it, and their scales.

    As in PyTorch, it has no gradient.

    >>> ops.geqrf(jnp.array([[0.0], [4.0]]))
    Geqrf(a=Array([[-4.],
           [ 1.]], dtype=float32), tau=Array([1.], dtype=float32))
    """
    check_matrices("input", input)
    return Geqrf(*packed_qr(input))


def _check_reflections(input: Array, name: str, scales: Array) -> None:
    check_matrices("input", input)
    check_same_dtype(input=input, **{name: scales})
    check_shape((*input.shape[:-2], "k"), **{name: scales})
    if any(known_at_least(scales.shape[-1] - size, 1) for size in input.shape[-2:]):
        raise ValueError(
            f"{name} {scales.shape} has more scales than input {input.shape} has room for"
        )


@op(aliases={"A": "input", "input2": "tau"})
def linalg_householder_product(input: Tensor, tau: Tensor) -> Array:
    """The leading columns of the ``Q`` whose vectors and scales ``geqrf`` gave.

    >>> linalg.householder_product(*ops.geqrf(jnp.array([[0.0], [4.0]]))).ravel()
    Array([ 0., -1.], dtype=float32)
    """
    _check_reflections(input, "tau", tau)
    if known_at_least(input.shape[-1] - input.shape[-2], 1):
        raise ValueError(f"input must have no more columns than rows, got shape {input.shape}")
    return leading_columns(input, tau)


orgqr = alias(linalg_householder_product, "orgqr")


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
    _check_reflections(input, "input2", input2)
    check_same_dtype(input=input, input3=input3)
    *batch, rows, _ = input.shape
    check_shape((*batch, rows, "n") if left else (*batch, "m", rows), input3=input3)
    if left:
        return reflect(input, input2, input3, transpose)
    return adjoint(reflect(input, input2, adjoint(input3), not transpose))
