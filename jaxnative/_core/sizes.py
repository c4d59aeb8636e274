"""Results whose length depends on values.

Such an op takes ``size``, ``fill_value`` and ``with_length``. Its compiled part works at a fixed
``capacity`` and wraps each array of uncertain length with ``padded``. Its entry point hands the
result to ``trim_padding``.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.dtypes import index_dtype
from jaxnative._core.types import Tree
from jaxnative._core.value_checks import is_traced
from jaxnative._xla.host import to_host


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Padded:
    """An array that ends in padding along ``axis``."""

    array: Array
    axis: int = dataclasses.field(metadata={"static": True})


def capacity(size: int | None, most: int) -> int:
    """The length to compute at: ``size``, or without one the ``most`` entries there can be."""
    if size is None:
        return most
    if size < 0:
        raise ValueError(f"size must not be negative, got {size}")
    return size


def padded(array: Array, length: Array, fill: Array | int, axis: int = 0) -> Padded:
    """Puts ``fill`` in every entry along ``axis`` from ``length`` on."""
    real = lax.broadcasted_iota(length.dtype, array.shape, axis) < length
    return Padded(jnp.where(real, array, jnp.asarray(fill, array.dtype)), axis)


def trim_padding(result: Tree, length: Array, size: int | None, with_length: bool) -> Any:
    """Unwraps each ``Padded`` in ``result``. Without a ``size``, it also cuts the padding off.

    With ``with_length``, returns ``(result, length)``. ``length`` counts the entries that there
    are, not those that fitted, so ``length > size`` tells the caller that some were dropped.
    """
    if type(with_length) is not bool:
        raise TypeError(f"with_length must be of type bool, got {with_length!r}")
    stop = concrete(length) if size is None else None

    def unwrap(leaf: Any) -> Any:
        if not isinstance(leaf, Padded):
            return leaf
        return leaf.array if stop is None else lax.slice_in_dim(leaf.array, 0, stop, axis=leaf.axis)

    result = jax.tree.map(unwrap, result, is_leaf=lambda leaf: isinstance(leaf, Padded))
    return (result, length.astype(index_dtype())) if with_length else result


def concrete(length: Array) -> int:
    """Reads a length on the host, for an op that cannot bound it beforehand."""
    if is_traced(length):
        raise ValueError(
            "the result's shape depends on values, so under jit or vmap pass size= to fix it; "
            "with_length=True then tells how many entries are real"
        )
    return int(to_host(length))
