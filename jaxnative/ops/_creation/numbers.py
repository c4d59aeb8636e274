"""Takes Python's numbers straight to a dtype, where ``jit`` would first cut them to 32 bits."""

from __future__ import annotations

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.export import is_symbolic_dim

from jaxnative._core.compilation import compiled
from jaxnative._core.dtypes import DType, Kind, compute_dtype, index_dtype, kind_of
from jaxnative._core.promotion import result_type, scalar_as
from jaxnative._core.types import Scalar, Tensor


def default_dtype(name: str, value: Any) -> DType:
    """PyTorch's dtype for a number of the kind of ``value``."""
    if is_symbolic_dim(value):
        return index_dtype()
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        value = np.zeros((), value.dtype).item()
    for number in (bool, int, float, complex):
        if isinstance(value, number):
            return result_type(number())
    raise TypeError(f"{name} must be a number or a 0-dim array, got {value!r}")


def number_as(name: str, value: Any, dtype: DType) -> Tensor:
    """A number or a 0-dim array in ``dtype``, which must hold it. Half precision may overflow."""
    default_dtype(name, value)
    if is_symbolic_dim(value):
        value = jnp.asarray(value)
    if jnp.ndim(value):
        raise TypeError(f"{name} must be a number or a 0-dim array, got shape {value.shape}")
    if isinstance(value, jax.Array):
        return _cast(name, value, dtype)
    number = np.asarray(value)
    if kind_of(dtype) == Kind.FLOAT:
        size = abs(number.item())
        if float(jnp.finfo(compute_dtype(dtype)).max) < size < math.inf:
            raise ValueError(f"{name} is {value}, which does not fit {dtype}")
    return cast_on_host(name, number, dtype)


def cast_on_host(name: str, values: np.ndarray[Any, Any], dtype: DType) -> np.ndarray[Any, Any]:
    """A copy in ``dtype``. Refuses what integers cannot hold, and an imaginary part for reals."""
    if values.dtype.kind in "OSU":
        raise TypeError(f"{name} must hold numbers of at most 64 bits, got {values.tolist()!r:.80}")
    lost = np.zeros(values.shape, bool)
    parts = values
    if values.dtype.kind == "c" and kind_of(dtype) != Kind.COMPLEX:
        lost, parts = values.imag != 0, values.real
    if kind_of(dtype) == Kind.INTEGER and values.dtype != bool:
        limits, exact = np.iinfo(dtype), values.dtype.kind in "iu"
        # PyTorch lets negative integers wrap into an unsigned dtype.
        lowest = limits.min or (-limits.max if exact else 0)
        wide = parts if exact else parts.astype(np.float64)
        # As a float, the greatest int64 rounds up.
        lost = lost | ~((wide >= lowest) & (wide <= limits.max) & (wide < limits.max + 1))
    if lost.any():
        raise ValueError(f"{name} holds {values[lost][0]}, which does not fit {dtype}")
    with np.errstate(over="ignore"):
        return parts.astype(dtype)


@compiled
def _cast(name: str, value: Scalar, dtype: DType) -> Array:
    return scalar_as(name, value, dtype)
