"""Contractions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.dims import broadcast_shape, check_shape, int_list, wrap_dim, wrap_dims
from jaxnative._core.dtypes import Kind, check_kind, check_same_dtype
from jaxnative._core.op import op
from jaxnative._core.types import Dims, Tensor, Tree
from jaxnative._kernels.linalg.contraction import contract
from jaxnative.ops._pointwise.arithmetic import mul


@op
def inner(input: Tensor, other: Tensor) -> Array:
    """Contracts the last dimensions of two arrays. If either is 0-dim, they are multiplied.

    >>> ops.inner(jnp.array([[1, 2], [3, 4]]), jnp.array([10, 1]))
    Array([12, 34], dtype=int32)
    """
    if input.ndim == 0 or other.ndim == 0:
        return mul(input, other)
    check_kind(Kind.NUMERIC, input=input)
    check_same_dtype(input=input, other=other)
    if input.shape[-1] != other.shape[-1]:
        raise ValueError(f"input {input.shape} and other {other.shape} must end in the same size")
    return tensordot(input, other, ([-1], [-1]))


@op
def tensordot(a: Tensor, b: Tensor, dims: int | Sequence[Dims] = 2) -> Array:
    """Contracts the last ``dims`` dimensions of ``a`` with the first of ``b``, or two listed sets.

    A contracted dimension of size 1 broadcasts.

    >>> ops.tensordot(jnp.ones((2, 3)), jnp.ones((4, 3)), ([1], [1])).shape
    (2, 4)
    """
    check_kind(Kind.NUMERIC, a=a, b=b)
    check_same_dtype(a=a, b=b)
    of_a, of_b = list(range(a.ndim)), list(range(a.ndim, a.ndim + b.ndim))
    for i, j in zip(*_contracted_axes(dims, a, b), strict=True):
        if a.shape[i] != b.shape[j] and 1 not in (a.shape[i], b.shape[j]):
            raise ValueError(f"dim {i} of a {a.shape} does not match dim {j} of b {b.shape}")
        of_b[j] = i
    return contract((a, b), (of_a, of_b), sorted({*of_a} ^ {*of_b}))


def _contracted_axes(dims: Any, a: Array, b: Array) -> tuple[tuple[int, ...], tuple[int, ...]]:
    if isinstance(dims, tuple) and len(dims) == 1:  # PyTorch takes an array of one element.
        [dims] = dims
    if type(dims) is int:
        if not 0 <= dims <= min(a.ndim, b.ndim):
            raise ValueError(f"dims must be in [0, {min(a.ndim, b.ndim)}], got {dims}")
        return tuple(range(a.ndim - dims, a.ndim)), tuple(range(dims))
    if not isinstance(dims, tuple) or len(dims) != 2:
        raise TypeError(f"dims must be an int or two sequences of ints, got {dims!r}")
    of_a, of_b = wrap_dims(dims[0], a.ndim, "dims[0]"), wrap_dims(dims[1], b.ndim, "dims[1]")
    if len(of_a) != len(of_b) or len(of_a) > min(a.ndim, b.ndim):
        raise ValueError(f"dims must pair dimensions of {a.shape} and {b.shape}, got {dims}")
    return of_a, of_b


@op
def trilinear(
    i1: Tensor,
    i2: Tensor,
    i3: Tensor,
    expand1: Dims,
    expand2: Dims,
    expand3: Dims,
    sumdim: Dims,
    unroll_dim: int = 1,
) -> Array:
    """Multiplies three arrays and sums over ``sumdim``, without forming the whole product.

    ``expandN`` lists where ``iN`` gets a dimension of size 1. ``unroll_dim`` has no effect.

    >>> x, weight = jnp.ones((8, 3)), jnp.ones((5, 3, 3))
    >>> ops.trilinear(x, weight, x, [1, 3], [0], [1, 2], [2, 3]).shape  # A bilinear layer.
    (8, 5)
    """
    operands = {"i1": i1, "i2": i2, "i3": i3}
    check_kind(Kind.NUMERIC, **operands)
    check_same_dtype(**operands)
    rank = i1.ndim + len(int_list(expand1, "expand1"))
    if not 0 <= unroll_dim < rank:
        raise IndexError(f"unroll_dim must be in [0, {rank - 1}], got {unroll_dim}")
    for index, expand in enumerate((expand1, expand2, expand3), start=1):
        x, axes = operands[f"i{index}"], wrap_dims(expand, rank, f"expand{index}")
        if x.ndim + len(axes) != rank:
            raise ValueError(f"expand{index} must bring {x.shape} to {rank} dims, got {expand}")
        operands[f"i{index}"] = jnp.expand_dims(x, axes)
    broadcast_shape(**operands)
    summed = wrap_dims(sumdim, rank, "sumdim")
    kept = [axis for axis in range(rank) if axis not in summed]
    return contract(list(operands.values()), [range(rank)] * 3, kept)


@op
def linalg_vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Array:
    """The sums of ``conj(x) * y`` along ``dim``, once they are broadcast.

    >>> linalg.vecdot(jnp.array([[1.0, 2.0], [3.0, 4.0]]), jnp.array([10.0, 1.0]))
    Array([12., 34.], dtype=float32)
    """
    check_kind(Kind.INEXACT, x=x)
    check_same_dtype(x=x, y=y)
    rank = len(broadcast_shape(x=x, y=y))
    summed = wrap_dim(dim, rank)
    operands = [lax.broadcast_to_rank(each, rank) for each in (x.conj(), y)]
    return contract(operands, [range(rank)] * 2, [i for i in range(rank) if i != summed])


@op
def linalg_multi_dot(tensors: Tree) -> Array:
    """The product of two or more matrices, in a cheap order. Those at the ends may be vectors.

    >>> linalg.multi_dot([jnp.ones((4, 2)), jnp.ones((2, 3)), jnp.ones(3)])
    Array([6., 6., 6., 6.], dtype=float32)
    """
    if not isinstance(tensors, list | tuple) or not all(isinstance(x, Array) for x in tensors):
        raise TypeError(f"tensors must be a sequence of arrays, got {tensors!r}")
    if (count := len(tensors)) < 2:
        raise ValueError(f"tensors must hold 2 or more arrays, got {count}")
    named = {f"tensors[{i}]": x for i, x in enumerate(tensors)}
    check_kind(Kind.NUMERIC, **named)
    check_same_dtype(**named)
    ends = {0: tensors[0], count: tensors[-1]}
    absent = {label for label, x in ends.items() if x.ndim == 1}
    labels = [[label for label in (i, i + 1) if label not in absent] for i in range(count)]
    sizes: dict[int, int] = {}
    for (name, x), own in zip(named.items(), labels, strict=True):
        check_shape([sizes.get(label, "n") for label in own], **{name: x})
        sizes.update(zip(own, x.shape, strict=True))
    return contract(tensors, labels, [label for label in ends if label not in absent])
