"""Presents an optimizer as Optax's pair of functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp

from jaxnative._core.types import Tree
from jaxnative.optim._state.parameters import is_parameter

_STEP_KEYWORDS = ("found_inf", "grad_scale", "lr")


class Transformation(NamedTuple):
    """The pair of functions that Optax, Flax and Equinox take as an optimizer."""

    init: Callable[[Tree], Tree]
    update: Callable[..., tuple[Tree, Tree]]


def as_transformation(
    name: str, init: Callable[[Tree], Tree], step: Callable[..., tuple[Tree, Tree]]
) -> Transformation:
    """Wraps ``init`` and ``step`` as an ``(init, update)`` pair.

    If Optax is installed the pair has Optax's own class, the only one to which Optax passes extra
    keywords.
    """

    def update(
        updates: Tree, state: Tree, params: Tree = None, **keywords: Any
    ) -> tuple[Tree, Tree]:
        if params is None:
            raise ValueError(f"{name}: update needs params, got None")
        # optax.chain gives every keyword to every member, so unknown ones are ignored.
        own = {key: keywords[key] for key in _STEP_KEYWORDS if key in keywords}
        stepped, state = step(params, updates, state, **own)
        return _changes(stepped, params, updates), state

    try:
        from optax import GradientTransformationExtraArgs
    except ImportError:
        return Transformation(init, update)
    return cast(Transformation, GradientTransformationExtraArgs(init, update))


def _changes(stepped: Tree, params: Tree, grads: Tree) -> Tree:
    """What to add to each leaf. Optax needs a 0 for one that is not trained, and Equinox None."""
    with_gradient = {path for path, _ in jax.tree.leaves_with_path(grads)}

    def change(path: Any, new: Any, old: Any) -> Any:
        if is_parameter(old) and new is old:  # A frozen parameter does not change.
            return jnp.zeros_like(old)
        if is_parameter(old):
            return jnp.where(jnp.isinf(old) & (new == old), jnp.zeros_like(new), new - old)
        if isinstance(old, int | float | complex):
            return type(old)(0) if path in with_gradient else None
        is_addable = hasattr(old, "dtype") and any(
            jnp.issubdtype(old.dtype, kind) for kind in (jnp.integer, jnp.bool_)
        )
        return jnp.zeros_like(old) if is_addable else None

    return jax.tree.map_with_path(change, stepped, params)
