"""PyTorch's options for where and how a new tensor is stored."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias, TypedDict, TypeVar

import jax
import numpy as np
from jax import Array
from jax.export import is_symbolic_dim
from jax.typing import DTypeLike

from jaxnative._core.arguments import admit_static
from jaxnative._core.containers import refuse_container
from jaxnative._core.dims import size_list
from jaxnative._core.dtypes import DType, canonical, kind_of
from jaxnative._core.types import Dims, Tensor

T = TypeVar("T")

Device: TypeAlias = Any
"""A ``jax.Device``, or a platform's name with an optional index, such as ``"cuda:1"``."""

_MEMORY_FORMATS = ("preserve_format", "contiguous_format", "channels_last", "channels_last_3d")
_DENSE_LAYOUTS = ("strided", "_mkldnn", "mkldnn")


class Options(TypedDict, total=False):
    """What PyTorch's factories take beside ``dtype``. Only ``device`` has an effect."""

    layout: str | None
    device: Device | None
    pin_memory: bool | None
    requires_grad: bool
    memory_format: str | None


def create_with(options: Options, create: Callable[[], T]) -> T:
    """Checks ``options``, and returns ``create()`` on the device that they name."""
    for name in options.keys() - Options.__optional_keys__:
        raise TypeError(f"got an unexpected keyword argument {name!r}")
    check_storage(layout=options.get("layout"), memory_format=options.get("memory_format"))
    return create_on(options.get("device"), create)


def read_size(sizes: tuple[Dims, ...], size: Dims | None) -> tuple[int, ...]:
    """The shape that is given as several ints, as one sequence, or as ``size=``."""
    if bool(sizes) == (size is not None):
        raise TypeError(f"takes size once, by position or by name, got {sizes} and size={size}")
    return as_size(sizes[0] if len(sizes) == 1 else sizes or size)


def as_size(size: Any, name: str = "size") -> tuple[int, ...]:
    """``size_list``, for an argument that has not crossed the ``jit`` boundary."""
    return size_list(admit_static(name, size), name)


def as_length(length: Any, name: str) -> int:
    """Like ``as_size``, for exactly one int."""
    checked: int = admit_static(name, length)
    if type(checked) is not int and not is_symbolic_dim(checked):
        raise TypeError(f"{name} must be an int, got {length!r}")
    return size_list(checked, name)[0]


def check_storage(
    *, layout: str | None = None, memory_format: str | None = None, also: Iterable[str] = ()
) -> None:
    """Refuses an unknown name. A dense one has no effect, because XLA owns layouts.

    Args:
        also: Further layouts, which the caller serves.
    """
    layouts = (*_DENSE_LAYOUTS, *also)
    if layout is not None and layout not in layouts:
        raise ValueError(f"layout must be one of {layouts}, got {layout!r}")
    if memory_format is not None and memory_format not in _MEMORY_FORMATS:
        raise ValueError(f"memory_format must be one of {_MEMORY_FORMATS}, got {memory_format!r}")


def create_on(device: Device | None, create: Callable[[], T]) -> T:
    """Returns ``create()``, committed to ``device`` if there is one."""
    if device is None:
        return create()
    device = _find_device(device)
    with jax.default_device(device):
        placed: T = jax.device_put(create(), device)
    return placed


def _find_device(device: Device) -> Device:
    if isinstance(device, jax.Device):
        return device
    if not isinstance(device, str):
        raise TypeError(f"device must be a jax.Device or a platform's name, got {device!r}")
    platform, _, index = device.partition(":")
    try:
        return dict(enumerate(jax.local_devices(backend=platform)))[int(index or 0)]
    except (RuntimeError, KeyError, ValueError):
        raise ValueError(f"device must be one that JAX has, got {device!r}") from None


def dtype_or(default: DTypeLike, dtype: DTypeLike | None) -> DType:
    try:
        chosen = canonical(default if dtype is None else dtype)
        kind_of(chosen)
    except TypeError:
        raise TypeError(f"dtype must be a JAX dtype of numbers, got {dtype!r}") from None
    return chosen


def dtype_of(name: str, array: Tensor) -> DType:
    if not isinstance(array, Array | np.ndarray | np.generic | jax.ShapeDtypeStruct):
        refuse_container(name, array)
        raise TypeError(f"{name} must be an array, got {array!r}")
    return canonical(array.dtype)
