"""One step of many parameters that share their hyperparameters."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxnative._core.dtypes import canonical
from jaxnative._kernels.optim import one_pass, stacks
from jaxnative._kernels.optim.formula import Arrays, Coefficients, Formula
from jaxnative._kernels.optim.leaf import update_leaf
from jaxnative._kernels.optim.scaling import Factors
from jaxnative._xla import whole_loops
from jaxnative._xla.dispatch import Kernel, Variant
from jaxnative._xla.opacity import opaque_indices
from jaxnative._xla.transforms import unless_transformed


def update_leaves(
    formula: Formula,
    leaves: Sequence[Arrays],
    grads: Sequence[Array],
    steps: Array,
    scalars: Arrays,
    c: Coefficients,
    grad_factors: Factors,
    skip: Array | None,
    *,
    may_be_donated: bool,
) -> tuple[list[Arrays], Arrays]:
    """Returns the new leaves, and the new scalar slots as they are if the step is not skipped.

    ``steps`` holds each leaf's count, this step included, and each of ``scalars`` is like it.
    Leaves that are not donated gain nothing from a kernel that works in place.
    """
    dtype = canonical(float)
    c = jax.tree.map(lambda x: jnp.asarray(x, dtype), c)
    c = c.including(grad_factors=(*grad_factors, *c.grad_factors))
    count, wide = jax.tree.map(lambda x: x.astype(dtype), (steps, scalars))
    own = formula.per_parameter(c, count, **wide) if formula.per_parameter else {}
    scalars = {name: own.pop(name).astype(old.dtype) for name, old in scalars.items()}

    def arrays_of(members: list[int]) -> tuple[list[Arrays], list[Array]]:
        return [leaves[index] for index in members], [grads[index] for index in members]

    plain = functools.partial(_update_each, formula=formula)
    tuned = functools.partial(_update_large, formula=formula)
    large = one_pass.choose(formula, leaves, grads) if may_be_donated else []
    stepped: dict[int, Arrays] = {}
    for members in stacks.choose(formula, leaves, grads):
        arrays = *arrays_of(members), np.array(members, np.int32)
        stepped.update(
            zip(members, _update_stack(*arrays, c, own, skip, formula=formula), strict=True)
        )
    others = sorted(set(range(len(leaves))).difference(large, stepped))
    # The large leaves also get their step counts, so that XLA cannot merge their coefficients into
    # one buffer: kernels that share a buffer run one at a time.
    for members, update, vectors in ((large, tuned, {"step": count} | own), (others, plain, own)):
        if members:
            picked = *arrays_of(members), opaque_indices(members, count)
            stepped.update(zip(members, update(*picked, c, vectors, skip), strict=True))
    return [stepped[index] for index in range(len(leaves))], scalars


def _update_each(
    leaves: Sequence[Arrays],
    grads: Sequence[Array],
    indices: Sequence[Array],
    c: Coefficients,
    own: Arrays,
    skip: Array | None,
    formula: Formula,
) -> list[Arrays]:
    return [
        update_leaf(formula, leaf, grad, c.including(**_pick(own, index)), skip)
        for leaf, grad, index in zip(leaves, grads, indices, strict=True)
    ]


def _unless_transformed(
    update: Callable[..., list[Arrays]], *operands: Any, formula: Formula
) -> list[Arrays]:
    """Calls ``update``, but steps each leaf by itself under ``vmap`` or differentiation."""
    plain = functools.partial(_update_each, formula=formula)
    return unless_transformed(functools.partial(update, formula), plain, *operands)


_update_large = Kernel(
    "optimizer_step",
    _update_each,
    cpu=Variant(
        functools.partial(_unless_transformed, one_pass.update_in_one_pass),
        {"one CPU device, which compiles loops whole": lambda *_, **__: whole_loops.is_available()},
    ),
)


_update_small = Kernel(
    "stacked_optimizer_step",
    _update_each,
    cpu=Variant(functools.partial(_unless_transformed, stacks.update_stacked)),
)


@functools.partial(jax.jit, static_argnames="formula")
def _update_stack(*operands: Any, formula: Formula) -> list[Arrays]:
    """Jitted, so that the stacks of one shape are traced once."""
    return _update_small(*operands, formula=formula)


def _pick(vectors: Arrays, index: Array) -> Arrays:
    return {
        name: lax.dynamic_index_in_dim(vector, index, keepdims=False, allow_negative_indices=False)
        for name, vector in vectors.items()
    }
