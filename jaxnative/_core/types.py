"""The annotations from which a compiled function learns how to treat each parameter."""

import enum
from typing import Annotated, Any, TypeAlias, TypeVar

from jax import Array

T = TypeVar("T")


class Role(enum.Enum):
    """How an argument crosses the ``jit`` boundary. All but ``STATIC`` are traced."""

    TENSOR = enum.auto()
    SCALAR = enum.auto()
    TREE = enum.auto()
    STATIC = enum.auto()


# The union with Any lets callers pass NumPy arrays and numbers, while a type checker still
# holds an op's body to the Array that it receives.
Tensor: TypeAlias = Annotated[Array | Any, Role.TENSOR]
"""A JAX or NumPy array, or a number."""

Scalar: TypeAlias = Annotated[Array | Any, Role.SCALAR]
"""A number or a 0-dim array. It is traced, so a new value does not recompile."""

Tree: TypeAlias = Annotated[Any, Role.TREE]
"""A pytree of arrays."""

Static: TypeAlias = Annotated[T, Role.STATIC]
"""Any hashable value, each of which compiles a program of its own: ``Static[float]``."""

Dims: TypeAlias = int | tuple[int, ...] | list[int]
"""One int or several."""
