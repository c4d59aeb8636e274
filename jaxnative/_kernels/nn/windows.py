"""Windows that slide over the last axes of an array, as in convolution and pooling."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.export import is_symbolic_dim
from jax.typing import ArrayLike

from jaxnative._xla.cutting import may_cut

Sizes = tuple[int, ...]
Edges = Sequence[tuple[int, int]]

# XLA joins this many slices in one loop. Beyond that it compiles a loop for each.
MOST_SLICES = 8


class Window(NamedTuple):
    """How a kernel moves over the input. Each tuple has one entry for each spatial axis."""

    size: Sizes
    stride: Sizes
    padding: Sizes
    dilation: Sizes
    ceil_mode: bool = False
    """Lets a last window overhang the padding, if it starts inside the input."""

    def spans(self) -> Sizes:
        """The distance from the first tap to the last, both included."""
        return tuple(d * (k - 1) + 1 for k, d in zip(self.size, self.dilation, strict=True))

    def edges(self) -> Edges:
        """The room before and after the input."""
        fields = zip(self.padding, self.stride, self.spans(), strict=True)
        return [
            (p, p + jax.core.min_dim(stride, span - p) - 1 if self.ceil_mode else p)
            for p, stride, span in fields
        ]

    def output_size(self, spatial: Sizes) -> Sizes:
        fields = zip(spatial, self.edges(), self.spans(), self.stride, strict=True)
        counts = ((n + sum(edge) - span) // stride + 1 for n, edge, span, stride in fields)
        # Of a symbolic size, this is the expression that lax gives.
        return tuple(jax.core.max_dim(m, 0) if is_symbolic_dim(m) else m for m in counts)

    def covered(self, count: Sizes) -> Sizes:
        """The size of the input that so many windows just cover, with its padding."""
        fields = zip(count, self.stride, self.spans(), strict=True)
        return tuple((m - 1) * stride + span for m, stride, span in fields)

    def offsets(self) -> list[range]:
        """Where the taps lie along each axis."""
        return [range(0, k * d, d) for k, d in zip(self.size, self.dilation, strict=True)]

    def tiles(self) -> bool:
        """Whether the windows lie side by side, with no gap, overlap or padding."""
        return self.size == self.stride == self.spans() and not any(self.padding)


def padded(x: Array, edges: Edges, fill: ArrayLike = 0) -> Array:
    """Adds ``fill`` around the last axes. A negative edge crops."""
    leading = [(0, 0)] * (x.ndim - len(edges))
    return lax.pad(x, jnp.asarray(fill, x.dtype), [(*edge, 0) for edge in (*leading, *edges)])


def spaced(start: int, count: int, step: int) -> slice:
    return slice(start, start + (count - 1) * step + 1, step)


def members(x: Array, window: Window, fill: ArrayLike = 0) -> list[Array]:
    """What each tap sees of ``x``, in row-major order."""
    count = window.output_size(x.shape[-len(window.size) :])
    x, taps = padded(x, window.edges(), fill), itertools.product(*window.offsets())
    return [x[..., *map(spaced, tap, count, window.stride)] for tap in taps]


def patches(x: Array, window: Window, onto: int) -> Array:
    """What each tap sees of ``x``, joined in row-major order along the leading axis ``onto``."""
    count = window.output_size(x.shape[-len(window.size) :])
    x = padded(x, window.edges())
    # An axis at a time, so that compile time grows with the kernel's sides and not its volume.
    for axis in range(-1, -1 - len(count), -1):
        offsets, stride = window.offsets()[axis], window.stride[axis]
        later = [slice(None)] * (-1 - axis)
        if len(offsets) <= MOST_SLICES and may_cut(x, axis):
            parts = [x[..., spaced(at, count[axis], stride), *later] for at in offsets]
            x = jnp.concatenate(parts, onto)
        else:
            positions = jnp.array(offsets)[:, None] + stride * jnp.arange(count[axis])[None]
            seen = x.at[..., positions, *later].get(mode="promise_in_bounds")
            x = lax.collapse(jnp.moveaxis(seen, axis - 1, onto), onto, onto + 2)
    return x


def tiles_to_channels(x: Array, size: Sizes) -> Array:
    """``[..., C, *spatial]`` to ``[..., C * prod(size), *spatial // size]``, which must divide."""
    first = x.ndim - len(size)
    for axis, k in zip(itertools.count(first, 2), size):  # A sharded array splits one at a time.
        x = x.reshape(*x.shape[:axis], x.shape[axis] // k, k, *x.shape[axis + 1 :])
    x = x.transpose(*range(first), *range(first + 1, x.ndim, 2), *range(first, x.ndim, 2))
    return lax.collapse(x, first - 1, first + len(size))
