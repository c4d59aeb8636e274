"""A snapshot of the Python objects that a module's call may change, to compare and restore."""

from __future__ import annotations

import collections
import contextlib
import functools
import inspect
import itertools
import logging
import operator
import pickle
import random
import types
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxnative.export._capture.recorder import author_of

if TYPE_CHECKING:
    import torch

_MOST_ITEMS = 10_000
_DEEPEST = 3
"""How many other objects, one inside another, are followed from a module."""
_PLAIN = (bool, int, float, complex, str, bytes, type(None), np.generic)
_OPAQUE = (type, types.ModuleType, logging.Logger)
# A recurrent layer rebuilds these lists whenever the tracer swaps its parameters.
_REBUILT = ("_flat_weights", "_flat_weight_refs")
OUTSIDE = "the variable "
"""Starts the path of a global or of a closure's variable."""


class Snapshot:
    """The attributes of a module and its submodules, and the variables that their code names.

    Attributes:
        leaves: Each number, string and tensor, and the length of each container, by its path.
        generators: A function that gives the state of each random generator among them.
    """

    def __init__(self, module: torch.nn.Module) -> None:
        self.leaves: dict[str, Any] = {}
        self.generators: dict[str, Callable[[], Any]] = {}
        self._undo: list[Callable[[], Any]] = []
        self._seen: set[int] = set()
        self._followed: set[int] = set()
        self._containers: list[tuple[str, Any, list[Any]]] = []
        modules = dict(module.named_modules())
        self._seen.update(id(each) for each in modules.values())
        for path, each in modules.items():
            self._module(f"self.{path}" if path else "self", each, _DEEPEST)
        self._visit("random", random._inst, 0)
        self._visit("np.random", np.random.mtrand._rand, 0)

    def restore(self) -> None:
        for _, container, items in self._containers:
            if not _holds(container, items):
                _refill(container, items)
        for undo in self._undo:
            undo()

    def holds(self, value: Any) -> bool:
        """Whether it has looked into this object, so that ``changed_items`` shows its changes."""
        return id(value) in self._followed

    def changed_items(self) -> Iterator[tuple[str, Any]]:
        """What has been put into an attribute or a container since, far quicker than a snapshot."""
        for path, container, items in self._containers:
            if (container or items) and not _holds(container, items):
                if not isinstance(container, dict):
                    yield path, list(container)
                    continue
                before = dict(zip(items[::2], items[1::2], strict=True))
                for key in sorted(before.keys() | container.keys(), key=repr):
                    item = container.get(key, ...)
                    if key not in _REBUILT and not _is_same(before.get(key, ...), item):
                        yield f"{path}[{key!r}]", item

    def changes(self, later: Snapshot) -> list[str]:
        """The paths that hold something else in ``later``."""
        paths = self.leaves | later.leaves
        return [x for x in paths if not _is_same(self.leaves.get(x, ...), later.leaves.get(x, ...))]

    def describe_changes(self, later: Snapshot) -> str:
        """Equal for two that have changed the same paths, and to the same if that is no tensor."""
        values = {path: later.leaves.get(path, ...) for path in self.changes(later)}
        return repr({path: x if isinstance(x, _PLAIN) else type(x) for path, x in values.items()})

    def _module(self, path: str, module: Any, depth: int) -> None:
        attributes = vars(module)
        self._keep(path, attributes)
        for name, value in attributes.items():
            if name in ("_parameters", "_buffers", "_modules"):
                self._keep(path, value)
                for key, item in value.items():
                    self._visit(f"{path}.{key}", item, depth)
            elif name in _REBUILT:
                self._undo.append(functools.partial(_refill, value, list(value)))
            else:
                self._visit(f"{path}.{name}", value, depth)
        kind = type(module)
        if id(kind) not in self._seen and not kind.__module__.startswith("torch."):
            self._seen.add(id(kind))
            self._visit(path, kind.forward, depth)
            for name, value in vars(kind).items():
                if not name.startswith("__") and isinstance(value, (*_PLAIN, list, dict)):
                    self._undo.append(functools.partial(_reset, kind, name, value))
                    self._visit(f"{kind.__name__}.{name}", value, 0)

    def _visit(self, path: str, value: Any, depth: int) -> None:
        import torch

        if isinstance(value, (*_PLAIN, torch.Tensor, torch.SymInt)):
            self.leaves[path] = value
            return
        if isinstance(value, _OPAQUE) or (id(value) in self._seen and type(value) is not tuple):
            return
        self._seen.add(id(value))
        if isinstance(value, dict | list | set | tuple | collections.deque):
            self._container(path, value, depth)
        elif isinstance(value, np.ndarray):
            if value.size <= _MOST_ITEMS and value.flags.writeable and not value.dtype.hasobject:
                self.leaves[path] = value.tobytes()
                self._undo.append(functools.partial(np.copyto, value, value.copy()))
        elif self._generator(path, value) or not depth:
            return
        elif isinstance(value, torch.nn.Module):
            self._module(path, value, depth - 1)
        elif isinstance(value, types.MethodType):
            self._visit(path, value.__func__, depth)
            self._visit(path, value.__self__, depth)
        elif isinstance(value, types.FunctionType):
            self._function(inspect.unwrap(value), depth)
        elif type(getattr(value, "__dict__", None)) is dict:
            self._followed.add(id(value))
            self._keep(path, vars(value))
            for name, item in vars(value).items():
                self._visit(f"{path}.{name}", item, depth - 1)

    def _container(self, path: str, container: Any, depth: int) -> None:
        self.leaves[f"len({path})"] = len(container)
        if len(container) > _MOST_ITEMS:
            return
        if not isinstance(container, tuple):
            self._keep(path, container)
        if not isinstance(container, set):
            for key, item in (
                dict.items(container) if isinstance(container, dict) else enumerate(container)
            ):
                self._visit(f"{path}[{key!r}]", item, depth)

    def _function(self, function: Any, depth: int) -> None:
        code = getattr(function, "__code__", None)
        if code is None or author_of(code.co_filename) != "user":
            return
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # The variable is not assigned yet.
                self._undo.append(
                    functools.partial(setattr, cell, "cell_contents", cell.cell_contents)
                )
                self._visit(f"{OUTSIDE}{name} of {code.co_name}", cell.cell_contents, depth - 1)
        scope = function.__globals__
        for name in filter(scope.__contains__, code.co_names):
            self._undo.append(functools.partial(scope.__setitem__, name, scope[name]))
            is_helper = getattr(scope[name], "__globals__", None) is scope
            self._visit(f"{OUTSIDE}{name}", scope[name], depth - 1 if is_helper else 0)

    def _generator(self, path: str, value: Any) -> bool:
        if type(value) is random.Random:
            self.generators[path] = value.getstate
            self._undo.append(functools.partial(value.setstate, value.getstate()))
        elif isinstance(value, np.random.RandomState):
            self.generators[path] = lambda: pickle.dumps(value.get_state(legacy=False))
            self._undo.append(functools.partial(value.set_state, value.get_state(legacy=False)))
        elif isinstance(value, np.random.Generator):
            source = value.bit_generator
            self.generators[path] = lambda: pickle.dumps(source.state)
            self._undo.append(functools.partial(setattr, source, "state", source.state))
        return path in self.generators

    def _keep(self, path: str, container: Any) -> None:
        self._followed.add(id(container))
        self._containers.append((path, container, _items(container)))


def _items(container: Any) -> list[Any]:
    pairs = itertools.chain.from_iterable
    return list(pairs(container.items()) if isinstance(container, dict) else container)


def _holds(container: Any, items: list[Any]) -> bool:
    now = _items(container)
    return len(now) == len(items) and all(map(operator.is_, now, items))


def _refill(container: Any, items: list[Any]) -> None:
    container.clear()
    if isinstance(container, dict):
        for key, value in zip(items[::2], items[1::2], strict=True):
            container[key] = value
    else:
        (container.update if isinstance(container, set) else container.extend)(items)


def _reset(kind: type, name: str, value: Any) -> None:
    if vars(kind).get(name) is not value:
        setattr(kind, name, value)


def _is_same(first: Any, second: Any) -> bool:
    if isinstance(first, _PLAIN) and type(first) is type(second):
        return bool(first == second or repr(first) == repr(second))
    return first is second
