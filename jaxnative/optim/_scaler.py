"""Dynamic loss scaling."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import GetAttrKey

from jaxnative._core.compilation import compiled
from jaxnative._core.dtypes import widen
from jaxnative._core.errors import entry_point, named_errors
from jaxnative._core.types import Scalar, Static, Tensor, Tree
from jaxnative._core.value_checks import is_traced
from jaxnative._kernels.math.elementary import safe_sqrt
from jaxnative._xla.arithmetic import nan_unless_finite
from jaxnative.ops._fused.adam_update import real_number
from jaxnative.ops._fused.amp import amp_update_scale, scale_leaf
from jaxnative.ops._pointwise.arithmetic import mul
from jaxnative.optim._adam import Adam
from jaxnative.optim._clipping import AxisName, clip_factor, norm_dtype, sum_over_shards
from jaxnative.optim._groups import LearningRate
from jaxnative.optim._state import AdamState, Parameters

_ARRAYS = ("loss_scale", "growth_tracker")
_SETTINGS = ("growth_factor", "backoff_factor", "growth_interval", "enabled")


class StepStats(NamedTuple):
    """What ``GradScaler.step`` learned of the gradients.

    Attributes:
        grad_norm: Their joint 2-norm, unscaled and before clipping. NaN after an overflow.
        found_inf: Whether the step was skipped because one was not finite.
    """

    grad_norm: Array
    found_inf: Array


@jax.tree_util.register_pytree_with_keys_class
class GradScaler:
    """``torch.amp.GradScaler`` as an immutable pytree. ``device`` has no effect.

    Its leaves are ``loss_scale``, a float32 scalar, and ``growth_tracker``, an int32 scalar.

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

    def __init__(
        self,
        device: str | None = None,
        init_scale: Scalar = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        with named_errors("GradScaler"):
            if not isinstance(device, str | None):
                raise TypeError(f"device comes first and must be a string, got {device!r}")
            if not growth_factor > 1:
                raise ValueError(f"growth_factor must be above 1, got {growth_factor}")
            if not 0 < backoff_factor < 1:
                raise ValueError(f"backoff_factor must be in (0, 1), got {backoff_factor}")
            if not isinstance(growth_interval, int) or growth_interval < 1:
                raise ValueError(f"growth_interval must be a positive int, got {growth_interval}")
            loss_scale = _as_scale("init_scale", init_scale)
        vars(self).update(
            loss_scale=loss_scale if enabled else jnp.ones((), jnp.float32),
            growth_tracker=jnp.zeros((), jnp.int32),
            growth_factor=float(growth_factor),
            backoff_factor=float(backoff_factor),
            growth_interval=growth_interval,
            enabled=bool(enabled),
        )

    def get_scale(self) -> Scalar:
        """The loss scale: a Python float, or under a transform a traced scalar."""
        return self.loss_scale if is_traced(self.loss_scale) else float(self.loss_scale)

    def scale(self, outputs: Tree) -> Tree:
        """Multiplies a loss, or a pytree of them, by the loss scale."""
        return jax.tree.map(lambda x: mul(x, self.loss_scale), outputs) if self.enabled else outputs

    @entry_point
    def unscale(self, grads: Tree, *, axis_name: AxisName | None = None) -> tuple[Tree, Array]:
        """Returns the gradients divided by the loss scale, and whether any was not finite.

        Inside ``shard_map``, ``axis_name`` names the mesh axes that they are split over.
        """
        if not self.enabled:
            return grads, jnp.zeros((), jnp.bool_)
        model = Parameters(grads, "grads")
        leaves, found_inf = _unscale(model.leaves, self.loss_scale, axis_name)
        return model.merge(leaves), found_inf

    @entry_point
    def update(self, found_inf: Tensor, new_scale: Scalar | None = None) -> GradScaler:
        """The scaler for the next step. ``new_scale`` sets the scale outright."""
        if not self.enabled:
            return self
        if new_scale is not None:
            return with_arrays(self, _as_scale("new_scale", new_scale), self.growth_tracker)
        factors = self.growth_factor, self.backoff_factor, self.growth_interval
        return with_arrays(
            self, *amp_update_scale(self.loss_scale, self.growth_tracker, found_inf, *factors)
        )

    @entry_point
    def step(
        self,
        optimizer: Adam,
        params: Tree,
        grads: Tree,
        state: AdamState,
        *,
        max_grad_norm: Scalar | None = None,
        lr: LearningRate | None = None,
        axis_name: AxisName | None = None,
    ) -> tuple[Tree, AdamState, GradScaler, StepStats]:
        """Unscales, clips, steps unless a gradient overflowed, and updates the scale.

        The scaled gradients are read once for the norm and the check, and once in the update.
        Returns the new parameters, state and scaler, and the step's statistics.
        """
        leaves = Parameters(grads, "grads").leaves
        norm, grad_scale = _measure(leaves, self.loss_scale, max_grad_norm, axis_name)
        found_inf = jnp.isnan(norm) & self.enabled
        params, state = optimizer.step(
            params, grads, state, found_inf=found_inf, grad_scale=grad_scale, lr=lr
        )
        return params, state, self.update(found_inf), StepStats(norm, found_inf)

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Array]], tuple[Any, ...]]:
        arrays = [(GetAttrKey(name), getattr(self, name)) for name in _ARRAYS]
        return arrays, tuple(getattr(self, name) for name in _SETTINGS)

    @classmethod
    def tree_unflatten(cls, settings: tuple[Any, ...], arrays: tuple[Any, ...]) -> GradScaler:
        scaler = object.__new__(cls)
        vars(scaler).update(zip((*_ARRAYS, *_SETTINGS), (*arrays, *settings), strict=True))
        return scaler

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"GradScaler is immutable, so {name} cannot be set")

    def __repr__(self) -> str:
        fields = (f"{name}={getattr(self, name)}" for name in (*_ARRAYS, *_SETTINGS))
        return f"GradScaler({', '.join(fields)})"


