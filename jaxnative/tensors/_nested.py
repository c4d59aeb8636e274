"""A batch of arrays of different sizes, held in one buffer of a fixed shape."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any, ClassVar, Self, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.export import is_symbolic_dim
from jax.typing import DTypeLike

from jaxnative._core.compilation import compiled
from jaxnative._core.containers import Container
from jaxnative._core.dims import check_shape, int_list
from jaxnative._core.dtypes import DType, Kind, canonical, check_kind, index_dtype
from jaxnative._core.errors import entry_point, named_errors
from jaxnative._core.marks import mark_unless
from jaxnative._core.promotion import scalar_as
from jaxnative._core.pytrees import register
from jaxnative._core.types import Dims, Scalar, Tensor
from jaxnative._core.value_checks import all_held, is_traced, require_or_mark
from jaxnative._xla.host import to_host
from jaxnative.tensors._arrays import as_array, constant, marked_if_invalid, read_array
from jaxnative.tensors._packing import Capacity, choose_capacity, component_slice, pack, resize


@final
@register
class NestedTensor(Container):
    """A batch whose component ``i`` is the leading corner of ``values[i]``, of shape ``sizes[i]``.

    The rest of ``values`` is padding. It may hold anything, and no op lets it reach a result or a
    gradient. The sizes are data, so compiled code depends only on the shape of ``values``: the
    number of components, and the ``capacity`` that each has.

    >>> batch = jaxnative.NestedTensor.from_list([[1, 2, 3], [4]], capacity=4)
    >>> batch
    NestedTensor(sizes=[[3], [1]], capacity=(4,), dtype=int32)
    >>> batch.to_dense(-1)
    Array([[ 1,  2,  3, -1],
           [ 4, -1, -1, -1]], dtype=int32)
    """

    values: Array
    sizes: Array

    _arrays = ("values", "sizes")
    advice: ClassVar[str] = "this argument cannot be nested, so pass its to_dense()"

    def __init__(self, values: Tensor, sizes: Tensor) -> None:
        with named_errors("NestedTensor"):
            values, sizes = as_array("values", values), as_sizes("sizes", sizes)
            # Sizes that are known in a trace are checked at once, and so stay known.
            is_known = not (is_traced(sizes) or any(map(is_symbolic_dim, values.shape)))
            with jax.ensure_compile_time_eval() if is_known else contextlib.nullcontext():
                valid = check_sizes(sizes, values.shape)
        vars(self).update(vars(marked_if_invalid(assemble(values, sizes), valid)))

    @classmethod
    @entry_point
    def from_list(
        cls,
        components: Sequence[Tensor],
        capacity: Capacity = None,
        *,
        multiple_of: int = 1,
        dtype: DTypeLike | None = None,
    ) -> NestedTensor:
        """Copies arrays of one rank into a batch. Outside a transform it compiles nothing.

        Args:
            capacity: The room for each component: an int for its first dimension, or an item for
                each. Where there is none, or None, the room is the largest size.
            multiple_of: Rounds up the room in the first dimension, so that few shapes occur.
            dtype: By default, that of the first component.
        """
        return assemble(*pack("components", components, capacity, multiple_of, dtype))

    @classmethod
    @entry_point
    def from_dense(cls, array: Tensor, lengths: Tensor | None = None) -> NestedTensor:
        """The batch of ``array[i, :lengths[i]]``, or without ``lengths`` of ``array[i]``."""
        array = as_array("array", array)
        if array.ndim < (1 if lengths is None else 2):
            raise ValueError(f"array has too few dimensions, got shape {array.shape}")
        if lengths is None:
            return cls(array, np.tile(np.array(array.shape[1:], int), (len(array), 1)))
        sizes, valid = _sizes_if_they_fit(as_sizes("lengths", lengths), array.shape)
        return marked_if_invalid(assemble(array, sizes), valid)

    @property
    def capacity(self) -> tuple[int, ...]:
        """The largest shape that a component can have."""
        return self.values.shape[1:]

    @property
    def ndim(self) -> int:
        """The rank of the components, and one for the batch."""
        return self.values.ndim

    @property
    def dtype(self) -> DType:
        return self.values.dtype

    def __len__(self) -> int:
        return self.values.shape[0]

    def astype(self, dtype: DTypeLike) -> Self:
        """The same tensor with its values cast to ``dtype``."""
        return assemble(self.values.astype(canonical(dtype)), self.sizes)

    @entry_point
    def with_values(self, values: Tensor) -> NestedTensor:
        """The same sizes with other ``values``. Use it to differentiate with respect to them."""
        values = as_array("values", values)
        check_shape(self.values.shape, values=values)
        return assemble(values, self.sizes)

    @entry_point
    def with_capacity(self, capacity: Capacity) -> NestedTensor:
        """The same components with other room, given as in ``from_list``. None keeps a size."""
        shape = (len(self), *choose_capacity(capacity, self.capacity))
        return assemble(padded_to(self, 0, shape, "capacity"), self.sizes)

    @entry_point
    def mask(self) -> Array:
        """A bool array of the shape of ``values``, which is False at the padding."""
        return real_elements(self)

    @entry_point
    def to_dense(self, padding: Scalar = 0) -> Array:
        """``values``, with ``padding`` in the padding. Its shape does not depend on the sizes."""
        return padded_to(self, padding, self.values.shape, "capacity")

    @entry_point
    def unbind(self) -> tuple[Array, ...]:
        """The components. The sizes must not be traced."""
        check_nested(self=self)
        sizes = _known_sizes(self, "use to_dense() and mask()")
        places = [component_slice(*entry) for entry in enumerate(sizes.tolist())]
        if is_traced(self.values):
            return tuple(self.values[place] for place in places)
        # On the device, each new shape would compile a program.
        host = to_host(self.values)
        return tuple(constant(np.array(host[place])) for place in places)

    def _marked_unless(self, valid: Array) -> Self:
        """Marks the values, and sets the sizes to the capacity so that padding hides no mark."""
        sizes = jnp.where(valid, self.sizes, jnp.array(self.capacity, self.sizes.dtype))
        return assemble(mark_unless(valid, self.values), sizes)

    def __repr__(self) -> str:
        if not isinstance(self.values, Array) or not isinstance(self.sizes, Array):
            return f"NestedTensor(values={self.values!r}, sizes={self.sizes!r})"
        sizes = str(self.sizes)
        if not is_traced(self.sizes):
            rows = [str(row) for row in to_host(self.sizes).tolist()]
            sizes = f"[{', '.join(rows if len(rows) <= 8 else [*rows[:3], '...', *rows[-3:]])}]"
        return f"NestedTensor(sizes={sizes}, capacity={self.capacity}, dtype={self.dtype})"


def assemble(values: Array, sizes: Array) -> NestedTensor:
    """A ``NestedTensor`` that is not checked."""
    return NestedTensor._build(values=values, sizes=sizes)


def as_sizes(name: str, sizes: Tensor) -> Array:
    """An array or a list of integers, in the dtype of indices."""
    array = read_array(name, sizes)
    if array.size:
        check_kind(Kind.INTEGER, **{name: array})
    if isinstance(array, Array):
        return array if array.dtype == index_dtype() else array.astype(index_dtype())
    return as_array(name, array.astype(np.int64))


def require_sizes(sizes: Array, shape: Dims, name: str) -> None:
    """Requires ``sizes`` to describe components that lie in a buffer of ``shape``."""
    if not (dims := int_list(shape, "shape")):
        raise ValueError("values must have a batch dimension, got shape ()")
    check_shape((dims[0], len(dims) - 1), **{name: sizes})
    component = jnp.arange(dims[0])
    for dim, room in enumerate(dims[1:]):
        size = sizes[:, dim]
        fault = f"component {{component}} has size {{size}} in dimension {dim}"
        require_or_mark(
            size >= 0, f"{name} must not be negative: {fault}", component=component, size=size
        )
        message = f"{name} must fit the buffer: {fault}, where there is room for {room}"
        require_or_mark(size <= room, message, component=component, size=size)


def sizes_from_lengths(lengths: Array, shape: Dims) -> Array:
    """The sizes of components that fill a buffer of ``shape`` in all but their first dimension."""
    batch, *capacity = int_list(shape, "shape")
    check_shape((batch,), lengths=lengths)
    sizes = jnp.stack([lengths, *(jnp.full_like(lengths, size) for size in capacity[1:])], 1)
    require_sizes(sizes, shape, "lengths")
    return sizes


@compiled
def check_sizes(sizes: Tensor, shape: Dims, name: str = "sizes") -> Array:
    """``require_sizes`` outside an op. Returns whether they passed."""
    require_sizes(sizes, shape, name)
    return all_held()


@compiled
def _sizes_if_they_fit(lengths: Tensor, shape: Dims) -> tuple[Array, Array]:
    return sizes_from_lengths(lengths, shape), all_held()


def check_nested(**tensors: Any) -> None:
    """Refuses any of the named arguments that is not one nested tensor."""
    for name, tensor in tensors.items():
        if not isinstance(tensor, NestedTensor):
            got = "a dense array" if hasattr(tensor, "__array__") else type(tensor).__name__
            raise TypeError(f"{name} must be a NestedTensor, got {got}")
        values, sizes = tensor.values.shape, tensor.sizes.shape
        if sizes != (*values[:1], len(values) - 1):
            raise ValueError(
                f"{name} has values of shape {values} and sizes of shape {sizes}; "
                "vmap maps over a stack of nested tensors, and not over the components of one"
            )


def largest_sizes(tensor: NestedTensor, remedy: str) -> tuple[int, ...]:
    """The smallest capacity that would do. If the sizes are traced, the error gives ``remedy``."""
    return tuple(_known_sizes(tensor, remedy).max(0, initial=0).tolist())


def _known_sizes(tensor: NestedTensor, remedy: str) -> np.ndarray[Any, Any]:
    if is_traced(tensor.sizes):
        raise ValueError(f"the result's shape depends on the sizes, so under jit or vmap {remedy}")
    # Unflattening a pytree checks nothing, so the sizes may be out of range.
    return np.asarray(np.clip(to_host(tensor.sizes), 0, np.array(tensor.capacity, int)))


@compiled
def real_elements(tensor: NestedTensor) -> Array:
    check_nested(tensor=tensor)
    shape, sizes = tensor.values.shape, tensor.sizes
    real = jnp.ones(shape, bool)
    for axis, size in enumerate(sizes.T, start=1):
        positions = lax.broadcasted_iota(sizes.dtype, shape, axis)
        real &= positions < lax.broadcast_in_dim(size, shape, (0,))
    return real


def filled(tensor: NestedTensor, padding: Scalar = 0, shape: Sequence[int] | None = None) -> Array:
    """The values with ``padding`` in the padding, cut or extended to ``shape`` if there is one."""
    fill = scalar_as("padding", padding, tensor.dtype)
    values = jnp.where(real_elements(tensor), tensor.values, fill)
    return values if shape is None else resize(values, shape, fill)


@compiled
def padded_to(tensor: NestedTensor, padding: Scalar, shape: Dims, name: str) -> Array:
    """Like ``filled``, and requires that nothing is cut off. ``name`` is what gave the shape."""
    check_nested(tensor=tensor)
    dims = int_list(shape, name)
    if len(dims) != tensor.ndim or dims[0] < len(tensor):
        raise ValueError(
            f"{name} must have {tensor.ndim} sizes, the first at least {len(tensor)}, got {shape}"
        )
    for dim, room in enumerate(dims[1:]):
        if room < tensor.capacity[dim]:
            size = tensor.sizes[:, dim]
            fault = f"dimension {dim} of a component has size {{size}}, got {room}"
            require_or_mark(size <= room, f"{name} must not cut anything off: {fault}", size=size)
    return filled(tensor, padding, dims)


def assemble_zero_padded(values: Array, sizes: Array) -> NestedTensor:
    """A ``NestedTensor`` with zeros for padding, as ops return it."""
    return assemble(filled(assemble(values, sizes)), sizes)
