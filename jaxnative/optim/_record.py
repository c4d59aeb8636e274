"""A small immutable pytree, of a few arrays and some fixed settings."""

from __future__ import annotations

import sys
from typing import Any, ClassVar, Self, TypeVar

import jax
from jax import Array
from jax.tree_util import GetAttrKey

R = TypeVar("R", bound="Record")


class Record:
    """A subclass names its attributes, and registers itself as a pytree with keys."""

    _arrays: ClassVar[tuple[str, ...]]
    _settings: ClassVar[tuple[str, ...]]

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Array]], tuple[Any, ...]]:
        arrays = [(GetAttrKey(name), getattr(self, name)) for name in self._arrays]
        return arrays, tuple(getattr(self, name) for name in self._settings)

    @classmethod
    def tree_unflatten(cls, settings: tuple[Any, ...], arrays: tuple[Any, ...]) -> Self:
        record, names = object.__new__(cls), (*cls._arrays, *cls._settings)
        record.__setstate__(dict(zip(names, (*arrays, *settings), strict=False)))
        return record

    def __setstate__(self, fields: dict[str, Any]) -> None:
        """Every record is made here, whether it is new, unflattened or unpickled."""
        vars(self).update(fields)
        _register_with_flax(type(self))

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"{type(self).__name__} is immutable, so {name} cannot be set")

    def __repr__(self) -> str:
        jax.block_until_ready(self)  # Formatting an array that failed would wait for ever.
        fields = (f"{name}={getattr(self, name)}" for name in (*self._arrays, *self._settings))
        return f"{type(self).__name__}({', '.join(fields)})"


def with_arrays(record: R, *arrays: Array) -> R:
    """A record with the settings of ``record`` and the given state."""
    return record.tree_unflatten(record.tree_flatten_with_keys()[1], arrays)


def _register_with_flax(cls: type[Record]) -> None:
    """Flax serializes only the classes that it is told of. It is told if it has been imported."""
    serialization = sys.modules.get("flax.serialization")
    if serialization and not serialization.is_serializable(cls):
        serialization.register_serialization_state(
            cls,
            lambda record: {name: getattr(record, name) for name in cls._arrays},
            lambda record, stored: with_arrays(record, *(stored[name] for name in cls._arrays)),
            override=True,
        )
