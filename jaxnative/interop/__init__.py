"""Conversion to and from PyTorch. Only these functions import torch, and only when called."""

from jaxnative.interop._autograd import as_torch
from jaxnative.interop._optimizers import optimizer_from_torch, optimizer_to_torch
from jaxnative.interop._plateaus import plateau_from_torch
from jaxnative.interop._runs import Run, run_from_torch, run_to_torch
from jaxnative.interop._scalers import scaler_from_torch, scaler_to_torch
from jaxnative.interop._tensors import from_torch, to_torch

__all__ = [
    "Run",
    "as_torch",
    "from_torch",
    "optimizer_from_torch",
    "optimizer_to_torch",
    "plateau_from_torch",
    "run_from_torch",
    "run_to_torch",
    "scaler_from_torch",
    "scaler_to_torch",
    "to_torch",
]
