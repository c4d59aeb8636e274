"""One step of many parameters that share their hyperparameters."""

from __future__ import annotations

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.dtypes import canonical
from jaxnative._kernels.optim.formula import Arrays, Coefficients, Formula
from jaxnative._kernels.optim.leaf import update_leaf
from jaxnative._kernels.optim.scaling import Factors
from jaxnative._xla.opacity import opaque_range


def update_leaves(
    formula: Formula,
    leaves: Sequence[Arrays],
    grads: Sequence[Array],
    steps: Array,
    scalars: Arrays,
    c: Coefficients,
    grad_factors: Factors,
    skip: Array | None,
) -> tuple[list[Arrays], Arrays]:
    """Returns the new leaves, and the new scalar slots as they are if the step is not skipped.

    ``steps`` holds each leaf's count, this step included, and each of ``scalars`` is like it.
    """
    dtype = canonical(float)
    c = jax.tree.map(lambda x: jnp.asarray(x, dtype), c)
    c = c.including(grad_factors=(*grad_factors, *c.grad_factors))
    count, wide = jax.tree.map(lambda x: x.astype(dtype), (steps, scalars))
    own = formula.per_parameter(c, count, **wide) if formula.per_parameter else {}
    scalars = {name: own.pop(name).astype(old.dtype) for name, old in scalars.items()}
    stepped = [
        update_leaf(formula, leaf, grad, c.including(**_pick(own, index)), skip)
        for leaf, grad, index in zip(leaves, grads, opaque_range(len(leaves), count), strict=True)
    ]
    return stepped, scalars


def _pick(vectors: Arrays, index: Array) -> Arrays:
    return {
        name: lax.dynamic_index_in_dim(vector, index, keepdims=False, allow_negative_indices=False)
        for name, vector in vectors.items()
    }
