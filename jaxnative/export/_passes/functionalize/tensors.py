"""PyTorch's mutable tensors, followed at conversion time over a graph's immutable values.

A tensor holds its current value. A view also has a rule to read it from its parent, and to write
it back. A write goes up through the parents to the base, and other views read again when next used.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxnative.export._ir import sizes
from jaxnative.export._ir.graph import Builder, TensorType, Value
from jaxnative.export._ir.layout import Layout


class ViewRule(NamedTuple):
    """How a view follows from its parent.

    Attributes:
        read: Gives the view's value from the parent's.
        write: Gives the parent's new value from its old one and the view's. Without it, the write
            goes to the positions that ``read`` selects.
        selects: Whether ``read`` only moves elements, so that it can be applied to their positions.
        overlaps: Whether it may show an element more than once.
        is_parent: Whether the view is its parent itself, as an idle cast's result is.
    """

    read: Callable[[Value], Value]
    write: Callable[[Value, Value], Value] | None = None
    selects: bool = True
    overlaps: bool = False
    is_parent: bool = False


@dataclasses.dataclass
class Storage:
    """What the views of one base share.

    Attributes:
        copied_from: The storage that it would be, at sizes where some reshape need not copy.
    """

    writes: int = 0
    copied_from: Storage | None = None
    depends_on_sizes: bool = False


class MutableTensor:
    """A tensor, or a number. ``layout`` is its true one, which the export may not have recorded."""

    def __init__(self, builder: Builder, value: Value, layout: Layout | None) -> None:
        self.builder, self.layout = builder, layout
        self.parent: MutableTensor | None = None
        self.rule: ViewRule | None = None
        self.storage = Storage()
        self.is_detached = self.is_frozen = False
        self._type = value.type
        self._value, self._seen = value, 0

    @property
    def type(self) -> TensorType:
        return self._type or self._value.tensor

    def view(self, rule: ViewRule, value: Value, layout: Layout | None) -> MutableTensor:
        """``value`` is what ``rule`` reads now."""
        view = MutableTensor(self.builder, value, layout)
        view.parent, view.rule = self, rule
        view.storage, view._seen = self.storage, self.storage.writes
        return view

    def detached(self, value: Value | None = None) -> MutableTensor:
        """It shares values with this tensor, and has a history of its own."""
        builder = self.builder

        def read(parent: Value) -> Value:
            return with_gradient_of(builder, view._value, parent)

        rule = ViewRule(read, lambda old, new: with_gradient_of(builder, old, new), selects=False)
        first = builder.call("aten.detach.default", value or self._value.like(), self=self.read())
        view = self.view(rule, first, self.layout)
        view.is_detached = True
        return view

    def lineage(self) -> list[MutableTensor]:
        """This tensor and its parents, with the base last."""
        tensors = [self]
        while (parent := tensors[-1].parent) is not None:
            tensors.append(parent)
        return tensors

    def identity(self) -> MutableTensor:
        """The first name that the graph had for this same Python object."""
        return next(each for each in self.lineage() if not (each.rule and each.rule.is_parent))

    def read(self) -> Value:
        if self._seen != self.storage.writes:
            for each in reversed(self.lineage()):
                if each.parent and each.rule and each._seen != each.storage.writes:
                    each.assume(each.rule.read(each.parent._value))
        return self._value

    def assume(self, value: Value) -> None:
        """Takes ``value`` as current, and tells no other tensor."""
        self._value, self._seen = value, self.storage.writes

    def write(self, value: Value, *, with_gradient: bool = True, rereads: bool = False) -> None:
        """``value`` must have this tensor's shape and dtype.

        Args:
            rereads: Whether views are taken anew from the written base, as autograd takes them. It
                costs more, and only a hook can tell, which must not see the base's gradient.
        """
        old = self.read()
        value = value if with_gradient else with_gradient_of(self.builder, old, value)
        self.storage.writes += 1
        lineage, start = self.lineage(), 0
        while rule := lineage[start].rule:
            stop = self._next_parent(lineage, start)
            parent = lineage[stop]._value  # The read above made each of these current.
            is_kept = lineage[start].is_detached or not rereads
            if stop == start + 1 and is_kept and not rule.overlaps:
                lineage[start].assume(value)
            if stop == start + 1 and rule.write:
                value = rule.write(parent, value)
            else:
                value = self._put(lineage[start:stop], parent, value)
            start = stop
        lineage[start].assume(value)

    @staticmethod
    def _next_parent(lineage: list[MutableTensor], start: int) -> int:
        """The place in ``lineage`` of the next tensor that a write at ``start`` is carried to.

        A view that repeats elements is passed over. Its other copies of a written element are
        stale, and written back with the rest they could win.
        """
        rules = [each.rule for each in lineage[start:] if each.rule]
        last = max((index for index, rule in enumerate(rules) if rule.overlaps), default=None)
        if last is None:
            return start + 1
        if not all(rule.selects for rule in rules[:last]):
            raise ValueError(
                "cannot follow a write to a detached or reinterpreted view of an expanded tensor; "
                "clone that tensor first"
            )
        return start + last + 1

    def _put(self, views: list[MutableTensor], parent: Value, value: Value) -> Value:
        """Finds the places to write by taking the same views of the parent's positions."""
        call, shape, int64 = self.builder.call, parent.tensor.shape, np.dtype(np.int64)
        count = sizes.apply("mul", *shape or (1,))
        flat = call(
            "aten.arange.default", Value("positions", TensorType(int64, (count,))), end=count
        )
        positions = Value("positions", TensorType(int64, shape))
        call("aten.reshape.default", positions, self=flat, shape=list(shape))
        for view in reversed(views):
            assert view.rule
            positions = view.rule.read(positions)
        return call("aten.put.default", parent.like(), self=parent, index=positions, source=value)


def with_gradient_of(builder: Builder, old: Value, new: Value) -> Value:
    return builder.call("with_gradient_of", new.like(), old=old, new=new)
