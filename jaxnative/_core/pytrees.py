"""The bases of the package's pytrees: immutable ones, and those with fields never to train."""

import sys
from typing import Any, ClassVar, Self, TypeVar

import jax

S = TypeVar("S", bound="Frozen")


class Frozen:
    """An object whose constructor checks its fields, and whose fields then never change.

    A subclass names its fields in ``_arrays`` and ``_static``, and is decorated with ``register``.
    """

    _arrays: ClassVar[tuple[str, ...]]
    _static: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def _build(cls, **fields: Any) -> Self:
        """An instance with these fields, made without the constructor's checks."""
        instance = object.__new__(cls)
        instance.__setstate__(fields)
        return instance

    def _replace(self, **changes: Any) -> Self:
        return self._build(**vars(self) | changes)

    def __setstate__(self, fields: dict[str, Any]) -> None:
        """Sets the fields of an instance that is new, unflattened or unpickled."""
        vars(self).update(fields)
        _register_with_flax(type(self))

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"cannot set {name}: a {type(self).__name__} is immutable")

    def __delattr__(self, name: str) -> None:
        raise AttributeError(f"cannot delete {name}: a {type(self).__name__} is immutable")

    def __repr__(self) -> str:
        jax.block_until_ready(self)  # Formatting an array that failed would wait for ever.
        fields = (f"{name}={getattr(self, name)}" for name in (*self._arrays, *self._static))
        return f"{type(self).__name__}({', '.join(fields)})"


def register(cls: type[S]) -> type[S]:
    """Makes a class a pytree. Unflattening checks nothing."""
    keys = [jax.tree_util.GetAttrKey(name.lstrip("_")) for name in cls._arrays]

    def flatten(node: S) -> tuple[list[Any], tuple[Any, ...]]:
        arrays = [getattr(node, name) for name in cls._arrays]
        return arrays, tuple([getattr(node, name) for name in cls._static])

    def flatten_with_keys(node: S) -> tuple[list[Any], tuple[Any, ...]]:
        arrays, static = flatten(node)
        return list(zip(keys, arrays, strict=True)), static

    def unflatten(static: tuple[Any, ...], arrays: Any) -> S:
        # A stored treedef lacks any static field that was added since, which has a default.
        return cls._build(**dict(zip(cls._arrays + cls._static, (*arrays, *static), strict=False)))

    jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)
    return cls


def _register_with_flax(cls: type[Frozen]) -> None:
    """Registers ``cls`` with Flax's serializer, if Flax has already been imported."""
    serialization = sys.modules.get("flax.serialization")
    if serialization and not serialization.is_serializable(cls):
        serialization.register_serialization_state(
            cls,
            lambda node: {name: getattr(node, name) for name in cls._arrays},
            lambda node, stored: node._replace(**{name: stored[name] for name in cls._arrays}),
            override=True,
        )


class HasFrozenFields:
    """A pytree node with attributes, named in ``frozen_fields``, that optimizers leave alone."""

    frozen_fields: ClassVar[tuple[str, ...]] = ()


def frozen_leaves(tree: Any) -> list[bool]:
    """For each leaf of a tree, whether it lies in a frozen field."""
    flags: list[bool] = []
    for node in jax.tree.leaves(tree, lambda node: isinstance(node, HasFrozenFields)):
        flags += _frozen_leaves_of(node) if isinstance(node, HasFrozenFields) else [False]
    return flags


def _frozen_leaves_of(node: HasFrozenFields) -> list[bool]:
    flags: list[bool] = []
    for (key,), child in jax.tree.leaves_with_path(node, lambda child: child is not node):
        is_frozen = key.name in node.frozen_fields
        flags += [is_frozen or flag for flag in frozen_leaves(child)]
    return flags
