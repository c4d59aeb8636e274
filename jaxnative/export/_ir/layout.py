"""Where a tensor's elements lie in its storage, which decides what a reshape or a write reaches."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from jaxnative.export._ir.graph import TensorType
from jaxnative.export._ir.sizes import Sizes, symbols_of


class Layout(NamedTuple):
    """A shape, strides and an offset, at the sizes of one call."""

    shape: tuple[Any, ...]
    strides: tuple[Any, ...]
    offset: Any

    @classmethod
    def of(cls, type: TensorType, sizes: Sizes | None = None) -> Layout:
        sizes = sizes or Sizes({})
        # The offset of x[i], for a tensor i, is not known. Only as_strided would need it.
        offset = sizes.of(type.offset) if symbols_of(type.offset) <= sizes.symbols.keys() else 0
        return cls(sizes.shape(type.shape), sizes.shape(type.strides), offset)

    @classmethod
    def contiguous(cls, shape: tuple[Any, ...]) -> Layout:
        return cls(shape, tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape))), 0)

    def loops(self) -> list[tuple[Any, Any]]:
        """The fewest nested loops, each a count and a stride, that visit the elements in order."""
        loops: list[tuple[Any, Any]] = []
        for count, stride in zip(self.shape, self.strides, strict=True):
            if count != 1:
                outer = loops.pop()[0] if loops and loops[-1][1] == count * stride else 1
                loops.append((outer * count, stride))
        return loops

    def end(self) -> Any:
        """The position after the last element."""
        if 0 in self.shape:
            return self.offset
        return self.offset + 1 + sum((n - 1) * step for n, step in zip(*self[:2], strict=True))

    def covers(self, other: Layout) -> bool:
        """Whether it has no gaps, and spans all of ``other``."""
        is_dense = self.end() - self.offset == math.prod(self.shape) and 0 not in self.strides
        return is_dense and self.offset <= other.offset and other.end() <= self.end()

    def reshaped(self, shape: tuple[Any, ...]) -> Layout | None:
        """The layout of a view of that shape, or None if a reshape has to copy."""
        loops, strides = self.loops(), []
        count, stride = 1, 1
        for size in reversed(shape):
            if count == 1 and size != 1 and loops:
                count, stride = loops.pop()
            if size == 0 or count % size != 0:
                return None
            strides.append(stride)
            count, stride = count // size, stride * size
        return Layout(shape, tuple(reversed(strides)), self.offset)

    def following(self, recorded: Layout, view: Layout) -> Layout:
        """The layout of the same elements as ``view``, for a tensor that is not as ``recorded``."""
        if self == recorded:
            return view
        axes = [axis for axis, n in enumerate(recorded.shape) if n != 1 and recorded.strides[axis]]
        axes.sort(key=lambda axis: recorded.strides[axis], reverse=True)

        def position(in_recorded: Any) -> Any:
            rest, found = in_recorded - recorded.offset, self.offset
            for axis in axes:
                index = min(rest // recorded.strides[axis], recorded.shape[axis] - 1)
                rest -= index * recorded.strides[axis]
                found += index * self.strides[axis]
            return found

        start = position(view.offset)
        strides = tuple(position(view.offset + stride) - start for stride in view.strides)
        return Layout(view.shape, strides, start)
