"""Takes sparse tensors apart and puts them together. The caller copies their dense parts."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
from jax import Array

from jaxnative._core.errors import BAD_INPUT, locate_error
from jaxnative._core.value_checks import is_traced
from jaxnative.tensors import SparseCOO, SparseCSC, SparseCSR
from jaxnative.tensors._sparse import SparseTensor, clear_padding, fit_capacity

if TYPE_CHECKING:
    import torch


def sparse_from_torch(
    name: str, tensor: torch.Tensor, copy: Callable[[str, torch.Tensor], Array]
) -> SparseTensor:
    import torch

    cls: Any
    tensor, options = tensor.detach(), {}
    if tensor.layout == torch.sparse_coo:
        cls, parts = SparseCOO, (tensor._indices(), tensor._values())
        options["is_coalesced"] = tensor.is_coalesced()
    elif tensor.layout in (torch.sparse_csr, torch.sparse_csc):
        cls = SparseCSR if tensor.layout == torch.sparse_csr else SparseCSC
        parts = tuple(getattr(tensor, part)() for part in cls._arrays)
    else:
        raise TypeError(f"{name} has the layout {tensor.layout}, which jaxnative lacks")
    arrays = [copy(name, part) for part in parts]
    try:
        result: SparseTensor = cls(*arrays, tuple(tensor.shape), **options)
    except BAD_INPUT as error:
        locate_error(error, f"at {name}")
        raise
    return result


def sparse_to_torch(
    name: str, tensor: SparseTensor, copy: Callable[[str, Array], torch.Tensor]
) -> torch.Tensor:
    import torch

    if any(map(is_traced, jax.tree.leaves(tensor))):
        raise TypeError(f"{name} must be concrete, got a traced {type(tensor).__name__}")
    x = fit_capacity(clear_padding(tensor), None)
    values = copy(name, x.values)
    if isinstance(x, SparseCOO):
        indices = copy(name, x.indices)
        return torch.sparse_coo_tensor(
            indices, values, x.shape, is_coalesced=x.is_coalesced, check_invariants=True
        )
    pointers, indices = (copy(name, vars(x)[part]) for part in x._arrays[:2])
    return torch.sparse_compressed_tensor(
        pointers, indices, values, x.shape, layout=getattr(torch, x.layout), check_invariants=True
    )
