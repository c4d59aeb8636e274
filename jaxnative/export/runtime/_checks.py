"""A model's own assertions, which a compiled function cannot raise."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxnative._core.marks import mark_unless
from jaxnative._core.value_checks import Verdict, raise_or_defer


def check(holds: Any, message: str) -> Any:
    """Raises ``ValueError`` unless all of ``holds`` is true, wherever its value is known.

    Returns:
        Whether it held, which ``nan_unless`` shows under a transform.
    """
    if isinstance(holds, bool):
        if not holds:
            raise ValueError(message)
        return holds
    always = jnp.all(jnp.asarray(holds) != 0)
    text = message.replace("{", "{{").replace("}", "}}")
    raise_or_defer([Verdict(always, {}, text, ValueError, marks_results=False)], "check")
    return always


def nan_unless(holds: Any, x: Array) -> Array:
    """``x`` if all of ``holds`` is true. Else NaN, in the gradient too, or an integer's limit."""
    return mark_unless(jnp.all(jnp.asarray(holds)), x)
