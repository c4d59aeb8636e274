"""Reductions over consecutive segments of one axis."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.dims import check_shape, wrap_dim
from jaxnative._core.dtypes import Kind, check_kind, check_same_dtype, widen
from jaxnative._core.op import op
from jaxnative._core.promotion import scalar_as
from jaxnative._core.types import Scalar, Tensor
from jaxnative._core.value_checks import require_or_mark
from jaxnative._kernels.reduce import segments
from jaxnative._kernels.reduce.running import running_count

_REDUCTIONS = ("sum", "mean", "prod", "max", "min", "amax", "amin")


@op
def segment_reduce(
    data: Tensor,
    reduce: str,
    *,
    lengths: Tensor | None = None,
    indices: Tensor | None = None,
    offsets: Tensor | None = None,
    axis: int = 0,
    unsafe: bool = False,
    initial: Scalar | None = None,
) -> Array:
    """Reduces each segment of ``axis`` to one element.

    Args:
        reduce: ``"sum"``, ``"mean"``, ``"prod"``, ``"max"`` or ``"amax"``, ``"min"`` or ``"amin"``.
        lengths: The segments' sizes, of shape ``(*data.shape[:axis], segments)``.
        indices: Refused, as in PyTorch.
        offsets: The segments' bounds, one more than there are segments. They win over ``lengths``.
        unsafe: Skips the checks on their values. Then a segment of negative size is empty, and
            each is cut off at the ends of the axis.
        initial: Joins every segment. Without it an empty segment has the reduction's identity,
            or NaN for a mean.

    >>> ops.segment_reduce(jnp.arange(5.0), "sum", lengths=jnp.array([2, 0, 3]))
    Array([1., 0., 9.], dtype=float32)
    """
    if indices is not None:
        raise ValueError("indices is not supported; pass lengths or offsets")
    reduce, axis, start = _options(data, reduce, axis, initial)
    bounds = _bounds(data, lengths, offsets, axis, checked=not unsafe)
    kernel = functools.partial(segments.reduce_segments, reduce, initial=start)
    result = _for_each(kernel, _as_rows(data, axis), bounds)
    if reduce == "mean" and initial is None:
        result = jnp.where(jnp.diff(bounds)[..., None] == 0, jnp.nan, result)
    return result.reshape(_result_shape(data, bounds, axis)).astype(data.dtype)


@op
def segment_reduce_backward(
    grad: Tensor,
    output: Tensor,
    data: Tensor,
    reduce: str,
    *,
    lengths: Tensor | None = None,
    offsets: Tensor | None = None,
    axis: int = 0,
    initial: Scalar | None = None,
) -> Array:
    """The gradient of ``segment_reduce`` by ``data``, given its ``output`` and that one's ``grad``.

    Ties for a maximum or minimum share the gradient, and an element in no segment gets 0.

    >>> data, output, lengths = jnp.array([3.0, 3.0, 1.0]), jnp.array([3.0]), jnp.array([3])
    >>> ops.segment_reduce_backward(jnp.ones(1), output, data, "max", lengths=lengths)
    Array([0.5, 0.5, 0. ], dtype=float32)
    """
    reduce, axis, start = _options(data, reduce, axis, initial)
    check_same_dtype(grad=grad, output=output, data=data)
    bounds = _bounds(data, lengths, offsets, axis, checked=False)
    check_shape(_result_shape(data, bounds, axis), grad=grad, output=output)

    def backward(grad: Array, output: Array, data: Array, bounds: Array) -> Array:
        slopes = segments.slopes(reduce, output, data, bounds, start)
        return segments.spread(grad, bounds, data.shape[0]) * slopes

    rows = functools.partial(_as_rows, axis=axis)
    result = _for_each(backward, rows(grad), rows(output), rows(data), bounds)
    return result.reshape(data.shape).astype(data.dtype)


def _options(data: Array, reduce: str, axis: int, initial: Scalar | None) -> tuple[str, int, Array]:
    check_kind(Kind.FLOAT, data=data)
    if reduce not in _REDUCTIONS:
        raise ValueError(f"reduce must be one of {_REDUCTIONS}, got {reduce!r}")
    if data.ndim == 0:
        raise ValueError("data must have at least 1 dimension, got shape ()")
    reduce = reduce.removeprefix("a")
    start = segments.identity(reduce) if initial is None else initial
    return reduce, wrap_dim(axis, data.ndim, "axis"), widen(scalar_as("initial", start, data.dtype))


def _bounds(
    data: Array, lengths: Array | None, offsets: Array | None, axis: int, checked: bool
) -> Array:
    """Sorted offsets that lie within the axis, one row for each index before it."""
    name, given = ("lengths", lengths) if offsets is None else ("offsets", offsets)
    if given is None:
        raise ValueError("lengths or offsets must be given")
    if given.dtype not in (jnp.int32, jnp.int64):
        raise TypeError(f"{name} must be int32 or int64, got {given.dtype}")
    leading, size = data.shape[:axis], data.shape[axis]
    if given.ndim != axis + 1 or given.shape[:-1] != leading:
        raise ValueError(f"{name} must have shape {leading} and one more dim, got {given.shape}")
    given = given.reshape(math.prod(leading), given.shape[-1])
    within = jnp.clip(given, 0, size)
    if checked:
        require_or_mark(
            given == within, f"{name} must be in [0, {size}], got {{value}}", value=given
        )
    if offsets is None:
        ends = running_count(jnp.pad(within, ((0, 0), (1, 0))), size, within.dtype)
        if checked:
            # The largest end is the total, unless the sum has wrapped around.
            total = jnp.max(ends, 1)
            require_or_mark(
                total == size, f"lengths must sum to {size}, got {{total}}", total=total
            )
        return jnp.clip(ends, 0, size)
    if given.shape[1] == 0:
        raise ValueError(f"offsets must have at least one bound, got shape {offsets.shape}")
    if checked:
        before, after = given[:, :-1], given[:, 1:]
        message = "offsets must not decrease, got {before} and then {after}"
        require_or_mark(before <= after, message, before=before, after=after)
    return lax.cummax(within, 1)


def _for_each(kernel: Callable[..., Array], *batches: Array) -> Array:
    # Even a batch of one would add an index to every gather and scatter.
    if batches[0].shape[0] == 1:
        return kernel(*(batch[0] for batch in batches))[None]
    return jax.vmap(kernel)(*batches)


def _as_rows(x: Array, axis: int) -> Array:
    shape = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    return widen(x).reshape(shape)


def _result_shape(data: Array, bounds: Array, axis: int) -> tuple[int, ...]:
    return (*data.shape[:axis], bounds.shape[1] - 1, *data.shape[axis + 1 :])
