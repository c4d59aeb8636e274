"""Combines values with the elements of an array, where a place may get any number of them."""

import functools

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.derivatives import with_derivatives
from jaxnative._core.dtypes import widen
from jaxnative._kernels.indexing.places import Places
from jaxnative._kernels.reduce.products import repaired
from jaxnative._xla.arithmetic import exact_quotient


def accumulate(reduce: str, places: Places, x: Array, values: Array, include_self: bool) -> Array:
    """The sum, prod, mean, amax or amin in each place. Half precision rounds once.

    Without ``include_self``, an element of ``x`` counts only if its place gets no value.
    """
    if reduce in ("amax", "amin"):
        return _extreme(places, widen(x), widen(values), reduce, include_self).astype(x.dtype)
    start = widen(x)
    if not include_self:
        start = jnp.where(places.counts(x) > 0, jnp.asarray(reduce == "prod", start.dtype), start)
    result = (_product if reduce == "prod" else Places.add)(places, start, widen(values))
    if reduce == "mean":
        counts = jnp.maximum(places.counts(x) + include_self, 1)
        is_exact = jnp.issubdtype(x.dtype, jnp.integer)
        result = (
            result // counts if is_exact else exact_quotient(result, counts.astype(start.dtype))
        )
    return result.astype(x.dtype)


def _extreme(places: Places, x: Array, values: Array, reduce: str, include_self: bool) -> Array:
    """Ties share the gradient."""
    scatter = lax.scatter_max if reduce == "amax" else lax.scatter_min

    def value(x: Array, values: Array, coordinates: Array) -> Array:
        own = places.at(coordinates)
        return own.update(scatter, x if include_self else own.write(x, values), values)

    def rule(
        of_x: bool, tangent: Array, result: Array, x: Array, values: Array, coordinates: Array
    ) -> Array:
        own = places.at(coordinates)
        x_ties = (x == result) | jnp.isnan(x)
        if not include_self:
            x_ties &= own.counts(x) == 0
        value_ties = (values == own.read(result)) | jnp.isnan(values)
        count = own.add(x_ties.astype(x.dtype), value_ties.astype(x.dtype))
        if of_x:
            return jnp.where(x_ties, tangent, 0) / count
        return own.add(jnp.zeros_like(x), jnp.where(value_ties, tangent, 0)) / count

    rules = functools.partial(rule, True), functools.partial(rule, False)
    return with_derivatives(value, *rules, None)(x, values, places.coordinates)


def _product(places: Places, x: Array, values: Array) -> Array:
    """Multiplies ``values`` into ``x``, with a derivative that JAX lacks for repeated places."""

    def value(x: Array, values: Array, coordinates: Array) -> Array:
        scatter = lax.scatter_min if x.dtype == jnp.bool_ else lax.scatter_mul
        own = places.at(coordinates)
        return repaired(own.update(scatter, x, values), own.add, x, values)

    def by_x(tangent: Array, result: Array, x: Array, values: Array, coordinates: Array) -> Array:
        return tangent * _product(places.at(coordinates), jnp.ones_like(x), values)

    def by_values(
        tangent: Array, result: Array, x: Array, values: Array, coordinates: Array
    ) -> Array:
        own, is_zero = places.at(coordinates), values == 0

        def over_the_others(terms: Array) -> Array:
            return own.read(own.add(jnp.zeros_like(x), terms), 0) - terms

        # A zero cannot be divided back out, so the zeros are multiplied in afterwards.
        plain = jnp.where(is_zero, 1, values)
        others = own.read(_product(own, x, plain), 0) / plain
        count = over_the_others(is_zero.astype(x.dtype))
        # If exactly one other factor is zero, it stays in the product, so that second derivatives
        # are right.
        lone = jnp.where(count == 1, over_the_others(jnp.where(is_zero, values, 0)), 0)
        # If another factor is zero, the result is 0 even where the rest overflow.
        others = jnp.where(
            jnp.isfinite(others) | (count == 0) | (own.read(result, 0) != 0), others, 0
        )
        return own.add(jnp.zeros_like(x), tangent * others * jnp.where(count == 0, 1, lone))

    return with_derivatives(value, by_x, by_values, None)(x, values, places.coordinates)
