"""PyTorch models as trainable JAX functions, from a live module or from a .pt2 file."""

from jaxnative.export import runtime
from jaxnative.export._comparison import Comparison, compare
from jaxnative.export._convert import from_torch, load
from jaxnative.export._generate.conversion import generator
from jaxnative.export._generate.generator import Generator
from jaxnative.export._model import Model
from jaxnative.export.runtime._registry import register

__all__ = [
    "Comparison",
    "Generator",
    "Model",
    "compare",
    "from_torch",
    "generator",
    "load",
    "register",
    "runtime",
]
