"""The annotations from which ``op`` learns how to treat each parameter."""

from typing import Any, TypeAlias

from jax import Array

# The union with Any lets callers pass NumPy arrays and numbers, while a type checker still
# holds an op's body to the Array that it receives.
Tensor: TypeAlias = Array | Any
"""A JAX or NumPy array, or a number."""

Scalar: TypeAlias = Array | Any
"""A number or a 0-dim array. It is traced, so a new value does not recompile."""

Tree: TypeAlias = Any
"""A pytree of arrays."""

Dims: TypeAlias = int | tuple[int, ...] | list[int]
"""One int or several."""
