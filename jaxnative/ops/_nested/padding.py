"""Ops that make nested tensors, and pad them again."""

from __future__ import annotations

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxnative._core.arguments import admit_static
from jaxnative._core.compilation import compiled
from jaxnative._core.dims import check_shape, size_list
from jaxnative._core.dtypes import Kind, check_kind, index_dtype
from jaxnative._core.op import op
from jaxnative._core.options import Device, check_storage, create_on
from jaxnative._core.types import Dims, Scalar, Tensor
from jaxnative._core.value_checks import require_or_mark
from jaxnative.tensors._nested import (
    NestedTensor,
    as_sizes,
    assemble,
    assemble_zero_padded,
    check_nested,
    largest_sizes,
    padded_to,
    require_sizes,
    sizes_from_lengths,
)
from jaxnative.tensors._packing import Capacity, pack


@op(jit=False)
def nested_tensor_from_tensor_list(
    list: Sequence[Tensor],
    dtype: DTypeLike | None = None,
    layout: str | None = None,
    device: Device | None = None,
    pin_memory: bool | None = None,
    *,
    capacity: Capacity = None,
) -> NestedTensor:
    """Copies arrays of one rank into a batch, by default in the dtype of the first.

    ``capacity`` is that of ``NestedTensor.from_list``.

    >>> ops.nested_tensor_from_tensor_list([jnp.ones((2, 3)), jnp.ones((1, 4))])
    NestedTensor(sizes=[[2, 3], [1, 4]], capacity=(2, 4), dtype=float32)
    """
    check_storage(layout=layout)
    return create_on(device, lambda: assemble(*pack("list", list, capacity, 1, dtype)))


@op(jit=False)
def to_padded_tensor(
    input: NestedTensor, padding: Scalar, output_size: Dims | None = None
) -> Array:
    """Pads each dimension at its end, to the largest size or to ``output_size``.

    ``output_size`` includes the batch. A transform needs it, and there cuts off a component that
    does not fit. ``input.values.shape`` always fits.

    >>> ops.to_padded_tensor(jaxnative.NestedTensor.from_list([[1, 2], [3]], capacity=8), -1)
    Array([[ 1,  2],
           [ 3, -1]], dtype=int32)
    """
    check_nested(input=input)
    if output_size is None:
        remedy = f"pass output_size=, for which {input.values.shape} is always enough"
        output_size = (len(input), *largest_sizes(input, remedy))
    shape = size_list(admit_static("output_size", output_size), "output_size")
    return padded_to(input, padding, shape, "output_size")


def _aligned_rows(t: Array, mask: Array) -> Array:
    """Whether each row of ``mask`` has no True after a False."""
    check_shape(("batch", "length", "size"), t=t)
    check_kind(Kind.BOOL, mask=mask)
    check_shape(t.shape[:2], mask=mask)
    return jnp.all(mask[:, :-1] | ~mask[:, 1:], 1)


@op
def nested_tensor_from_mask_left_aligned(t: Tensor, mask: Tensor) -> Array:
    """Whether ``nested_tensor_from_mask`` accepts ``mask``, as a 0-dim bool array.

    >>> ops.nested_tensor_from_mask_left_aligned(jnp.ones((1, 2, 5)), jnp.array([[False, True]]))
    Array(False, dtype=bool)
    """
    return jnp.all(_aligned_rows(t, mask))


@op
def nested_tensor_from_mask(t: Tensor, mask: Tensor, mask_check: bool = True) -> NestedTensor:
    """Keeps the rows of ``t``, of shape ``[B, L, D]``, where ``mask``, of ``[B, L]``, is True.

    No True may follow a False. Without ``mask_check``, such a mask keeps as many leading rows as
    it has Trues. The result's capacity is ``(L, D)``.

    >>> ops.nested_tensor_from_mask(jnp.ones((2, 2, 5)), jnp.array([[True, False], [True, True]]))
    NestedTensor(sizes=[[1, 5], [2, 5]], capacity=(2, 5), dtype=float32)
    """
    aligned = _aligned_rows(t, mask)
    if mask_check:
        message = "mask must be left-aligned, but row {row} has a True after a False"
        require_or_mark(aligned, message, row=jnp.arange(len(mask)))
    return assemble_zero_padded(t, sizes_from_lengths(jnp.sum(mask, 1, index_dtype()), t.shape))


@op(jit=False)
def nested_from_padded(
    padded: Tensor, cpu_nested_shape_example: Tensor, fuse_transform_0213: bool = False
) -> NestedTensor:
    """Takes the leading corner of each slice of ``padded``, whose shape gives the capacity.

    Args:
        cpu_nested_shape_example: An integer matrix with the shape of each component in a row.
        fuse_transform_0213: Whether to turn ``[B, H, L, d]`` into ``[B, L, H * d]`` first.

    >>> ops.nested_from_padded(jnp.arange(6).reshape(2, 3), [[2], [1]]).unbind()
    (Array([0, 1], dtype=int32), Array([3], dtype=int32))
    """
    name = "cpu_nested_shape_example"
    return _corners(padded, as_sizes(name, cpu_nested_shape_example), name, fuse_transform_0213)


@op(jit=False)
def nested_from_padded_and_nested_example(padded: Tensor, nt_example: NestedTensor) -> NestedTensor:
    """Like ``nested_from_padded``, with the sizes of ``nt_example``.

    >>> example = jaxnative.NestedTensor.from_list([[0, 0], [0]])
    >>> ops.nested_from_padded_and_nested_example(jnp.arange(6).reshape(2, 3), example).unbind()
    (Array([0, 1], dtype=int32), Array([3], dtype=int32))
    """
    check_nested(nt_example=nt_example)
    return _corners(padded, nt_example.sizes, "nt_example.sizes", False)


@compiled(name="nested_from_padded")
def _corners(padded: Tensor, sizes: Tensor, name: str, fuse_transform_0213: bool) -> NestedTensor:
    if fuse_transform_0213:
        check_shape(("batch", "heads", "length", "size"), padded=padded)
        batch, heads, length, size = padded.shape
        padded = padded.swapaxes(1, 2).reshape(batch, length, heads * size)
    if padded.ndim == 0:
        raise ValueError("padded must have a batch dimension, got shape ()")
    require_sizes(sizes, padded.shape, name)
    return assemble_zero_padded(padded, sizes)
