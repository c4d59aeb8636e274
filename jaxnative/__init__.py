"""PyTorch's native operators as pure, jitted JAX functions, with fused Adam and AdamW."""

from jaxnative import bindings, interop, nn, ops, optim
from jaxnative._core.value_checks import checks
from jaxnative.tensors import NamedTensor, NestedTensor, SparseCOO, SparseCSC, SparseCSR

__all__ = [
    "NamedTensor",
    "NestedTensor",
    "SparseCOO",
    "SparseCSC",
    "SparseCSR",
    "bindings",
    "checks",
    "interop",
    "nn",
    "ops",
    "optim",
]
__version__ = "0.1.0"
