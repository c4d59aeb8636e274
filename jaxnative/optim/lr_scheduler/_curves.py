"""Functions of an int32 epoch that keep float32's precision however long the run."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxnative._core.dtypes import canonical
from jaxnative.optim._schedules.scheduler import LAST_EPOCH


def as_float(value: Any) -> Array:
    return jnp.asarray(value, canonical(float))


def reached(epoch: Array, point: float) -> Array:
    """``epoch >= point``, for a point of any size."""
    return epoch > min(math.ceil(point) - 1, LAST_EPOCH)


def epochs_until(epoch: Array, point: float) -> Array:
    """``point - epoch``. It subtracts before it rounds, so that a small result is accurate."""
    near = min(max(math.floor(point), 0), LAST_EPOCH)
    return as_float(near - epoch) + float(point - near)


def divmod_epoch(epoch: Array, period: float) -> tuple[Array, Array]:
    """The number of whole periods in ``epoch``, and the remainder."""
    if period % 1 == 0 and period <= LAST_EPOCH:
        return epoch // int(period), epoch % int(period)
    periods, rest = jnp.divmod(as_float(epoch), float(period))
    return periods.astype(jnp.int32), rest


def log_power(base: float, exponent: Array) -> Array:
    """``log(base ** exponent)``. A base such as 0.9999 must not be rounded to float32 first."""
    return jnp.where(exponent == 0, 0, as_float(exponent) * (math.log(base) if base else -math.inf))


def log_ratio(new: Array, old: Array) -> Array:
    """``log(new / old)``, or 0 if ``old`` is 0. Summed over the epochs, its errors cancel."""
    is_near = jnp.abs(new - old) < old / 2
    return jnp.where(
        old == 0, 0, jnp.where(is_near, jnp.log1p((new - old) / old), jnp.log(new / old))
    )


def cosine_ramp(share: Array) -> Array:
    """``(1 - cos(pi * share)) / 2``, in a form without cancellation near 0."""
    return jnp.sin(share * (math.pi / 2)) ** 2
