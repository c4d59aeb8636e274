"""JAX functions for operators outside ATen."""

import re
from collections.abc import Callable
from typing import Any

from jax import Array

from jaxnative import ops
from jaxnative._core.errors import entry_point


def _grouped_product(input: Array, weight: Array, offs: Array) -> Array:
    return ops.grouped_mm(input, weight, offs=offs)


def _chunked_loss(
    input: Array,
    linear_weight: Array,
    target: Array,
    linear_bias: Array | None,
    weight: Array | None,
    reduction: str,
    ignore_index: int,
    label_smoothing: float,
    batch_chunk_size: int,
    *_: Any,
) -> Array:
    """The loss alone. PyTorch's operator also hands gradients to its own backward pass."""
    return ops.linear_cross_entropy(
        input,
        linear_weight,
        target,
        linear_bias=linear_bias,
        weight=weight,
        reduction=reduction,
        ignore_index=ignore_index,
        label_smoothing=label_smoothing,
        options=batch_chunk_size,
    )


def _chunked_losses(*args: Any) -> Array:
    with_options: tuple[Any, ...] = (*args[:5], "none", args[5], 0.0, args[6])
    return _chunked_loss(*with_options)


REGISTERED: dict[str, Callable[..., Any]] = {
    "torch_nn._linear_cross_entropy_batch_chunked.default": _chunked_loss,
    "torch_nn._linear_cross_entropy_batch_chunked_no_reduction.default": _chunked_losses,
    "transformers.grouped_mm_fallback.default": _grouped_product,
}


@entry_point
def register(name: str, function: Callable[..., Any]) -> None:
    """Has later conversions call ``function`` for an operator, in place of any that they have.

    Args:
        name: As an error about unsupported operators spells it: ``"mylib.my_op.default"``.
        function: Takes the operator's arguments, with JAX arrays for tensors, and has its
            defaults. It returns new arrays: an operator that writes to its arguments, or
            returns views of them, cannot be registered.

    >>> export.register("mylib.halve.default", lambda x: x / 2)
    """
    if not isinstance(name, str) or not re.fullmatch(r"\w+\.\w+\.\w+", name):
        raise ValueError(f"name must be like 'mylib.my_op.default', got {name!r}")
    if not callable(function):
        raise TypeError(f"function must be callable, got {function!r}")
    REGISTERED[name] = function
