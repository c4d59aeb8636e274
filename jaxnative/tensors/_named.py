"""A tensor with a name for each dimension."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, Self, TypeAlias, final

from jax.typing import DTypeLike

from jaxnative._core.containers import Container
from jaxnative._core.dtypes import DType, canonical
from jaxnative._core.errors import named_errors
from jaxnative._core.pytrees import register
from jaxnative.tensors._arrays import as_array
from jaxnative.tensors._sparse import SparseTensor

Names: TypeAlias = tuple[str | None, ...]


@final
@register
class NamedTensor(Container):
    """A dense or sparse tensor whose dimensions some ops can find by name.

    The names are static. They are distinct identifiers, with None for a dimension that has none.

    >>> x = jaxnative.NamedTensor(jnp.array([[1.0, 3.0], [5.0, 5.0]]), ["batch", "time"])
    >>> ops.var(x, "time")
    NamedTensor(Array([2., 0.], dtype=float32), names=('batch',))
    """

    array: Any
    names: Names

    _arrays = ("array",)
    _static = ("names",)
    holds_structure: ClassVar[bool] = False
    advice: ClassVar[str] = "this argument takes no names, so pass its .array"

    def __init__(self, array: Any, names: Sequence[str | None]) -> None:
        with named_errors("NamedTensor"):
            array = array if isinstance(array, SparseTensor) else as_array("array", array)
            vars(self).update(array=array, names=_checked_names(names, array.shape))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.array.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> DType:
        dtype: DType = self.array.dtype
        return dtype

    def astype(self, dtype: DTypeLike) -> Self:
        """The same tensor with its values cast to ``dtype``."""
        return self._replace(array=self.array.astype(canonical(dtype)))

    def __repr__(self) -> str:
        return f"NamedTensor({self.array!r}, names={self.names})"


def _checked_names(names: Sequence[str | None], shape: tuple[int, ...]) -> Names:
    if not isinstance(names, list | tuple):
        raise TypeError(f"names must be a list or a tuple, got {names!r}")
    names = tuple(names)
    if len(names) != len(shape):
        raise ValueError(f"names must have an item for each size of shape {shape}, got {names}")
    for name in (name for name in names if name is not None):
        if not isinstance(name, str):
            raise TypeError(f"names must hold strings or None, got {name!r} in {names}")
        if not name.isidentifier():
            raise ValueError(f"names must be identifiers, got {name!r} in {names}")
        if names.count(name) > 1:
            raise ValueError(f"names must not repeat {name!r}, got {names}")
    return names
