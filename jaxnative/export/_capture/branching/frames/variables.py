"""Python's state at a branch: all that the rest of a call can depend on, but tensors' values."""

from __future__ import annotations

import collections
import contextlib
import enum
import types
import warnings
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np

from jaxnative.export._capture.branching.frames.bytecode import stop_at

_PLAIN = (int, float, complex, str, bytes, type(None), np.generic, range, enum.Enum)
_MACHINERY = ("jaxnative.", "logging", "torch._", "torch.fx")
_DEEPEST = 24


class Variables:
    """Describes objects, so that two calls can be seen to have come to the same state.

    Attributes:
        traced: Each tensor, and each number that was read from one, by its path.
    """

    def __init__(
        self,
        identify: Callable[[Any], Hashable | None],
        describe_traced: Callable[[Any], Hashable],
        describe_opaque: Callable[[str, Any], Hashable],
    ) -> None:
        """``identify`` gives a name for an object that is the same in every call, or else None."""
        self._describe_opaque = describe_opaque
        self.traced: dict[str, Any] = {}
        self._identify, self._describe_traced = identify, describe_traced
        self._paths: dict[int, tuple[str, Any]] = {}

    def of_frame(self, path: str, frame: types.FrameType, depth: int = 0) -> Hashable:
        offset, _, dead, _ = stop_at(frame.f_code, frame.f_lasti)
        live = sorted((name, x) for name, x in frame.f_locals.items() if name not in dead)
        return frame.f_code, offset, self._of_items(path, live, depth)

    def describe(self, path: str, value: Any, depth: int = 0) -> Hashable:
        import torch

        if isinstance(value, (*_PLAIN, torch.dtype, torch.device)):
            return repr(value)
        if isinstance(value, torch.Tensor | torch.SymInt | torch.SymFloat | torch.SymBool):
            self.traced[path] = value
            return self._describe_traced(value)
        if isinstance(value, tuple):
            return type(value).__name__, self._of_items(path, enumerate(value), depth)
        if isinstance(value, type | types.ModuleType):
            return repr(value)
        if (name := self._identify(value)) is not None:
            return name
        if id(value) in self._paths:  # A change to it shows under both paths.
            return "the same as", self._paths[id(value)][0]
        self._paths[id(value)] = path, value
        if depth < _DEEPEST and not type(value).__module__.startswith(_MACHINERY):
            with contextlib.suppress(Exception):  # Any, from an object that cannot be pickled.
                return type(value).__qualname__, self._of_parts(path, value, depth)
        return self._describe_opaque(path, value)

    def _of_parts(self, path: str, value: Any, depth: int) -> Hashable:
        parts: Iterable[tuple[Any, Any]]
        match value:
            case np.ndarray():
                return value.shape, hash(value.tobytes())
            case types.GeneratorType(gi_frame=frame):
                return frame and self.of_frame(path, frame, depth)
            case dict():
                parts = dict.items(value)
            case list() | set() | frozenset() | collections.deque():
                parts = enumerate(value)
            case types.MethodType():
                parts = enumerate((value.__func__, value.__self__))
            case types.BuiltinFunctionType():
                parts = enumerate((value.__qualname__, value.__self__))
            case types.FunctionType():
                cells = (_contents(cell) for cell in value.__closure__ or ())
                parts = enumerate((id(value.__code__), value.__defaults__, *cells))
            case _:  # What pickle would keep of it, which for an iterator is its items and place.
                with warnings.catch_warnings(action="ignore"):
                    parts = enumerate(object.__reduce_ex__(value, 2))
        return self._of_items(path, parts, depth)

    def _of_items(self, path: str, items: Iterable[tuple[Any, Any]], depth: int) -> Hashable:
        return tuple((repr(k), self.describe(f"{path}[{k!r}]", x, depth + 1)) for k, x in items)


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # The variable is not assigned yet.
        return None
