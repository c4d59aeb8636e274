"""What the sparse layouts share: the pytree, padding, and conversion."""

from __future__ import annotations

import abc
from typing import Any, ClassVar, Self, TypeVar

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from jaxnative._core.compilation import compiled
from jaxnative._core.containers import Container
from jaxnative._core.dims import check_shape
from jaxnative._core.dtypes import DType, canonical
from jaxnative._core.errors import entry_point
from jaxnative._core.marks import mark_unless
from jaxnative._core.promotion import scalar_as
from jaxnative._core.sizes import capacity
from jaxnative._core.types import Scalar, Tensor
from jaxnative._core.value_checks import is_traced, require_or_mark
from jaxnative._kernels.order.sorting import position_dtype
from jaxnative._kernels.sparse.coordinates import fill_padding, summable
from jaxnative._xla.host import to_host
from jaxnative._xla.invariants import hoist_scalars
from jaxnative.tensors._arrays import as_array

S = TypeVar("S", bound="SparseTensor")

LAYOUTS: dict[str, type[SparseTensor]] = {}
"""Each layout's class, which adds itself, so that layouts convert without importing each other."""


class SparseTensor(Container):
    """A tensor that stores only some of its elements.

    Its buffers have room for ``capacity`` entries, of which the first ``nnz`` are real. The rest
    is padding, which nothing reads. If ``nnz`` exceeds ``capacity``, entries were dropped.
    """

    layout: ClassVar[str]
    """PyTorch's name for the layout."""
    _static: ClassVar[tuple[str, ...]] = ("shape",)
    _entry_indices: ClassVar[str]
    """The array whose last axis runs over the entries."""
    _entry_counts: ClassVar[str]
    """The array that counts entries, whose last element is ``nnz``."""

    values: Array
    shape: tuple[int, ...]

    @property
    @abc.abstractmethod
    def nnz(self) -> Array:
        """The number of entries, as a 0-dim array."""

    @property
    @abc.abstractmethod
    def sparse_dim(self) -> int:
        """The number of leading dimensions that indices address."""

    @property
    def dense_dim(self) -> int:
        """The number of trailing dimensions that each entry holds in full."""
        return self.ndim - self.sparse_dim

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> DType:
        return self.values.dtype

    @property
    def capacity(self) -> int:
        """The number of entries that the buffers have room for."""
        room: int = getattr(self, self._entry_indices).shape[-1]
        return room

    def astype(self, dtype: DTypeLike) -> Self:
        return self._replace(values=self.values.astype(canonical(dtype)))

    @entry_point
    def with_values(self, values: Tensor) -> Self:
        """The same indices with other ``values``. Use it to differentiate with respect to them."""
        values = as_array("values", values)
        check_shape(self.values.shape, values=values)
        return self._replace(values=values)

    @entry_point
    def to_dense(self) -> Array:
        """An array with zeros where nothing is stored. Entries at one index add up."""
        return _to_dense(self)

    @entry_point
    def to_coo(self, *, size: int | None = None, fill_value: Scalar = 0) -> Any:
        """The same entries in the same order, as a ``SparseCOO``."""
        return fit_capacity(
            LAYOUTS["sparse_coo"]._convert(self), size, fill_value, same_entries=True
        )

    @entry_point
    def to_csr(self, *, size: int | None = None, fill_value: Scalar = 0) -> Any:
        """Coalesces into a ``SparseCSR``."""
        result = LAYOUTS["sparse_csr"]._convert(self)
        return fit_capacity(result, size, fill_value, same_entries=self._is_distinct)

    @entry_point
    def to_csc(self, *, size: int | None = None, fill_value: Scalar = 0) -> Any:
        """Coalesces into a ``SparseCSC``."""
        result = LAYOUTS["sparse_csc"]._convert(self)
        return fit_capacity(result, size, fill_value, same_entries=self._is_distinct)

    def _marked_unless(self, valid: Array) -> Self:
        """Marks the values, and sets an impossible ``nnz`` so that later ops mark theirs."""
        counts = vars(self)[self._entry_counts]
        counts = jnp.where(valid, counts, jnp.iinfo(counts.dtype).max)
        return self._replace(values=mark_unless(valid, self.values), **{self._entry_counts: counts})

    def __init_subclass__(cls) -> None:
        if "layout" in vars(cls):
            LAYOUTS.setdefault(cls.layout, cls)

    @classmethod
    @abc.abstractmethod
    def _convert(cls, tensor: SparseTensor) -> Any:
        """``tensor`` in this layout, at the same capacity."""

    @property
    def _is_distinct(self) -> bool:
        """Whether no two entries can have the same index."""
        return True

    @abc.abstractmethod
    def _as_coo(self) -> Any:
        """The same buffers as a ``SparseCOO``, with anything in the padding."""

    def __repr__(self) -> str:
        def show(name: str) -> str:
            value, label = vars(self)[name], f"    {name.lstrip('_')}="
            text = str(value) if isinstance(value, Array) else repr(value)
            return label + text.replace("\n", "\n" + " " * len(label)) + ",\n"

        dtype = f"    dtype={self.dtype},\n" if hasattr(self.values, "dtype") else ""
        return f"{type(self).__name__}(\n{''.join(map(show, self._arrays + self._static))}{dtype})"


