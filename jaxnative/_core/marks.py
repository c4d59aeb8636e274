"""Marks: the values that stand for a result when bad input cannot raise, because it is traced.

A marked value must not pass for a right one, and neither must its gradient. ``jnp.where`` alone is
not enough, since it gives a gradient of 0 to what it replaces.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.containers import is_structured
from jaxnative._core.derivatives import with_derivatives
from jaxnative._core.dtypes import DType, Kind, kind_of
from jaxnative._core.types import Tree


def missing(dtype: DType) -> Any:
    """The mark of a dtype: NaN, True, or the integer farthest from 0, an invalid index."""
    if kind_of(dtype) == Kind.INTEGER:
        return jnp.iinfo(dtype).min or jnp.iinfo(dtype).max
    return True if kind_of(dtype) == Kind.BOOL else math.nan


def nan_tangent_unless(valid: Array, tangent: Array) -> Array:
    """Scales ``tangent`` by 1 or NaN. That is linear, and so reaches reverse mode too."""
    factor = jnp.where(valid, 1, jnp.nan).astype(tangent.real.dtype)
    if jnp.iscomplexobj(tangent):  # A complex product with 1 would turn an infinity into NaN.
        return lax.complex(tangent.real * factor, tangent.imag * factor)
    return tangent * factor


def _tangent_rule(tangent: Array, result: Array, valid: Array, x: Array) -> Array:
    return nan_tangent_unless(valid, tangent)


def _missing_unless(valid: Array, x: Array) -> Array:
    return jnp.where(valid, x, jnp.asarray(missing(x.dtype), x.dtype))


def _unchanged(valid: Array, x: Array) -> Array:
    """``x``, which inside ``shard_map`` now varies as ``valid`` does. XLA drops the select."""
    return jnp.where(valid, x, x)


def mark_unless(valid: Array, x: Array) -> Array:
    """``x``, but ``missing`` and with a gradient of NaN where not ``valid``. Bools have no mark."""
    if x.dtype == jnp.bool_:
        return x
    return with_derivatives(_missing_unless, None, _tangent_rule)(valid, x)


def mark_gradient_unless(valid: Array, x: Array) -> Array:
    """``x`` as it is, whose gradient is NaN where not ``valid``."""
    if kind_of(x.dtype) not in Kind.INEXACT:
        return x
    return with_derivatives(_unchanged, None, _tangent_rule)(valid, x)


def mark_arguments_unless(valid: Array, arguments: Tree) -> Tree:
    """``mark_gradient_unless`` for each float array that a transform may be differentiating."""

    def mark(leaf: Any) -> Any:
        if not (isinstance(leaf, jax.core.Tracer) and jnp.issubdtype(leaf.dtype, jnp.inexact)):
            return leaf
        # A Python number is left alone: promotion recognises it by its weak type.
        is_number = leaf.ndim == 0 and jax.typeof(leaf).weak_type
        return leaf if is_number else mark_gradient_unless(valid, leaf)

    return jax.tree.map(mark, arguments)


def mark_results_unless(valid: Array, results: Tree) -> Tree:
    """``mark_unless`` for each array and container."""

    def mark(leaf: Any) -> Any:
        return leaf._marked_unless(valid) if is_structured(leaf) else mark_unless(valid, leaf)

    return jax.tree.map(mark, results, is_leaf=is_structured)
