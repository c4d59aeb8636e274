"""Keeps each parameter's step count with that parameter, whatever a state is restored into.

A state's vectors have an element for each parameter, in the order of its slots' leaves. But a
checkpointer matches leaves by name, and an ``OrderedDict`` or a dataclass has another order than a
``dict``. So where that would change a vector, the vectors are stored in the order of a ``dict``,
and the step counts are stored as ``-1 - n`` to show it. Plain counts in an unsorted tree may be a
``dict``'s or, from version 0.1.0, that tree's own, so they are refused until the user says which.
"""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxnative._core.compilation import compiled
from jaxnative._core.types import Tree
from jaxnative._core.value_checks import require
from jaxnative._kernels.optim.formula import Arrays
from jaxnative.optim._state.parameters import Parameters


def read_vectors(model: Parameters, vectors: Arrays, slot: Tree) -> tuple[Arrays, Array | None]:
    """A state's ``steps`` and scalar slots, in the order of ``model``'s parameters.

    ``slot`` is any one of the state's trees, and shows the order of the state's leaves. The second
    result says whether the vectors' order is known, and is None if it always is. An eager call
    raises if it is not known.
    """
    return _read(vectors, _sorted_positions(model), tuple(model.positions_in(slot)))


def write_vectors(model: Parameters, vectors: Arrays) -> Arrays:
    """The inverse of ``read_vectors``, for a state whose slots are laid out as ``model`` is."""
    positions = _sorted_positions(model)
    return vectors if _is_identity(positions) else _write(vectors, positions)


def write_marked_vectors(model: Parameters, vectors: Arrays) -> Arrays:
    """Like ``write_vectors``, but stores unequal counts as ``-1 - n`` for a sorted tree too."""
    return _write(vectors, _sorted_positions(model))


def _sorted_positions(model: Parameters) -> tuple[int, ...]:
    """Where each parameter would come if every node that has names were a ``dict``."""
    keys = [path_key(path) for path in model.paths]
    try:
        order = sorted(range(len(keys)), key=keys.__getitem__)
    except TypeError:  # No dict can have such keys.
        return tuple(range(len(keys)))
    return tuple(np.argsort(order).tolist())


def path_key(path: Any) -> tuple[Any, ...]:
    """A leaf's path as a checkpointer sees it, with no difference between attributes and keys."""
    return tuple(map(_sort_key, path))


def _sort_key(entry: Any) -> Any:
    """An attribute's name, a dict's key, or a position."""
    return next((getattr(entry, x) for x in ("name", "key", "idx") if hasattr(entry, x)), entry)


def _is_identity(positions: tuple[int, ...]) -> bool:
    return positions == tuple(range(len(positions)))


@compiled(name="step")
def _read(
    vectors: Tree, by_name: tuple[int, ...], by_leaf: tuple[int, ...]
) -> tuple[Arrays, Array | None]:
    is_sorted = vectors["steps"] < 0
    vectors = vectors | {"steps": jnp.maximum(vectors["steps"], ~vectors["steps"])}
    if _is_identity(by_name) and _is_identity(by_leaf):
        return dict(vectors), None
    read = {name: vector[np.array(by_name)] for name, vector in vectors.items()}
    if by_name == by_leaf:
        return read, None
    agree = [vector[np.array(by_leaf)] == read[name] for name, vector in vectors.items()]
    is_known = is_sorted.all() | jnp.array(agree).all()
    require(
        is_known,
        "the state's step counts differ, and do not show which parameter each is of, since it was "
        "saved for a dict or by version 0.1.0; pass it through optim.reorder_state(state, saved), "
        "where saved is a tree of parameters of the kind that it was saved for",
    )
    return read, is_known


@compiled(name="step")
def _write(vectors: Tree, positions: tuple[int, ...]) -> Arrays:
    moved = {name: vector[np.argsort(positions)] for name, vector in vectors.items()}
    # The mark is needed whenever elements differ. Even if this permutation leaves the vectors
    # unchanged, a tree with yet another order would misread them.
    differ = jnp.array([jnp.any(vector != vector[0]) for vector in vectors.values()]).any()
    return moved | {"steps": jnp.where(differ, ~moved["steps"], moved["steps"])}
