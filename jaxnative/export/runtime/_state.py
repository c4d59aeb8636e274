"""The weights, keys and storage that a module holds and a function has to be given."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxnative import ops
from jaxnative._core.marks import missing
from jaxnative.export._ir.layout import Layout


def path_of(name: str) -> list[str | int]:
    """The keys that lead to a dotted name in what ``nest`` gives."""
    return [
        int(part) if part.isdecimal() and len(part) < 10 and part == str(int(part)) else part
        for part in name.split(".")
    ]


def nest(weights: Mapping[str, Any]) -> dict[Any, Any]:
    """A dict for each submodule, from a flat dict by dotted names. A number becomes an int.

    >>> export.runtime.nest({"layers.0.weight": 1.5})
    {'layers': {0: {'weight': 1.5}}}
    """
    tree: dict[Any, Any] = {}
    for name, array in weights.items():
        *parents, last = path_of(name)
        branch = tree
        for part in parents:
            branch = branch.setdefault(part, {})
        branch[last] = array
    return tree


def flatten(tree: Mapping[Any, Any]) -> dict[str, Any]:
    """The inverse of ``nest``."""
    flat: dict[str, Any] = {}
    for key, item in tree.items():
        if isinstance(item, Mapping):
            flat |= {f"{key}.{name}": array for name, array in flatten(item).items()}
        else:
            flat[str(key)] = item
    return flat


def key_stream(key: Array | None) -> Iterator[Array]:
    """A key for each draw of a model, in their order."""
    if key is None:
        raise TypeError("pass key=, since the model draws random numbers")
    return (jax.random.fold_in(key, number) for number in itertools.count())


def fold_in_each(key: Array, start: int, step: int, count: int) -> Array:
    """The keys of one draw in each of ``count`` layers, as ``key_stream`` would give them."""
    numbers = start + step * jnp.arange(count, dtype=jnp.uint32)
    return jax.vmap(jax.random.fold_in, (None, 0))(key, numbers)


def storage(x: Array, strides: Sequence[int], offset: int) -> Array:
    """The memory of a tensor with these strides, as a vector. What lies in its gaps is unknown."""
    layout = Layout(x.shape, tuple(strides), offset)
    if offset == 0 and layout.loops() == Layout.contiguous(x.shape).loops():
        return x.ravel()
    blank = jnp.full(layout.end(), missing(x.dtype), x.dtype)
    return ops.as_strided_scatter(blank, x, *layout)
