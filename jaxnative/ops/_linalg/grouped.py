"""The matrix product of a mixture of experts."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxnative._core.dims import check_shape
from jaxnative._core.dtypes import Kind, check_kind, check_same_dtype, index_dtype
from jaxnative._core.op import op
from jaxnative._core.types import Tensor
from jaxnative._core.value_checks import require_or_mark
from jaxnative._kernels.linalg.grouped import product_by_rows, product_by_terms
from jaxnative.ops._linalg.products import bmm, product_dtype


@op(aliases={"input": "mat_a", "mat2": "mat_b"})
def grouped_mm(
    mat_a: Tensor,
    mat_b: Tensor,
    *,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: DTypeLike | None = None,
) -> Array:
    """One matrix product for each group, where groups may differ in size.

    A 3-D operand has a matrix for each group, and beside it a 2-D one is cut: ``mat_a`` into rows,
    or ``mat_b`` into columns. Two 2-D operands are cut along the dimension that is summed over,
    and give a stack of matrices. Rows or columns past the last group give zeros.

    Args:
        offs: Where each group ends. It is needed unless both operands are 3-D.
        bias: Must be None, as in PyTorch.
        out_dtype: float32, for half-precision operands whose product is not to be rounded.

    >>> experts = jnp.array([[[10.0]], [[100.0]]])
    >>> F.grouped_mm(jnp.array([[1.0], [2.0], [3.0]]), experts, offs=jnp.array([2, 3])).ravel()
    Array([ 10.,  20., 300.], dtype=float32)
    """
    check_kind(Kind.FLOAT, mat_a=mat_a)
    check_same_dtype(mat_a=mat_a, mat_b=mat_b)
    shapes = f"mat_a {mat_a.shape} and mat_b {mat_b.shape}"
    if not {mat_a.ndim, mat_b.ndim} <= {2, 3} or mat_a.shape[-1] != mat_b.shape[-2]:
        raise ValueError(f"{shapes} must be 2-D or 3-D, with matrices that can be multiplied")
    if bias is not None:
        raise ValueError(f"bias must be None, got an array of shape {bias.shape}")
    if (offs is None) != (mat_a.ndim == mat_b.ndim == 3):
        raise ValueError(f"offs must be given exactly if an operand is 2-D, got {shapes}")
    if offs is None:
        return bmm(mat_a, mat_b, out_dtype)

    check_kind(Kind.INTEGER, offs=offs)
    check_shape(mat_a.shape[:-2] or mat_b.shape[:-2] or ("groups",), offs=offs)
    if offs.size == 0:
        raise ValueError(f"offs must not be empty, got shape {offs.shape}")
    ends = offs.astype(index_dtype())
    if mat_a.ndim == 3:
        length, result = mat_b.shape[1], product_by_rows(mat_b.T, mat_a.mT, ends).T
    elif mat_b.ndim == 3:
        length, result = mat_a.shape[0], product_by_rows(mat_a, mat_b, ends)
    else:
        length, result = mat_b.shape[0], product_by_terms(mat_a, mat_b, ends)
    valid = (jnp.diff(ends, prepend=0) >= 0) & (ends <= length)
    require_or_mark(valid, f"offs must not fall, and lie in [0, {length}], got {{end}}", end=ends)
    return result.astype(product_dtype(mat_a.dtype, out_dtype))
