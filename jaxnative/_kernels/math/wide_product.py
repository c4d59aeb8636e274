"""The half of an integer product that wrapping multiplication drops."""

from jax import Array


def multiply_high(a: Array, b: Array) -> Array:
    """The upper word of the double-width product of two unsigned words."""
    half = 4 * a.dtype.itemsize
    mask = a.dtype.type((1 << half) - 1)
    a_low, a_high, b_low, b_high = a & mask, a >> half, b & mask, b >> half
    cross = a_high * b_low
    middle = a_low * b_high + ((a_low * b_low) >> half) + (cross & mask)
    upper: Array = a_high * b_high + (cross >> half) + (middle >> half)
    return upper
