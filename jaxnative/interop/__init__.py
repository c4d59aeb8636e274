"""Conversion to and from PyTorch. Only these functions import torch, and only when called."""

from jaxnative.interop._tensors import from_torch, to_torch

__all__ = ["from_torch", "to_torch"]
