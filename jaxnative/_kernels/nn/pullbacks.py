"""Gives a layer a backward pass of its own, and keeps forward mode and ``vmap``."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jaxnative._core.settings import own_settings
from jaxnative._xla.linear_maps import with_transpose
from jaxnative._xla.storage import materialize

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
        moving = tuple(live)

        @own_settings()
        def push(product: Product, at: Sequence[Array], live: dict[int, Array]) -> Array:
            pairs = ((t, at[1]) if i == 0 else (at[0], t) for i, t in live.items())
            return functools.reduce(jnp.add, (product(*pair) for pair in pairs))

        @own_settings()
        def pull(at: Sequence[Array], cotangent: Array) -> dict[int, Array]:
            gradients = pullback(cotangent, *at)
            return materialize({i: gradients[i] for i in moving})

        pushes = (functools.partial(push, each) for each in (once, plain))
        return result, with_transpose(*pushes, pull=pull, at=operands, tangents=live, like=result)

    differentiable.defjvp(jvp, symbolic_zeros=True)

    def call(x: Array, weight: Array) -> Array:
        if not jnp.issubdtype(x.dtype, jnp.inexact):
            return product(x, weight)
        result: Array = differentiable(*varying_alike(x, weight))
        return result

    return call
