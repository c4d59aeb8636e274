"""Readies a call's arguments for the ``jit`` boundary, which would wrap or reject some of them."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxnative._core.value_checks import is_traced
from jaxnative._xla.host import to_host

# Types that can be passed to jit unchanged. JAX's array and tracer classes are private, so each is
# added when it is first seen.
READY_TYPES: set[type] = {bool, int, float, complex, str, type(None)}


def admit_traced(name: str, value: Any) -> Any:
    """Returns the pytree ``value`` with NumPy scalars as numbers, and NumPy arrays checked."""
    if READY_TYPES.issuperset(map(type, jax.tree_util.default_registry.flatten(value)[0])):
        return value
    return jax.tree.map_with_path(
        lambda path, leaf: _admit_leaf(name + jax.tree_util.keystr(path), leaf), value
    )


def _admit_leaf(name: str, leaf: Any) -> Any:
    if isinstance(leaf, jax.Array):
        READY_TYPES.add(type(leaf))
        return leaf
    if isinstance(leaf, np.generic):
        return leaf.item()
    if isinstance(leaf, np.ndarray):
        return narrow(name, leaf)
    return leaf


def narrow(name: str, array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """Casts a 64-bit NumPy array to 32 bits if x64 is off, and refuses one that does not fit."""
    if array.dtype.kind not in "iufc":
        return array
    dtype = jax.dtypes.canonicalize_dtype(array.dtype)
    if dtype == array.dtype:
        return array
    with np.errstate(over="ignore"):
        narrowed = array.astype(dtype)
    exact = array.dtype.kind in "iu"
    lost = narrowed != array if exact else np.isinf(narrowed) & np.isfinite(array)
    if lost.any():
        raise ValueError(
            f"{name} holds {array[lost][0]}, which does not fit {dtype}; "
            f"turn on jax_enable_x64 to keep {array.dtype}"
        )
    return narrowed


def admit_static(name: str, value: Any) -> Any:
    """Returns ``value`` in a hashable form: lists as tuples, and concrete arrays as numbers."""
    if isinstance(value, list) or type(value) is tuple:
        return tuple([item if type(item) is int else admit_static(name, item) for item in value])
    if is_traced(value):
        raise TypeError(f"{name} must be known at trace time, got the traced value {value}")
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        return admit_static(name, to_host(value).tolist())
    return value


def is_wide_int(value: Any) -> bool:
    """Whether ``value`` is a Python int too large for JAX's default integer."""
    if type(value) is not int:
        return False
    limits = np.iinfo(jax.dtypes.canonicalize_dtype(np.int64))
    return not limits.min <= value <= limits.max


def resolve_aliases(kwargs: dict[str, Any], aliases: Mapping[str, str]) -> dict[str, Any]:
    """``kwargs`` with each alias replaced by its parameter's name."""
    resolved = {aliases.get(key, key): value for key, value in kwargs.items()}
    if len(resolved) < len(kwargs):
        raise TypeError(f"two of the keywords {sorted(kwargs)} name the same argument")
    return resolved


def check_key(key: Any) -> None:
    """Refuses a first argument that is no PRNG key, as in a call written for PyTorch.

    It runs first, so that the error does not blame one of the shifted arguments.
    """
    dtype = getattr(key, "dtype", None)
    if key is None or dtype == np.uint32:
        return
    if dtype is None or not jnp.issubdtype(dtype, jax.dtypes.prng_key):
        got = repr(key) if dtype is None else f"an array of {dtype} with shape {key.shape}"
        raise TypeError(f"key must be a PRNG key, got {got}; a random op takes its key first")
