"""Newton and Schulz's iteration, which moves a matrix's singular values towards 1."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._kernels.math.elementary import safe_sqrt
from jaxnative._xla.dispatch import Kernel, Variant


def orthogonalize(matrix: Array, weights: Sequence[Array], eps: Array, steps: int) -> Array:
    """Returns float32, rounded to bfloat16 wherever PyTorch rounds.

    Each step maps a singular value ``s`` to ``a * s + b * s**3 + c * s**5``, for these ``weights``.
    """
    iterate = functools.partial(_iterate, steps=steps)
    operands = jax.tree.map(lambda x: x.astype(jnp.float32), (matrix, weights, eps))
    sharding = jax.typeof(matrix).sharding
    if any(sharding.spec):  # A product over a sharded axis has no one sharding.
        with jax.sharding.use_abstract_mesh(sharding.mesh):
            result: Array = jax.sharding.auto_axes(iterate, out_sharding=sharding)(*operands)
            return result
    return iterate(*operands)


def _iterate(matrix: Array, weights: Sequence[Array], eps: Array, steps: int) -> Array:
    a, b, c = weights
    is_tall = matrix.shape[0] > matrix.shape[1]
    x = _rounded(matrix.T if is_tall else matrix)
    x = _rounded(x / _rounded(jnp.maximum(_rounded(safe_sqrt(jnp.sum(x * x))), eps)))

    def step(_: Array, x: Array) -> Array:
        gram = _rounded(_product(x, x.T))
        return _rounded(a * x + _product(_rounded(b * gram + c * _product(gram, gram)), x))

    # Unrolled, all the matrices' steps take turns, and push each other out of the cache.
    result: Array = lax.fori_loop(0, max(steps, 0), step, x)
    return result.T if is_tall else result


def _rounded(x: Array) -> Array:
    """Not by casts, which XLA may drop."""
    return lax.reduce_precision(x, exponent_bits=8, mantissa_bits=7)


def _in_bfloat16(*operands: Array) -> Array:
    narrow = (x.astype(jnp.bfloat16) for x in operands)
    return jnp.matmul(*narrow, preferred_element_type=jnp.float32)


# Of bfloat16 values, which a CPU multiplies faster as float32.
_product = Kernel("orthogonalize_product", jnp.matmul, accelerator=Variant(_in_bfloat16))
