"""Steps for loops that run as one native kernel on CPU.

XLA compiles a loop whole if a turn touches under a kilobyte. Otherwise it dispatches each step of
each turn, which is a hundred times slower.
"""

import functools

from jax import lax

read = functools.partial(
    lax.dynamic_index_in_dim, axis=0, keepdims=False, allow_negative_indices=False
)
write = functools.partial(lax.dynamic_update_index_in_dim, axis=0, allow_negative_indices=False)
