"""Products of matrices and vectors."""

from __future__ import annotations

import functools

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxnative._core.dims import check_broadcasts_to, check_min_ndim, check_shape
from jaxnative._core.dtypes import (
    DType,
    Kind,
    canonical,
    check_kind,
    check_same_dtype,
    compute_dtype,
    kind_of,
    widen,
)
from jaxnative._core.op import alias, op
from jaxnative._core.promotion import result_type, scalar_as
from jaxnative._core.types import Scalar, Tensor
from jaxnative._kernels.linalg.products import accumulating, matrix_product
from jaxnative._xla.storage import with_materialized_gradients


def batch_shape(**matrices: Array) -> tuple[int, ...]:
    """What all but the last two dimensions of the named arrays broadcast to."""
    try:
        return tuple(jnp.broadcast_shapes(*(x.shape[:-2] for x in matrices.values())))
    except ValueError:
        described = " and ".join(f"{name} {x.shape}" for name, x in matrices.items())
        raise ValueError(f"the batches of {described} do not broadcast") from None


def _check_factors(left: tuple[str, ...], right: tuple[str, ...], **factors: Array) -> None:
    """``left`` and ``right`` name the sizes of the two factors. Those of one name must agree."""
    (first, a), (second, b) = factors.items()
    check_kind(Kind.NUMERIC, **factors)
    check_same_dtype(**factors)
    check_shape(left, **{first: a})
    sizes = dict(zip(left, a.shape, strict=True))
    check_shape([sizes.get(name, name) for name in right], **{second: b})


_VECTORS = ("k",), ("k",)
_MATRIX_AND_VECTOR = ("n", "k"), ("k",)
_MATRICES = ("n", "k"), ("k", "m")
_BATCHES = ("b", "n", "k"), ("b", "k", "m")


def product_dtype(dtype: DType, out_dtype: DTypeLike | None) -> DType:
    """The dtype of a product, which for half-precision factors may be float32."""
    chosen = dtype if out_dtype is None else canonical(out_dtype)
    if chosen not in (dtype, compute_dtype(dtype)):
        raise TypeError(f"out_dtype must be {dtype}, or float32 for half precision, got {chosen}")
    return chosen


@op
def matmul(input: Tensor, other: Tensor) -> Array:
    """The matrix product over the last two dimensions. The others broadcast.

    A vector is a row on the left and a column on the right. The dtypes must be the same.

    >>> ops.matmul(jnp.array([[1, 2], [3, 4]]), jnp.array([10, 1]))
    Array([12, 34], dtype=int32)
    """
    check_kind(Kind.NUMERIC, input=input, other=other)
    check_same_dtype(input=input, other=other)
    check_min_ndim(1, input)
    check_min_ndim(1, other, "other")
    if input.shape[-1] != other.shape[-2:][0]:
        raise ValueError(f"input {input.shape} and other {other.shape} cannot be multiplied")
    batch_shape(input=input, other=other)
    return matrix_product(input, other).astype(input.dtype)


linalg_matmul = alias(matmul, "linalg_matmul")


@op
def mm(input: Tensor, mat2: Tensor, out_dtype: DTypeLike | None = None) -> Array:
    """The product of two matrices. For half precision, ``out_dtype`` may be float32.

    >>> ops.mm(jnp.array([[1, 2]]), jnp.array([[10], [1]]))
    Array([[12]], dtype=int32)
    """
    _check_factors(*_MATRICES, input=input, mat2=mat2)
    return matrix_product(input, mat2).astype(product_dtype(input.dtype, out_dtype))


@op
def bmm(input: Tensor, mat2: Tensor, out_dtype: DTypeLike | None = None) -> Array:
    """``mm`` for each pair in two batches of the same length.

    >>> ops.bmm(jnp.ones((8, 2, 3)), jnp.ones((8, 3, 4))).shape
    (8, 2, 4)
    """
    _check_factors(*_BATCHES, input=input, mat2=mat2)
    return matrix_product(input, mat2).astype(product_dtype(input.dtype, out_dtype))


@op
def mv(input: Tensor, vec: Tensor) -> Array:
    """The product of a matrix and a vector.

    >>> ops.mv(jnp.array([[1, 2], [3, 4]]), jnp.array([10, 1]))
    Array([12, 34], dtype=int32)
    """
    _check_factors(*_MATRIX_AND_VECTOR, input=input, vec=vec)
    return matmul(input, vec)


@op(aliases={"other": "tensor"})
def dot(input: Tensor, tensor: Tensor) -> Array:
    """The sum of the products of two vectors' elements. Unlike NumPy's, it takes no matrices.

    >>> ops.dot(jnp.array([1, 2]), jnp.array([10, 1]))
    Array(12, dtype=int32)
    """
    _check_factors(*_VECTORS, input=input, tensor=tensor)
    return matmul(input, tensor)


