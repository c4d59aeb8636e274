"""Opens a state that was stored for another tree of parameters than the one being trained."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxnative._core.errors import entry_point
from jaxnative._core.pytrees import HasFrozenFields
from jaxnative._core.types import Tree
from jaxnative.optim._state.order import path_key, write_marked_vectors, write_vectors
from jaxnative.optim._state.parameters import Parameters

Key = tuple[Any, ...]

# The fields of a model in version 0.1.0, in the order of their leaves.
_MODEL_FIELDS = ("params", "buffers", "_constants")


@entry_point
def reorder_state(state: Any, saved: Tree) -> Any:
    """A state whose step counts stay with their parameters, in a tree of any kind.

    ``step`` asks for this where the counts differ, and the state of a ``dict``, or one from
    version 0.1.0, was restored into an ``OrderedDict`` or a dataclass that is not sorted.

    Args:
        state: An optimizer's state, as it was restored.
        saved: Parameters in the kind of tree that the state was saved for. Only their order counts.

    Returns:
        The state, with its step counts in an order that ``step`` accepts for any kind of tree.

    >>> import collections
    >>> params = collections.OrderedDict(w=jnp.ones(1), b=jnp.ones(1))
    >>> restored = optim.Adam().init(params)._replace(steps=jnp.array([1, 5]))  # Of a dict.
    >>> state = optim.reorder_state(restored, dict(params))
    >>> params, state = optim.Adam().step(params, params, state)
    """
    if "steps" not in getattr(state, "_fields", ()):
        raise TypeError(f"state must be an optimizer's state, got a {type(state).__name__}")
    model = Parameters(saved, "saved")
    if np.shape(state.steps) != (len(model.leaves),):
        raise ValueError(f"saved must have {len(state.steps)} parameters, got {len(model.leaves)}")
    if (state.steps < 0).any():
        return state
    vectors = {
        name: jnp.asarray(x)
        for name, x in state._asdict().items()
        if isinstance(x, Array | np.ndarray) and x.ndim and name != "group_sizes"
    }
    return (
        state._replace(**write_marked_vectors(model, vectors)) if len(model.leaves) > 1 else state
    )


@entry_point
def drop_frozen(stored: Any, optimizer: Any, params: Tree) -> Any:
    """A state of version 0.1.0, less its slots for what converted models no longer train.

    Args:
        stored: The state, as the nested dicts that Orbax restores when it is given no target.
        optimizer: The optimizer or ``WeightAverage`` whose state it is.
        params: The tree that is being trained, which is or holds a converted model.

    Returns:
        A state of the optimizer's own class, with slots for only the arrays that are trained.

    >>> import torch
    >>> model = export.from_torch(torch.nn.BatchNorm1d(2), (torch.ones(4, 2),))
    >>> stored = optim.Adam().init({"params": model.params, "buffers": model.buffers})._asdict()
    >>> len(stored["steps"]), len(optim.drop_frozen(stored, optim.Adam(), model).steps)
    (4, 2)
    """
    blank, model = optimizer.init(params), Parameters(params)
    if not isinstance(stored, dict) or stored.keys() != set(blank._fields):
        found = list(stored) if isinstance(stored, dict) else f"a {type(stored).__name__}"
        raise ValueError(f"stored must be a dict of {list(blank._fields)}, got {found}")
    arrays = {name: x for name, x in stored.items() if isinstance(x, Array | np.ndarray)}
    trees = {
        name: {path_key(path): x for path, x in jax.tree.leaves_with_path(tree)}
        for name, tree in stored.items()
        if name not in arrays
    }
    kept = [path_key(path) for path in model.paths]
    order = _stored_order({key for tree in trees.values() for key in tree} | set(kept), params)

    def slot(name: str, path: Any, like: Array) -> Array:
        found = trees[name].get(path_key(path))
        if found is None or found.shape != like.shape:
            place = f"stored[{name!r}]{jax.tree_util.keystr(path)}"
            raise ValueError(f"{place} must be an array of shape {like.shape}")
        return jnp.asarray(found)

    def vector(name: str, x: np.ndarray[Any, Any]) -> Array:
        if (x == x[0]).all():
            return jnp.full(len(kept), x[0])
        if len(x) != len(order):
            raise ValueError(f"stored[{name!r}] has {len(x)} elements, for {len(order)} slots")
        return jnp.asarray(x[[order[key] for key in kept]])

    fields = {name: jnp.asarray(x) for name, x in arrays.items() if not x.ndim}
    for name in trees:
        like = getattr(blank, name)
        fields[name] = jax.tree.map_with_path(lambda *leaf, name=name: slot(name, *leaf), like)
    vectors = {
        n: vector(n, np.asarray(x)) for n, x in arrays.items() if x.ndim and n != "group_sizes"
    }
    return blank._replace(**fields, **write_vectors(model, vectors) if vectors else {})


def _stored_order(keys: set[Key], params: Tree) -> dict[Key, int]:
    """Each stored leaf's position among the parameters, as version 0.1.0 ordered them."""
    nodes = jax.tree.leaves_with_path(params, lambda node: isinstance(node, HasFrozenFields))
    places = {path_key(path): index for index, (path, _) in enumerate(nodes)}

    def rank(key: Key) -> tuple[Any, ...]:
        if key in places:
            return (places[key],)
        if len(key) < 2 or key[:-2] not in places or key[-2] not in _MODEL_FIELDS:
            raise ValueError(f"params has no leaf to match the stored slot at {key}")
        return places[key[:-2]], _MODEL_FIELDS.index(key[-2]), key[-1]

    return {key: index for index, key in enumerate(sorted(keys, key=rank))}
