"""Copies tensors between PyTorch and JAX, through host memory."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import KeyPath, keystr

from jaxnative._core.arguments import narrow
from jaxnative._core.errors import entry_point
from jaxnative._core.types import Tree
from jaxnative._core.value_checks import is_traced

if TYPE_CHECKING:
    import torch


@entry_point
def from_torch(tensors: Tree) -> Tree:
    """Copies each tensor in a pytree to a JAX array. Other leaves pass through.

    With x64 off, 64-bit tensors become 32-bit, and one whose values do not fit is refused.

    >>> import torch
    >>> interop.from_torch({"w": torch.ones(2, dtype=torch.bfloat16)})
    {'w': Array([1, 1], dtype=bfloat16)}
    """
    import torch

    def convert(path: KeyPath[Any], leaf: Any) -> Any:
        return _to_array(f"tensors{keystr(path)}", leaf) if torch.is_tensor(leaf) else leaf

    return jax.tree.map_with_path(convert, tensors)


@entry_point
def to_torch(arrays: Tree) -> Tree:
    """Copies each JAX or NumPy array in a pytree to a CPU tensor. Other leaves pass through.

    >>> interop.to_torch([jnp.arange(3.0)])
    [tensor([0., 1., 2.])]
    """

    def convert(path: KeyPath[Any], leaf: Any) -> Any:
        is_array = isinstance(leaf, Array | np.ndarray)
        return _to_tensor(f"arrays{keystr(path)}", leaf) if is_array else leaf

    return jax.tree.map_with_path(convert, arrays)


def _to_array(name: str, tensor: torch.Tensor) -> Array:
    import torch

    if tensor.layout != torch.strided or tensor.is_nested:
        layout = "a nested tensor" if tensor.is_nested else tensor.layout
        raise TypeError(f"{name} must be a dense tensor, got {layout}")
    dtype = getattr(jnp, str(tensor.dtype).removeprefix("torch."), None)
    if dtype is None:
        raise TypeError(f"{name} has dtype {tensor.dtype}, which JAX lacks")
    # JAX may adopt host memory without a copy, so it gets a buffer that nothing else holds.
    # The bytes go across untyped, because torch gives NumPy no bfloat16 or float8.
    copy = torch.empty(tensor.numel(), dtype=tensor.dtype, device="cpu")
    copy.view(tensor.shape).copy_(tensor.detach())
    host = copy.view(torch.uint8).numpy().view(dtype).reshape(tuple(tensor.shape))
    return jnp.asarray(narrow(name, host))


def _to_tensor(name: str, array: Array | np.ndarray[Any, Any]) -> torch.Tensor:
    import torch

    if is_traced(array):
        raise TypeError(f"{name} must be a concrete array, got the traced value {array}")
    dtype = getattr(torch, str(array.dtype), None)
    if not isinstance(dtype, torch.dtype):
        raise TypeError(f"{name} has dtype {array.dtype}, which PyTorch lacks")
    tensor = torch.empty(array.size, dtype=dtype, device="cpu")
    tensor.view(torch.uint8).numpy().view(array.dtype).reshape(array.shape)[...] = array
    return tensor.reshape(array.shape)
