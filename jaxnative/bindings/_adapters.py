"""The few operators whose ATen schema is not their op's signature."""

from collections.abc import Callable
from typing import Any

from jax import Array

from jaxnative import ops
from jaxnative._core.options import Device, check_storage, create_on
from jaxnative._core.types import Dims, Scalar, Tensor
from jaxnative.ops._nn.losses.embeddings import triplet_loss
from jaxnative.ops._ordering.unique import unique_consecutive_triple
from jaxnative.ops._reductions.norms import split_order
from jaxnative.tensors._nested import NestedTensor, check_nested, largest_sizes


def _normal(
    *,
    key: Array,
    layout: str | None = None,
    device: Device | None = None,
    pin_memory: bool | None = None,
    **arguments: Any,
) -> Array:
    check_storage(layout=layout)
    return create_on(device, lambda: ops.normal(key, **arguments))


def _normal_out(*, key: Array, out: Tensor, **arguments: Any) -> Array:
    if "input" in arguments:
        like = arguments.pop("input")
        if not hasattr(like, "shape"):
            raise TypeError(f"self must be an array, got {like!r}")
        arguments |= {"size": like.shape, "dtype": like.dtype}
    elif "size" in arguments:
        arguments["dtype"] = getattr(out, "dtype", None)
    return ops.normal_out(key, out, **arguments)


def _tensordot(*, input: Tensor, other: Tensor, dims_self: Dims, dims_other: Dims) -> Array:
    return ops.tensordot(input, other, (dims_self, dims_other))


def _tensordot_out(
    *, out: Tensor, input: Tensor, other: Tensor, dims_self: Dims, dims_other: Dims
) -> Array:
    return ops.tensordot_out(out, input, other, (dims_self, dims_other))


def _to_padded_tensor_out(
    *, input: NestedTensor, size: Dims | None = None, **arguments: Any
) -> Array:
    """The binding that stops short of ``output_size`` takes it as ``size``."""
    if size is None and "output_size" not in arguments:
        check_nested(self=input)
        largest_sizes(input, "pass size=")
    return ops.to_padded_tensor_out(input=input, **{"output_size": size} | arguments)


def _triplet_margin_loss(
    *,
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: Scalar = 1.0,
    p: Scalar = 2,
    eps: Scalar = 1e-6,
    swap: bool = False,
    reduction: int = 1,
) -> Array:
    """ATen takes a margin that is not positive, which ``torch.nn.functional`` refuses."""
    order = split_order("p", p)
    return triplet_loss(anchor, positive, negative, margin, *order, eps, swap, reduction)


ADAPTERS: dict[str, Callable[..., Any]] = {
    "normal": _normal,
    "normal_out": _normal_out,
    "tensordot": _tensordot,
    "tensordot_out": _tensordot_out,
    "to_padded_tensor_out": _to_padded_tensor_out,
    "triplet_margin_loss": _triplet_margin_loss,
    "unique_consecutive": unique_consecutive_triple,
}
