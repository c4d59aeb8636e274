"""What PyTorch makes of the expression between a tensor's brackets."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxnative._core.op import op
from jaxnative._core.options import dtype_of
from jaxnative._core.types import Scalar, Tensor
from jaxnative.ops._indexing.advanced import index
from jaxnative.ops._indexing.locating import is_mask
from jaxnative.ops._shape import slicing
from jaxnative.ops._shape.arguments import is_size
from jaxnative.ops._shape.copies import alias
from jaxnative.ops._shape.reshaping import unsqueeze


def _item(item: Any) -> Any:
    """Lists become arrays, and NumPy's scalars Python's."""
    if isinstance(item, np.generic):
        return item.item()
    if not isinstance(item, list | tuple):
        return item
    return jnp.asarray(item) if item else np.zeros(0, np.int32)


def _dimensions_used(item: Any) -> int:
    if item is None or item is ... or isinstance(item, bool):
        return 0
    return int(item.ndim) if is_mask(item) else 1


@op(jit=False)
def getitem(
    input: Tensor,
    indices: Any,
    *,
    size: int | None = None,
    fill_value: Scalar = 0,
    with_length: bool = False,
) -> Any:
    """``input[indices]`` by PyTorch's rules, under which an index out of range is an error.

    Unlike NumPy, it takes lists, refuses a negative step, and applies ints before arrays.

    Args:
        indices: An int, a slice, None, ``...``, a bool, a list or an array; or a tuple of them.
            ``jnp.s_[...]`` writes one in the usual notation.
        size: For masks under a transform, as in ``index``. So are the other keywords.

    >>> ops.getitem(jnp.arange(6).reshape(2, 3), jnp.s_[-1, [2, 0]])
    Array([5, 3], dtype=int32)
    """
    dtype_of("input", input)
    if isinstance(indices, list) and not all(map(np.isscalar, indices)):
        raise TypeError(f"a list could mean a tuple or an array, so write either, got {indices}")
    items = list(map(_item, indices if isinstance(indices, tuple) else [indices]))
    skipped = input.ndim - sum(map(_dimensions_used, items))
    if skipped < 0:
        raise IndexError(f"there are too many indices for an input of shape {input.shape}")
    if sum(item is ... for item in items) > 1:
        raise IndexError(f"indices may hold one ellipsis, got {indices}")

    x, axis = input, 0
    arrays: list[Any] = []
    for item in items:
        if is_size(item) and not isinstance(item, bool):
            x = slicing.select(x, axis, item)
        elif _is_array(item) and item.ndim == 0 and not is_mask(item):
            x = index(x, [*[None] * axis, item])
        elif item is ...:
            arrays, axis = arrays + [None] * skipped, axis + skipped
        else:
            x, array = _keeping_axes(x, axis, item)
            arrays, axis = [*arrays, array], axis + max(_dimensions_used(item), 1)
    if any(array is not None for array in arrays):
        return index(x, arrays, size=size, fill_value=fill_value, with_length=with_length)
    if size is not None or with_length:
        raise TypeError("size and with_length need a mask")
    return alias(x) if x is input else x


def _is_array(item: Any) -> bool:
    return isinstance(item, Array | np.ndarray)


def _keeping_axes(x: Array, axis: int, item: Any) -> tuple[Array, Any]:
    """Applies a slice or adds an axis, which ``ops.index`` cannot do.

    Returns the array, and the index that is left for ``ops.index`` on that axis, or None.
    """
    if isinstance(item, slice):
        if item.start is item.stop is item.step is None:
            return x, None
        step = 1 if item.step is None else item.step
        return slicing.slice(x, axis, item.start, item.stop, step), None
    if item is None:
        return unsqueeze(x, axis), None
    if isinstance(item, bool):
        return unsqueeze(x, axis), np.zeros(int(item), np.int32)
    if not _is_array(item):
        raise TypeError(f"cannot index with {item!r}")
    return (x, item) if item.ndim else (unsqueeze(x, axis), item[None])
