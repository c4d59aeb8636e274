"""Which elements of an axis each resized element is made of, and with which weights.

Positions are rounded as PyTorch rounds them, since a last digit may decide which pixel is read.
The tables are NumPy constants unless a size is symbolic.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.export import is_symbolic_dim

from jaxnative._core.dtypes import DType
from jaxnative._xla.arithmetic import exact_quotient

Table: TypeAlias = Any
"""A NumPy or JAX array."""


class Resize(NamedTuple):
    """One axis. A ``factor`` sets the spacing, which otherwise follows from the sizes."""

    old: int
    new: int
    factor: float | None
    align_corners: bool

    @property
    def numpy(self) -> Any:
        return jnp if is_symbolic_dim(self.old) or is_symbolic_dim(self.new) else np

    def spacing(self, dtype: DType) -> Table:
        """How many old elements lie between two new ones."""
        old, new = (self.numpy.asarray(size).astype(dtype) for size in (self.old, self.new))
        # The rounding of this decides which element is the nearest.
        divide = np.divide if self.numpy is np else exact_quotient
        if self.align_corners:
            return divide(old - 1, self.numpy.maximum(new - 1, 1)) * (new > 1)
        return dtype.type(1 / self.factor) if self.factor else divide(old, new)

    def positions(self, dtype: DType, before: float, after: float) -> Table:
        """``(i + before) * spacing + after`` for each new index, rounded once."""
        return ((self.numpy.arange(self.new) + before) * self.spacing(dtype) + after).astype(dtype)


class Taps(NamedTuple):
    """A row for each new element. A tap that is not ``used`` passes on no NaN or infinity."""

    indices: Table
    weights: Table
    used: Table | None = None


def nearest_indices(axis: Resize, exact: bool) -> Table:
    positions = axis.positions(np.dtype(np.float32), 0.5 * exact, 0)
    return axis.numpy.minimum(positions.astype(np.int32), axis.old - 1)


def cubic_weight(distance: Table, a: float = -0.75, numpy: Any = jnp) -> Table:
    """Keys's kernel, for distances in [0, 2]."""
    x = distance
    inner, outer = ((a + 2) * x - (a + 3)) * x * x + 1, ((a * x - 5 * a) * x + 8 * a) * x - 4 * a
    return numpy.where(x < 1, inner, outer)


def interpolating_taps(axis: Resize, mode: str, dtype: DType) -> Taps:
    """The 2 or 4 nearest elements. Beyond an end, the last one repeats."""
    xp, half = axis.numpy, 0.0 if axis.align_corners else 0.5
    positions = axis.positions(dtype, half, -half)
    if mode == "linear":
        positions = xp.maximum(positions, 0)
    below = xp.minimum(xp.floor(positions).astype(np.int32), axis.old - 1)
    fraction = xp.clip(positions - below.astype(dtype), 0, 1)[:, None]
    steps = np.arange(2, dtype=np.int32) if mode == "linear" else np.arange(-1, 3, dtype=np.int32)
    distances = abs(steps.astype(dtype) - fraction)
    weights = 1 - distances if mode == "linear" else cubic_weight(distances, numpy=xp)
    return Taps(xp.clip(below[:, None] + steps, 0, axis.old - 1), weights)


# Pillow's filters: the radius, and the weight at a distance within it.
_FILTERS: dict[str, tuple[int, Callable[[Table, Any], Table]]] = {
    "linear": (1, lambda x, xp: 1 - x),
    "cubic": (2, lambda x, xp: cubic_weight(x, -0.5, xp)),
    "lanczos": (3, lambda x, xp: xp.sinc(x) * xp.sinc(x / 3)),
}


def antialiasing_taps(axis: Resize, mode: str, dtype: DType) -> Taps:
    """A filter that widens with the spacing, is cut off at the ends, and sums to 1."""
    xp, (radius, weigh) = axis.numpy, _FILTERS[mode]
    width = xp.maximum(axis.spacing(dtype), 1)
    centres = axis.positions(dtype, 0.5, 0)[:, None]
    first, stop = (
        xp.clip((edge.astype(float) + 0.5).astype(np.int32), 0, axis.old)
        for edge in (centres - radius * width, centres + radius * width)
    )
    if xp is np:
        count = max(int(np.max(stop - first)), 1)
    else:
        count = 2 * radius * (axis.old // jax.core.max_dim(axis.new - 1, 1) + 1) + 1
    indices = first + xp.arange(count, dtype=np.int32)
    distances = abs((indices.astype(dtype) - centres + 0.5) / width)
    used = indices < stop
    weights = xp.where(used & (distances < radius), weigh(distances, xp), 0)
    totals = weights.sum(1, keepdims=True)
    return Taps(xp.minimum(indices, axis.old - 1), weights / xp.where(totals, totals, 1), used)


def in_fixed_point(taps: Taps) -> tuple[Taps, int]:
    """The weights as 16-bit integers, and how many of their bits lie behind the point."""
    weights = np.array(taps.weights)
    # The taps that share an element are rounded as one.
    for k in range(1, weights.shape[1]):
        repeated = taps.indices[:, k] == taps.indices[:, k - 1]
        weights[repeated, k] += weights[repeated, k - 1]
        weights[repeated, k - 1] = 0
    largest = weights.max()
    bits = next((n for n in range(22) if int(0.5 + largest * 2 ** (n + 1)) >= 2**15), 22)
    rounded = (weights * 2**bits + np.copysign(0.5, weights)).astype(np.int32)
    return Taps(taps.indices, rounded), bits
