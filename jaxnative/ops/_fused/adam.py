"""ATen's fused Adam and AdamW, over pytrees."""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxnative._core.compilation import compiled
from jaxnative._core.dtypes import canonical, widen
from jaxnative._core.op import op
from jaxnative._core.promotion import one_element
from jaxnative._core.step_checks import check_leaf, real_number
from jaxnative._core.trees import Layout
from jaxnative._core.types import Scalar, Tensor, Tree
from jaxnative._core.value_checks import is_traced
from jaxnative._kernels.math.division import divide
from jaxnative._kernels.optim import moments
from jaxnative._kernels.optim.adam import ADAM
from jaxnative._kernels.optim.formula import Arrays, Coefficients, gradient_terms
from jaxnative._kernels.optim.scaling import reciprocal
from jaxnative._kernels.optim.stepping import update_leaves


class FusedAdam(NamedTuple):
    params: Tree
    grads: Tree
    exp_avgs: Tree
    exp_avg_sqs: Tree
    max_exp_avg_sqs: Tree


@op(jit=False)
def fused_adam(
    input: Tree,
    grads: Tree,
    exp_avgs: Tree,
    exp_avg_sqs: Tree,
    max_exp_avg_sqs: Tree,
    state_steps: Tree,
    *,
    lr: Scalar,
    beta1: Scalar,
    beta2: Scalar,
    weight_decay: Scalar,
    eps: Scalar,
    amsgrad: bool,
    maximize: bool,
    grad_scale: Tensor | None = None,
    found_inf: Tensor | None = None,
) -> FusedAdam:
    """One Adam step over matching pytrees. ``optim.Adam`` keeps the state for you.

    Args:
        max_exp_avg_sqs: Must be empty without ``amsgrad``.
        state_steps: Each leaf's step count, this step included, as a tree or as one 1-D array.
        grad_scale: Divides the gradients, which are returned so divided.
        found_inf: If exactly 1, everything is returned unchanged.

    >>> one, zero = [jnp.ones(1)], [jnp.zeros(1)]
    >>> rates = dict(lr=0.25, beta1=0.5, beta2=0.75, weight_decay=1.0, eps=0.0)
    >>> ops.fused_adam(one, one, zero, zero, [], [1], **rates, amsgrad=False, maximize=False).params
    [Array([0.75], dtype=float32)]
    """
    c = _coefficients(lr, beta1, beta2, weight_decay, eps, decoupled=False, maximize=maximize)
    trees = FusedAdam(input, grads, exp_avgs, exp_avg_sqs, max_exp_avg_sqs)
    return _fused(trees, state_steps, c, amsgrad, grad_scale, found_inf, _is_under_jit(input))


@op(jit=False)
def fused_adamw(
    input: Tree,
    grads: Tree,
    exp_avgs: Tree,
    exp_avg_sqs: Tree,
    max_exp_avg_sqs: Tree,
    state_steps: Tree,
    *,
    lr: Scalar,
    beta1: Scalar,
    beta2: Scalar,
    weight_decay: Scalar,
    eps: Scalar,
    amsgrad: bool,
    maximize: bool,
    grad_scale: Tensor | None = None,
    found_inf: Tensor | None = None,
) -> FusedAdam:
    """Like ``fused_adam``, but weight decay shrinks the parameters directly.

    >>> one, zero = [jnp.ones(1)], [jnp.zeros(1)]
    >>> rates = dict(lr=0.25, beta1=0.5, beta2=0.75, weight_decay=1.0, eps=0.0)
    >>> ops.fused_adamw(one, one, zero, zero, [], [1], **rates, amsgrad=False, maximize=False)[0]
    [Array([0.5], dtype=float32)]
    """
    c = _coefficients(lr, beta1, beta2, weight_decay, eps, decoupled=True, maximize=maximize)
    trees = FusedAdam(input, grads, exp_avgs, exp_avg_sqs, max_exp_avg_sqs)
    return _fused(trees, state_steps, c, amsgrad, grad_scale, found_inf, _is_under_jit(input))


def _is_under_jit(params: Tree) -> bool:
    return any(map(is_traced, jax.tree.leaves(params)))


def _coefficients(*numbers: Scalar, decoupled: bool, maximize: bool) -> Coefficients:
    names = "lr", "beta1", "beta2", "weight_decay", "eps"
    lr, beta1, beta2, weight_decay, eps = map(real_number, names, numbers)
    return Coefficients.of(
        gradient_terms(lr, weight_decay, decoupled=decoupled, maximize=maximize)
        | moments.mean_terms(beta1)
        | moments.square_terms(beta2, eps)
    )


@compiled(name="fused_adam")
def _fused(
    trees: Tree,
    state_steps: Tree,
    c: Tree,
    amsgrad: bool,
    grad_scale: Tensor | None,
    found_inf: Tensor | None,
    may_be_donated: bool,
) -> FusedAdam:
    layout = Layout("input", trees.params)
    if not amsgrad and (count := len(jax.tree.leaves(trees.max_exp_avg_sqs))):
        raise ValueError(f"max_exp_avg_sqs must be empty without amsgrad, got {count} leaves")
    grads, means, squares = (
        layout.match(name, getattr(trees, name)) for name in trees._fields[1:4]
    )
    peaks = (
        layout.match("max_exp_avg_sqs", trees.max_exp_avg_sqs) if amsgrad else [None] * len(grads)
    )

    def gather(param: Array, grad: Array, mean: Array, square: Array, peak: Array | None) -> Arrays:
        check_leaf(param, grads=grad, exp_avgs=mean, exp_avg_sqs=square, max_exp_avg_sqs=peak)
        if jnp.iscomplexobj(param):  # jax.grad and PyTorch give conjugate gradients.
            raise TypeError(
                f"the parameter must be real, got {param.dtype}; use optim.Adam(conjugate_grads=)"
            )
        leaf = {"param": param, "exp_avg": mean, "exp_avg_sq": square}
        return leaf if peak is None else leaf | {"max_exp_avg_sq": peak}

    leaves = layout.map(gather, grads, means, squares, peaks)
    skip = None if found_inf is None else one_element("found_inf", found_inf) == 1
    scale = (
        None
        if grad_scale is None
        else one_element("grad_scale", grad_scale).astype(canonical(float))
    )
    factors = () if scale is None else reciprocal(scale)
    steps = _step_vector(layout, state_steps)
    leaves, _ = update_leaves(
        ADAM, leaves, grads, steps, {}, c, factors, skip, may_be_donated=may_be_donated
    )
    if scale is not None:
        divisor = scale if skip is None else jnp.where(skip, 1, scale)
        grads = [divide(widen(g), divisor.astype(widen(g).dtype)).astype(g.dtype) for g in grads]
    names = "param", "exp_avg", "exp_avg_sq", "max_exp_avg_sq"
    params, *slots = ([leaf.get(name) for leaf in leaves] for name in names)
    result = FusedAdam(*map(layout.build, (params, grads, *slots)))
    return result if amsgrad else result._replace(max_exp_avg_sqs=trees.max_exp_avg_sqs)


def _step_vector(layout: Layout, state_steps: Tree) -> Array:
    if isinstance(state_steps, Array) and state_steps.shape == (len(layout.leaves),):
        return state_steps
    steps = layout.map(
        lambda _, step: one_element("state_steps", step).astype(canonical(float)),
        layout.match("state_steps", state_steps),
    )
    return jnp.array(steps)
