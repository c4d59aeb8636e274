"""The time that a model's matrix products alone would take, which limits any speed-up."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params

from benchmarks.harness import Jitted

_WIDTH, _MOST_ROWS = 512, 1024


def multiplications(jaxpr: Jaxpr) -> int:
    """In its matrix products and convolutions, and in those of the calls and scans within it."""
    return sum(
        _own(each)
        + each.params.get("length", 1) * sum(map(multiplications, jaxprs_in_params(each.params)))
        for each in jaxpr.eqns
    )


def _own(equation: JaxprEqn) -> int:
    if equation.primitive not in (lax.dot_general_p, lax.conv_general_dilated_p):
        return 0
    operands: list[Any] = [x.aval for x in (*equation.invars, *equation.outvars)]
    (left, right, result), options = operands, equation.params
    if equation.primitive is lax.dot_general_p:
        (contracted, _), _ = options["dimension_numbers"]
        return int(result.size * math.prod(left.shape[axis] for axis in contracted))
    filters = right.shape[options["dimension_numbers"].rhs_spec[0]]
    # The gaps in a spread input need no product.
    return int(result.size * right.size // filters // math.prod(options["lhs_dilation"]))


def floor(contender: Jitted) -> Jitted:
    """As many multiplications as ``contender`` has, in products of a shape that XLA is quick at."""
    rows = contender.repeats * multiplications(contender.jaxpr()) / _WIDTH**2
    count = math.ceil(rows / _MOST_ROWS)

    def multiply(x: Array, weight: Array) -> Any:
        return lax.fori_loop(0, count, lambda _, x: jnp.matmul(x, weight, precision="highest"), x)

    return Jitted(multiply, jnp.ones((round(rows / count), _WIDTH)), jnp.eye(_WIDTH))
