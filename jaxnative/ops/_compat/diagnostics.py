"""The ops with which PyTorch tests its own dispatcher, argument parser and autograd."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from jaxnative._core.containers import Container
from jaxnative._core.derivatives import with_derivatives
from jaxnative._core.dims import check_shape, int_list
from jaxnative._core.op import op
from jaxnative._core.promotion import scalar_as
from jaxnative._core.types import Dims, Scalar, Tensor
from jaxnative.ops._indexing.bounds import exceeds, read_slices
from jaxnative.tensors import NamedTensor
from jaxnative.tensors._compressed import Compressed


@op(jit=False)
def has_compatible_shallow_copy_type(input: Tensor, from_: Tensor) -> bool:
    """Whether two tensors are stored alike: both dense, COO, compressed (CSR or CSC) or nested.

    Dtypes, shapes and names do not count. The result is a Python bool, under a transform too.

    >>> ops.has_compatible_shallow_copy_type(jnp.zeros(2), jnp.arange(3))
    True
    """
    return _storage("input", input) is _storage("from_", from_)


def _storage(name: str, tensor: Any) -> type:
    if isinstance(tensor, NamedTensor):
        return _storage(name, tensor.array)
    if isinstance(tensor, Container):
        return Compressed if isinstance(tensor, Compressed) else type(tensor)
    if not isinstance(tensor, Array | np.ndarray | np.generic):
        raise TypeError(f"{name} must be a dense, sparse, nested or named tensor, got {tensor!r}")
    return Array


@op
def _foobar(input: Tensor, arg1: bool = True, arg2: bool = True, *, arg3: bool = True) -> Array:
    """An array equal to ``input``, whatever the flags are.

    >>> ops._foobar(jnp.array([1, 2]), False)
    Array([1, 2], dtype=int32)
    """
    return input


def _add(values: Array, dtype: DTypeLike, addends: Array) -> Array:
    check_shape(("length",), values=values)
    if values.dtype != dtype:
        raise TypeError(f"values must be {np.dtype(dtype)}, got {values.dtype}")
    if exceeds(values.size, addends.size):
        raise IndexError(f"addends must have at least {values.size} items, got {addends.size}")
    return values + read_slices("a position in values", addends, 0, jnp.arange(values.size))


@op
def _test_optional_intlist(values: Tensor, addends: Sequence[int] | None) -> Array:
    """``values[i] + addends[i]`` for an int32 vector, or ``values`` itself without addends.

    >>> ops._test_optional_intlist(jnp.array([1, 2], jnp.int32), [10, 20, 30])
    Array([11, 22], dtype=int32)
    """
    if addends is None:
        return values
    if not isinstance(addends, tuple):
        raise TypeError(f"addends must be a sequence of ints or None, got {addends!r}")
    # The sum wraps, so only the low bits of an addend count.
    low_bits = np.array([addend % 2**32 for addend in int_list(addends, "addends")], np.uint32)
    return _add(values, np.int32, jnp.asarray(low_bits.view(np.int32)))


@op
def _test_optional_filled_intlist(values: Tensor, addends: Dims | None) -> Array:
    """Like ``_test_optional_intlist``, where a bare int stands for two of it.

    >>> ops._test_optional_filled_intlist(jnp.array([1, 2], jnp.int32), 10)
    Array([11, 12], dtype=int32)
    """
    return _test_optional_intlist(values, [addends] * 2 if isinstance(addends, int) else addends)


@op
def _test_optional_floatlist(values: Tensor, addends: Sequence[Scalar] | None) -> Array:
    """``values[i] + addends[i]`` for a float32 vector, or ``values`` itself without addends.

    >>> ops._test_optional_floatlist(jnp.ones(2), [0.5, 2])
    Array([1.5, 3. ], dtype=float32)
    """
    if addends is None:
        return values
    vector = jnp.asarray(addends) if isinstance(addends, list | tuple | jax.Array) else None
    if vector is None or vector.ndim != 1:
        raise TypeError(f"addends must be a sequence of numbers or None, got {addends!r}")
    return _add(values, np.float32, scalar_as("addends", vector, np.dtype(np.float32)))


@op
def _test_warn_in_autograd(input: Tensor) -> Array:
    """A copy of ``input``. Unlike PyTorch's, its backward pass gives no warning.

    >>> ops._test_warn_in_autograd(jnp.ones(2))
    Array([1., 1.], dtype=float32)
    """
    return jnp.copy(input)


def _one_more_in_reverse(tangent: Array, result: Array, input: Array) -> Array:
    # Of JAX's ways to choose a transpose, only this one also works under jvp and vmap.
    passed: Array = lax.custom_linear_solve(
        lambda x: x, tangent, solve=lambda _, x: x, transpose_solve=lambda _, grad: grad + 1
    )
    return passed


@op
def _test_autograd_multiple_dispatch(input: Tensor) -> Array:
    """A copy whose gradient is, on purpose, ``grad + 1``. Forward mode passes tangents as they are.

    >>> jax.grad(ops._test_autograd_multiple_dispatch)(5.0)
    Array(2., dtype=float32...)
    """
    return with_derivatives(lambda x: jnp.copy(x), _one_more_in_reverse)(input)


@op
def _test_autograd_multiple_dispatch_view_copy(input: Tensor) -> Array:
    """A copy of ``input``, flattened to one dimension.

    >>> ops._test_autograd_multiple_dispatch_view_copy(jnp.ones((2, 1)))
    Array([1., 1.], dtype=float32)
    """
    return jnp.copy(input.ravel())
