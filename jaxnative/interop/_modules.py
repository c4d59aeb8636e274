"""Reads and overwrites a module's tensors, split into those that are trained and the rest."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxnative.interop._tensors import to_torch
from jaxnative.interop._ties import shared_pairs

if TYPE_CHECKING:
    import torch

Tensors: TypeAlias = "dict[str, torch.Tensor]"


def module_tensors(module: torch.nn.Module) -> tuple[Tensors, Tensors]:
    """The parameters that require a gradient, and then the frozen ones with the buffers.

    Each tensor comes once, under the first of its names.
    """
    named: Tensors = dict(module.named_parameters())
    params = {name: tensor for name, tensor in named.items() if tensor.requires_grad}
    frozen = {name: tensor for name, tensor in named.items() if not tensor.requires_grad}
    return params, frozen | dict(module.named_buffers())


def refuse_shared_memory(params: Tensors, buffers: Tensors) -> None:
    """Refuses a trained tensor whose updates show in another, since JAX's arrays are separate."""
    for first, second in shared_pairs(params | buffers):
        if first in params:
            raise ValueError(
                f"{first!r} and {second!r} share memory, but are two tensors, which would train "
                "apart; tie them by giving both modules one Parameter, or clone one"
            )


def dtypes_of(tensors: Tensors) -> dict[str, Any]:
    """JAX's names for the tensors' dtypes."""
    return {name: jnp.dtype(str(x.dtype).removeprefix("torch.")) for name, x in tensors.items()}


def check_fit(name: str, arrays: Any, tensors: Tensors) -> None:
    """Refuses what ``overwrite`` would fail on, or would broadcast."""
    if not isinstance(arrays, Mapping):
        raise TypeError(f"{name} must be a dict of arrays, got a {type(arrays).__name__}")
    if unmatched := arrays.keys() ^ tensors.keys():
        raise ValueError(f"only one of {name} and the module has {min(unmatched)!r}")
    for key, array in arrays.items():
        if not isinstance(array, Array | np.ndarray):
            raise TypeError(f"{name}[{key!r}] must be an array, got a {type(array).__name__}")
        if array.shape != (shape := tuple(tensors[key].shape)):
            raise ValueError(f"{name}[{key!r}] must have shape {shape}, got {array.shape}")


def overwrite(tensors: Tensors, arrays: Mapping[str, Array]) -> None:
    """Each tensor keeps its identity, dtype and device, and so its ties and its optimizer."""
    for name, tensor in tensors.items():
        value = to_torch(arrays[name]).to(tensor.device)
        if value.equal(tensor.to(value.dtype)):
            continue  # A float64 constant keeps the digits that JAX never had.
        if 0 in tensor.stride():  # An expanded tensor cannot be written to.
            tensor.data = tensor.detach().contiguous()
        tensor.detach().copy_(value)
