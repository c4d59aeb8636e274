"""Opens a state that was stored when a converted model's buffers had slots in it."""

from typing import Any

import jax
import numpy as np
from jax import Array

from jaxnative._core.errors import entry_point
from jaxnative._core.types import Tree
from jaxnative.optim._order import path_key
from jaxnative.optim._slots import S
from jaxnative.optim._state import Parameters, is_parameter


@entry_point
def drop_frozen(state: S, params: Tree) -> S:
    """A stored state, less what it holds for the ``buffers`` of the converted models in ``params``.

    Args:
        state: An optimizer's or a ``WeightAverage``'s. In a model's place it may have a dict of
            ``params`` and ``buffers``.
        params: The tree that is being trained.

    >>> import torch
    >>> model = export.from_torch(torch.nn.BatchNorm1d(2), (torch.ones(4, 2),))
    >>> stored = optim.Adam().init({"params": model.params, "buffers": model.buffers})
    >>> len(stored.steps), len(optim.drop_frozen(stored, model).steps)
    (4, 2)
    """
    stored: Any = state
    if not hasattr(stored, "_asdict"):
        raise TypeError(f"state must be an optimizer's state, got a {type(state).__name__}")
    model = Parameters(params)
    kept = [path_key(path) for path in model.paths]
    everything = [
        path_key(path) for path, x in jax.tree.leaves_with_path(params) if is_parameter(x)
    ]
    if len(kept) == len(everything):
        return state

    def convert(name: str, field: Any) -> Any:
        if field is None or name in ("count", "n_averaged", "group_sizes"):
            return field
        if isinstance(field, Array | np.ndarray):
            if field.shape != (shape := (len(everything),)):
                raise ValueError(f"state.{name} must have shape {shape}, got {field.shape}")
            # A model's fields are not sorted, so its vectors are in a dict's order or all equal.
            return field[np.array([key in kept for key in sorted(everything)])]
        slots = {path_key(path): x for path, x in jax.tree.leaves_with_path(field)}
        if foreign := slots.keys() - set(everything):
            raise ValueError(f"params has no leaf to match {min(foreign)} in state.{name}")
        return model.build([slots.get(key) for key in kept])

    migrated: S = stored._make(convert(*item) for item in stored._asdict().items())
    return migrated
