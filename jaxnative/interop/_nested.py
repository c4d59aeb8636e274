"""Takes nested tensors apart and puts them together. The caller copies their dense parts."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from jax import Array

from jaxnative.tensors._nested import NestedTensor, assemble, check_sizes
from jaxnative.tensors._packing import component_slice

if TYPE_CHECKING:
    import torch


def nested_from_torch(
    name: str, tensor: torch.Tensor, copy: Callable[[str, torch.Tensor], Array]
) -> NestedTensor:
    """Reads the strided or the jagged layout, into the least capacity that will do."""
    import torch

    # PyTorch's own to_padded_tensor refuses empty and 0-dim components.
    parts = [part.detach() for part in tensor.unbind()]
    sizes = torch.tensor([part.shape for part in parts], dtype=torch.int64, device="cpu")
    sizes = sizes.reshape(len(parts), tensor.dim() - 1)
    capacity = [max(column, default=0) for column in sizes.T.tolist()]
    values = torch.zeros(len(parts), *capacity, dtype=tensor.dtype, device=tensor.device)
    for index, part in enumerate(parts):
        values[component_slice(index, part.shape)] = part
    return assemble(copy(name, values), copy(name, sizes))


def nested_to_torch(
    name: str, tensor: NestedTensor, copy: Callable[[str, Array], torch.Tensor]
) -> torch.Tensor:
    """Gives the strided layout, which alone may be ragged in every dimension."""
    import torch

    values, sizes = copy(name, tensor.values), copy(name, tensor.sizes)
    check_sizes(tensor.sizes, tensor.values.shape, f"{name}.sizes")
    parts = [values[component_slice(*entry)] for entry in enumerate(sizes.tolist())]
    return torch.nested.nested_tensor(parts, dtype=values.dtype, device="cpu")
