"""The functions that only ``torch.special`` has."""

from __future__ import annotations

from jax import Array, lax

from jaxnative._core.dtypes import Kind
from jaxnative._core.op import needs_arrays
from jaxnative._core.promotion import Promotion, pointwise
from jaxnative._core.types import Tensor
from jaxnative._kernels.math import compound, normal_distribution, zeta


@pointwise(Promotion.TO_FLOAT, Kind.ORDERED)
def special_entr(input: Tensor) -> Array:
    """``-input * log(input)``, which is 0 at 0 and ``-inf`` below.

    >>> jaxnative.special.entr(jnp.array([-1.0, 0.0, 0.5]))
    Array([   -inf, 0.     , 0.34657...], dtype=float32)
    """
    return compound.entr(input)


@needs_arrays()
@pointwise(Promotion.TO_FLOAT, Kind.ORDERED)
def special_xlog1py(input: Tensor, other: Tensor) -> Array:
    """``input * log1p(other)``, which is 0 where ``input`` is, unless ``other`` is NaN.

    >>> jaxnative.special.xlog1py(jnp.array([0.0, 2.0]), -1.0)
    Array([  0., -inf], dtype=float32)
    """
    return compound.xlog1py(input, other)


@pointwise(Promotion.TO_FLOAT, Kind.ORDERED)
def special_erfcx(input: Tensor) -> Array:
    """``exp(input**2) * erfc(input)``, also where those two leave the range of floats.

    >>> jaxnative.special.erfcx(jnp.array([100.0]))
    Array([0.0056416...], dtype=float32)
    """
    return normal_distribution.erfcx(input)


@pointwise(Promotion.TO_FLOAT, Kind.ORDERED)
def special_ndtr(input: Tensor) -> Array:
    """The chance that a standard normal variate is below ``input``.

    >>> jaxnative.special.ndtr(jnp.array([-jnp.inf, 0.0]))
    Array([0. , 0.5], dtype=float32)
    """
    return normal_distribution.cdf(input)


@pointwise(Promotion.TO_FLOAT, Kind.ORDERED)
def special_log_ndtr(input: Tensor) -> Array:
    """The logarithm of ``ndtr``, even where that underflows or rounds to 1.

    >>> jaxnative.special.log_ndtr(jnp.array([-100.0]))
    Array([-5005.52...], dtype=float32)
    """
    return normal_distribution.log_cdf(input)


@pointwise(Promotion.TO_FLOAT, Kind.ORDERED)
def special_ndtri(input: Tensor) -> Array:
    """The inverse of ``ndtr``, which is NaN outside [0, 1].

    >>> jaxnative.special.ndtri(jnp.array([0.975]))
    Array([1.95996...], dtype=float32)
    """
    return normal_distribution.quantile(input)


@pointwise(Promotion.TO_FLOAT, Kind.ORDERED)
def special_i0e(input: Tensor) -> Array:
    """``exp(-abs(input)) * i0(input)``, which does not overflow.

    >>> jaxnative.special.i0e(jnp.array([100.0]))
    Array([0.039944...], dtype=float32)
    """
    return lax.bessel_i0e(input)


@pointwise(Promotion.TO_FLOAT, Kind.ORDERED)
def special_i1(input: Tensor) -> Array:
    """The modified Bessel function of the first kind and order 1.

    >>> jaxnative.special.i1(jnp.array([1.0]))
    Array([0.56515...], dtype=float32)
    """
    return compound.i1(input)


@pointwise(Promotion.TO_FLOAT, Kind.ORDERED)
def special_i1e(input: Tensor) -> Array:
    """``exp(-abs(input)) * i1(input)``, which does not overflow.

    >>> jaxnative.special.i1e(jnp.array([100.0]))
    Array([0.039744...], dtype=float32)
    """
    return lax.bessel_i1e(input)


@needs_arrays()
@pointwise(Promotion.TO_FLOAT, Kind.ORDERED)
def special_zeta(input: Tensor, other: Tensor) -> Array:
    """Hurwitz's zeta function: the sum of ``(other + k) ** -input`` over ``k`` from 0.

    It is NaN if ``input`` is below 1, or is not whole where ``other`` is negative. It is inf at an
    ``input`` of 1, and where ``other`` is 0 or a negative integer.

    >>> jaxnative.special.zeta(jnp.array([2.0]), 1)
    Array([1.64493...], dtype=float32)
    """
    return zeta.zeta(input, other)
