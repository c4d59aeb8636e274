"""Dynamic loss scaling."""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.compilation import compiled
from jaxnative._core.dtypes import DEFAULT_FLOAT
from jaxnative._core.errors import entry_point, named_errors
from jaxnative._core.pytrees import Frozen, register
from jaxnative._core.step_checks import real_number
from jaxnative._core.types import Scalar, Static, Tensor, Tree
from jaxnative._core.value_checks import is_traced
from jaxnative._kernels.optim.scaling import Factors, keep_unfused, reciprocal, scale_leaf, tiny_of
from jaxnative._xla.arithmetic import nan_unless_finite
from jaxnative._xla.host import to_host
from jaxnative.ops._fused.amp import amp_update_scale
from jaxnative.ops._pointwise.arithmetic import mul
from jaxnative.optim._base.optimizer import GradFactors, Optimizer, Rates
from jaxnative.optim._gradients.clipping import clip_factors
from jaxnative.optim._gradients.norms import (
    AxisName,
    Norm,
    euclidean_norm,
    norm_dtype,
    scaled_parts,
    sum_over_shards,
)
from jaxnative.optim._options.checks import number, whole
from jaxnative.optim._state.parameters import Parameters
from jaxnative.optim._state.slots import S


class StepStats(NamedTuple):
    """What ``GradScaler.step`` learned of the gradients.

    Attributes:
        grad_norm: Their joint 2-norm, unscaled and before clipping. NaN after an overflow.
        found_inf: Whether the step was skipped because one, once unscaled, was not finite.
    """

    grad_norm: Array
    found_inf: Array


@register
class GradScaler(Frozen):
    """``torch.amp.GradScaler`` as an immutable pytree. ``device`` has no effect.

    Its leaves are ``loss_scale``, a float32 scalar, and ``growth_tracker``, an int32 scalar.

    Args:
        init_scale: The first loss scale.
        growth_factor: What the scale is multiplied by after ``growth_interval`` finite steps.
        backoff_factor: What it is multiplied by after an overflow.
        growth_interval: How many steps in a row must be finite for it to grow.
        enabled: If False, nothing is scaled and no step is skipped. ``step`` can still clip.
        min_scale: The scale backs off no further than this, or than a lower ``init_scale``.

    >>> opt, scaler, params = optim.AdamW(), optim.GradScaler(), jnp.ones(2)
    >>> overflowed = jnp.array([jnp.inf, 1.0])
    >>> params, _, scaler, stats = scaler.step(opt, params, overflowed, opt.init(params))
    >>> params, scaler.get_scale(), bool(stats.found_inf)
    (Array([1., 1.], dtype=float32), 32768.0, True)
    """

    loss_scale: Array
    growth_tracker: Array
    growth_factor: float
    backoff_factor: float
    growth_interval: int
    enabled: bool
    min_scale: float = 2.0**-14  # The default for pickles from before this field existed.

    _arrays = ("loss_scale", "growth_tracker")
    _static = ("growth_factor", "backoff_factor", "growth_interval", "enabled", "min_scale")

    def __init__(
        self,
        device: str | None = None,
        init_scale: Scalar = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
        *,
        min_scale: float = min_scale,
    ) -> None:
        with named_errors("GradScaler"):
            if not isinstance(device, str | None):
                raise TypeError(f"device comes first and must be a string, got {device!r}")
            growth_factor = number(1, excluding=(1,))("growth_factor", growth_factor)
            backoff_factor = number(0, 1, excluding=(0, 1))("backoff_factor", backoff_factor)
            growth_interval = whole(1)("growth_interval", growth_interval)
            first, least = _as_scale("init_scale", init_scale), _as_scale("min_scale", min_scale)
            if is_traced(least):
                raise TypeError(f"min_scale must be known at trace time, got {min_scale}")
        self.__setstate__(
            {
                "loss_scale": jnp.asarray(first if enabled else 1, jnp.float32),
                "growth_tracker": jnp.zeros((), jnp.int32),
                "growth_factor": float(growth_factor),
                "backoff_factor": float(backoff_factor),
                "growth_interval": growth_interval,
                "enabled": bool(enabled),
                "min_scale": least if is_traced(first) else min(least, first),
            }
        )

    def get_scale(self) -> Scalar:
        """The loss scale: a Python float, or under a transform a traced scalar."""
        return self.loss_scale if is_traced(self.loss_scale) else float(to_host(self.loss_scale))

    def scale(self, outputs: Tree) -> Tree:
        """Multiplies a loss, or a pytree of them, by the loss scale.

        Args:
            outputs: What to differentiate, usually the loss.

        Returns:
            The same tree, scaled. A disabled scaler returns it unchanged.
        """
        return jax.tree.map(lambda x: mul(x, self.loss_scale), outputs) if self.enabled else outputs

    @entry_point
    def unscale(self, grads: Tree, *, axis_name: AxisName | None = None) -> tuple[Tree, Array]:
        """Divides the gradients by the loss scale, and checks them for overflow.

        Args:
            grads: A pytree with the gradients of a scaled loss.
            axis_name: Inside ``shard_map``, the mesh axes that the gradients are split over.

        Returns:
            The unscaled gradients, and a bool scalar that is True if any of them is not finite.
        """
        if not self.enabled:
            return grads, jnp.zeros((), jnp.bool_)
        model = Parameters(grads, "grads")
        leaves, found_inf = _unscale(model.leaves, self.loss_scale, axis_name)
        return model.merge(leaves), found_inf

    @entry_point
    def update(self, found_inf: Tensor, new_scale: Scalar | None = None) -> GradScaler:
        """Lowers the scale after an overflow, and raises it after enough finite steps.

        Args:
            found_inf: Whether this step's gradients overflowed, as ``unscale`` reports.
            new_scale: If given, the scale is set to this instead.

        Returns:
            The scaler for the next step.
        """
        if not self.enabled:
            return self
        if new_scale is not None:
            scale = jnp.asarray(_as_scale("new_scale", new_scale), jnp.float32)
            return self._replace(loss_scale=scale)
        rule = self.growth_factor, self.backoff_factor, self.growth_interval, self.min_scale
        scale, tracker = _update(self.loss_scale, self.growth_tracker, found_inf, *rule)
        return self._replace(loss_scale=scale, growth_tracker=tracker)

    @entry_point
    def step(
        self,
        optimizer: Optimizer[S],
        params: Tree,
        grads: Tree,
        state: S,
        *,
        max_grad_norm: Scalar | None = None,
        lr: Rates | None = None,
        axis_name: AxisName | None = None,
    ) -> tuple[Tree, S, GradScaler, StepStats]:
        """Unscales, clips, steps unless a gradient overflowed, and updates the scale.

        The scaled gradients are read once for the norm and the check, and once in the update.

        Args:
            optimizer: The optimizer that makes the step.
            params: The parameters as they are now.
            grads: The gradients of the scaled loss. Do not unscale them first.
            state: The optimizer's state.
            max_grad_norm: What to clip the joint 2-norm of the unscaled gradients to.
            lr: As in the optimizer's ``step``.
            axis_name: Inside ``shard_map``, the mesh axes that the gradients are split over.

        Returns:
            The new parameters, the new state, the scaler for the next step, and a ``StepStats``.
        """
        leaves = Parameters(grads, "grads").leaves
        stats, factors = _measure(leaves, self.loss_scale, max_grad_norm, self.enabled, axis_name)
        params, state = optimizer.step(
            params, grads, state, found_inf=stats.found_inf, grad_scale=GradFactors(factors), lr=lr
        )
        return params, state, self.update(stats.found_inf), stats


