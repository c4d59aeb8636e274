"""Ops that reorder the dimensions of an array."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array

from jaxnative._core.compilation import compiled
from jaxnative._core.dims import check_min_ndim, wrap_dim, wrap_dims
from jaxnative._core.op import alias, op
from jaxnative._core.types import Dims, Tensor
from jaxnative.ops._dimension_names import takes_names
from jaxnative.ops._shape.arguments import sizes_from_varargs


@op(changes_shape=True)
def t(input: Tensor) -> Array:
    """Transposes a matrix. An array of fewer dimensions stays as it is.

    >>> ops.t(jnp.zeros((2, 3))).shape
    (3, 2)
    """
    if input.ndim > 2:
        raise ValueError(f"input must have at most 2 dimensions, got shape {input.shape}")
    return jnp.transpose(input)


def _swapped(x: Array, **dims: int) -> Array:
    first, second = (wrap_dim(dim, x.ndim, name) for name, dim in dims.items())
    return x if first == second else jnp.swapaxes(x, first, second)


@takes_names
@op(changes_shape=True)
def transpose(input: Tensor, dim0: int, dim1: int) -> Array:
    """Swaps two dimensions.

    >>> ops.transpose(jnp.zeros((2, 3, 4)), 0, -1).shape
    (4, 3, 2)
    """
    return _swapped(input, dim0=dim0, dim1=dim1)


@op(changes_shape=True)
def swapaxes(input: Tensor, axis0: int, axis1: int) -> Array:
    """``transpose``, under NumPy's name.

    >>> ops.swapaxes(jnp.zeros((2, 3, 4)), 0, 1).shape
    (3, 2, 4)
    """
    return _swapped(input, axis0=axis0, axis1=axis1)


@op(jit=False)
def permute(input: Tensor, dims: Dims, *more: int) -> Array:
    """Reorders the dimensions: the result's dimension ``i`` is ``dims[i]`` of ``input``.

    >>> ops.permute(jnp.zeros((2, 3, 4)), 2, 0, 1).shape
    (4, 2, 3)
    """
    return _permute(input, sizes_from_varargs(dims, more))


@compiled(name="permute")
def _permute(input: Tensor, dims: Dims) -> Array:
    axes = wrap_dims(dims, input.ndim, "dims")
    if len(axes) != input.ndim:
        raise ValueError(f"dims must have {input.ndim} items, got {dims}")
    return jnp.transpose(input, axes)


@op
def movedim(input: Tensor, source: Dims, destination: Dims) -> Array:
    """Moves each dimension in ``source`` to its ``destination``. The others keep their order.

    >>> ops.movedim(jnp.zeros((2, 3, 4)), 0, -1).shape
    (3, 4, 2)
    """
    old = wrap_dims(source, input.ndim, "source")
    new = wrap_dims(destination, input.ndim, "destination")
    if len(old) != len(new):
        raise ValueError(f"source {source} and destination {destination} must be equally long")
    return jnp.moveaxis(input, old, new) if input.ndim else input


@op(aten=["numpy_T"])
def T(input: Tensor) -> Array:
    """Reverses the order of the dimensions.

    >>> ops.T(jnp.zeros((2, 3))).shape
    (3, 2)
    """
    return jnp.transpose(input)


@op
def mT(input: Tensor) -> Array:
    """Transposes each matrix in the last two dimensions.

    >>> ops.mT(jnp.zeros((2, 3, 4))).shape
    (2, 4, 3)
    """
    if input.ndim == 0:
        return input
    check_min_ndim(2, input)
    return jnp.matrix_transpose(input)


@op
def mH(input: Tensor) -> Array:
    """The conjugate transpose of each matrix in the last two dimensions.

    >>> ops.mH(jnp.array([[[1 + 2j], [3 + 4j]]]))
    Array([[[1.-2.j, 3.-4.j]]], dtype=complex64)
    """
    return jnp.conj(mT(input))


@op(aten=["matrix_H"])
def H(input: Tensor) -> Array:
    """The conjugate transpose of one matrix.

    >>> ops.H(jnp.array([[1 + 2j], [3 + 4j]]))
    Array([[1.-2.j, 3.-4.j]], dtype=complex64)
    """
    if input.ndim > 2:
        raise ValueError(f"input must be a matrix, got shape {input.shape}; use mH for a batch")
    return mH(input)


adjoint = alias(mH, "adjoint")
mkldnn_transpose = alias(transpose, "mkldnn_transpose")
moveaxis = alias(movedim, "moveaxis")
permute_copy = alias(permute, "permute_copy")
swapdims = alias(transpose, "swapdims")
t_copy = alias(t, "t_copy")
transpose_copy = alias(transpose, "transpose_copy")
