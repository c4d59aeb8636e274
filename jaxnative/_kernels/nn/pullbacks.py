"""Gives a layer's product a backward pass of its own, and keeps forward mode and ``vmap``."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jaxnative._core.settings import own_settings
from jaxnative._xla.storage import stored

Product: TypeAlias = Callable[[Array, Array], Array]
"""Linear in an input, and in a weight."""
Pullback: TypeAlias = Callable[[Array, Array, Array], tuple[Array, Array]]
"""From the result's gradient, the input and the weight, to the gradients of those two."""


def varying_alike(a: Array, b: Array) -> tuple[Array, Array]:
    """Under ``shard_map``, a product's explicit transpose needs both to vary over the same axes."""
    return a * jnp.ones_like(b, shape=()), b * jnp.ones_like(a, shape=())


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
            return stored({i: gradients[i] for i in live})

        # custom_vjp has no forward mode and linear_call no vmap, but a linear solve has both. The
        # system is a = live and b - push(a) = 0, and all of its right side must depend on live.
        zeros = jnp.broadcast_to(next(iter(live.values()))[:0].sum(), result.shape)
        _, pushed = lax.custom_linear_solve(
            lambda pair: (pair[0], pair[1] - push(plain, pair[0])),
            (live, zeros),
            solve=lambda _, pair: (pair[0], pair[1] + push(once, pair[0])),
            transpose_solve=lambda _, pair: (
                jax.tree.map(jnp.add, pair[0], pull(pair[1])),
                pair[1],
            ),
        )
        return result, pushed

    differentiable.defjvp(jvp, symbolic_zeros=True)

    def call(x: Array, weight: Array) -> Array:
        if not jnp.issubdtype(x.dtype, jnp.inexact):
            return product(x, weight)
        result: Array = differentiable(*varying_alike(x, weight))
        return result

    return call
