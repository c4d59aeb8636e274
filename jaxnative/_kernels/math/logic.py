"""Logic on many bools."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from jaxnative._xla.dispatch import Kernel, Variant
from jaxnative._xla.storage import is_large


def _as_bytes(*truths: Array, combine: Callable[..., Array]) -> Array:
    """XLA's loops take 8 bools at a time, but 32 bytes."""
    return combine(*(x.astype(jnp.uint8) for x in truths)).astype(bool)


bitwise_on_bools: Kernel[Array] = Kernel(
    "logic",
    lambda *truths, combine: combine(*truths),
    cpu=Variant(_as_bytes, {"many elements": lambda *truths, combine: is_large(*truths)}),
)
"""``combine(*truths)``, for a bitwise ``and``, ``or`` or ``xor``."""
