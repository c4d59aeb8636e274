"""The ways in which the shape ops take several sizes, or several arrays."""

from collections.abc import Sequence
from typing import Any, TypeGuard

import numpy as np
from jax import Array
from jax.export import is_symbolic_dim

from jaxnative._core.containers import refuse_container
from jaxnative._core.dims import check_min_ndim
from jaxnative._core.types import Tensor


def is_size(value: Any) -> TypeGuard[int]:
    """Whether ``value`` is one integer that is known at trace time, or a symbolic size."""
    return isinstance(value, int | np.integer) or is_symbolic_dim(value)


def sizes_from_varargs(first: Any, more: tuple[int, ...]) -> Any:
    """Sizes that were given one by one, as to a method, or else as one sequence."""
    return (first, *more) if more else first


def arrays_from_varargs(tensors: tuple[Any, ...]) -> Sequence[Tensor]:
    """Arrays that were given one by one, or else as one list, as ATen takes them."""
    is_list = len(tensors) == 1 and isinstance(tensors[0], list | tuple)
    return tuple(tensors[0]) if is_list else tensors


def check_arrays(
    tensors: Sequence[Tensor], least_ndim: int = 0, *, may_be_empty: bool = False
) -> None:
    """Refuses all but a list or tuple of arrays."""
    if not isinstance(tensors, list | tuple) or not (tensors or may_be_empty):
        raise TypeError(f"tensors must be a non-empty list or tuple of arrays, got {tensors!r}")
    for position, tensor in enumerate(tensors):
        if not isinstance(tensor, Array):
            refuse_container(f"tensors[{position}]", tensor)
            raise TypeError(f"tensors[{position}] must be an array, got {tensor!r}")
        check_min_ndim(least_ndim, tensor, f"tensors[{position}]")


def by_position(tensors: Sequence[Array]) -> dict[str, Array]:
    """Each array under the name that an error gives it."""
    return {f"tensors[{position}]": tensor for position, tensor in enumerate(tensors)}