def check_layout(*accepted: type[SparseTensor], **tensors: Any) -> None:
    """Refuses any of the named arguments that is not of an ``accepted`` class."""
    for name, tensor in tensors.items():
        if not isinstance(tensor, accepted):
            wanted = " or ".join(cls.__name__ for cls in accepted)
            got = "a dense array" if hasattr(tensor, "__array__") else type(tensor).__name__
            raise TypeError(f"{name} must be a {wanted}, got {got}")


def check_structure(shape: tuple[int, ...], sparse_dim: int, **tensors: SparseTensor) -> None:
    """Refuses any of the named tensors of another shape or number of sparse dimensions."""
    for name, tensor in tensors.items():
        if (tensor.shape, tensor.sparse_dim) != (shape, sparse_dim):
            raise ValueError(
                f"{name} must have shape {shape} with {sparse_dim} sparse dimensions, "
                f"got {tensor.shape} with {tensor.sparse_dim}"
            )


def real_entries(tensor: SparseTensor) -> Array:
    """A mask that is false at the padding."""
    [nnz] = hoist_scalars((tensor.capacity,), tensor.nnz, cheap=True)
    return jnp.arange(tensor.capacity, dtype=position_dtype(tensor.capacity)) < nnz


def zero_padded(tensor: S) -> S:
    """``tensor`` with its padding zeroed, for use in an op's body.

    Requires that the tensor is not marked as invalid, and has dropped no entry for lack of room.
    """
    if tensor.values.ndim != 1 + tensor.dense_dim:
        raise ValueError(f"values has shape {tensor.values.shape}; map over a batch with vmap")
    is_marked = tensor.nnz == jnp.iinfo(tensor.nnz.dtype).max
    require_or_mark(~is_marked, "the tensor was made from bad input under a transform")
    message = f"the tensor has {{nnz}} entries but room for {tensor.capacity}; pass a larger size="
    require_or_mark(tensor.nnz <= tensor.capacity, message, nnz=tensor.nnz)
    name = tensor._entry_counts
    clipped = tensor._replace(**{name: jnp.minimum(vars(tensor)[name], tensor.capacity)})
    result: S = _resized(clipped, tensor.capacity, 0)
    return result


def clear_padding(tensor: S) -> S:
    """``zero_padded``, for a caller outside an op's body."""
    result: S = _cleared(tensor)
    return result


@compiled
def _cleared(tensor: SparseTensor) -> Any:
    return zero_padded(tensor)


def fit_capacity(
    tensor: S, size: int | None, fill_value: Scalar = 0, *, same_entries: bool = False
) -> S:
    """Resizes an op's result to a capacity of ``size``, or without one trims its padding.

    Args:
        same_entries: Whether the op keeps the number of entries. If so, a traced call needs no
            ``size``, and keeps the capacity that it has.
    """
    if size is None and not is_traced(nnz := tensor.nnz):
        size = int(to_host(nnz))
        if size == tensor.capacity:
            return tensor
    elif size is None:
        if not same_entries:
            raise ValueError(
                "the number of entries depends on values, so under jit or vmap pass size= to "
                f"fix the capacity ({tensor.capacity} is always enough); the result's nnz then "
                "tells how many are real"
            )
        size = tensor.capacity
    result: S = _resized(tensor, size, fill_value)
    return result


@compiled
def _resized(tensor: SparseTensor, size: int, fill_value: Scalar) -> Any:
    def fit(array: Array, axis: int) -> Array:
        edges = [(0, 0, 0)] * array.ndim
        edges[axis] = (0, capacity(size, 0) - tensor.capacity, 0)
        return lax.pad(array, jnp.zeros((), array.dtype), edges)

    name = tensor._entry_indices
    result = tensor._replace(values=fit(tensor.values, 0), **{name: fit(vars(tensor)[name], -1)})
    real = real_entries(result)
    values = fill_padding(real, result.values, scalar_as("fill_value", fill_value, tensor.dtype))
    indices = jnp.moveaxis(fill_padding(real, jnp.moveaxis(vars(result)[name], -1, 0)), 0, -1)
    return result._replace(values=values, **{name: indices})


@compiled
def _to_dense(tensor: SparseTensor) -> Array:
    x = zero_padded(tensor)._as_coo()
    values = x.values if tensor._is_distinct else summable(x.values)
    # Padding is sent out of range along an extra leading axis, which works even if there is no
    # sparse dimension.
    table = jnp.zeros((1, *x.shape), values.dtype)
    places = table.at[(~real_entries(x)).astype(x.indices.dtype), *x.indices]
    write = places.set if tensor._is_distinct else places.add
    return write(values, mode="drop", wrap_negative_indices=False)[0].astype(x.dtype)
