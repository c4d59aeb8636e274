"""The elements of an array that some indices pick, as one gather or scatter.

A position that is out of range reads as ``missing``, and a write to it is dropped.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.derivatives import replicating, with_derivatives
from jaxnative._core.dtypes import Kind, index_dtype, kind_of, widen
from jaxnative._core.marks import missing, nan_tangent_unless

Shape = tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Places:
    """Places in an array.

    Attributes:
        shape: That of the values that are read or written.
        unique: No place occurs twice, which makes derivatives cheaper.
        inside: No position is out of range.
    """

    coordinates: Array
    numbers: lax.GatherDimensionNumbers
    shape: Shape
    unique: bool = False
    inside: bool = False

    def read(self, x: Array, fill: Any = None) -> Array:
        """The elements of ``x``, with the number ``fill`` if given for those that are missing."""
        fill = missing(x.dtype) if fill is None else fill
        if x.size == 0 or 0 in self.shape:
            return jnp.full(self.shape, fill, x.dtype)
        return replicating(self._gather(x, fill), x, self.coordinates)

    def read_checked(self, x: Array, valid: Array) -> Array:
        """Like ``read``, where a position out of range is an error, as ``valid`` tells."""
        if x.size == 0 or 0 in self.shape:
            return self.read(x)
        return checked_gather(self._gather(x, missing(x.dtype)), x, self.coordinates, valid)

    def _gather(self, x: Array, fill: Any) -> Callable[..., Array]:
        sizes = [1 if axis in self._picked else size for axis, size in enumerate(x.shape)]

        def gather(x: Array, coordinates: Array) -> Array:
            return lax.gather(x, coordinates, self.numbers, sizes, fill_value=fill, **self._options)

        *leading, _ = jax.typeof(self.coordinates).sharding.spec
        for axis in self.numbers.offset_dims:
            leading.insert(axis, None)
        return self._with_spec(gather, leading)

    def write(self, x: Array, values: Array) -> Array:
        """``x`` with ``values`` in these places."""
        return self.update(lax.scatter, x, values)

    def add(self, x: Array, values: Array) -> Array:
        """``x`` with ``values`` added. Half precision rounds once."""
        scatter = lax.scatter_max if x.dtype == jnp.bool_ else lax.scatter_add
        return self.update(scatter, widen(x), widen(values)).astype(x.dtype)

    def update(self, scatter: Callable[..., Array], x: Array, values: Array) -> Array:
        """Applies one of ``lax``'s scatters."""
        if x.size == 0 or values.size == 0:
            return x
        numbers = lax.ScatterDimensionNumbers(*self.numbers)
        write = functools.partial(scatter, dimension_numbers=numbers, **self._options)
        return self._with_spec(write, jax.typeof(x).sharding.spec)(x, self.coordinates, values)

    def counts(self, x: Array) -> Array:
        """How often each element of ``x`` is picked, in a shape that broadcasts against it."""
        table = [size if axis in self._picked else 1 for axis, size in enumerate(x.shape)]
        ones = [1 if i in self.numbers.offset_dims else size for i, size in enumerate(self.shape)]
        return self.add(jnp.zeros(table, index_dtype()), jnp.ones(ones, index_dtype()))

    def at(self, coordinates: Array) -> "Places":
        """These places with other ``coordinates``. A custom derivative must take them as input."""
        return dataclasses.replace(self, coordinates=coordinates)

    def _with_spec(self, access: Callable[..., Array], spec: Iterable[Any]) -> Callable[..., Array]:
        """Says how the result is sharded, which for explicitly sharded indices JAX leaves open."""
        sharding = jax.typeof(self.coordinates).sharding
        if self.numbers.operand_batching_dims or not any(sharding.spec):
            return access
        placed: Callable[..., Array] = jax.sharding.auto_axes(
            access, out_sharding=sharding.update(spec=jax.P(*spec))
        )
        return placed

    @property
    def _picked(self) -> Shape:
        return (*self.numbers.collapsed_slice_dims, *self.numbers.operand_batching_dims)

    @property
    def _options(self) -> dict[str, Any]:
        mode = "promise_in_bounds" if self.inside else "fill"
        return {"unique_indices": self.unique, "mode": mode}


def checked_gather(gather: Callable[..., Array], x: Array, positions: Array, valid: Array) -> Array:
    """``gather(x, positions)``, with NaN in the gradient of what it reads unless ``valid``.

    Only the cotangent is scaled, and not the whole gradient, which for an embedding is much larger.
    """
    values = gather(lax.stop_gradient(x), positions)
    if kind_of(x.dtype) not in Kind.INEXACT:
        return values

    def rule(tangent: Array, result: Array, values: Array, twin: Array, valid: Array) -> Array:
        return nan_tangent_unless(valid, tangent).astype(result.dtype)

    # Only this second gather's derivative is used. Unless valid it reads position 0, since an index
    # out of range would drop the NaN gradient.
    twin = gather(widen(x), jnp.where(valid, positions, 0))
    return with_derivatives(lambda values, *_: values, None, rule, None)(values, twin, valid)


def slices_at(
    shape: Shape,
    positions: Mapping[int, Array],
    start: int | None = None,
    *,
    unique: bool = False,
    inside: bool = False,
) -> Places:
    """NumPy's advanced indexing, with the ``positions`` along some axes in rising order.

    Their common shape goes at axis ``start`` of the values, by default where NumPy puts it.
    """
    axes = tuple(positions)
    coordinates = jnp.stack(jnp.broadcast_arrays(*positions.values()), -1)
    start = leading_axes(axes) if start is None else start
    common, rest = coordinates.shape[:-1], [n for i, n in enumerate(shape) if i not in axes]
    kept = tuple(i if i < start else i + len(common) for i in range(len(rest)))
    numbers = lax.GatherDimensionNumbers(kept, axes, axes)
    picked = (*rest[:start], *common, *rest[start:])
    return Places(coordinates, numbers, picked, unique or math.prod(common) == 1, inside)


def leading_axes(axes: Sequence[int]) -> int:
    """How many axes come before those of the indices: none, unless the ``axes`` are neighbours."""
    return axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0


def elements_at(shape: Shape, axis: int, positions: Array) -> Places:
    """One element for each of ``positions``, which gives its coordinate along ``axis``.

    Its other coordinates are those of the position itself.
    """
    # An axis that is walked whole is a batch, along which the arrays may be sharded.
    batch = tuple(i for i, size in enumerate(shape) if i != axis and size == positions.shape[i])
    axes = tuple(i for i in range(len(shape)) if i not in batch)
    zeros = jnp.zeros_like(positions)
    columns = [
        positions if i == axis else zeros + lax.broadcasted_iota(zeros.dtype, zeros.shape, i)
        for i in axes
    ]
    numbers = lax.GatherDimensionNumbers((), axes, axes, batch, batch)
    return Places(jnp.stack(columns, -1), numbers, positions.shape)
