"""Tables of what a Python function gives at each epoch, for one that cannot be traced."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxnative._core.dtypes import canonical
from jaxnative.optim._schedules.scheduler import LAST_EPOCH

Function: TypeAlias = Callable[[int], float]
"""From an epoch to a value, or to NaN if there is none."""

DENSE_EPOCHS = 2**20
"""By default, how many epochs are evaluated one by one."""

_SAMPLES_IN_OCTAVE, _MOST_SAMPLES = 4096, 2**17
_RELATIVE_ERROR, _ERROR_OF_PEAK = 1e-6, 1e-12


class Table(NamedTuple):
    """A function that is linear between the given epochs, and has no value after the last."""

    epochs: np.ndarray[Any, Any]
    values: np.ndarray[Any, Any]

    def at(self, epoch: Array) -> Array:
        epochs, values = jnp.asarray(self.epochs), jnp.asarray(self.values, canonical(float))
        left = jnp.searchsorted(epochs, epoch, side="right", method="scan_unrolled") - 1
        right = jnp.minimum(left + 1, len(epochs) - 1)
        share = (epoch - epochs[left]) / jnp.maximum(epochs[right] - epochs[left], 1)
        is_listed = (share == 0) | (values[left] == values[right])
        between = values[left] + share * (values[right] - values[left])
        return jnp.where(epoch > epochs[-1], jnp.nan, jnp.where(is_listed, values[left], between))


def tabulate(function: Function, max_epochs: int | None) -> Table:
    """The table ends before the first epoch after 0 that has no value, where PyTorch would raise.

    Without ``max_epochs`` it goes on past ``DENSE_EPOCHS`` by sampling, as far as that is accurate.
    """
    later = map(function, range(1, max_epochs or DENSE_EPOCHS))
    values = np.array([function(0), *itertools.takewhile(lambda x: not math.isnan(x), later)])
    epochs = np.arange(len(values))
    if max_epochs is None and len(values) == DENSE_EPOCHS:
        more_epochs, more_values = _sample_later_epochs(function, values)
        epochs, values = np.append(epochs, more_epochs), np.append(values, more_values)
    is_kept = np.ones(len(values), bool)
    is_kept[1:-1] = (values[1:-1] != values[:-2]) | (values[1:-1] != values[2:])
    return Table(epochs[is_kept].astype(np.int32), values[is_kept])


def _sample_later_epochs(function: Function, dense: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """Samples the function beyond the ``dense`` table, as a row of epochs and a row of values.

    The result is empty if the same sampling fails to reproduce the second half of ``dense``.
    """
    floor = _ERROR_OF_PEAK * float(np.max(np.abs(dense), where=np.isfinite(dense), initial=0))

    def sample(first: int, last: int) -> np.ndarray[Any, Any]:
        points = itertools.islice(_breakpoints(function, first, last, floor), _MOST_SAMPLES)
        return np.array(list(points)).T

    half, last = len(dense) // 2, len(dense) - 1
    rebuilt = np.interp(np.arange(half, last + 1), *sample(half, last))
    if not np.allclose(rebuilt, dense[half:], 4 * _RELATIVE_ERROR, 4 * floor):
        return np.empty((2, 0))
    return sample(last, LAST_EPOCH)[:, 1:]


def _breakpoints(
    function: Function, start: int, last: int, floor: float
) -> Iterator[tuple[int, float]]:
    """The points of a piecewise linear fit. An interval is halved until a line fits it."""
    yield start, (value := function(start))
    pending: list[int] = []
    while start < last:
        end = pending.pop() if pending else min(start + start // _SAMPLES_IN_OCTAVE, last)
        end_value, width = function(end), end - start
        fits = width == 1 or all(
            math.isclose(
                function(start + offset),
                value if end_value == value else value + (end_value - value) * offset / width,
                rel_tol=_RELATIVE_ERROR,
                abs_tol=floor,
            )
            for offset in (width // 2, width // 5)
        )
        if not fits:
            pending += [end, start + width // 2]
        elif math.isnan(end_value):
            return
        else:
            yield (start := end), (value := end_value)
