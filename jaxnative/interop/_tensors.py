"""Copies tensors between PyTorch and JAX, through host memory."""

from __future__ import annotations

import warnings
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxnative._core.arguments import narrow
from jaxnative._core.errors import entry_point
from jaxnative._core.types import Tree
from jaxnative._core.value_checks import is_traced
from jaxnative._xla.host import to_host
from jaxnative.interop._nested import nested_from_torch, nested_to_torch
from jaxnative.interop._sparse import sparse_from_torch, sparse_to_torch
from jaxnative.interop._trees import map_named
from jaxnative.tensors import NestedTensor
from jaxnative.tensors._sparse import SparseTensor

if TYPE_CHECKING:
    import torch


@entry_point
def from_torch(tensors: Tree) -> Tree:
    """Copies each tensor in a pytree to a JAX array or container. Other leaves pass through.

    Dicts keep their order, and any other mapping, such as a tokenizer's output, becomes a dict. A
    module or a generator is refused. Tied weights become separate arrays, with a warning.
    With x64 off, 64-bit tensors become 32-bit, and one whose values do not fit is refused.

    >>> import torch
    >>> interop.from_torch({"w": torch.ones(2, dtype=torch.bfloat16)})
    {'w': Array([1, 1], dtype=bfloat16)}
    """
    import torch

    keyed: list[tuple[str, torch.Tensor]] = []

    def convert(name: str, leaf: torch.Tensor) -> Any:
        if leaf.is_nested:
            return nested_from_torch(name, leaf, array_from_tensor)
        if leaf.layout != torch.strided:
            return sparse_from_torch(name, leaf, array_from_tensor)
        if "'" in name:  # Only what a string names may be loaded back by that name.
            keyed.append((name, leaf))
        return array_from_tensor(name, leaf)

    arrays = map_named(convert, torch.is_tensor, "tensors", tensors)
    warn_of_ties(keyed)
    return arrays


def warn_of_ties(tensors: list[tuple[str, torch.Tensor]]) -> None:
    """Names each pair of trainable tensors that are one in memory, transposed or not."""
    owners: dict[Hashable, str] = {}
    ties = []
    for name, tensor in tensors:
        if tensor.numel() and (tensor.is_floating_point() or tensor.is_complex()):
            extent = frozenset(zip(tensor.stride(), tensor.shape, strict=True))
            owner = owners.setdefault((tensor.device, tensor.data_ptr(), extent), name)
            if owner != name:
                ties.append(f"{owner} and {name} are tied")
    if ties:
        warnings.warn(
            f"from_torch: {'; '.join(ties)}. The copies train apart, and loaded back the last "
            "overwrites the first: keep one name for each tied weight",
            stacklevel=4,
        )


@entry_point
def to_torch(arrays: Tree) -> Tree:
    """Copies each array or container in a pytree to a CPU tensor. Other leaves pass through.

    Dicts keep their order, and any other mapping becomes a dict.

    >>> interop.to_torch([jnp.arange(3.0)])
    [tensor([0., 1., 2.])]
    """

    def convert(name: str, leaf: Any) -> Any:
        if isinstance(leaf, NestedTensor):
            return nested_to_torch(name, leaf, _to_tensor)
        if isinstance(leaf, SparseTensor):
            return sparse_to_torch(name, leaf, _to_tensor)
        return _to_tensor(name, leaf)

    kinds = np.ndarray, NestedTensor, SparseTensor, Array
    return map_named(convert, lambda leaf: isinstance(leaf, kinds), "arrays", arrays)


def array_from_tensor(name: str, tensor: torch.Tensor) -> Array:
    import torch

    dtype = getattr(jnp, str(tensor.dtype).removeprefix("torch."), None)
    if dtype is None:
        raise TypeError(f"{name} has dtype {tensor.dtype}, which JAX lacks")
    # JAX may adopt host memory without a copy, so it gets a buffer that nothing else holds.
    # The bytes go across untyped, because torch gives NumPy no bfloat16 or float8.
    copy = torch.empty(tensor.numel(), dtype=tensor.dtype, device="cpu")
    copy.view(tensor.shape).copy_(tensor.detach())
    host = copy.view(torch.uint8).numpy().view(dtype).reshape(tuple(tensor.shape))
    array: Array = jax.device_put(narrow(name, host))
    return array


def _to_tensor(name: str, array: Array | np.ndarray[Any, Any]) -> torch.Tensor:
    import torch

    if is_traced(array):
        raise TypeError(f"{name} must be a concrete array, got the traced value {array}")
    dtype = getattr(torch, str(array.dtype), None)
    if not isinstance(dtype, torch.dtype):
        raise TypeError(f"{name} has dtype {array.dtype}, which PyTorch lacks")
    tensor = torch.empty(array.size, dtype=dtype, device="cpu")
    tensor.view(torch.uint8).numpy().view(array.dtype).reshape(array.shape)[...] = to_host(array)
    return tensor.reshape(array.shape)
