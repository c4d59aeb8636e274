"""Walks what users keep tensors in, which is more than JAX's pytrees, and keeps its order."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Set, ValuesView
from typing import Any

import jax
from jax.tree_util import keystr

from jaxnative._core.containers import is_structured
from jaxnative._core.types import Tree

_PLAIN_LEAVES = frozenset({bool, int, float, complex, str, type(None)})

LEFT_OUT = object()
"""What ``convert`` returns for an item that its mapping is to lose."""


def map_named(
    convert: Callable[[str, Any], Any], is_wanted: Callable[[Any], bool], name: str, node: Tree
) -> Tree:
    """Replaces each wanted leaf with ``convert(name, leaf)``, naming it as in ``name['w'][0]``.

    A mapping or a sequence that JAX does not know becomes a plain one. Anything else that holds
    wanted leaves is refused, since they would come back as they are.
    """
    if is_wanted(node):
        return convert(name, node)
    kind = type(node)
    if kind in _PLAIN_LEAVES or is_structured(node):
        return node

    def visit(key: str, child: Tree) -> Tree:
        return map_named(convert, is_wanted, name + key, child)

    def items() -> dict[Any, Tree]:
        visited = {key: visit(f"[{key!r}]", child) for key, child in node.items()}
        return {key: child for key, child in visited.items() if child is not LEFT_OUT}

    def elements() -> list[Tree]:
        return [visit(f"[{index}]", child) for index, child in enumerate(node)]

    if kind in (list, tuple):
        return kind(elements())
    if kind in (dict, collections.OrderedDict):
        return kind(items())
    if kind is collections.defaultdict:
        return kind(node.default_factory, items())
    if not jax.tree_util.all_leaves([node]):
        children, treedef = jax.tree.flatten_with_path(node, lambda child: child is not node)
        visited = [visit(keystr(path), child) for path, child in children]
        return jax.tree.unflatten(treedef, [None if x is LEFT_OUT else x for x in visited])
    if isinstance(node, Mapping):
        return items()
    if isinstance(node, Iterator) or any(map(is_wanted, jax.tree.leaves(_contents(node)))):
        if isinstance(node, list | tuple):
            return elements() if isinstance(node, list) else tuple(elements())
        raise TypeError(
            f"{name} is a {kind.__name__}; pass a dict or a list of its contents, "
            "such as dict(module.named_parameters())"
        )
    return node


def _contents(node: Any) -> Tree:
    """What can be seen inside an object that is no pytree."""
    if isinstance(node, list | tuple | Set | ValuesView | collections.deque):
        return list(node)
    if hasattr(type(node), "named_parameters"):
        return [*node.parameters(), *node.buffers()]
    if dataclasses.is_dataclass(node):
        return [getattr(node, field.name, None) for field in dataclasses.fields(node)]
    return None
