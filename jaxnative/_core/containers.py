"""What ``_core`` knows of the tensors that are not plain arrays."""

import abc
from typing import Any, ClassVar, Self

import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxnative._core.pytrees import Frozen


class Container(Frozen, abc.ABC):
    """A tensor that is a pytree of arrays."""

    holds_structure: ClassVar[bool] = True
    """Whether some of its arrays are indices or sizes, which no op may treat as values."""

    advice: ClassVar[str] = "call its to_dense() first"
    """What an error tells someone who passes it where only an array will do."""

    @property
    @abc.abstractmethod
    def dtype(self) -> np.dtype[Any]:
        """The dtype of the values."""

    @abc.abstractmethod
    def astype(self, dtype: DTypeLike) -> Self:
        """The same tensor with its values cast to ``dtype``."""

    def _marked_unless(self, valid: Array) -> Self:
        """This tensor if the scalar ``valid`` holds, and else one that ops show to be invalid."""
        raise NotImplementedError(f"{type(self).__name__} holds structure, so it must define this")


def is_structured(node: Any) -> bool:
    """Whether an op over pytrees must take ``node`` whole, and not array by array."""
    return isinstance(node, Container) and node.holds_structure


def refuse_container(name: str, value: Any) -> None:
    """Refuses a container where only a plain array will do, and says how to get one."""
    if isinstance(value, Container):
        raise TypeError(f"{name} must be an array, got a {type(value).__name__}; {value.advice}")