@op
def vdot(input: Tensor, other: Tensor) -> Array:
    """``dot`` with the conjugate of ``input``.

    >>> ops.vdot(jnp.array([3 + 4j]), jnp.array([3 + 4j]))
    Array(25.+0.j, dtype=complex64)
    """
    _check_factors(*_VECTORS, input=input, other=other)
    return matmul(jnp.conj(input), other)


def _scale_and_add(
    input: Array, product: Array, beta: Scalar, alpha: Scalar, dtype: DType
) -> Array:
    """``beta * input + alpha * product``, rounded once to ``dtype``."""
    check_broadcasts_to(product.shape, input=input)
    beta, alpha = scalar_as("beta", beta, product.dtype), scalar_as("alpha", alpha, product.dtype)
    # With beta == 0, only the non-finite elements of input are dropped, so that beta keeps its true
    # gradient.
    addend = jnp.where((beta == 0) & ~jnp.isfinite(input), False, input).astype(product.dtype)
    result: Array = beta * addend + alpha * product
    return result.astype(dtype)


def _check_addend(input: Array, *dtypes: DType) -> None:
    if input.dtype not in dtypes:
        raise TypeError(f"input must be {dtypes[0]}, as the factors are, got {input.dtype}")


@op
def addmm(
    input: Tensor,
    mat1: Tensor,
    mat2: Tensor,
    out_dtype: DTypeLike | None = None,
    *,
    beta: Scalar = 1,
    alpha: Scalar = 1,
) -> Array:
    """``beta * input + alpha * mm(mat1, mat2)``. With ``beta=0``, NaN in ``input`` is ignored.

    >>> ops.addmm(jnp.array([100, 200]), jnp.array([[1]]), jnp.array([[2, 3]]), alpha=10)
    Array([[120, 230]], dtype=int32)
    """
    _check_factors(*_MATRICES, mat1=mat1, mat2=mat2)
    dtype = product_dtype(mat1.dtype, out_dtype)
    _check_addend(input, mat1.dtype, dtype)
    return _scale_and_add(
        input, matrix_product(*with_materialized_gradients(mat1, mat2)), beta, alpha, dtype
    )


@op
def baddbmm(
    input: Tensor,
    batch1: Tensor,
    batch2: Tensor,
    out_dtype: DTypeLike | None = None,
    *,
    beta: Scalar = 1,
    alpha: Scalar = 1,
) -> Array:
    """Like ``addmm``, with ``bmm(batch1, batch2)``.

    >>> ops.baddbmm(jnp.zeros(4), jnp.ones((8, 2, 3)), jnp.ones((8, 3, 4))).shape
    (8, 2, 4)
    """
    _check_factors(*_BATCHES, batch1=batch1, batch2=batch2)
    dtype = product_dtype(batch1.dtype, out_dtype)
    _check_addend(input, batch1.dtype, dtype)
    return _scale_and_add(input, matrix_product(batch1, batch2), beta, alpha, dtype)


@op(changes_shape=True)
def addbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1
) -> Array:
    """Like ``addmm``, with the sum of the matrices in ``bmm(batch1, batch2)``.

    >>> ops.addbmm(jnp.zeros(()), jnp.ones((8, 1, 3)), jnp.ones((8, 3, 2)))
    Array([[24., 24.]], dtype=float32)
    """
    _check_factors(*_BATCHES, batch1=batch1, batch2=batch2)
    _check_addend(input, batch1.dtype)
    product = accumulating(functools.partial(jnp.tensordot, axes=((0, 2), (0, 1))), batch1, batch2)
    return _scale_and_add(input, product, beta, alpha, input.dtype)


@op
def addmv(input: Tensor, mat: Tensor, vec: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1) -> Array:
    """Like ``addmm``, with ``mv(mat, vec)``.

    >>> ops.addmv(jnp.array([jnp.nan]), jnp.ones((2, 3)), jnp.ones(3), beta=0)
    Array([3., 3.], dtype=float32)
    """
    _check_factors(*_MATRIX_AND_VECTOR, mat=mat, vec=vec)
    _check_addend(input, mat.dtype)
    return _scale_and_add(input, matrix_product(mat, vec), beta, alpha, input.dtype)


@op
def addr(
    input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1
) -> Array:
    """Like ``addmm``, with ``outer(vec1, vec2)``. The dtypes may differ, and are promoted.

    >>> ops.addr(jnp.array(1), jnp.array([1, 2]), jnp.array([10, 20]))
    Array([[11, 21],
           [21, 41]], dtype=int32)
    """
    check_shape(("n",), vec1=vec1, vec2=vec2)
    dtype = result_type(jnp.atleast_1d(input), vec1, vec2)
    if kind_of(dtype) < Kind.FLOAT:
        check_kind(kind_of(dtype) | Kind.INTEGER, beta=beta, alpha=alpha)
    input, vec1, vec2 = (widen(x.astype(dtype)) for x in (input, vec1, vec2))
    return _scale_and_add(input, vec1[:, None] * vec2, beta, alpha, dtype)
