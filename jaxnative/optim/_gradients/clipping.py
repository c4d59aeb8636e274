"""Clipping gradients to a joint norm, or element by element."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array

from jaxnative._core.compilation import compiled
from jaxnative._core.dtypes import Kind, check_kind
from jaxnative._core.errors import entry_point
from jaxnative._core.promotion import scalar_as
from jaxnative._core.step_checks import real_number
from jaxnative._core.types import Scalar, Static, Tree
from jaxnative._core.value_checks import require
from jaxnative._kernels.optim.scaling import Factors, keep_unfused, scale_leaf, tiny_of
from jaxnative.ops._pointwise.clamping import clamp
from jaxnative.ops._reductions.norms import split_order
from jaxnative.optim._gradients.norms import AxisName, Norm, euclidean_norm, norm_of_order
from jaxnative.optim._state.parameters import Parameters


def clip_factors(norm: Norm, max_norm: Scalar) -> Factors:
    """PyTorch's ``min(1, max_norm / (norm + 1e-6))``, which is NaN if the norm is.

    It comes as two factors, because their product may be too small for a float.
    """
    limit, tiny = scalar_as("max_norm", max_norm, norm.size.dtype), tiny_of(norm.size.dtype)
    is_extreme = jnp.isinf(norm.value) | (jnp.abs(limit) < norm.value * tiny)
    first = jnp.where(is_extreme, tiny, jnp.ones_like(norm.size))
    second = limit / (norm.size * (norm.unit * first) + 1e-6 * first)
    is_within = first * second > 1
    return keep_unfused(jnp.where(is_within, 1, first), jnp.where(is_within, 1, second))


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

    Finite gradients are clipped correctly at any magnitude, even if their norm overflows.

    Args:
        grads: A pytree of gradients.
        max_norm: The limit on the norm of all of them together.
        norm_type: The order of the norm, which may be ``math.inf``.
        error_if_nonfinite: Raise if the norm is NaN or infinite. Under a transform this is
            visible only to ``jaxnative.checks``.
        axis_name: Inside ``shard_map``, the mesh axes that the gradients are split over.

    Returns:
        The clipped gradients, and their norm before clipping, in float32 or wider.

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
    if special == 2:
        norm = euclidean_norm(grads, (), axis_name)
    else:
        norm = norm_of_order(grads, special, order, axis_name)
    if error_if_nonfinite:
        message = "grads have a norm of {norm} and cannot be clipped"
        require(jnp.isfinite(norm.value), message, norm=norm.value)
    factors = clip_factors(norm, max_norm)
    return [scale_leaf(grad, factors) for grad in grads], norm.value


@entry_point
def clip_grad_value(grads: Tree, clip_value: Scalar) -> Tree:
    """Clamps each element of ``grads`` to ``[-clip_value, clip_value]``. NaN is kept.

    Args:
        grads: A pytree of real gradients.
        clip_value: The largest magnitude that an element may have.

    Returns:
        The same tree, clamped.

    >>> optim.clip_grad_value({"w": jnp.array([-3.0, 0.5, 2.0])}, 1.0)
    {'w': Array([-1. ,  0.5,  1. ], dtype=float32)}
    """
    model = Parameters(grads, "grads")
    model.map(lambda grad: check_kind(Kind.FLOAT, grads=grad))
    return model.merge(_clamp_all(model.leaves, real_number("clip_value", clip_value)))


@compiled(name="clip_grad_value")
def _clamp_all(grads: Tree, clip_value: Scalar) -> list[Array]:
    limit = jnp.asarray(clip_value)
    return [clamp(grad, -limit.astype(grad.dtype), limit.astype(grad.dtype)) for grad in grads]
