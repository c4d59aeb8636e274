"""Ops that write one element for each element of an index."""

from __future__ import annotations

import functools

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.dims import wrap_dim
from jaxnative._core.dtypes import Kind, check_kind, check_same_dtype
from jaxnative._core.op import op
from jaxnative._core.promotion import may_be_number, scalar_as
from jaxnative._core.types import Tensor
from jaxnative._kernels.indexing.accumulation import accumulate
from jaxnative._kernels.indexing.places import slices_at
from jaxnative.ops._indexing.bounds import check_index, checked_write
from jaxnative.ops._indexing.reading import check_covers, elements_along
from jaxnative.ops._shape.repeating import broadcast_argument_like

_REDUCIBLE = {
    "sum": Kind.ANY,
    "prod": Kind.ANY,
    "mean": Kind.NUMERIC,
    "amax": Kind.ORDERED,
    "amin": Kind.ORDERED,
}
_OLDER_NAMES = {"add": "sum", "multiply": "prod", "max": "amax", "min": "amin"}


def reduction_named(reduce: str, choices: tuple[str, ...], input: Array) -> str:
    """The name under which ``accumulate`` knows one of an op's ``choices``."""
    if reduce not in choices:
        raise ValueError(f"reduce must be one of {choices}, got {reduce!r}")
    reduce = _OLDER_NAMES.get(reduce, reduce)
    check_kind(_REDUCIBLE[reduce], input=input)
    return reduce


def _scatter(
    input: Array, dim: int, index: Array, src: Array, reduce: str | None, include_self: bool = True
) -> Array:
    axis = wrap_dim(dim, input.ndim)
    if may_be_number(src):
        src = broadcast_argument_like("src", scalar_as("src", src, input.dtype), index)
    check_same_dtype(input=input, src=src)
    if index.size == 0:
        return input
    places, valid = elements_along(input, axis, index)
    check_covers("src", src, index)
    x, values = jnp.atleast_1d(input, src)
    values = lax.slice(values, [0] * values.ndim, places.shape)
    if reduce is None:
        return checked_write(valid, places.write, x, values).reshape(input.shape)
    combine = functools.partial(accumulate, reduce, places, include_self=include_self)
    return checked_write(valid, combine, x, values).reshape(input.shape)


@op(aliases={"value": "src"})
def scatter(
    input: Tensor, dim: int, index: Tensor, src: Tensor, *, reduce: str | None = None
) -> Array:
    """Writes each element of ``src`` at the position along ``dim`` that ``index`` gives it.

    For ``dim=1``, ``result[i, index[i, j]]`` is ``src[i, j]``. ``index`` is not negative and does
    not broadcast, but may be shorter than the others. Of repeated positions, any one may win.

    Args:
        src: An array, or a number to write everywhere.
        reduce: ``"add"`` or ``"multiply"``, to combine with what is there.

    >>> ops.scatter(jnp.zeros((2, 3)), 1, jnp.array([[2], [0]]), 1.0)
    Array([[0., 0., 1.],
           [1., 0., 0.]], dtype=float32)
    """
    if reduce is not None:
        reduce = reduction_named(reduce, ("add", "multiply"), input)
    return _scatter(input, dim, index, src, reduce)


@op
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Array:
    """Like ``scatter``, and adds to what is there.

    >>> ops.scatter_add(jnp.ones(3), 0, jnp.array([2, 2]), jnp.array([10.0, 20.0]))
    Array([ 1.,  1., 31.], dtype=float32)
    """
    return _scatter(input, dim, index, src, "sum")


@op
def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Array:
    """Like ``scatter``, and reduces all that goes to one place.

    Args:
        reduce: ``"sum"``, ``"prod"``, ``"mean"``, ``"amax"`` or ``"amin"``. The mean of integers
            is rounded down, and tied extremes share the gradient.
        include_self: Whether the element of ``input`` takes part. Where nothing goes, it stays.

    >>> index, src = jnp.array([0, 0]), jnp.array([1.0, 2.0])
    >>> ops.scatter_reduce(jnp.full(2, 9.0), 0, index, src, "mean", include_self=False)
    Array([1.5, 9. ], dtype=float32)
    """
    reduce = reduction_named(reduce, (*_REDUCIBLE, "max", "min"), input)
    return _scatter(input, dim, index, src, reduce, include_self)


@op
def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Array:
    """Writes ``source`` where ``take`` would read it, or with ``accumulate`` adds it there.

    >>> ops.put(jnp.zeros((2, 2)), jnp.array([1, -1]), jnp.array([7.0, 8.0]))
    Array([[0., 7.],
           [0., 8.]], dtype=float32)
    """
    check_same_dtype(input=input, source=source)
    if source.size != index.size:
        raise IndexError(f"source must have {index.size} elements, as index has, got {source.size}")
    positions, valid = check_index("index", index.ravel(), input.size, wrap=True)
    places = slices_at((input.size,), {0: positions})
    write = places.add if accumulate else places.write
    return checked_write(valid, write, input.ravel(), source.ravel()).reshape(input.shape)
