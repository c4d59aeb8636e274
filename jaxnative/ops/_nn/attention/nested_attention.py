"""Lets attention, which works on dense arrays of shape ``[B, L, D]``, take nested tensors."""

from __future__ import annotations

from typing import Any, TypeAlias, TypeGuard, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxnative._core.compilation import compiled
from jaxnative._core.containers import refuse_container
from jaxnative._core.dims import size_list
from jaxnative._core.types import Tensor
from jaxnative._core.value_checks import require_or_mark
from jaxnative.tensors._nested import (
    NestedTensor,
    assemble_zero_padded,
    check_nested,
    filled,
    largest_sizes,
)
from jaxnative.tensors._packing import resize

Batch = TypeVar("Batch", Array, NestedTensor)
BatchTensor: TypeAlias = Batch | np.ndarray[Any, Any]
"""An input whose kind the result has."""


def unpack(width: int, **inputs: Any) -> dict[str, Array]:
    """The named inputs as arrays, with zeros for padding. All are dense, or all nested alike."""
    (lead, first), *_ = inputs.items()
    if not isinstance(first, NestedTensor):
        return {name: _dense(name, x) for name, x in inputs.items()}
    check_nested(**inputs)
    if first.ndim != 3 or first.capacity[1] < width:
        raise ValueError(
            f"{lead} must have components of shape (length, {width}), "
            f"got the capacity {first.capacity}"
        )
    widths = first.sizes[:, 1]
    message = f"{lead} must have components of shape (length, {width}), got a last size {{size}}"
    require_or_mark(widths == width, message, size=widths)
    for name, x in inputs.items():
        if x.sizes.shape != first.sizes.shape:
            raise ValueError(
                f"{name} must have the sizes of {lead}, "
                f"got sizes of shapes {x.sizes.shape} and {first.sizes.shape}"
            )
        message = f"{name} must have the sizes of {lead}, got {{size}} for {{wanted}}"
        require_or_mark(x.sizes == first.sizes, message, size=x.sizes, wanted=first.sizes)
    shape = (len(first), first.capacity[0], width)
    return {name: filled(x, 0, shape) for name, x in inputs.items()}


def _dense(name: str, value: Any) -> Array:
    refuse_container(name, value)
    if not isinstance(value, Array):
        raise TypeError(f"{name} must be an array or a NestedTensor, got {value!r}")
    return value


def repack(result: Array, like: Any) -> Any:
    """``result``, nested with the sizes and the capacity of ``like`` if that is nested."""
    if isinstance(like, NestedTensor):
        return assemble_zero_padded(resize(result, like.values.shape), like.sizes)
    return result


def real_positions(batch: NestedTensor) -> Array:
    """``[B, L]``: False past the end of each sequence."""
    return jnp.arange(batch.capacity[0])[None] < batch.sizes[:, :1]


def blocked_keys(batch: NestedTensor) -> Array:
    """The attention mask. An empty sequence keeps one key, since none at all would give NaN."""
    blocked = ~real_positions(batch) & (jnp.arange(batch.capacity[0]) > 0)[None]
    return blocked[:, None, None]


def pad_qkv(qkv: Tensor | NestedTensor, qkv_bias: Tensor, size: int | None) -> Tensor:
    """``qkv`` as an array. A nested one is padded to ``size`` rows, or to its longest length."""
    if not _is_nested(qkv, size):
        return qkv
    check_nested(qkv=qkv)
    if qkv.ndim != 3:
        raise ValueError(f"qkv must have components of rank 2, got the capacity {qkv.capacity}")
    return _pad_qkv(qkv, qkv_bias, _longest(qkv) if size is None else size)


@compiled
def _pad_qkv(qkv: NestedTensor, qkv_bias: Tensor, size: int) -> Array:
    _check_covers(qkv, size)
    # As in PyTorch, components may differ in width, and the widest must match the bias.
    widest = qkv.sizes[:, 1].max() if len(qkv) else jnp.asarray(qkv_bias.size)
    message = f"qkv_bias must have shape ({{widest}},), got {qkv_bias.shape}"
    require_or_mark(widest == qkv_bias.size, message, widest=widest)
    return filled(qkv, 0, (len(qkv), size, qkv_bias.size))


def fit_weights(
    weights: Array | None, query: Tensor | NestedTensor, size: int | None
) -> Array | None:
    """Brings the weights of a nested ``query`` to ``size``, or to its longest length."""
    if not _is_nested(query, size) or weights is None:
        return weights
    return _fit_weights(weights, query, _longest(query) if size is None else size)


@compiled
def _fit_weights(weights: Tensor, query: NestedTensor, size: int) -> Array:
    _check_covers(query, size)
    real = jnp.expand_dims(real_positions(query), range(1, weights.ndim - 1))
    return resize(jnp.where(real & real.mT, weights, 0), (*weights.shape[:-2], size, size))


def _is_nested(input: Any, size: int | None) -> TypeGuard[NestedTensor]:
    if size is not None and not isinstance(input, NestedTensor):
        raise ValueError(f"size is only for a nested input, got {size}")
    return type(input) is NestedTensor


def _longest(batch: NestedTensor) -> int:
    return largest_sizes(batch, f"pass size=, for which {batch.capacity[0]} is always enough")[0]


def _check_covers(batch: NestedTensor, size: int) -> None:
    size_list(size, "size")
    lengths = batch.sizes[:, 0]
    require_or_mark(
        lengths <= size, f"size must cover the length {{length}}, got {size}", length=lengths
    )
