"""How a model's inputs and outputs are nested, without the classes that PyTorch had for them."""

import collections
import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import Any, Literal


@dataclasses.dataclass(frozen=True)
class Nest:
    """A leaf or a container. A ``dict`` has ``keys``, and so has a ``tuple`` that is named."""

    kind: Literal["leaf", "tuple", "list", "dict"]
    children: tuple["Nest", ...] = ()
    keys: tuple[Any, ...] = ()

    def build(self, leaves: Iterator[Any]) -> Any:
        if self.kind == "leaf":
            return next(leaves)
        items = [child.build(leaves) for child in self.children]
        if self.kind == "dict":
            return dict(zip(self.keys, items, strict=True))
        if self.kind == "list":
            return items
        return named_tuple(self.keys)(*items) if self.keys else tuple(items)

    def paths(self, name: str) -> list[str]:
        """A name for each leaf."""
        if self.kind == "leaf":
            return [name]
        return [path for key, child in self._items() for path in child.paths(f"{name}[{key!r}]")]

    def flatten(self, name: str, value: Any) -> list[Any]:
        """The leaves of ``value``, which must be nested in this way."""
        if self.kind == "leaf":
            return [value]
        if self.kind == "dict":
            if dataclasses.is_dataclass(value) and not isinstance(value, Mapping):
                value = {key: item for key, item in vars(value).items() if item is not None}
            if not isinstance(value, Mapping) or value.keys() != set(self.keys):
                got = list(value) if isinstance(value, Mapping) else f"a {type(value).__name__}"
                raise TypeError(f"{name} must be a dict with the keys {list(self.keys)}, got {got}")
        elif not isinstance(value, list | tuple) or len(value) != len(self.children):
            has = len(value) if isinstance(value, list | tuple) else f"a {type(value).__name__}"
            raise TypeError(f"{name} must be a sequence of {len(self.children)} items, got {has}")
        parts = (child.flatten(f"{name}[{key!r}]", value[key]) for key, child in self._items())
        return [leaf for part in parts for leaf in part]

    def _items(self) -> Iterator[tuple[Any, "Nest"]]:
        keys = self.keys if self.kind == "dict" else range(len(self.children))
        return zip(keys, self.children, strict=True)


LEAF = Nest("leaf")


def nest_of(type_name: str, context: Any, children: tuple[Nest, ...]) -> Nest:
    """From a node of PyTorch's pytrees. The context of a named tuple must be its fields."""
    if type_name in ("list", "deque"):
        return Nest("list", children)
    is_list = isinstance(context, list | tuple)
    if type_name == "defaultdict" and isinstance(context, dict):
        context = context.get("dict_context")
    elif type_name == "defaultdict" and is_list and context:
        context = context[-1]
    elif is_list and len(context) == 2 and isinstance(context[0], list):
        context = context[0]  # A dataclass lists its fields, and then those that are None.
    if not isinstance(context, list | tuple) or len(context) != len(children):
        return Nest("tuple", children)
    return Nest("tuple" if type_name == "namedtuple" else "dict", children, tuple(context))


@functools.cache
def named_tuple(fields: tuple[str, ...]) -> Any:
    """The class of results with these fields, which is the same one at each call."""
    # namedtuple replaces a field that is no identifier before it makes a class.
    return collections.namedtuple("Outputs", fields, rename=True)