def with_arrays(scaler: GradScaler, loss_scale: Array, growth_tracker: Array) -> GradScaler:
    """A scaler with the settings of ``scaler`` and the given state."""
    return scaler.tree_unflatten(scaler.tree_flatten_with_keys()[1], (loss_scale, growth_tracker))


def _as_scale(name: str, value: Scalar) -> Array:
    number = real_number(name, value)
    if not is_traced(number) and not 0 < number <= float(jnp.finfo(jnp.float32).max):
        raise ValueError(f"{name} must be positive and finite in float32, got {number}")
    return jnp.asarray(number, jnp.float32)


def _real_parts(grad: Array) -> tuple[Array, ...]:
    return (grad.real, grad.imag) if jnp.iscomplexobj(grad) else (widen(grad),)


def _unscaled_squares(grad: Array, factor: Array) -> Scalar:
    """The sum of the squares of ``grad * factor``, or NaN unless ``grad`` is finite."""
    # Without the barrier, XLA shares the widened gradient and the broadcast factor with other
    # passes, and stores them to do so.
    grad, factor = lax.optimization_barrier((grad, factor))
    return sum(
        jnp.sum(jnp.square(part * factor.astype(part.dtype)) + nan_unless_finite(part))
        for part in _real_parts(grad)
    )


@compiled(name="unscale")
def _unscale(
    grads: Tree, scale: Tensor, axis_name: Static[AxisName | None]
) -> tuple[list[Array], Array]:
    dtype = norm_dtype(grads)
    probes = [jnp.sum(nan_unless_finite(part)) for grad in grads for part in _real_parts(grad)]
    factor = 1 / scale.astype(dtype)
    found_inf = jnp.isnan(sum_over_shards(probes, axis_name, dtype))
    return [scale_leaf(grad, factor) for grad in grads], found_inf


@compiled(name="step")
def _measure(
    grads: Tree, scale: Tensor, max_grad_norm: Scalar | None, axis_name: Static[AxisName | None]
) -> tuple[Array, Array]:
    """The unscaled norm, and the divisor that both unscales and clips.

    The norm is NaN just when a gradient is not finite. If it merely overflows, it is infinite.
    """
    dtype = norm_dtype(grads)
    scale = scale.astype(dtype)
    factor = 1 / scale
    squares = [_unscaled_squares(grad, factor) for grad in grads]
    norm = safe_sqrt(sum_over_shards(squares, axis_name, dtype))
    return norm, scale if max_grad_norm is None else scale / clip_factor(norm, max_grad_norm)
