"""Padding. Sizes come in pairs, before and after, starting from the last axis."""

from __future__ import annotations

from jax import Array

from jaxnative._core.derivatives import replicating
from jaxnative._core.dims import int_list
from jaxnative._core.dtypes import Kind, check_kind
from jaxnative._core.op import op
from jaxnative._core.promotion import scalar_as
from jaxnative._core.types import Dims, Scalar, Tensor
from jaxnative._core.value_checks import require_or_mark
from jaxnative._kernels.nn.windows import Edges, Extension, Sizes, extended, padded
from jaxnative._xla.cutting import known_at_least
from jaxnative.ops._nn.spatial import any_below, channels_of, check_filled

_NUMPY_MODES: dict[str, Extension] = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def _edges(input: Array, pad: Dims) -> Edges:
    """The pairs, in the order of the axes."""
    sizes = int_list(pad, "pad")
    if len(sizes) % 2 or len(sizes) > 2 * input.ndim:
        raise ValueError(
            f"pad must have two items for each of up to {input.ndim} dimensions, got {pad}"
        )
    return list(zip(sizes[-2::-2], sizes[::-2], strict=True))


def _split(edges: Edges) -> tuple[Edges, Edges]:
    """What ``edges`` crop, and what they add."""
    crops = [(a * known_at_least(-a, 1), b * known_at_least(-b, 1)) for a, b in edges]
    return crops, [(a - c, b - d) for (a, b), (c, d) in zip(edges, crops, strict=True)]


def _checked_size(input: Array, edges: Edges, least: int) -> Sizes:
    spatial = input.shape[input.ndim - len(edges) :]
    size = tuple(n + sum(edge) for n, edge in zip(spatial, edges, strict=True))
    if any_below(least, size):
        raise ValueError(f"the padding crops axes of size {spatial} to {size}")
    return size


def _pad_from_input(input: Array, edges: Edges, mode: str) -> Array:
    """Pads with the input's own elements."""
    rank, (crops, additions) = len(edges), _split(edges)
    if mode == "circular":  # Only this mode crops before it pads.
        channels_of(input, rank)
        _checked_size(input, crops, 0)
        input, crops = padded(input, crops), []
    else:
        check_kind(Kind.NUMERIC, input=input)
        check_filled(input, rank)
        _checked_size(input, edges, 1)
    spatial = input.shape[-rank:]
    room = tuple(n - side for n, edge in zip(spatial, additions, strict=True) for side in edge)
    if mode != "replicate" and any_below(int(mode == "reflect"), room):
        bound = "less than" if mode == "reflect" else "at most"
        raise ValueError(f"{mode} padding must be {bound} the sizes {spatial}, got {additions}")
    return replicating(lambda x: padded(extended(x, additions, _NUMPY_MODES[mode]), crops), input)


def _in_rank(rank: int, input: Array, padding: Dims, mode: str) -> Array:
    return _pad_from_input(input, _edges(input, int_list(padding, "padding", 2 * rank)), mode)


@op
def pad(input: Tensor, pad: Dims, mode: str = "constant", value: Scalar | None = None) -> Array:
    """Extends the last axes of ``input``.

    Args:
        pad: How much to add before and after the last axis, then the one before it, and so on.
            A negative size crops.
        mode: ``"constant"`` adds ``value``, or 0. ``"reflect"`` mirrors about the outermost
            element, ``"replicate"`` repeats it, and ``"circular"`` wraps around. These three pad
            up to three axes, and leave just the first one or two as they are.

    >>> F.pad(jnp.array([[1, 2, 3]]), (2, 1), "reflect")
    Array([[3, 2, 1, 2, 3, 2]], dtype=int32)
    """
    if mode == "constant":
        return constant_pad_nd(input, pad, 0 if value is None else value)
    if mode not in _NUMPY_MODES:
        raise ValueError(f"mode must be one of {('constant', *_NUMPY_MODES)}, got {mode!r}")
    if value is not None:
        require_or_mark(value == 0, f"mode {mode!r} takes no value, got {{value}}", value=value)
    edges = _edges(input, pad)
    if not 1 <= len(edges) <= 3:
        raise ValueError(f"pad must have 2, 4 or 6 items in mode {mode!r}, got {pad}")
    return _pad_from_input(input, edges, mode)


@op
def constant_pad_nd(input: Tensor, pad: Dims, value: Scalar = 0) -> Array:
    """``pad`` with ``value``.

    >>> ops.constant_pad_nd(jnp.array([1, 2, 3]), (-1, 2), 9)
    Array([2, 3, 9, 9], dtype=int32)
    """
    edges = _edges(input, pad)
    _checked_size(input, _split(edges)[0], 0)
    return padded(input, edges, scalar_as("value", value, input.dtype))


@op
def reflection_pad1d(input: Tensor, padding: Dims) -> Array:
    """``pad`` in mode ``"reflect"``, for ``[N, C, L]`` or ``[C, L]``.

    >>> ops.reflection_pad1d(jnp.array([[1, 2, 3]]), (1, 1))
    Array([[2, 1, 2, 3, 2]], dtype=int32)
    """
    return _in_rank(1, input, padding, "reflect")


@op
def reflection_pad2d(input: Tensor, padding: Dims) -> Array:
    """``pad`` in mode ``"reflect"``, for ``[N, C, H, W]`` or ``[C, H, W]``.

    >>> ops.reflection_pad2d(jnp.array([[[1, 2, 3]]]), (1, 1, 0, 0))
    Array([[[2, 1, 2, 3, 2]]], dtype=int32)
    """
    return _in_rank(2, input, padding, "reflect")


@op
def reflection_pad3d(input: Tensor, padding: Dims) -> Array:
    """``pad`` in mode ``"reflect"``, for ``[N, C, D, H, W]`` or ``[C, D, H, W]``.

    >>> ops.reflection_pad3d(jnp.array([[[[1, 2, 3]]]]), (1, 1, 0, 0, 0, 0))
    Array([[[[2, 1, 2, 3, 2]]]], dtype=int32)
    """
    return _in_rank(3, input, padding, "reflect")


@op
def replication_pad1d(input: Tensor, padding: Dims) -> Array:
    """``pad`` in mode ``"replicate"``, for ``[N, C, L]`` or ``[C, L]``.

    >>> ops.replication_pad1d(jnp.array([[1, 2, 3]]), (1, 1))
    Array([[1, 1, 2, 3, 3]], dtype=int32)
    """
    return _in_rank(1, input, padding, "replicate")


@op
def replication_pad2d(input: Tensor, padding: Dims) -> Array:
    """``pad`` in mode ``"replicate"``, for ``[N, C, H, W]`` or ``[C, H, W]``.

    >>> ops.replication_pad2d(jnp.array([[[1, 2, 3]]]), (1, 1, 0, 0))
    Array([[[1, 1, 2, 3, 3]]], dtype=int32)
    """
    return _in_rank(2, input, padding, "replicate")


@op
def replication_pad3d(input: Tensor, padding: Dims) -> Array:
    """``pad`` in mode ``"replicate"``, for ``[N, C, D, H, W]`` or ``[C, D, H, W]``.

    >>> ops.replication_pad3d(jnp.array([[[[1, 2, 3]]]]), (1, 1, 0, 0, 0, 0))
    Array([[[[1, 1, 2, 3, 3]]]], dtype=int32)
    """
    return _in_rank(3, input, padding, "replicate")
