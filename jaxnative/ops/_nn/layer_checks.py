"""Checks that several layers make of their parameters."""

from collections.abc import Sequence

from jax import Array

from jaxnative._core.dims import check_shape
from jaxnative._core.dtypes import DType, Kind, check_kind, check_same_dtype, compute_dtype


def given(**arrays: Array | None) -> dict[str, Array]:
    """Those of the named arrays that are not None."""
    return {name: array for name, array in arrays.items() if array is not None}


def check_norm(input: Array, shape: Sequence[int], **parameters: Array | None) -> DType:
    """Checks a norm's parameters, and returns the dtype of its saved statistics.

    A half-precision ``input`` may have parameters in float32, and then its statistics are too.
    """
    check_kind(Kind.FLOAT, input=input)
    arrays, wide = given(**parameters), compute_dtype(input.dtype)
    check_shape(shape, **arrays)
    narrow = {name: array for name, array in arrays.items() if array.dtype != wide}
    check_same_dtype(input=input, **narrow)
    return input.dtype if len(narrow) == len(arrays) else wide


def check_divides(name: str, count: int, what: str, size: int) -> None:
    """Refuses a ``count`` of heads or groups among which ``size`` cannot be shared."""
    if count < 1 or size % count != 0:
        raise ValueError(f"{name} must be a positive divisor of {what} {size}, got {count}")


def wanted(output_mask: Sequence[bool], *gradients: Array) -> tuple[Array | None, ...]:
    """The ``gradients``, with None for those that ``output_mask`` does not ask for."""
    if not isinstance(output_mask, tuple) or len(output_mask) != len(gradients):
        raise ValueError(f"output_mask must be {len(gradients)} bools, got {output_mask}")
    return tuple(x if asked else None for x, asked in zip(gradients, output_mask, strict=True))
