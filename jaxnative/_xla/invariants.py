"""Keeps a long loop vectorised on CPU when it reads scalars.

Where XLA's threads cannot share a loop evenly, its body sits behind a bounds test. LLVM does not
lift a scalar's load out of that test, for it does not know the address to be aligned, and then
does not vectorise the loop, which runs up to ten times slower. A byte is always aligned.
"""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxnative._xla.cutting import reaches
from jaxnative._xla.dispatch import Kernel, Variant

# XLA gives a shorter row to one thread, and a much longer one if the loop does little.
_SHORTEST_SHARED_ROW = 1 << 11
_SHORTEST_SHARED_CHEAP_ROW = 1 << 15
# With this many rows, its threads share the rows and not their elements.
_ENOUGH_ROWS = 64


def invariants(shape: tuple[int, ...], *operands: Array, cheap: bool = False) -> list[Array]:
    """The operands of a loop over ``shape``, of which the real scalars are now read as bytes.

    Pass them as the loop uses them, since XLA may store what is computed from them. ``cheap``
    says that the loop has only a few operations.
    """
    shortest = _SHORTEST_SHARED_CHEAP_ROW if cheap else _SHORTEST_SHARED_ROW
    rows, length = math.prod(shape[:-1]), math.prod(shape[-1:])
    if not reaches(length, shortest) or reaches(rows, _ENOUGH_ROWS):
        return list(operands)
    return [x if x.ndim or jnp.iscomplexobj(x) else _reread(x) for x in operands]


def _through_bytes(x: Array) -> Array:
    number = x.astype(jnp.uint8) if x.dtype == jnp.bool_ else x
    # The width of a byte goes along, since XLA may make the loop load a constant too.
    loose = jnp.append(lax.bitcast_convert_type(number, jnp.uint8), np.uint8(8))
    # XLA stores the result of a reduction, where it would fuse anything else into the loop.
    stored = jnp.sum(loose[:, None] & np.array([[0x0F, 0xF0]], np.uint8), 1, jnp.uint8)
    *parts, width = (byte.astype(f"u{number.dtype.itemsize}") for byte in jnp.unstack(stored))
    bits = functools.reduce(lambda high, low: high << width | low, reversed(parts))
    return lax.bitcast_convert_type(bits, number.dtype).astype(x.dtype)


_hoist_scalar = Kernel("hoist_scalar", lambda x: x, cpu=Variant(_through_bytes))


@jax.custom_jvp
@jax.jit
def _reread(x: Array) -> Array:
    return _hoist_scalar(x)


@_reread.defjvp
def _reread_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    return _reread(*primals), tangents[0]
