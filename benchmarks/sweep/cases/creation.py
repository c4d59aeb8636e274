"""New arrays that are not random."""

import jax.numpy as jnp
import numpy as np

from benchmarks.sweep.arrays import BIG, M
from benchmarks.sweep.case import case

SHAPE, STRIDES = (2000, 2000), (2000, 1)


def _unset(result: object, expected: object) -> None:
    """PyTorch only allocates, so there is a shape to compare and no values."""


CASES = [
    case("arange", 4 * M, stock=lambda: jnp.arange(4 * M)),
    case("arange", 0.0, 1.0, 1 / M, stock=lambda: jnp.arange(0.0, 1.0, 1 / M)),
    case("linspace", 0.0, 1.0, 4 * M, stock=lambda: jnp.linspace(0.0, 1.0, 4 * M)),
    case("logspace", 0.0, 3.0, M, stock=lambda: jnp.logspace(0.0, 3.0, M)),
    case("eye", 2000, stock=lambda: jnp.eye(2000)),
    case("ones", SHAPE, stock=lambda: jnp.ones(SHAPE)),
    case("full", SHAPE, 2.5, stock=lambda: jnp.full(SHAPE, 2.5)),
    case("scalar_tensor", 2.5, stock=lambda: jnp.asarray(2.5, np.float32)),
    case("ones_like", BIG, stock=jnp.ones_like),
    case("full_like", BIG, 2.5, stock=lambda x: jnp.full_like(x, 2.5)),
    case("new_zeros", BIG, SHAPE, stock=jnp.zeros_like),
    case("new_ones", BIG, SHAPE, stock=jnp.ones_like),
    case("new_full", BIG, SHAPE, 2.5, stock=lambda x: jnp.full_like(x, 2.5)),
    case("empty", SHAPE, check=_unset, stock=lambda: jnp.empty(SHAPE)),
    case("empty_strided", SHAPE, STRIDES, check=_unset, stock=lambda: jnp.empty(SHAPE)),
    case("empty_permuted", SHAPE, (1, 0), check=_unset, stock=lambda: jnp.empty(SHAPE)),
    case("empty_like", BIG, check=_unset, stock=jnp.empty_like),
    case("new_empty_strided", BIG, SHAPE, STRIDES, check=_unset, stock=jnp.empty_like),
    case("as_tensor", BIG, view=True, stock=jnp.asarray),
    case("tensor", BIG, stock=jnp.array),
    case("new_tensor", BIG, BIG, stock=lambda x, data: jnp.array(data, x.dtype)),
]
