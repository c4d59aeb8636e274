"""Gives a function PyTorch's derivative, where JAX's own differs or does not exist."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jaxnative._core.dtypes import compute_dtype, widen
from jaxnative._core.settings import own_settings

Rule = Callable[..., Array]


def with_derivatives(function: Callable[..., Array], *rules: Rule | None) -> Callable[..., Array]:
    """Returns ``function`` with one rule for each of its array arguments.

    A rule is called as ``rule(tangent, result, *arguments)`` and is linear in ``tangent``. None
    stands for zero. The rule of an argument that is not being differentiated never runs, so its
    NaNs cannot spread.
    """
    differentiable: Any = jax.custom_jvp(function)

    @own_settings()
    def jvp(arguments: Sequence[Array], tangents: Sequence[Any]) -> tuple[Array, Array]:
        result = differentiable(*arguments)
        terms = [
            rule(tangent, result, *arguments)
            for rule, tangent in zip(rules, tangents, strict=True)
            if rule is not None and not isinstance(tangent, SymbolicZero)
        ]
        if not terms:
            return result, jnp.zeros_like(result)
        return result, jnp.broadcast_to(functools.reduce(operator.add, terms), result.shape)

    differentiable.defjvp(jvp, symbolic_zeros=True)

    def call(*arguments: Array) -> Array:
        inexact = any(jnp.issubdtype(x.dtype, jnp.inexact) for x in arguments)
        result: Array = (differentiable if inexact else function)(*arguments)
        return result

    return call


def replicating(copy: Callable[..., Array], x: Array, *indices: Array) -> Array:
    """Calls ``copy``, which repeats elements of ``x``. Their gradients add up in float32."""
    if compute_dtype(x.dtype) == x.dtype:
        return copy(x, *indices)

    def rule(tangent: Array, result: Array, x: Array, *indices: Array) -> Array:
        return copy(widen(tangent), *indices).astype(x.dtype)

    return with_derivatives(copy, rule, *[None] * len(indices))(x, *indices)
