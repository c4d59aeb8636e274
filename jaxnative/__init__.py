"""PyTorch's native operators as pure, jitted JAX functions, with its optimizers and its models."""

import sys as _sys

from jaxnative import (
    bindings,
    export,
    fft,
    interop,
    kernels,
    linalg,
    nn,
    ops,
    optim,
    signal,
    special,
)
from jaxnative._core.missing import explain_missing_names as _explain_missing_names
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
    "export",
    "fft",
    "interop",
    "kernels",
    "linalg",
    "nn",
    "ops",
    "optim",
    "signal",
    "special",
]
__version__ = "0.2.0"

_explain_missing_names(_sys.modules[__name__], nn.functional, nn.init, signal.windows)
_explain_missing_names(fft, linalg, special)
