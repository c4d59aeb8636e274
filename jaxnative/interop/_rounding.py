"""Refuses to cast a moment to a dtype that cannot hold it."""

from typing import Any

import jax.numpy as jnp
import numpy as np

_DIVISORS = frozenset(
    "exp_avg_sq max_exp_avg_sq exp_inf square_avg acc_delta sum row_var col_var variance".split()
)
"""The slots that scale an update, so that each element matters however small it is."""

_MOST_ERROR = 0.01


def lost_value(slot: str, values: np.ndarray[Any, Any], dtype: Any) -> float | None:
    """An element that ``dtype`` would overflow on, or change by over 1%. None if there is none.

    For a slot in ``_DIVISORS`` that is 1% of the element itself, and otherwise 1% of the largest.
    """
    if jnp.finfo(dtype).minexp <= jnp.finfo(values.dtype).minexp:
        return None
    exact = np.stack([values.real, values.imag]) if np.iscomplexobj(values) else values
    exact = exact.astype(np.promote_types(np.float32, jnp.finfo(values.dtype).dtype))
    exact = exact[np.isfinite(exact)]
    with np.errstate(over="ignore"):
        error = np.abs(exact.astype(jnp.finfo(dtype).dtype).astype(exact.dtype) - exact)
    scale = np.abs(exact) if slot in _DIVISORS else np.abs(exact).max(initial=0)
    lost = exact[error > _MOST_ERROR * scale]
    return float(lost[0]) if lost.size else None
