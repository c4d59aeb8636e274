"""Reads a result on the host."""

from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike


def to_host(x: ArrayLike | np.generic) -> np.ndarray[Any, Any]:
    """Raises if computing ``x`` failed, as for want of memory. A plain read would wait for ever."""
    return np.asarray(jax.block_until_ready(x))
