"""Finds tensors that share memory, which JAX's copies of them would not."""

from __future__ import annotations

import collections
import types
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import torch


def named_weights(name: str, node: Any) -> Iterator[tuple[str, torch.Tensor]]:
    """The float tensors in nested dicts and lists that look like weights, and not inputs.

    Those are parameters, the items of a ``state_dict()``, and items whose key has a dot or is
    ``weight`` or ``bias``.
    """
    import torch

    if isinstance(node, list | tuple):
        for index, child in enumerate(node):
            yield from named_weights(f"{name}[{index}]", child)
    for key, child in node.items() if isinstance(node, Mapping) else ():
        if not torch.is_tensor(child):
            yield from named_weights(f"{name}[{key!r}]", child)
        elif child.is_floating_point() or child.is_complex():
            has_weights_name = isinstance(key, str) and ("." in key or key in ("weight", "bias"))
            is_in_state_dict = hasattr(node, "_metadata")
            if has_weights_name or is_in_state_dict or isinstance(child, torch.nn.Parameter):
                yield f"{name}[{key!r}]", child


def shared_pairs(tensors: Mapping[str, torch.Tensor]) -> Iterator[tuple[str, str]]:
    """The names of each two tensors that have an element in common, in the order given."""
    import torch

    by_storage: dict[Any, list[tuple[str, Any]]] = collections.defaultdict(list)
    for name, tensor in tensors.items():
        is_dense = tensor.layout == torch.strided and not tensor.is_nested
        if is_dense and tensor.numel() and tensor.data_ptr():
            extent = _extent(tensor)
            earlier = by_storage[tensor.device, tensor.untyped_storage().data_ptr()]
            yield from ((other, name) for other, own in earlier if np.shares_memory(own, extent))
            earlier.append((name, extent))


def is_same_weight(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Whether two tensors hold the same elements, transposed or not."""
    layouts = [
        (x.data_ptr(), x.dtype, sorted(zip(x.stride(), x.shape, strict=True)))
        for x in (first, second)
    ]
    return layouts[0] == layouts[1]


def _extent(tensor: torch.Tensor) -> np.ndarray[Any, Any]:
    return addresses(tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.element_size())


def addresses(
    start: int, shape: Sequence[int], strides: Sequence[int], size: int
) -> np.ndarray[Any, Any]:
    """An array over the given memory, only for ``np.shares_memory``. It must never be read.

    ``size`` is the bytes in an element, and ``strides`` count elements.
    """
    interface = {
        "version": 3,
        "typestr": f"|V{size}",
        "data": (start, True),
        "shape": tuple(shape),
        "strides": tuple(stride * size for stride in strides),
    }
    return np.asarray(types.SimpleNamespace(__array_interface__=interface))
