"""A bitonic network that sorts many short columns of integers at once, a column in each lane."""

import jax.numpy as jnp
from jax import Array, lax

# A pass over memory costs 2**n reads of each element for n stages.
_STAGES_PER_PASS = 3


def sort_columns(x: Array) -> Array:
    """Sorts a matrix of integers along axis 0."""
    # In each stage, row i meets row i ^ mask, and the earlier row takes the smaller elements.
    masks = [
        mask
        for level in range((len(x) - 1).bit_length())
        for mask in ((2 << level) - 1, *(1 << bit for bit in reversed(range(level))))
    ]
    masks += [0] * (-len(masks) % _STAGES_PER_PASS)
    passes = jnp.array(masks, jnp.int32).reshape(-1, _STAGES_PER_PASS)
    # Unrolled, XLA would fuse the passes, and run a hundred times slower.
    return lax.scan(lambda x, masks: (_run_stages(x, masks), None), x, passes)[0]


def _run_stages(x: Array, masks: Array) -> Array:
    """XLA fuses this only if no value is used twice, so a maximum is ``~minimum(~a, ~b)``."""

    def after(stages: int, rows: Array, inverted: Array) -> Array:
        if stages == 0:
            values = x.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)
            return values ^ -inverted.astype(x.dtype)[:, None]
        partners = rows ^ masks[stages - 1]
        # Rows past the end count as greatest, so they change nothing.
        partners = jnp.where(partners < len(x), partners, rows)
        is_later = rows > partners
        least = jnp.minimum(*(after(stages - 1, side, is_later) for side in (rows, partners)))
        return least ^ -(is_later ^ inverted).astype(x.dtype)[:, None]

    return after(len(masks), lax.iota(jnp.int32, len(x)), jnp.zeros(len(x), bool))
