"""PyTorch's mutable tensors, over JAX's immutable arrays.

A cell holds a tensor's current value. A view knows its parent, and how to read from it and write
to it. A write goes up through the parents to the base, and other views read again when next used.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.derivatives import with_derivatives
from jaxnative.export._graph import Spec

with_history_of = with_derivatives(lambda old, new: new, lambda tangent, *_: tangent, None)
"""``new`` with the gradient of ``old``: what a write that autograd does not see leaves."""


class Window(NamedTuple):
    """``read(parent)`` gives a view's value, and ``write(parent, value)`` the parent's new one."""

    read: Callable[[Array], Array]
    write: Callable[[Array, Array], Array]


DETACHED = Window(lax.stop_gradient, with_history_of)


@dataclasses.dataclass
class _Storage:
    writes: int = 0
    doubt: str = ""
    """Why it is not known which tensors share it, if it is not."""


class Cell:
    """A tensor."""

    def __init__(self, value: Array, spec: Spec) -> None:
        self.spec = spec
        self.parent: Cell | None = None
        self.window = DETACHED
        self.has_true_strides = True
        self._value, self._storage, self._seen = value, _Storage(), 0

    def view(self, window: Window, value: Array, spec: Spec) -> "Cell":
        """``value`` is what ``window`` reads now."""
        view = Cell(value, spec)
        view.parent, view.window, view.has_true_strides = self, window, self.has_true_strides
        view._storage, view._seen = self._storage, self._storage.writes
        return view

    def detached(self) -> "Cell":
        return self.view(DETACHED, lax.stop_gradient(self.read()), self.spec)

    def refuse_writes(self, reason: str) -> None:
        """From now on, to this cell and to all that share its storage."""
        self._storage.doubt = reason

    @property
    def was_written(self) -> bool:
        return self._storage.writes > 0

    def lineage(self) -> list["Cell"]:
        """This cell and its parents, with the base last."""
        cells = [self]
        while (parent := cells[-1].parent) is not None:
            cells.append(parent)
        return cells

    def read(self) -> Array:
        if self._seen != self._storage.writes:
            for cell in reversed(self.lineage()):
                cell._refresh()
        return self._value

    def _refresh(self) -> None:
        if self.parent is None or self._seen == self._storage.writes:
            return
        if self.window is DETACHED:  # It shares values with its parent, and has its own history.
            self._value = with_history_of(self._value, self.parent._value)
        else:
            self._value = self.window.read(self.parent._value)
        self._seen = self._storage.writes

    def write(self, value: Array, *, with_gradient: bool = True) -> None:
        """``value`` must have this cell's shape and dtype."""
        if self._storage.doubt:
            raise ValueError(self._storage.doubt)
        old = self.read()
        value = jnp.asarray(value if with_gradient else with_history_of(old, value))
        self._storage.writes += 1
        for cell in self.lineage():
            cell._value, cell._seen = value, self._storage.writes
            if cell.parent is not None:
                value = cell.window.write(cell.parent._value, value)
