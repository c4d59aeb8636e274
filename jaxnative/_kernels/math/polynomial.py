"""Polynomial evaluation."""

from collections.abc import Sequence

from jax import Array


def horner(x: Array, coefficients: Sequence[float]) -> Array:
    """The polynomial at ``x``. Its two or more coefficients run from the lowest power."""
    total = x * coefficients[-1] + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        total = total * x + coefficient
    return total


def odd_series(x: Array, coefficients: Sequence[float]) -> Array:
    """``x + x**3 * P(x**2)``, with the leading term added last so that it is rounded once."""
    square = x * x
    return x + x * (square * horner(square, coefficients))
