"""Plain arithmetic, spelled so that XLA does not rewrite it into something worse."""

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from jaxnative._xla.dispatch import Kernel, Variant

_FRACTION_BITS = 23


def exact_quotient(a: Array, b: Array) -> Array:
    """``a / b``, correctly rounded. On an accelerator a near tie may go either way."""
    return _division(a, b)


def _divided(a: Array, b: Array) -> Array:
    """``a / b`` as a true division.

    XLA turns division by a broadcast value into multiplication by its reciprocal, after which 49 /
    49 is not 1. Making the divisor depend on the dividend stops it from being a broadcast.
    """
    return a / jnp.where(jnp.isnan(a), a, b)


def _bits(x: Array) -> Array:
    return lax.bitcast_convert_type(x.astype(jnp.float32), jnp.int32)


def _from_bits(bits: Array) -> Array:
    return lax.bitcast_convert_type(bits, jnp.float32)


def _significand(x: Array) -> Array:
    """``abs(x)``, scaled into [1, 2) so that no product or remainder leaves the range."""
    return _from_bits(_bits(x) & (1 << _FRACTION_BITS) - 1 | 127 << _FRACTION_BITS)


def _halves(x: Array) -> tuple[Array, Array]:
    """Splits a float32 into two parts of 12 bits, so that the product of any two is exact."""
    head = _from_bits(_bits(x) & -(1 << 12))
    return head, x - head


def _corrected(a: Array, b: Array) -> Array:
    """``a / b``, refined with its exact remainder: an accelerator's is off by up to 2 ulp."""
    quotient = _divided(a, b)
    rough = lax.stop_gradient(quotient)
    factor, divisor, dividend = map(_significand, (rough, *lax.stop_gradient((b, a))))
    # Gives the dividend's significand the exponent that brings it nearest to the product.
    gap = _bits(factor * divisor) - _bits(dividend) + (1 << _FRACTION_BITS - 1)
    dividend = _from_bits(_bits(dividend) + (gap & -(1 << _FRACTION_BITS)))
    (p, q), (r, s) = _halves(factor), _halves(divisor)
    excess = (p * r - dividend + p * s + q * r + q * s) / dividend
    # Zeros, infinities and subnormals have no such significand, and need no correction.
    applies = (jnp.abs(excess) < 2.0**-21) & jnp.isfinite(rough) & (rough != 0)
    return quotient - jnp.where(applies, rough * excess, 0)


_division = Kernel(
    "division",
    _divided,
    accelerator=Variant(_corrected, {"float32": lambda a, b: jnp.result_type(a, b) == jnp.float32}),
)


def as_dtype(x: Array, dtype: DTypeLike) -> Array:
    """``x.astype(dtype)``, with bools cast by way of uint8.

    XLA turns a product with directly cast bools into a select, so that ``False * NaN`` is 0.
    """
    is_mask = x.dtype == jnp.bool_ and jnp.issubdtype(dtype, jnp.inexact)
    return (x.astype(jnp.uint8) if is_mask else x).astype(dtype)


reciprocal_root: Kernel[Array] = Kernel(
    "reciprocal_root",
    lambda x: 1 / jnp.sqrt(x),
    # The select stops XLA from rewriting this as rsqrt, which on CPU is slower.
    cpu=Variant(lambda x: 1 / jnp.where(jnp.isnan(x), x, jnp.sqrt(x))),
)


def nan_unless_finite(x: Array) -> Array:
    """0 for a finite element and NaN for any other.

    XLA's CPU back end sums this in one pass, whereas ``isfinite`` makes it store a mask.
    """
    return x - x
