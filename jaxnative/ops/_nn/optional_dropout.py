"""The arguments of a layer that is random only if it is asked for dropout."""

import functools
from typing import Any, cast

import jax.numpy as jnp
from jax import Array

from jaxnative._core.arguments import resolve_aliases
from jaxnative._core.dtypes import DType, compute_dtype
from jaxnative._core.errors import F
from jaxnative._core.promotion import scalar_as
from jaxnative._core.types import Scalar
from jaxnative._core.value_checks import is_traced, require
from jaxnative._kernels.nn.dropping import Dropout


def needed_key(name: str, probability: Scalar, key: Array | None) -> Array | None:
    """``key``, or None if nothing is drawn. Call it before the probability is traced."""
    if not is_traced(probability) and probability == 0:
        return None
    if key is None:
        raise ValueError(f"pass key= unless {name} is the constant 0, got {probability}")
    return key


def checked_dropout(
    name: str, probability: Scalar, key: Array | None, dtype: DType
) -> Dropout | None:
    """The dropout of a layer of ``dtype``. A probability out of range becomes NaN."""
    if key is None:
        return None
    p = scalar_as(name, probability, compute_dtype(dtype))
    valid = (p >= 0) & (p <= 1)
    require(valid, f"{name} must be in [0, 1], got {{p}}", p=p)
    return Dropout(key, jnp.where(valid, p, jnp.nan))


def takes_two_keys(attention: F) -> F:
    """Reads ``key=`` as ``dropout_key=`` where attention's own ``key`` is given by position."""

    @functools.wraps(attention)
    def call(*args: Any, **kwargs: Any) -> Any:
        if len(args) > 1:
            kwargs = resolve_aliases(kwargs, {"key": "dropout_key"})
        return attention(*args, **kwargs)

    return cast(F, call)