def _as_scale(name: str, value: Scalar) -> Scalar:
    scale, largest = real_number(name, value), float(jnp.finfo(jnp.float32).max)
    if not is_traced(scale) and not tiny_of(DEFAULT_FLOAT) <= scale <= largest:
        raise ValueError(f"{name} must be positive and finite in float32, got {scale}")
    return scale


@compiled(name="update")
def _update(
    scale: Tensor,
    tracker: Tensor,
    found_inf: Tensor,
    growth: Scalar,
    backoff: Scalar,
    interval: int,
    min_scale: Scalar,
) -> tuple[Array, Array]:
    interval = min(interval, jnp.iinfo(tracker.dtype).max)
    scale, tracker = amp_update_scale(scale, tracker, found_inf, growth, backoff, interval)
    return jnp.maximum(scale, min_scale), tracker


@compiled(name="unscale")
def _unscale(
    grads: Tree, scale: Tensor, axis_name: Static[AxisName | None]
) -> tuple[list[Array], Array]:
    dtype = norm_dtype(grads)
    factors = reciprocal(scale.astype(dtype))
    # Widening by half an ulp catches a value that is finite in float32, but would round to infinity
    # in bfloat16.
    probes = [
        jnp.sum(nan_unless_finite(part * (1 + float(jnp.finfo(grad.dtype).eps) / 2)))
        for grad in grads
        for part in scaled_parts(*lax.optimization_barrier((grad, factors)))
    ]
    found_inf = ~jnp.isfinite(sum_over_shards(probes, axis_name, dtype))
    return [scale_leaf(grad, factors) for grad in grads], found_inf


@compiled(name="step")
def _measure(
    grads: Tree,
    scale: Tensor,
    max_grad_norm: Scalar | None,
    enabled: bool,
    axis_name: Static[AxisName | None],
) -> tuple[StepStats, Factors]:
    """The step's statistics, and the factors that unscale and clip."""
    quarter, inverse = factors = reciprocal(scale.astype(norm_dtype(grads)))
    size, unit = euclidean_norm(grads, (inverse,), axis_name)
    is_finite = jnp.isfinite(size)
    norm = Norm(jnp.where(is_finite, size * quarter, jnp.nan), unit)
    if max_grad_norm is not None:
        # Unscaling and clipping are merged into two factors, since each factor costs the update one
        # multiplication per element.
        first, second = clip_factors(norm, max_grad_norm)
        vanishes = first * inverse < tiny_of(inverse.dtype)
        factors = keep_unfused(
            jnp.where(vanishes, first, first * inverse),
            jnp.where(vanishes, second * inverse, second) * quarter,
        )
    return StepStats(norm.value, ~is_finite & enabled), factors
