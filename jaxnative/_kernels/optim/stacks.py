"""Steps small leaves of one shape as a stack, so that thousands of them compile quickly on CPU.

XLA's compile time grows with the number of operations, and with the square of the number in one
function. Each stack is a function of its own, in which a leaf adds only its copies in and out.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array

from jaxnative._kernels.optim.formula import Arrays, Coefficients, Formula
from jaxnative._kernels.optim.leaf import update_leaf
from jaxnative._xla.cutting import can_slice
from jaxnative._xla.storage import fence, out_of_line

HEIGHT = 32
"""Every stack has this many leaves, so that the stacks of one shape share their kernels."""
FEWEST_LEAVES = 256
"""With fewer leaves of a shape, compiling the copies takes longer than stacking saves."""
_LARGEST = 4096


def choose(formula: Formula, leaves: Sequence[Arrays], grads: Sequence[Array]) -> list[list[int]]:
    """The indices of the leaves in each stack."""
    if len(leaves) < FEWEST_LEAVES or not formula.elementwise:
        return []
    alike = collections.defaultdict(list)
    for index, (leaf, grad) in enumerate(zip(leaves, grads, strict=True)):
        if can_slice(grad) and grad.size <= _LARGEST:
            alike[*leaf, *map(jax.typeof, (grad, *leaf.values()))].append(index)
    return [
        group[start : start + HEIGHT]
        for group in alike.values()
        if len(group) >= FEWEST_LEAVES
        for start in range(0, len(group) - HEIGHT + 1, HEIGHT)
    ]


def update_stacked(
    formula: Formula,
    leaves: Sequence[Arrays],
    grads: Sequence[Array],
    indices: Array,
    c: Coefficients,
    own: Arrays,
    skip: Array | None,
) -> list[Arrays]:
    """The new ``leaves``. ``indices`` are their places in the vectors of ``own``."""
    picked = {name: vector[indices] for name, vector in own.items()}
    stepped: list[Arrays] = out_of_line(_update(formula, leaves, grads, c, picked, skip))
    return stepped


@functools.partial(jax.jit, static_argnames="formula")
def _update(
    formula: Formula,
    leaves: Sequence[Arrays],
    grads: Sequence[Array],
    c: Coefficients,
    own: Arrays,
    skip: Array | None,
) -> list[Arrays]:
    def update(leaf: Arrays, grad: Array, own: Arrays) -> Arrays:
        stepped: Arrays = update_leaf(formula, leaf, grad, c.including(**own), skip)
        return stepped

    stacked = jax.tree.map(lambda *arrays: jnp.stack(arrays), *leaves)
    # Without the fence, XLA would repeat the update in the copy of each leaf.
    new = fence(jax.vmap(update)(stacked, jnp.stack(grads), own))
    rows = zip(*map(jnp.unstack, new.values()), strict=True)
    return [dict(zip(new, row, strict=True)) for row in rows]
