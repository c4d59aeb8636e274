"""Products that sum over nothing: outer, Kronecker and cross."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.dims import broadcast_shape, check_shape, wrap_dim
from jaxnative._core.dtypes import Kind, check_kind, check_same_dtype, widen
from jaxnative._core.op import alias, op
from jaxnative._core.types import Tensor
from jaxnative._xla.storage import materialize
from jaxnative.ops._pointwise.arithmetic import mul


@op
def outer(input: Tensor, vec2: Tensor) -> Array:
    """The matrix of the products of each element of one vector with each of another.

    >>> ops.outer(jnp.array([1, 2]), jnp.array([10, 20]))
    Array([[10, 20],
           [20, 40]], dtype=int32)
    """
    check_shape(("n",), input=input, vec2=vec2)
    return mul(input[:, None], vec2)


ger = alias(outer, "ger")


@op
def kron(input: Tensor, other: Tensor) -> Array:
    """The Kronecker product: for each element of ``input``, a block of it times ``other``.

    >>> ops.kron(jnp.array([1, 10]), jnp.array([1, 2, 3]))
    Array([ 1,  2,  3, 10, 20, 30], dtype=int32)
    """
    rank = max(input.ndim, other.ndim)
    a, b = (lax.broadcast_to_rank(x, rank) for x in (input, other))
    blocks = mul(
        jnp.expand_dims(a, range(1, 2 * rank, 2)), jnp.expand_dims(b, range(0, 2 * rank, 2))
    )
    # In one loop with the reshape, XLA would divide to find each element.
    return materialize(blocks).reshape([m * n for m, n in zip(a.shape, b.shape, strict=True)])


@op
def linalg_cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Array:
    """The cross products of the 3-vectors along ``dim``. The other dimensions broadcast.

    >>> ops.linalg_cross(jnp.array([1, 0, 0]), jnp.array([0, 1, 0]))
    Array([0, 0, 1], dtype=int32)
    """
    check_kind(Kind.NUMERIC, input=input)
    check_same_dtype(input=input, other=other)
    shapes = f"input {input.shape} and other {other.shape}"
    if input.ndim != other.ndim:
        raise ValueError(f"{shapes} must have the same number of dimensions")
    axis = wrap_dim(dim, input.ndim)
    if not input.ndim or input.shape[axis] != 3 or other.shape[axis] != 3:
        raise ValueError(f"{shapes} must have size 3 along dim {dim}")
    broadcast_shape(input=input, other=other)
    return jnp.cross(widen(input), widen(other), axis=axis).astype(input.dtype)


@op
def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Array:
    """Like ``linalg_cross``, but ``dim`` defaults to the *first* dimension of size 3.

    >>> ops.cross(jnp.array([[1, 0, 0]]), jnp.array([[0, 1, 0]]))
    Array([[0, 0, 1]], dtype=int32)
    """
    if dim is None:
        if 3 not in input.shape:
            raise ValueError(f"input must have a dimension of size 3, got shape {input.shape}")
        dim = input.shape.index(3)
    return linalg_cross(input, other, dim=dim)
