"""One Adam step on one array, shaped so that XLA updates it in place with no scratch memory."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.dtypes import compute_dtype
from jaxnative._kernels.math.elementary import safe_sqrt
from jaxnative._kernels.optim import subnormals
from jaxnative._kernels.optim.scaling import Factors, times
from jaxnative._xla.opacity import never


class Variant(NamedTuple):
    """The choices that change the step's formula."""

    coupled_decay: bool
    """Whether ``decay`` times the parameter joins the gradient, or else is the new parameter."""
    short_memory: bool
    """Whether ``beta1`` may be 0.5 or less, where PyTorch interpolates from the gradient's end."""
    tiny_eps: bool
    """Whether ``eps`` may be too small to hide the loss of a subnormal second moment."""


class Coefficients(NamedTuple):
    """The scalars of a step that its parameters share."""

    grad_factors: Factors
    decay: Array
    one_minus_beta1: Array
    beta2: Array
    one_minus_beta2: Array
    eps: Array


class Slots(NamedTuple):
    """The arrays that a step rewrites. ``max_exp_avg_sq`` is None without AMSGrad."""

    param: Array
    exp_avg: Array
    exp_avg_sq: Array
    max_exp_avg_sq: Array | None


@functools.partial(jax.jit, static_argnames="variant")
def adam_step(
    slots: Slots,
    grad: Array,
    shared: Coefficients,
    step_size: Array,
    root_correction: Array,
    skip: Array | None,
    variant: Variant,
) -> Slots:
    """Returns the new slots, or the old ones if ``skip`` is true.

    ``step_size`` is ``lr / (1 - beta1**t)``, and ``root_correction`` is ``(1 - beta2**t)**-0.5``.
    """
    if jnp.iscomplexobj(slots.param):
        parts = (
            adam_step(
                jax.tree.map(part, slots),
                part(grad),
                shared,
                step_size,
                root_correction,
                skip,
                variant,
            )
            for part in (jnp.real, jnp.imag)
        )
        joined: Slots = jax.tree.map(lax.complex, *parts)
        return joined

    dtype = compute_dtype(slots.param.dtype)
    shared, step_size, root_correction, grad, wide = jax.tree.map(
        lambda x: x.astype(dtype), (shared, step_size, root_correction, grad, slots)
    )
    exact_moments = all(x is None or x.dtype == dtype for x in slots[1:])
    root = subnormals.root if variant.tiny_eps else safe_sqrt
    maximum = subnormals.maximum if variant.tiny_eps else jnp.maximum

    def store(old: Array, new: Array, keep: Array | None = skip) -> Array:
        if keep is None:
            return new.astype(old.dtype)
        if old.dtype == jnp.bfloat16:  # XLA selects these in float32, and would round them twice.
            return jnp.where(keep, old.astype(new.dtype), new).astype(old.dtype)
        return jnp.where(keep, old, new.astype(old.dtype))

    def step_param(mean: Array, square: Array, keep: Array | None = skip) -> Array:
        start = wide.param if variant.coupled_decay else wide.param * shared.decay
        denominator = root(square) * root_correction + shared.eps
        return store(slots.param, start - step_size * mean / denominator, keep)

    def moments_after(written: Array) -> tuple[Array, Array]:
        one = jnp.where(never(written), 2, 1).astype(dtype)
        return _advance_moments(jax.tree.map(lambda x: x * one, wide), grad * one, shared, variant)

    mean, square = _advance_moments(wide, grad, shared, variant)
    peak = slots.max_exp_avg_sq
    if exact_moments:
        mean, square = store(slots.exp_avg, mean), store(slots.exp_avg_sq, square)
        if peak is not None:
            peak = store(peak, maximum(peak, square))
        return Slots(step_param(mean, square if peak is None else peak), mean, square, peak)

    # The parameter must see the moments before they are rounded, or float16 underflows. XLA's CPU
    # back end writes one array a pass, and would keep float32 copies of them. It is far cheaper
    # to write the parameter first, and then to work out each moment again.
    square = square if peak is None else maximum(peak.astype(dtype), square)
    # Unless it ends in a select, the parameter's pass is split in two.
    param = step_param(mean, square, never(step_size) if skip is None else skip)
    if peak is not None:
        peak = store(peak, maximum(peak, moments_after(param)[1].astype(peak.dtype)))
    mean, square = moments_after(param if peak is None else peak)
    return Slots(param, store(slots.exp_avg, mean), store(slots.exp_avg_sq, square), peak)


def _advance_moments(
    slots: Slots, grad: Array, shared: Coefficients, variant: Variant
) -> tuple[Array, Array]:
    """Follows PyTorch's order of operations, which decides how half precision rounds."""
    grad = times(grad, shared.grad_factors)
    if variant.coupled_decay:
        grad = grad + slots.param * shared.decay
    base, weight = slots.exp_avg, shared.one_minus_beta1
    if variant.short_memory:
        base, weight = (
            jnp.where(weight < 0.5, base, grad),
            jnp.where(weight < 0.5, weight, weight - 1),
        )
    exp_avg = base + weight * (grad - slots.exp_avg)
    old, decay, weight = slots.exp_avg_sq, shared.beta2, shared.one_minus_beta2
    if variant.tiny_eps:
        return exp_avg, subnormals.decay_and_add_square(old, decay, weight, grad)
    return exp_avg, weight * grad * grad + old * decay
