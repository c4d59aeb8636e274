"""Gives a layer a backward pass of its own, and keeps forward mode and ``vmap``."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jaxnative._core.settings import own_settings
from jaxnative._xla.storage import materialize

A = TypeVar("A")
B = TypeVar("B")
Product: TypeAlias = Callable[[Array, Array], Array]
"""Linear in an input, and in a weight."""
Pullback: TypeAlias = Callable[[Array, Array, Array], tuple[Array, Array]]
"""From the result's gradient, the input and the weight, to the gradients of those two."""


def varying_alike(a: Array, b: Array) -> tuple[Array, Array]:
    """Under ``shard_map``, a product's explicit transpose needs both to vary over the same axes."""
    return a * jnp.ones_like(b, shape=()), b * jnp.ones_like(a, shape=())


def with_transpose(
    push: Callable[[A], B],
    plain: Callable[[A], B],
    *,
    pull: Callable[[B], A],
    tangents: A,
    at: Any,
    like: B,
) -> B:
    """The linear ``push(tangents)``, shaped as ``like``, whose transpose is ``pull``.

    ``plain`` is the same map in a form that JAX can transpose, for higher derivatives. ``at`` has
    the arrays that the map depends on.
    """
    add, subtract = (functools.partial(jax.tree.map, f) for f in (jnp.add, jnp.subtract))
    # JAX differentiates and transposes a solve only if all of its right side varies, or none. So
    # on both sides of it, each part is tied to all the others by a zero that XLA then removes.
    one = 1 + _zero_from(at)
    before = _zero_from(tangents) * one
    # custom_vjp has no forward mode and linear_call no vmap, but a linear solve has both. The
    # system is a = tangents and b - push(a) = 0.
    solution = lax.custom_linear_solve(
        lambda pair: (pair[0], subtract(pair[1], plain(pair[0]))),
        (
            jax.tree.map(lambda x: x + before, tangents),
            jax.tree.map(lambda x: jnp.broadcast_to(before, x.shape), like),
        ),
        solve=lambda _, pair: (pair[0], add(pair[1], push(pair[0]))),
        transpose_solve=lambda _, pair: (add(pair[0], pull(pair[1])), pair[1]),
    )
    after = _zero_from(solution) * one
    pushed: B = jax.tree.map(lambda x: x + after, solution[1])
    return pushed


def _zero_from(tree: Any) -> Array:
    """A sum of no elements of each array."""
    zeros: list[Array] = [x[:0].sum() for x in jax.tree.leaves(tree)]
    return functools.reduce(jnp.add, zeros)


def with_pullback(product: Product, plain: Product, pullback: Pullback) -> Product:
    """``product``, for which reverse mode calls ``pullback``.

    ``plain`` is the same product in a form that JAX can transpose, for higher derivatives.
    """
    once = jax.jit(product, inline=True)
    differentiable: Any = jax.custom_jvp(once)

    @own_settings()
    def jvp(operands: Sequence[Array], tangents: Sequence[Any]) -> tuple[Array, Array]:
        result = differentiable(*operands)
        live = {i: t for i, t in enumerate(tangents) if not isinstance(t, SymbolicZero)}

        def push(product: Product, live: dict[int, Array]) -> Array:
            pairs = ((t, operands[1]) if i == 0 else (operands[0], t) for i, t in live.items())
            return functools.reduce(jnp.add, (product(*pair) for pair in pairs))

        def pull(cotangent: Array) -> dict[int, Array]:
            gradients = pullback(cotangent, *operands)
            return materialize({i: gradients[i] for i in live})

        pushes = (functools.partial(push, each) for each in (once, plain))
        return result, with_transpose(*pushes, pull=pull, tangents=live, at=operands, like=result)

    differentiable.defjvp(jvp, symbolic_zeros=True)

    def call(x: Array, weight: Array) -> Array:
        if not jnp.issubdtype(x.dtype, jnp.inexact):
            return product(x, weight)
        result: Array = differentiable(*varying_alike(x, weight))
        return result

    return call
