"""Comparisons, tests of elements, and logic."""

import jax.numpy as jnp

from benchmarks.sweep.arrays import BIG, BIG_COMPLEX, BIG_INTS, BIG_ODD
from benchmarks.sweep.case import case
from benchmarks.sweep.inputs import integers, mask

COMPARISONS = {
    "eq": jnp.equal,
    "ne": jnp.not_equal,
    "lt": jnp.less,
    "le": jnp.less_equal,
    "gt": jnp.greater,
    "ge": jnp.greater_equal,
    "isclose": jnp.isclose,
    "allclose": jnp.allclose,
}
TESTS = "isfinite isnan isneginf isposinf signbit".split()
MASK, SHIFTS = mask(0.5, 2000, 2000), integers(0, 20, 2000, 2000)

CASES = [
    *(case(op, BIG, BIG, stock=stock) for op, stock in COMPARISONS.items()),
    case("gt", BIG_ODD, 0.5),
    *(case(op, BIG, stock=getattr(jnp, op)) for op in TESTS),
    case("isreal", BIG_COMPLEX, stock=jnp.isreal),
    case("logical_not", MASK, stock=jnp.logical_not),
    case("bitwise_not", BIG_INTS, stock=jnp.bitwise_not),
    *(
        case(op, x, x, stock=getattr(jnp, op))
        for kind, x in (("logical", MASK), ("bitwise", BIG_INTS))
        for op in (f"{kind}_and", f"{kind}_or", f"{kind}_xor")
    ),
    case("bitwise_left_shift", BIG_INTS, SHIFTS, stock=jnp.left_shift),
    case("bitwise_right_shift", BIG_INTS, SHIFTS, stock=jnp.right_shift),
]
