"""Products that stay right when a partial product overflows or underflows.

Factors are multiplied in whatever order is quickest, so a part may reach inf while the whole is
small: after a zero, ``0 * inf`` would give NaN. Such results are computed again from logarithms.

A ``Total`` adds up terms in the same groups in which a product multiplies its factors.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.derivatives import with_derivatives
from jaxnative._core.reduction import Axes
from jaxnative._kernels.math.float_bits import frexp
from jaxnative._kernels.reduce import folding, scans
from jaxnative._xla.batching import largest_in_batch

Total = Callable[..., Array]

# Beyond the exponents of every float, and within int32.
_EXPONENT_LIMIT = 1 << 12


class _Grouping(NamedTuple):
    """How to multiply and add over the same elements."""

    multiply: Callable[[Array], Array]
    total: Total


def product(x: Array, axes: Axes) -> Array:
    """The product over ``axes``, in the dtype of ``x``."""
    plain = _Grouping(lambda x: jnp.prod(x, axes), lambda x: jnp.sum(x, axes, x.dtype))
    quick = plain._replace(multiply=functools.partial(folding.product, axes=axes))
    return _differentiable(quick, plain, x, axes)


def running_product(x: Array, axis: int) -> Array:
    """The product of each prefix along ``axis``."""
    plain = _Grouping(lambda x: lax.cumprod(x, axis), lambda x: lax.cumsum(x, axis))
    quick = _Grouping(
        lambda x: scans.running_product(x, axis), lambda x: scans.running_sum(x, axis)
    )
    return _differentiable(quick, plain, x, (axis,))


def repaired(products: Array, total: Total, *factors: Array) -> Array:
    """``products`` of the ``factors``, with each 0, inf and NaN checked. It has no derivative."""
    if not jnp.issubdtype(products.dtype, jnp.inexact) or products.size == 0:
        return products

    def again() -> Array:
        return jnp.where(_is_suspect(products), _by_logarithms(products, total, factors), products)

    def again_if_any_grows() -> Array:
        """Masks and probabilities only shrink a product, which is then right in any order."""
        grows = functools.reduce(jnp.logical_or, (jnp.any(jnp.abs(x) > 1) for x in factors))
        checked: Array = lax.cond(largest_in_batch(grows), again, lambda: products)
        return checked

    needed = largest_in_batch(jnp.any(_is_suspect(products)))
    result: Array = lax.cond(needed, again_if_any_grows, lambda: products)
    return result


def _split(x: Array) -> tuple[Array, Array]:
    """``log2(|x|)`` as a whole number and a fraction of at most 1/2, which add up separately."""
    mantissa, exponent = frexp(jnp.abs(x))
    is_low = mantissa < math.sqrt(0.5)
    whole = (exponent - is_low).astype(mantissa.dtype)
    return whole, jnp.log2(jnp.where(is_low, 2 * mantissa, mantissa))


def _by_logarithms(products: Array, total: Total, factors: tuple[Array, ...]) -> Array:
    wholes, fractions = zip(*map(_split, factors), strict=True)
    whole, fraction = total(*wholes), total(*fractions)
    # A zero, an infinity or a NaN among the factors shows in the fraction, and decides the result.
    carry = jnp.where(jnp.isfinite(fraction), jnp.round(fraction), 0)
    exponent = jnp.clip(whole + carry, -_EXPONENT_LIMIT, _EXPONENT_LIMIT).astype(jnp.int32)
    size = jnp.ldexp(jnp.exp2(fraction - carry), exponent)
    if jnp.iscomplexobj(products):
        phase = total(*map(jnp.angle, factors))
        turned = lax.complex(size * jnp.cos(phase), size * jnp.sin(phase))
        return jnp.where(jnp.isfinite(size), turned, products)
    negatives = total(*(jnp.signbit(x).astype(jnp.int32) for x in factors))
    return jnp.where((negatives & 1) == 1, -size, size)


def _differentiable(quick: _Grouping, plain: _Grouping, x: Array, axes: Axes) -> Array:
    """The rare cases take the ``plain`` grouping, which compiles faster."""
    if not jnp.issubdtype(x.dtype, jnp.inexact) or x.size == 0:
        return quick.multiply(x)
    total = plain.total

    def by_quotients(tangent: Array, result: Array, x: Array) -> Array:
        return result * quick.total(tangent / x)

    def by_partial_products(tangent: Array, result: Array, x: Array) -> Array:
        slope: Array = jax.jvp(plain.multiply, (x,), (tangent,))[1]
        return slope

    def around_zeros(tangent: Array, result: Array, x: Array) -> Array:
        """A zero cannot be divided back out, so it takes the product of the other factors."""
        is_zero = x == 0
        rest, zeros = jnp.where(is_zero, 1, x), jnp.where(is_zero, x, 0)
        others, count = _differentiable(plain, plain, rest, axes), total(is_zero.astype(jnp.int32))
        of_zeros = jnp.where(is_zero, tangent, 0)
        # With two zeros the slope is 0, but its own derivative is not.
        crossed = total(of_zeros) * total(zeros) - total(of_zeros * zeros)
        return (
            result * total(jnp.where(is_zero, 0, tangent) / rest)
            + jnp.where(count == 1, others, 0) * total(of_zeros)
            + jnp.where((count == 2) & jnp.isfinite(others), others, 0) * crossed
        )

    def with_care(tangent: Array, result: Array, x: Array) -> Array:
        sizes = jnp.abs(lax.stop_gradient(x))
        may_overflow = jnp.any(jnp.prod(jnp.maximum(sizes, 1), axes) == jnp.inf)
        divides = may_overflow & jnp.all(sizes < jnp.inf)
        return _either(divides, around_zeros, by_partial_products, tangent, result, x)

    def rule(tangent: Array, result: Array, x: Array) -> Array:
        return _either(_is_suspect(result), with_care, by_quotients, tangent, result, x)

    return with_derivatives(lambda x: repaired(quick.multiply(x), total, x), rule)(x)


def _is_suspect(products: Array) -> Array:
    return (products == 0) | ~jnp.isfinite(products)


def _either(
    needed: Array, rare: Callable[..., Array], usual: Callable[..., Array], *operands: Array
) -> Array:
    """``rare`` if any of ``needed`` holds. Neither stores arrays for the other's backward pass."""
    branches = map(jax.checkpoint, (rare, usual))
    result: Array = lax.cond(largest_in_batch(jnp.any(needed)), *branches, *operands)
    return result
