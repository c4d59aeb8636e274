"""Kinds of dtype, and the dtypes that PyTorch computes in."""

import enum
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

DType: TypeAlias = np.dtype[Any]

DEFAULT_FLOAT: DType = np.dtype(np.float32)


class Kind(enum.IntFlag):
    """A kind of dtype, or a set of kinds. Single kinds compare in PyTorch's order of promotion."""

    BOOL = 1
    INTEGER = 2
    FLOAT = 4
    COMPLEX = 8

    INEXACT = FLOAT | COMPLEX
    REAL = INTEGER | FLOAT
    NUMERIC = INTEGER | FLOAT | COMPLEX
    ORDERED = BOOL | INTEGER | FLOAT
    ANY = BOOL | INTEGER | FLOAT | COMPLEX


_FAMILIES: dict[Kind, Any] = {
    Kind.BOOL: jnp.bool_,
    Kind.INTEGER: jnp.integer,
    Kind.FLOAT: jnp.floating,
    Kind.COMPLEX: jnp.complexfloating,
}


def kind_of(dtype: DTypeLike) -> Kind:
    """The one kind that ``dtype`` belongs to."""
    for kind, family in _FAMILIES.items():
        if jnp.issubdtype(dtype, family):
            return kind
    raise TypeError(f"dtype {dtype} does not hold numbers")


def check_kind(accepted: Kind, **arrays: Array | DTypeLike) -> None:
    """Refuses any of the named arrays or dtypes that is not of an ``accepted`` kind."""
    for name, value in arrays.items():
        dtype = jnp.result_type(value)
        if kind_of(dtype) not in accepted:
            kinds = " or ".join(str(kind.name).lower() for kind in accepted)
            raise TypeError(f"{name} must be of {kinds} dtype, got {dtype}")


def check_same_dtype(**arrays: Array) -> None:
    """Refuses any of the named arrays whose dtype is not that of the first."""
    (first, model), *others = arrays.items()
    for name, array in others:
        if array.dtype != model.dtype:
            raise TypeError(f"{name} must be {model.dtype}, as {first} is, got {array.dtype}")


def check_not_half(**arrays: Array) -> None:
    """Refuses half precision, which the matrix factorisations and solvers do not have."""
    for name, array in arrays.items():
        if compute_dtype(array.dtype) != array.dtype:
            raise TypeError(f"{name} must have at least 32 bits, got {array.dtype}")


def canonical(dtype: DTypeLike) -> DType:
    """``dtype``, or its 32-bit counterpart if it has 64 bits and x64 is off."""
    return np.dtype(jax.dtypes.canonicalize_dtype(dtype))


def index_dtype() -> DType:
    """The dtype of what PyTorch returns as int64."""
    return canonical(np.int64)


def compute_dtype(dtype: DTypeLike) -> DType:
    """float32 for the narrower floats, which compute there and round once; else ``dtype``."""
    dtype = np.dtype(dtype)
    return DEFAULT_FLOAT if kind_of(dtype) == Kind.FLOAT and dtype.itemsize < 4 else dtype


def real_dtype(dtype: DTypeLike) -> DType:
    """The dtype of the parts of a complex ``dtype``; else ``dtype``."""
    return np.dtype(np.finfo(dtype).dtype if kind_of(dtype) == Kind.COMPLEX else dtype)


def widen(array: Array) -> Array:
    """``array`` in the dtype that it computes in."""
    return array.astype(compute_dtype(array.dtype))


def can_cast(source: DTypeLike, target: DTypeLike) -> bool:
    """PyTorch's rule for writing a result: any cast that does not go down a kind."""
    return kind_of(source) <= kind_of(target)


def matmul_precision() -> lax.Precision | None:
    """Full precision on every device, unless ``jax.default_matmul_precision`` says otherwise."""
    return None if jax.default_matmul_precision.value else lax.Precision.HIGHEST
