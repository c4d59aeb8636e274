"""Keeps a fast path away from ``vmap`` and differentiation, which would make it slow or fail."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
from jax.custom_batching import custom_vmap
from jax.custom_derivatives import SymbolicZero

R = TypeVar("R")


def unless_transformed(tuned: Callable[..., R], plain: Callable[..., R], *operands: Any) -> R:
    """``tuned(*operands)``, but ``plain(*operands)`` if that is batched or differentiated.

    The two must agree, and close over no traced value.
    """
    batchable = custom_vmap(tuned)
    differentiable: Any = jax.custom_jvp(lambda *operands: batchable(*operands))

    @batchable.def_vmap
    def batch(axis_size: int, batched: Sequence[Any], *operands: Any) -> tuple[R, Any]:
        axes = jax.tree.map(lambda is_batched: 0 if is_batched else None, tuple(batched))
        result = jax.vmap(plain, axes, axis_size=axis_size)(*operands)
        return result, jax.tree.map(lambda _: True, result)

    def jvp(primals: Any, tangents: Any) -> Any:
        leaves, treedef = jax.tree.flatten(primals)
        # Symbolic zeros are left out, since a real zero times an infinite derivative is NaN.
        moving = {
            index: tangent
            for index, tangent in enumerate(jax.tree.leaves(tangents))
            if not isinstance(tangent, SymbolicZero)
        }

        def along(given: dict[int, Any]) -> R:
            return plain(*jax.tree.unflatten(treedef, (dict(enumerate(leaves)) | given).values()))

        return jax.jvp(along, ({index: leaves[index] for index in moving},), (moving,))

    differentiable.defjvp(jvp, symbolic_zeros=True)
    result: R = differentiable(*operands)
    return result
