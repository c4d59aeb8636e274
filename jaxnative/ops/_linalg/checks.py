"""What the factorisations and solvers ask of their arguments."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array
from numpy.linalg import LinAlgError

from jaxnative._core.dims import check_min_ndim, check_square
from jaxnative._core.dtypes import Kind, check_kind, check_not_half, check_same_dtype
from jaxnative._core.op import op
from jaxnative._core.types import Tensor
from jaxnative._core.value_checks import require


def check_matrices(name: str, x: Array) -> None:
    """Refuses what cannot be factored."""
    check_kind(Kind.INEXACT, **{name: x})
    check_not_half(**{name: x})
    check_min_ndim(2, x, name)


def check_square_matrices(name: str, x: Array) -> None:
    """Like ``check_matrices``, and they must be square."""
    check_square(name, x)
    check_not_half(**{name: x})


def check_system(left: bool = True, **operands: Array) -> None:
    """The first operand is square, and stands on the ``left`` of what has the second's shape."""
    (name, matrix), (other, known) = operands.items()
    check_square_matrices(name, matrix)
    check_same_dtype(**operands)
    size = matrix.shape[-1]
    if known.ndim < 2 or known.shape[-2 if left else -1] != size:
        shape = f"(..., {size}, k)" if left else f"(..., k, {size})"
        raise ValueError(f"{other} must have shape {shape}, got {known.shape}")


def holds_vectors(right: Array, matrices: Array) -> bool:
    """Whether the right side of a system is one vector, or one for each matrix."""
    return right.ndim == 1 or right.shape == matrices.shape[:-1]


def require_regular(name: str, info: Array) -> None:
    """``info`` is the place of the first zero on the diagonal of a triangular factor."""
    message = f"{name} must not be singular, but element {{place}} of its factor's diagonal is 0"
    require(info == 0, message, LinAlgError, place=info)


def require_no_nan(name: str, x: Array) -> None:
    require(~jnp.isnan(x), f"{name} must not hold NaN", LinAlgError)


def require_finite(name: str, x: Array) -> None:
    require(jnp.isfinite(x), f"{name} must be finite", LinAlgError)


@op
def linalg_check_errors(info: Tensor, api_name: str, *, is_matrix: bool) -> None:
    """Requires the ``info`` of an ``_ex`` form to be 0. ``is_matrix`` has no effect.

    >>> ops.linalg_check_errors(linalg.inv_ex(jnp.eye(2)).info, "linalg.inv", is_matrix=True)
    """
    check_kind(Kind.INTEGER, info=info)
    caller = api_name.replace("{", "{{").replace("}", "}}")
    message = f"the matrix in {caller} is singular or not positive-definite: info is {{info}}"
    require(info == 0, message, LinAlgError, info=info)
