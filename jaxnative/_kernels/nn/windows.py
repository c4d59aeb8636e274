"""Windows that slide over the last axes of an array, as in convolution and pooling."""

import functools
import itertools
from collections.abc import Sequence
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.export import is_symbolic_dim
from jax.typing import ArrayLike

from jaxnative._core.derivatives import with_derivatives
from jaxnative._xla.cutting import CUTTABLE, can_slice
from jaxnative._xla.dispatch import Kernel, Variant
from jaxnative._xla.storage import materialize

Sizes = tuple[int, ...]
Edges = Sequence[tuple[int, int]]
Extension = Literal["reflect", "edge", "wrap"]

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


def extended(x: Array, edges: Edges, mode: Extension) -> Array:
    """``jnp.pad`` of the last axes."""
    forward = functools.partial(_extend, edges=edges, mode=mode)
    return with_derivatives(forward, lambda t, y, x: _extended_by_pad(t, edges, mode))(x)


def _extended_by_pad(x: Array, edges: Edges, mode: Extension) -> Array:
    return jnp.pad(x, [*[(0, 0)] * (x.ndim - len(edges)), *edges], mode)


def _extended_by_gathers(x: Array, edges: Edges, mode: Extension) -> Array:
    """``jnp.pad`` makes a pass for each axis, where gathers make one."""
    for axis, edge in enumerate(edges, x.ndim - len(edges)):
        x = x[*[slice(None)] * axis, np.pad(np.arange(x.shape[axis]), edge, mode)]
    return x


def _suits_gathers(x: Array, edges: Edges, mode: Extension) -> bool:
    return (
        len(edges) > 1 and can_slice(x) and not any(map(is_symbolic_dim, itertools.chain(*edges)))
    )


_extend = Kernel(
    "pad",
    _extended_by_pad,
    cpu=Variant(_extended_by_gathers, {f"several padded axes, and {CUTTABLE}": _suits_gathers}),
)


def spaced(start: int, count: int, step: int) -> slice:
    return slice(start, start + (count - 1) * step + 1, step)


def tap_slices(x: Array, window: Window, fill: ArrayLike = 0) -> list[Array]:
    """What each tap sees of ``x``, in row-major order. Spatial sizes must be known."""
    return _slices_of(_padded_to_strides(x, window, fill), window, x.shape)


def materialized_tap_slices(x: Array, window: Window, fill: ArrayLike = 0) -> list[Array]:
    """``tap_slices``, for which what ``x`` comes from is computed once and not for each tap."""
    return _slices_of(materialize(_padded_to_strides(x, window, fill)), window, x.shape)


def _slices_of(source: Array, window: Window, shape: Sizes) -> list[Array]:
    count, parts = window.output_size(shape[-len(window.size) :]), [source]
    for axis in range(-len(count), 0):
        parts = [tap for part in parts for tap in _taps(part, window, axis, count[axis])]
    return parts


def patches(x: Array, window: Window, onto: int) -> Array:
    """What each tap sees of ``x``, joined in row-major order along the leading axis ``onto``."""
    count = window.output_size(x.shape[-len(window.size) :])
    # XLA stores a padded array that several taps read, but not one that is padded for each.
    shifts = all(stride == 1 for stride in window.stride) and max(window.size) <= MOST_SLICES
    if shifts and can_slice(x):
        for axis in range(-1, -1 - len(count), -1):
            moves = (at - window.padding[axis] for at in window.offsets()[axis])
            others = [(0, 0)] * (-1 - axis)
            edges = ([(-at, at + count[axis] - x.shape[axis]), *others] for at in moves)
            x = jnp.concatenate([padded(x, each) for each in edges], onto)
        return x
    x = _padded_to_strides(x, window, 0)
    # An axis at a time, so that compile time grows with the kernel's sides and not its volume.
    for axis in range(-1, -1 - len(count), -1):
        if window.size[axis] <= MOST_SLICES and can_slice(x, axis):
            x = jnp.concatenate(_taps(x, window, axis, count[axis]), onto)
        else:
            starts = window.stride[axis] * jnp.arange(count[axis])
            positions = jnp.array(window.offsets()[axis])[:, None] + starts[None]
            seen = x.at[..., positions, *[slice(None)] * (-1 - axis)].get(mode="promise_in_bounds")
            x = lax.collapse(jnp.moveaxis(seen, axis - 1, onto), onto, onto + 2)
    return x


def _padded_to_strides(x: Array, window: Window, fill: ArrayLike) -> Array:
    """Adds the window's padding, and as much more as makes each axis a multiple of its stride."""
    fields = zip(x.shape[-len(window.size) :], window.edges(), window.stride, strict=True)
    return padded(x, [(a, b + -(n + a + b) % stride) for n, (a, b), stride in fields], fill)


def _taps(x: Array, window: Window, axis: int, count: int) -> list[Array]:
    """What each tap along the negative ``axis`` sees of the padded ``x``.

    On CPU the gradient of a strided slice is ten times slower than interleaving whole phases.
    """
    offsets, stride, axis = window.offsets()[axis], window.stride[axis], x.ndim + axis
    if not 1 < stride <= MOST_SLICES:
        return [x[*[slice(None)] * axis, spaced(at, count, stride)] for at in offsets]
    phases = jnp.unstack(_split_axis(x, axis, stride), axis=axis + 1)
    starts = (divmod(at, stride) for at in offsets)
    return [lax.slice_in_dim(phases[i], start, start + count, axis=axis) for start, i in starts]


def _split_axis(x: Array, axis: int, inner: int) -> Array:
    return x.reshape(*x.shape[:axis], x.shape[axis] // inner, inner, *x.shape[axis + 1 :])


def tiles_to_channels(x: Array, size: Sizes) -> Array:
    """``[..., C, *spatial]`` to ``[..., C * prod(size), *spatial // size]``, which must divide."""
    first = x.ndim - len(size)
    for axis, k in zip(itertools.count(first, 2), size):  # A sharded array splits one at a time.
        x = _split_axis(x, axis, k)
    x = x.transpose(*range(first), *range(first + 1, x.ndim, 2), *range(first, x.ndim, 2))
    return lax.collapse(x, first - 1, first + len(size))
