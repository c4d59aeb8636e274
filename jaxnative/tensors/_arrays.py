"""Reads the arrays that a container is built from."""

from typing import Any, TypeVar

import jax
import numpy as np
from jax import Array

from jaxnative._core.arguments import narrow
from jaxnative._core.containers import Container, refuse_container
from jaxnative._core.dtypes import DEFAULT_FLOAT, Kind, check_kind
from jaxnative._core.settings import own_settings
from jaxnative._core.value_checks import is_traced

C = TypeVar("C", bound=Container)

_LIST_DTYPES: dict[str, Any] = {"f": DEFAULT_FLOAT, "c": np.complex64}


def read_array(name: str, value: Any) -> Array | np.ndarray[Any, Any]:
    """An array or a list of numbers, as a JAX or NumPy array of a dtype that JAX keeps."""
    if isinstance(value, Array):
        check_kind(Kind.ANY, **{name: value})
        return value.astype(value.dtype) if value.weak_type else value
    refuse_container(name, value)
    if isinstance(value, list | tuple):
        value = np.array(value)
        value = value.astype(_LIST_DTYPES.get(value.dtype.kind, value.dtype))
    if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind in "OSU":
        raise TypeError(f"{name} must be an array, got {value!r}")
    return narrow(name, np.asarray(value))


def as_array(name: str, value: Any) -> Array:
    """Like ``read_array``, as a JAX array that shares no mutable memory."""
    array = read_array(name, value)
    return array if isinstance(array, Array) else constant(array.copy())


def marked_if_invalid(tensor: C, valid: Array) -> C:
    """A new ``tensor``, marked if its arrays failed checks that could not raise."""
    if not is_traced(valid):
        return tensor
    with own_settings():
        return tensor._marked_unless(valid)


def constant(array: np.ndarray[Any, Any]) -> Array:
    """``array`` as a JAX array that is concrete, and so readable, even inside ``jit``."""
    with jax.ensure_compile_time_eval():
        placed: Array = jax.device_put(array)
    return placed
