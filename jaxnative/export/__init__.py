"""PyTorch models as trainable JAX functions, from a live module or from a .pt2 file."""

from jaxnative.export._archive import load
from jaxnative.export._comparison import Comparison, compare
from jaxnative.export._model import Model
from jaxnative.export._registry import register
from jaxnative.export._tracing import from_torch

__all__ = ["Comparison", "Model", "compare", "from_torch", "load", "register"]
