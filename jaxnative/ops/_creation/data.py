"""Arrays from Python's numbers and lists, with PyTorch's choice of dtype."""

from __future__ import annotations

import functools
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.export import is_symbolic_dim
from jax.typing import DTypeLike

from jaxnative._core.arguments import narrow
from jaxnative._core.containers import refuse_container
from jaxnative._core.dtypes import DEFAULT_FLOAT, DType, Kind, canonical, kind_of
from jaxnative._core.op import op
from jaxnative._core.options import Device, Options, create_on, create_with, dtype_of, dtype_or
from jaxnative._core.promotion import promote_types, result_type
from jaxnative._core.settings import own_settings
from jaxnative._core.types import Tensor
from jaxnative.ops._creation.numbers import cast_on_host, default_dtype

_NUMBERS = (bool, int, float, complex)


@op(jit=False)
def as_tensor(data: Any, dtype: DTypeLike | None = None, device: Device | None = None) -> Array:
    """An array from a number, an array, or nested lists of either. Gradients pass through it.

    An array keeps its dtype, and Python's floats are float32 even with x64 on.

    >>> ops.as_tensor([[1, 2], [3, 4.5]])
    Array([[1. , 2. ],
           [3. , 4.5]], dtype=float32)
    """
    refuse_container("data", data)
    if isinstance(data, range):
        data = list(data)
    leaves = jax.tree.leaves(data, is_leaf=lambda node: not isinstance(node, list | tuple))
    one_of_each = {(type(x), getattr(x, "dtype", None)): x for x in leaves}.values()
    dtypes = list(map(_own_dtype, one_of_each))
    common = functools.reduce(promote_types, dtypes) if dtypes else DEFAULT_FLOAT
    target = dtype_or(common, dtype)
    if kind_of(common) == Kind.COMPLEX and kind_of(target) != Kind.COMPLEX:
        raise TypeError(f"dtype must be complex, as data is, got {target}")
    on_device = any(isinstance(x, jax.Array) or is_symbolic_dim(x) for x in one_of_each)
    with own_settings():
        values = _stacked(data, target) if on_device else _on_host(data, target, dtype is None)
        return create_on(device, lambda: jnp.asarray(values, target))


@op(jit=False)
def tensor(data: Any, *, dtype: DTypeLike | None = None, **options: Unpack[Options]) -> Array:
    """Like ``as_tensor``, but as in PyTorch no gradient reaches ``data``.

    >>> ops.tensor([1, 2]), ops.tensor(0.5)
    (Array([1, 2], dtype=int32), Array(0.5, dtype=float32))
    """
    return create_with(options, lambda: lax.stop_gradient(as_tensor(data, dtype)))


@op(jit=False)
def new_tensor(
    input: Tensor, data: Any, *, dtype: DTypeLike | None = None, **options: Unpack[Options]
) -> Array:
    """Like ``tensor``, by default in the dtype of ``input``.

    >>> ops.new_tensor(jnp.ones(5), [1, 2])
    Array([1., 2.], dtype=float32)
    """
    return tensor(data, dtype=dtype_or(dtype_of("input", input), dtype), **options)


def _own_dtype(leaf: Any) -> DType:
    if isinstance(leaf, jax.Array):
        return result_type(leaf)
    if isinstance(leaf, np.ndarray | np.generic):
        return canonical(leaf.dtype)
    if isinstance(leaf, _NUMBERS) or is_symbolic_dim(leaf):
        return default_dtype("data", leaf)
    raise TypeError(
        f"data must hold numbers or arrays of JAX or NumPy, got a {type(leaf).__name__}"
    )


def _on_host(data: Any, dtype: DType, is_inferred: bool) -> np.ndarray[Any, Any]:
    """A copy, since on CPU a JAX array may share the memory of a NumPy one."""
    if isinstance(data, np.ndarray):
        return (narrow("data", data) if is_inferred else data).astype(dtype)
    try:
        values = np.asarray(data)
    except ValueError:
        raise ValueError(f"data must be rectangular, got {data!r:.80}") from None
    return cast_on_host("data", values, dtype)


def _stacked(data: Any, dtype: DType) -> Array:
    if isinstance(data, jax.Array) or is_symbolic_dim(data):
        return jnp.asarray(data).astype(dtype)
    if not isinstance(data, list | tuple) or not data:
        return jnp.asarray(_on_host(data, dtype, False))
    items = [_stacked(item, dtype) for item in data]
    if len(shapes := {item.shape for item in items}) > 1:
        raise ValueError(f"data must be rectangular, got items of the shapes {shapes}")
    return jnp.stack(items)
