"""Pointwise functions that ``jax.numpy`` or ``jax.scipy.special`` also has."""

import jax.numpy as jnp
import torch
from jax import lax
from jax.scipy import special

from benchmarks.sweep.arrays import (
    BIG,
    BIG_COMPLEX,
    COMPLEX,
    DIVISORS,
    INTS,
    POSITIVE,
    UNIT,
    VECTOR,
    M,
    X,
)
from benchmarks.sweep.case import case
from benchmarks.sweep.inputs import integers, uniform

ABOVE_ONE, CHANCES = uniform(1, 10, M), uniform(0, 1, M)
SHAPES = uniform(0.1, 30, M // 10)
IN_NUMPY = {
    **dict.fromkeys("deg2rad nan_to_num rad2deg sign square".split(), (BIG,)),
    **dict.fromkeys("asinh exp2 i0 sinc".split(), (X,)),
    **dict.fromkeys("atan2 floor_divide fmod hypot logaddexp logaddexp2".split(), (X, X)),
    **dict.fromkeys("copysign heaviside true_divide".split(), (BIG, BIG)),
    **dict.fromkeys(["gcd", "lcm"], (INTS, DIVISORS)),
    "acosh": (ABOVE_ONE,),
    "angle": (COMPLEX,),
    "atanh": (UNIT,),
    "ldexp": (X, integers(-20, 20, 1000, 1000)),
}
VIEWS = {
    "imag": jnp.imag,
    "real": jnp.real,
    "resolve_conj": jnp.asarray,
    "resolve_neg": jnp.asarray,
}

CASES = [
    *(case(op, *xs, stock=getattr(jnp, op)) for op, xs in IN_NUMPY.items()),
    *(case(op, BIG_COMPLEX, view=True, stock=stock) for op, stock in VIEWS.items()),
    case("conj", BIG_COMPLEX, pytorch=torch.conj_physical, stock=jnp.conj),
    case("complex", BIG, BIG, stock=lax.complex),
    case("polar", X, X, stock=lambda r, t: lax.complex(r * jnp.cos(t), r * jnp.sin(t))),
    case("sgn", COMPLEX, stock=jnp.sign),
    case("sin", COMPLEX, stock=jnp.sin),
    case("clamp", BIG, -0.5, 0.5, stock=lambda x: jnp.clip(x, -0.5, 0.5)),
    case("rsub", BIG, BIG, stock=lambda a, b: b - a),
    case("rsqrt", POSITIVE, stock=lax.rsqrt),
    case("digamma", POSITIVE, stock=special.digamma),
    case("polygamma", 1, POSITIVE, stock=lambda x: special.polygamma(1, x)),
    case("mvlgamma", ABOVE_ONE, 2, stock=lambda x: special.multigammaln(x, 2)),
    case("erfinv", UNIT, stock=special.erfinv),
    case("igamma", SHAPES, SHAPES, stock=special.gammainc),
    case("igammac", SHAPES, SHAPES, stock=special.gammaincc),
    case("logit", CHANCES, stock=special.logit),
    case("xlogy", VECTOR, POSITIVE, stock=special.xlogy),
]
