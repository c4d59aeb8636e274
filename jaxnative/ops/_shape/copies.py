"""Copies that keep each element where it is."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.dtypes import Kind, check_kind
from jaxnative._core.op import op
from jaxnative._core.options import check_storage
from jaxnative._core.types import Tensor


@op
def clone(input: Tensor, *, memory_format: str | None = None) -> Array:
    """A copy in a buffer of its own, which outlives the donation of ``input``.

    >>> ops.clone(jnp.array([1, 2]))
    Array([1, 2], dtype=int32)
    """
    check_storage(memory_format=memory_format)
    return jnp.copy(input)


@op
def contiguous(input: Tensor, memory_format: str = "contiguous_format") -> Array:
    """An array equal to ``input``. XLA owns layouts, so ``memory_format`` has no effect.

    >>> ops.contiguous(jnp.array([[1, 2]]).T).ravel()
    Array([1, 2], dtype=int32)
    """
    check_storage(memory_format=memory_format)
    return input


@op
def alias(input: Tensor) -> Array:
    """An array equal to ``input``.

    >>> ops.alias(jnp.array([1, 2]))
    Array([1, 2], dtype=int32)
    """
    return input


@op
def alias_copy(input: Tensor) -> Array:
    """A copy of ``input``.

    >>> ops.alias_copy(jnp.array([1, 2]))
    Array([1, 2], dtype=int32)
    """
    return jnp.copy(input)


@op
def detach(input: Tensor) -> Array:
    """An array equal to ``input``, through which no gradient flows.

    >>> jax.grad(lambda x: x * ops.detach(x))(jnp.float32(3))
    Array(3., dtype=float32)
    """
    return lax.stop_gradient(input)


@op
def detach_copy(input: Tensor) -> Array:
    """Like ``detach``, in a buffer of its own.

    >>> jax.grad(ops.detach_copy)(jnp.float32(3))
    Array(0., dtype=float32)
    """
    return jnp.copy(lax.stop_gradient(input))


@op
def fw_primal_copy(input: Tensor, level: int) -> Array:
    """A copy of ``input``. JAX's arrays carry no tangent to strip, so ``level`` has no effect.

    >>> ops.fw_primal_copy(jnp.ones(2), 0)
    Array([1., 1.], dtype=float32)
    """
    return jnp.copy(input)


@op
def make_dual_copy(primal: Tensor, tangent: Tensor, level: int) -> Array:
    """A copy of ``primal``. To push ``tangent`` through a function, use ``jax.jvp``.

    >>> ops.make_dual_copy(jnp.ones(2), jnp.zeros(2), 0)
    Array([1., 1.], dtype=float32)
    """
    return jnp.copy(primal)


@op
def conj_copy(input: Tensor) -> Array:
    """The conjugate of a complex array.

    >>> ops.conj_copy(jnp.array([1 + 2j]))
    Array([1.-2.j], dtype=complex64)
    """
    check_kind(Kind.COMPLEX, input=input)
    return jnp.conj(input)


@op
def neg_view_copy(input: Tensor) -> Array:
    """The negation of ``input``.

    >>> ops.neg_view_copy(jnp.array([1, -2]))
    Array([-1,  2], dtype=int32)
    """
    check_kind(Kind.NUMERIC, input=input)
    return jnp.negative(input)
