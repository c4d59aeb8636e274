"""Which leaves of a model an optimizer covers."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import GetAttrKey, keystr

from jaxnative._core.containers import is_structured, refuse_container
from jaxnative._core.pytrees import frozen_leaves
from jaxnative._core.trees import Layout
from jaxnative._core.types import Tree

_ARRAYS = Array | np.ndarray | np.generic | jax.ShapeDtypeStruct


def is_parameter(leaf: Any) -> bool:
    """Whether a leaf is a float or complex array. No other leaf is trained."""
    return isinstance(leaf, _ARRAYS) and jnp.issubdtype(leaf.dtype, jnp.inexact)


def _parameters_only(tree: Tree) -> Tree:
    """The tree with None for each leaf that is no parameter, or is in a frozen field."""
    frozen = iter(frozen_leaves(tree))
    return jax.tree.map(lambda x: None if next(frozen) or not is_parameter(x) else x, tree)


def _refuse_foreign(name: str, tree: Tree) -> None:
    """Refuses torch tensors, modules and iterators, which would otherwise stay untrained."""
    examples = {type(leaf): leaf for leaf in jax.tree.leaves(tree)}
    for kind, leaf in examples.items():
        is_array = hasattr(kind, "__array__") and not isinstance(leaf, _ARRAYS)
        if is_array or hasattr(kind, "named_parameters") or isinstance(leaf, Iterator):
            path = next(path for path, x in jax.tree.leaves_with_path(tree) if type(x) is kind)
            raise TypeError(
                f"{name}{keystr(path)} must be a JAX or NumPy array, got a "
                f"{kind.__module__}.{kind.__name__}; interop.from_torch converts a dict of tensors"
            )


class Parameters(Layout):
    """The layout of a model's parameters, with its frozen and other leaves left out."""

    def __init__(self, params: Tree, name: str = "params") -> None:
        _refuse_foreign(name, params)
        super().__init__(name, _parameters_only(params))
        self._whole = params
        for index, leaf in enumerate(self.leaves):
            if is_structured(leaf):
                refuse_container(self.place(index), leaf)

    def match_gradients(self, grads: Tree) -> list[Any]:
        """Each parameter's gradient, or None where it has none."""
        _refuse_foreign("grads", grads)
        is_mixed = len(self.leaves) < len(jax.tree.leaves(self._whole))
        kept = _parameters_only(grads) if is_mixed else grads
        try:
            return self.match("grads", kept, allow_none=True)
        except ValueError:
            if type(grads) is tuple and len(grads) == 2 and getattr(grads[1], "shape", None) == ():
                raise ValueError(
                    "grads does not match params: it is a pair that ends in a scalar, such as "
                    "clip_grad_norm and unscale return; pass its first item"
                ) from None
            raise

    def positions_in(self, tree: Tree) -> list[int]:
        """Where each parameter comes in a tree that matches, and may have None for some."""
        if self.treedef == jax.tree.structure(tree):
            return list(range(len(self.leaves)))
        entries = jax.tree.leaves_with_path(tree, lambda x: x is None)
        places = {path: place for place, (path, _) in enumerate(entries)}
        order = np.argsort([places.get(path, 0) for path in self.paths], kind="stable")
        return [int(position) for position in np.argsort(order)]

    def names(self) -> list[str]:
        """Each parameter's dotted name, as PyTorch would give it: ``blocks.0.weight``."""
        # Flax NNX shows an optimizer its variables boxed in init, and bare in update.
        boxed = {
            (*path, GetAttrKey("value"))
            for path, node in jax.tree.leaves_with_path(self._whole, is_leaf=_is_flax_variable)
            if _is_flax_variable(node)
        }
        paths = (path[:-1] if path in boxed else path for path in self.paths)
        return [keystr(path, simple=True, separator=".") for path in paths]

    def merge(self, leaves: list[Any]) -> Tree:
        """The whole model, with ``leaves`` as its parameters."""
        replacements, frozen = iter(leaves), iter(frozen_leaves(self._whole))
        return jax.tree.map(
            lambda x: x if next(frozen) or not is_parameter(x) else next(replacements), self._whole
        )


def _is_flax_variable(node: Any) -> bool:
    return hasattr(type(node), "get_metadata")
