"""Choices among outcomes of given chances. They have a zero gradient."""

from __future__ import annotations

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from jaxnative._core.dims import check_broadcasts_to
from jaxnative._core.dtypes import (
    DEFAULT_FLOAT,
    DType,
    Kind,
    check_kind,
    index_dtype,
    kind_of,
    widen,
)
from jaxnative._core.marks import mark_unless
from jaxnative._core.op import op
from jaxnative._core.options import dtype_of
from jaxnative._core.promotion import is_number
from jaxnative._core.types import Tensor
from jaxnative._core.value_checks import require
from jaxnative._kernels.random import discrete, variates
from jaxnative._xla.cutting import known_at_least
from jaxnative._xla.invariants import hoist_scalars
from jaxnative.ops._random.templates import Shape, Template, fill, read_template, words

_MOST_CATEGORIES = 2**24


@op(jit=False)
def bernoulli(key: Array, input: Tensor, p: Tensor | None = None) -> Array:
    """1 with the chance that each element of ``input`` gives, and else 0, in its dtype.

    Given ``p``, this is ``bernoulli_``.

    >>> ops.bernoulli(jax.random.key(0), jnp.array([0.0, 1.0]))
    Array([0., 1.], dtype=float32)
    """
    if p is None:
        check_kind(Kind.FLOAT, input=dtype_of("input", input))
    return bernoulli_(key, input, input if p is None else p)


@op(jit=False)
def bernoulli_(
    key: Array, input: Template, p: Tensor = 0.5, *, dtype: DTypeLike | None = None
) -> Array:
    """1 with chance ``p`` and else 0, with the shape and dtype of ``input``.

    ``p`` is a number, or an array that broadcasts to ``input``, whose own values are not read.

    >>> ops.bernoulli_(jax.random.key(0), (2, 2), jnp.array([0.0, 1.0]), dtype=bool)
    Array([[False,  True],
           [False,  True]], dtype=bool)
    """
    return fill(key, read_template(input, dtype, Kind.ORDERED), _draw_bernoulli, p=p)


def _draw_bernoulli(key: Array, shape: Shape, dtype: DType, p: Tensor) -> Array:
    if not isinstance(p, jax.Array):
        raise TypeError(f"p must be a number or an array, got a {type(p).__name__}")
    check_kind(Kind.ORDERED if is_number(p) else Kind.FLOAT, p=p)
    check_broadcasts_to(shape, p=p)
    chance = lax.stop_gradient(p).astype(DEFAULT_FLOAT) if is_number(p) else widen(p)
    valid = (p >= 0) & (p <= 1)
    require(valid, "a probability must be in [0, 1], got {p}", p=p)
    valid, chance = hoist_scalars(shape, valid, chance)
    draws = variates.bernoulli(words(key, shape, chance.dtype), chance) & valid
    if kind_of(dtype) != Kind.FLOAT:
        return mark_unless(valid, draws.astype(dtype))
    return (draws + jnp.where(valid, 0, jnp.nan)).astype(dtype)


@op
def multinomial(key: Tensor, input: Tensor, num_samples: int, replacement: bool = False) -> Array:
    """The indices of ``num_samples`` draws from a vector of weights, or from each row of a matrix.

    Weights must be finite and not negative, and need not add up to 1. Without ``replacement`` the
    indices are in the order drawn, and those of weight 0 follow once the others have run out.

    >>> ops.multinomial(jax.random.key(0), jnp.array([0.0, 3.0, 0.0]), 4, replacement=True)
    Array([1, 1, 1, 1], dtype=int32)
    """
    check_kind(Kind.FLOAT, input=input)
    if input.ndim not in (1, 2):
        raise ValueError(f"input must have 1 or 2 dimensions, got shape {input.shape}")
    count = input.shape[-1]
    if count == 0 or known_at_least(count, _MOST_CATEGORIES + 1):
        raise ValueError(f"input must have from 1 to {_MOST_CATEGORIES} categories, got {count}")
    if num_samples < 1:
        raise ValueError(f"num_samples must be positive, got {num_samples}")
    if not replacement and num_samples > count:
        raise ValueError(f"num_samples must be at most {count}, or be replaced, got {num_samples}")

    weights = widen(lax.stop_gradient(input))
    proper = (weights >= 0) & (weights < jnp.inf)
    require(proper, "input must be finite and not negative, got {weight}", weight=weights)
    possible = jnp.any(weights > 0, -1, keepdims=True)
    require(possible, "input must have a positive weight in each row, got only zeros")
    replaced = replacement and num_samples != 1
    draw = discrete.with_replacement if replaced else discrete.without_replacement
    indices = draw(key, weights, num_samples).astype(index_dtype())
    return mark_unless(possible & jnp.all(proper, -1, keepdims=True), indices)
