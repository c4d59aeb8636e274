"""Keeps a long loop vectorised on CPU when it reads scalars.

Where XLA's threads cannot split a loop evenly, its body sits behind a bounds test. LLVM does not
hoist a scalar's load out of that test, because it cannot prove that the address is aligned. It then
does not vectorise the loop, which runs up to ten times slower. A byte is always aligned, so the
scalar is loaded byte by byte.
"""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxnative._xla.cutting import known_at_least
from jaxnative._xla.dispatch import Kernel, Variant

# XLA does not split a shorter row among threads. The limit is higher for a loop with few
# operations.
_SHORTEST_SHARED_ROW = 1 << 11
_SHORTEST_SHARED_CHEAP_ROW = 1 << 15
# With this many rows, each thread takes whole rows, so no row is split.
_ENOUGH_ROWS = 64


def hoist_scalars(shape: tuple[int, ...], *operands: Array, cheap: bool = False) -> list[Array]:
    """Returns the operands of a loop over ``shape``, with real scalars loaded as bytes.

    Pass each scalar in the form that the loop uses, since XLA may store a value computed from it
    and load that in the loop. ``cheap`` says that the loop has only a few operations.
    """
    shortest = _SHORTEST_SHARED_CHEAP_ROW if cheap else _SHORTEST_SHARED_ROW
    rows, length = math.prod(shape[:-1]), math.prod(shape[-1:])
    if not known_at_least(length, shortest) or known_at_least(rows, _ENOUGH_ROWS):
        return list(operands)
    return [x if x.ndim or jnp.iscomplexobj(x) else _reread(x) for x in operands]


def _through_bytes(x: Array) -> Array:
    number = x.astype(jnp.uint8) if x.dtype == jnp.bool_ else x
    # The shift of 8 bits is stored too, since XLA may make the loop load even a constant.
    loose = jnp.append(lax.bitcast_convert_type(number, jnp.uint8), np.uint8(8))
    # The sum is an identity. XLA stores a reduction's result, but would fuse any other operation
    # into the loop.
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
