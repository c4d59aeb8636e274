"""Adam's formula, which the optimizers and the fused ops share."""

import jax.numpy as jnp
from jax import Array

from jaxnative._kernels.optim import moments
from jaxnative._kernels.optim.formula import Arrays, Coefficients, Formula, Leaf


def _update(x: Leaf, c: Coefficients) -> None:
    x["exp_avg"] = moments.mean(x["exp_avg"], x.grad, c)
    x["exp_avg_sq"] = moments.mean_square(x["exp_avg_sq"], x.grad, c)
    if "max_exp_avg_sq" in x:
        x["max_exp_avg_sq"] = moments.maximum(x["max_exp_avg_sq"], x["exp_avg_sq"], c)
    root = moments.root(x.get("max_exp_avg_sq", x["exp_avg_sq"]), c)
    x.descend(c.step_size * x["exp_avg"] / (root * c.root_correction + c.eps))


def _per_parameter(c: Coefficients, step: Array) -> Arrays:
    return {
        "step_size": c.lr / moments.mean_bias(step, c),
        "root_correction": 1 / jnp.sqrt(moments.square_bias(step, c)),
    }


ADAM = Formula(_update, _per_parameter)
