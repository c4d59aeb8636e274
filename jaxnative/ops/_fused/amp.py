"""The ops behind loss scaling."""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxnative._core.dtypes import Kind, canonical, check_kind, widen
from jaxnative._core.op import op
from jaxnative._core.promotion import one_element
from jaxnative._core.trees import Layout
from jaxnative._core.types import Scalar, Tensor, Tree
from jaxnative._kernels.optim.scaling import scale_leaf
from jaxnative._xla.arithmetic import nan_unless_finite


class Unscaled(NamedTuple):
    grads: Tree
    found_inf: Array


class UpdatedScale(NamedTuple):
    scale: Array
    growth_tracker: Array


@op
def amp_foreach_non_finite_check_and_unscale(
    input: Tree, found_inf: Tensor, inv_scale: Tensor
) -> Unscaled:
    """Multiplies each leaf by ``inv_scale``, and sets ``found_inf`` to 1 if any was not finite.

    The check is on the values before scaling, and never clears ``found_inf``. A subnormal
    ``inv_scale`` counts as 0. ``optim.GradScaler.unscale`` has neither limit.

    >>> ops.amp_foreach_non_finite_check_and_unscale([jnp.array([8.0, jnp.inf])], 0.0, 0.25)
    Unscaled(grads=[Array([ 2., inf], dtype=float32)], found_inf=Array(1., dtype=float32))
    """
    check_kind(Kind.FLOAT, found_inf=found_inf, inv_scale=inv_scale)
    one_element("found_inf", found_inf)
    factor = one_element("inv_scale", inv_scale)

    def unscale(grad: Array) -> Array:
        check_kind(Kind.FLOAT, input=grad)
        return scale_leaf(grad, (factor,))

    layout = Layout("input", input)
    grads = layout.build(layout.map(unscale))
    probes = (jnp.sum(nan_unless_finite(widen(x))).astype(jnp.float32) for x in layout.leaves)
    return Unscaled(grads, jnp.where(jnp.isnan(sum(probes)), 1, found_inf))


@op
def amp_update_scale(
    input: Tensor,
    growth_tracker: Tensor,
    found_inf: Tensor,
    scale_growth_factor: Scalar,
    scale_backoff_factor: Scalar,
    growth_interval: Scalar,
) -> UpdatedScale:
    """Shrinks the loss scale after an overflow, and grows it after a run of good steps.

    Args:
        input: The scale. Nothing keeps it from reaching 0, as ``optim.GradScaler`` does.
        growth_tracker: The number of good steps in the present run.
        growth_interval: The length of a run after which the scale grows, unless it would overflow.

    >>> ops.amp_update_scale(jnp.float32(8), jnp.int32(99), jnp.float32(0), 2.0, 0.5, 100)
    UpdatedScale(scale=Array(16., dtype=float32), growth_tracker=Array(0, dtype=int32))
    """
    check_kind(Kind.FLOAT, input=input)
    check_kind(Kind.INTEGER, growth_tracker=growth_tracker, growth_interval=growth_interval)
    scale = one_element("input", input).astype(canonical(float))
    streak = one_element("growth_tracker", growth_tracker) + 1
    overflowed = one_element("found_inf", found_inf) != 0
    due = streak == growth_interval
    grown = (scale * scale_growth_factor).astype(input.dtype)
    shrunk = (scale * scale_backoff_factor).astype(input.dtype)
    return UpdatedScale(
        jnp.where(overflowed, shrunk, jnp.where(due & jnp.isfinite(grown), grown, input)),
        jnp.where(overflowed | due, 0, streak).reshape(growth_tracker.shape),
    )
