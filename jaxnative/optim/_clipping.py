"""The norm of all gradients together, and clipping to it."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.compilation import compiled
from jaxnative._core.dtypes import DEFAULT_FLOAT, DType, real_dtype, widen
from jaxnative._core.errors import entry_point
from jaxnative._core.promotion import scalar_as
from jaxnative._core.types import Scalar, Static, Tree
from jaxnative._core.value_checks import require
from jaxnative.ops._fused.amp import scale_leaf
from jaxnative.ops._reductions.norms import split_order, vector_norm
from jaxnative.optim._state import Parameters

AxisName = Hashable | tuple[Hashable, ...]


def norm_dtype(grads: Sequence[Array]) -> DType:
    """float32, or float64 if any gradient has that precision."""
    return max([DEFAULT_FLOAT, *(real_dtype(g.dtype) for g in grads)], key=lambda d: d.itemsize)


def split_axes(x: Array, axis_name: AxisName | None) -> tuple[Hashable, ...]:
    """Those of the named axes over which ``x`` is split, and not merely replicated."""
    if axis_name is None:
        return ()
    names = axis_name if isinstance(axis_name, tuple) else (axis_name,)
    varying = jax.typeof(x).manual_axis_type.varying

    def is_tracked(name: Hashable) -> bool:
        return name in jax.typeof(lax.axis_index(name)).manual_axis_type.varying

    return tuple(name for name in names if name in varying or not is_tracked(name))


def sum_over_shards(parts: Sequence[Array], axis_name: AxisName | None, dtype: DType) -> Array:
    """Adds one scalar for each leaf, across devices too. A replicated leaf counts once."""
    by_axes: dict[tuple[Hashable, ...], list[Array]] = {}
    for part in parts:
        by_axes.setdefault(split_axes(part, axis_name), []).append(part.astype(dtype))
    totals = (lax.psum(sum(alike), axes) for axes, alike in by_axes.items())
    return sum(totals, jnp.zeros((), dtype))


def clip_factor(norm: Array, max_norm: Scalar) -> Array:
    """What PyTorch multiplies the gradients by. It is NaN if the norm is."""
    factor = scalar_as("max_norm", max_norm, norm.dtype) / (norm + 1e-6)
    return jnp.where(factor > 1, 1, factor)


@entry_point
def clip_grad_norm(
    grads: Tree,
    max_norm: Scalar,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    *,
    axis_name: AxisName | None = None,
) -> tuple[Tree, Array]:
    """Scales ``grads`` down so that their joint norm is at most ``max_norm``.

    Returns the gradients and their norm before clipping, which is in float32 or wider.

    Args:
        error_if_nonfinite: Raise if the norm is NaN or infinite. Under a transform this is
            visible only to ``jaxnative.checks``.
        axis_name: Inside ``shard_map``, the mesh axes that the gradients are split over.

    >>> optim.clip_grad_norm([jnp.array([300.0, 400.0], jnp.float16)], 1.0)
    ([Array([0.6, 0.8], dtype=float16)], Array(500., dtype=float32))
    """
    model = Parameters(grads, "grads")
    special, order = split_order("norm_type", float(norm_type))
    leaves, norm = _clip(model.leaves, max_norm, special, order, error_if_nonfinite, axis_name)
    return model.merge(leaves), norm


@compiled(name="clip_grad_norm")
def _clip(
    grads: Tree,
    max_norm: Scalar,
    special: Static[float | None],
    order: Scalar | None,
    error_if_nonfinite: bool,
    axis_name: Static[AxisName | None],
) -> tuple[list[Array], Array]:
    dtype = norm_dtype(grads)

    def norm_of(x: Array) -> Array:
        return vector_norm(x, special, order, None, False, None).astype(dtype)

    def across_shards(local: Array) -> Array:
        for name in split_axes(local, axis_name):
            own = jnp.arange(lax.axis_size(name)) == lax.axis_index(name)
            shards = lax.psum(jnp.where(own, local, 0), name)
            local = jnp.sum(shards) if special == 0 else norm_of(shards)
        return local

    norms = [across_shards(norm_of(widen(grad))) for grad in grads if grad.size]
    norm = norm_of(jnp.stack(norms)) if norms else jnp.zeros((), dtype)
    if error_if_nonfinite:
        require(jnp.isfinite(norm), "grads have a norm of {norm} and cannot be clipped", norm=norm)
    factor = clip_factor(norm, max_norm)
    return [scale_leaf(grad, factor) for grad in grads], norm
