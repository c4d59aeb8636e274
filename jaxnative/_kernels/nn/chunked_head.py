"""The total loss of a linear layer's logits, which are made a chunk of rows at a time.

Reverse mode would keep every chunk's logits, or make them again. But the total is one number, so
its gradient is found in the forward pass, by the three products that the plain form needs too. The
backward pass only scales it.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jaxnative._core.dtypes import DType, widen
from jaxnative._core.settings import own_settings
from jaxnative._kernels.linalg.products import accumulating
from jaxnative._kernels.nn.layers import product_in
from jaxnative._xla.dispatch import Kernel, Variant

Loss = Callable[[Array, Any, Any], Array]
"""Maps a chunk's logits, its targets and what all share to a number. It closes over no array."""

_CLASSES_PER_BAND = 1024


def total_loss(loss: Loss, x: Array, weight: Array, targets: Any, shared: Any, rows: int) -> Array:
    """Sums ``loss`` over chunks of up to ``rows`` rows of ``x @ weight.T``.

    ``targets`` is a pytree with a row for each of ``x``. Rows whose targets are zeros must add 0.
    """
    count = -(-len(x) // rows)

    def chunked(x: Array) -> Array:
        """A chunk takes every ``count``-th row, so that each device has a part of each chunk."""
        x = jnp.pad(x, [(0, -len(x) % count), *[(0, 0)] * (x.ndim - 1)])
        return x.reshape(-1, count, *x.shape[1:]).swapaxes(0, 1)

    own, own_structure = jax.tree.flatten(jax.tree.map(chunked, targets))
    common, common_structure = jax.tree.flatten(shared)

    def flat(logits: Array, own: Sequence[Array], common: Sequence[Array]) -> Array:
        return loss(
            logits, *map(jax.tree.unflatten, (own_structure, common_structure), (own, common))
        )

    # Under shard_map, a loop's state must vary over the same axes from the start.
    one = math.prod(jnp.ones_like(each, jnp.int8, shape=()) for each in (x, weight, *own, *common))
    x, weight, *common = (each * jnp.asarray(one, each.dtype) for each in (x, weight, *common))
    total: Array = _total(flat, chunked(x), weight, own, common)
    return total


def _logits(x: Array, weight: Array) -> Array:
    return accumulating(functools.partial(jnp.tensordot, axes=(1, 1)), x, weight)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _total(loss: Loss, x: Array, weight: Array, own: list[Array], common: list[Array]) -> Array:
    return jnp.sum(lax.map(lambda it: loss(_logits(it[0], weight), it[1], common), (x, own)))


def _moving(tangents: Sequence[Any]) -> dict[int, Array]:
    return {i: t for i, t in enumerate(tangents) if not isinstance(t, SymbolicZero)}


def _replaced(arrays: Sequence[Array], given: dict[int, Array]) -> list[Array]:
    return [given.get(index, x) for index, x in enumerate(arrays)]


@functools.partial(_total.defjvp, symbolic_zeros=True)
@own_settings()
def _total_jvp(loss: Loss, primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Array, Array]:
    """XLA drops the products for an operand that has no tangent."""
    xs, weight, owns, common = primals
    moving = [_moving(tangents[:2]), *map(_moving, tangents[2:])]

    def turn(sums: tuple[Array, dict[int, Array]], chunk: tuple[Array, list[Array]]) -> Any:
        x, own = chunk

        def partial(logits: Array, *given: dict[int, Array]) -> Array:
            return loss(logits, *map(_replaced, (own, common), given))

        given = {i: own[i] for i in moving[1]}, {i: common[i] for i in moving[2]}
        value, gradients = jax.value_and_grad(partial, (0, 1, 2))(_logits(x, weight), *given)
        by_logits, by_own, by_common = gradients
        by_x = product_in(x.dtype, jnp.matmul, by_logits, weight)
        by_weight = _add_product(sums[0], by_logits, x, dtype=x.dtype)
        return (by_weight, jax.tree.map(jnp.add, sums[1], by_common)), (value, by_x, by_own)

    zeros = jax.tree.map(
        lambda x: jnp.zeros_like(widen(x)), (weight, {i: common[i] for i in moving[2]})
    )
    (by_weight, by_common), (values, by_x, by_own) = lax.scan(turn, zeros, (xs, owns))
    gradients = [{i: (by_x, by_weight)[i] for i in moving[0]}, by_own, by_common]
    changes = jax.tree.map(lambda g, t: jnp.sum(widen(g) * widen(t)), gradients, moving)
    total = jnp.sum(values)
    return total, sum(jax.tree.leaves(changes), jnp.zeros_like(total))


def _at_once(total: Array, by_logits: Array, x: Array, dtype: DType) -> Array:
    return total + product_in(dtype, functools.partial(jnp.tensordot, axes=(0, 0)), by_logits, x)


def _in_bands(total: Array, by_logits: Array, x: Array, dtype: DType) -> Array:
    """On CPU a product cannot add to its result, and a whole one is as large as the weight."""
    count, rest = divmod(len(total), _CLASSES_PER_BAND)

    def add(start: Any, width: int, total: Array) -> Array:
        band = lax.dynamic_slice_in_dim(total, start, width)
        columns = lax.dynamic_slice_in_dim(by_logits, start, width, 1)
        return lax.dynamic_update_slice_in_dim(total, _at_once(band, columns, x, dtype), start, 0)

    total = lax.fori_loop(
        0,
        count,
        lambda index, total: add(index * _CLASSES_PER_BAND, _CLASSES_PER_BAND, total),
        total,
    )
    return add(len(total) - rest, rest, total) if rest else total


_add_product = Kernel(
    "head_weight_gradient",
    _at_once,
    cpu=Variant(
        _in_bands,
        {
            f"over {_CLASSES_PER_BAND} classes": lambda total, *_, **__: (
                len(total) > _CLASSES_PER_BAND
            )
        },
    ),
)
