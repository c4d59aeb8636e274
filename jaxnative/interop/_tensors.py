"""Copies tensors between PyTorch and JAX, through host memory."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxnative._core.arguments import narrow
from jaxnative._core.errors import entry_point
from jaxnative._core.types import Tree
from jaxnative._core.value_checks import is_traced
from jaxnative._xla.host import to_host
from jaxnative.interop._caches import is_cache, plain_cache
from jaxnative.interop._nested import nested_from_torch, nested_to_torch
from jaxnative.interop._sparse import sparse_from_torch, sparse_to_torch
from jaxnative.interop._ties import is_same_weight, named_weights, shared_pairs
from jaxnative.interop._trees import LEFT_OUT, map_named
from jaxnative.optim._options.checks import one_of
from jaxnative.tensors import NestedTensor
from jaxnative.tensors._sparse import SparseTensor

if TYPE_CHECKING:
    import torch


@entry_point
def from_torch(tensors: Tree, *, tied: Literal["keep_first", "copy"] | None = None) -> Tree:
    """Copies each tensor in a pytree to a JAX array or container. Other leaves pass through.

    With x64 off, 64-bit tensors become 32-bit, and one whose values do not fit is refused.

    Args:
        tensors: A tensor, or a pytree or mapping of them. A module or a generator is refused.
        tied: What to do with weights that share memory, as in GPT-2's ``state_dict()``, which are
            otherwise refused. ``"keep_first"`` keeps each under its first name alone, so that it
            trains as one; load it back with ``strict=False``. ``"copy"`` makes separate arrays.

    Returns:
        The same tree, with arrays. Dicts keep their order, and any other mapping, such as a
        tokenizer's output, becomes a dict. So does a cache of ``transformers``.

    >>> import torch
    >>> interop.from_torch({"w": torch.ones(2, dtype=torch.bfloat16)})
    {'w': Array([1, 1], dtype=bfloat16)}
    """
    import torch

    one_of(None, "keep_first", "copy")("tied", tied)
    repeats = set() if tied == "copy" else _tied_duplicates(tensors, may_drop=tied is not None)

    def convert(name: str, leaf: torch.Tensor) -> Any:
        if name in repeats:
            return LEFT_OUT
        if leaf.is_nested:
            return nested_from_torch(name, leaf, array_from_tensor)
        if leaf.layout != torch.strided:
            return sparse_from_torch(name, leaf, array_from_tensor)
        return array_from_tensor(name, leaf)

    def convert_any(name: str, leaf: Any) -> Any:
        if is_cache(leaf):
            return map_named(convert, torch.is_tensor, name, plain_cache(leaf))
        return convert(name, leaf)

    return map_named(convert_any, lambda x: torch.is_tensor(x) or is_cache(x), "tensors", tensors)


def _tied_duplicates(tree: Tree, *, may_drop: bool) -> set[str]:
    """The names of weights that are tied to an earlier one. Raises unless ``may_drop``."""
    weights, repeats = dict(named_weights("tensors", tree)), set()
    for first, second in shared_pairs(weights):
        is_same = is_same_weight(weights[first], weights[second])
        if not (may_drop and is_same):
            ways = "tied='keep_first' to keep one name for the weight, or " * is_same
            raise ValueError(
                f"{first} and {second} are tied. Copies would train apart, and loaded back one "
                f"would overwrite the other; pass {ways}tied='copy' for separate arrays"
            )
        repeats.add(second)
    return repeats


@entry_point
def to_torch(arrays: Tree) -> Tree:
    """Copies each array or container in a pytree to a CPU tensor. Other leaves pass through.

    Args:
        arrays: A JAX or NumPy array, a sparse or nested tensor, or a pytree or mapping of them.

    Returns:
        The same tree, with tensors of the arrays' own dtypes. Dicts keep their order, and any
        other mapping becomes a dict.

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
