"""Gives what a user's function of the epoch gives in Python, for an epoch that may be traced.

The function is traced in 64 bits, and that formula is used if it agrees with Python at many epochs.
Otherwise, as for one with ``if``, ``min`` or ``math.cos``, Python's results are tabulated.
"""

from __future__ import annotations

import concurrent.futures
import dataclasses
import functools
import itertools
import math
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxnative._core.compilation import compiled
from jaxnative._core.dtypes import canonical
from jaxnative._core.types import Scalar, Tensor
from jaxnative._core.value_checks import is_traced, require
from jaxnative._xla.host import to_host
from jaxnative.optim._options.checks import optional, whole
from jaxnative.optim._schedules.formulas import ARGUMENT_DTYPES, Formula, trace
from jaxnative.optim._schedules.scheduler import LAST_EPOCH
from jaxnative.optim._schedules.tables import DENSE_EPOCHS, Function, Table, tabulate

Schedule: TypeAlias = Callable[[Any], Scalar]
"""From an epoch, or a count of steps, to a number."""

MAX_EPOCHS = optional(whole(1, 2**24))
"""Validates a scheduler's ``max_epochs`` argument."""

NO_RATE = (
    "the schedule has no rate at a count of {count}: its function (lr, lr_lambda or scale_fn) "
    "raises or is not finite there, or its table ends; a scheduler's max_epochs= lengthens that"
)

_COMPARING_SECONDS, _PATIENCE_SECONDS, _SECONDS_FOR_A_CALL = 1.0, 2.0, 20e-6


@dataclasses.dataclass(frozen=True)
class ScaledSchedule:
    """A rate that is ``initial_lr`` times a function, which several groups may share."""

    initial_lr: float
    factor: Schedule

    def __call__(self, count: Array) -> Scalar:
        return self.initial_lr * rate_at(self.factor, count)


def rate_at(function: Schedule, count: Array) -> Scalar:
    """Evaluates a function that was given as ``lr``.

    Where it has no finite value, an eager call raises and a traced one gives NaN.
    """
    if isinstance(function, ScaledSchedule):
        return function(count)
    if not is_traced(count) and (known := int(to_host(count))) < DENSE_EPOCHS:
        with jax.enable_x64(True):
            rate = _call("lr", function, known)
        if not is_traced(rate) and math.isfinite(rate):
            return rate
    return _require_rate(value_at("lr", function, jnp.asarray(count)), count)


@compiled(name="lr")
def _require_rate(rate: Tensor, count: Tensor) -> Array:
    require(~jnp.isnan(rate), NO_RATE, count=count)
    return rate


def value_at(
    name: str, function: Schedule, epoch: Array, max_epochs: int | None = None, *, log: bool = False
) -> Array:
    """``function(epoch)``, or NaN where it has no finite value.

    Args:
        name: What errors call the function.
        max_epochs: How far to tabulate it, if it must be.
        log: Whether to return the logarithm, which is taken before the value is rounded.
    """
    way = _formula_or_table(name, function, epoch, max_epochs, log)
    if isinstance(way, Table):
        return way.at(epoch)
    value = way.at(epoch, log=log)
    # JAX cannot differentiate a 64-bit region, so the gradient comes from a second evaluation at
    # the default precision.
    if way.reads_tracers:
        rough = jnp.asarray(function(epoch.astype(canonical(way.dtype))), value.dtype)
        rough = jnp.log(rough) if log else rough
        value += jnp.where(jnp.isfinite(rough), rough - lax.stop_gradient(rough), 0)
    return value


def constant_of(name: str, function: Schedule, epoch: Array) -> float | None:
    """What ``function`` returns, if it ignores its argument."""
    formula = trace(function, epoch, ARGUMENT_DTYPES[0])
    if formula is None or formula.constant is None:
        return None
    return (
        formula.constant
        if isinstance(_formula_or_table(name, function, epoch, None, True), Formula)
        else None
    )


def _formula_or_table(
    name: str, function: Schedule, epoch: Array, max_epochs: int | None, log: bool
) -> Formula | Table:
    """``function`` in a form that takes a traced epoch."""
    formulas = {dtype: trace(function, epoch, dtype) for dtype in ARGUMENT_DTYPES}
    for formula in filter(None, formulas.values()):
        if formula.reads_tracers:  # It cannot be evaluated in Python for comparison.
            return formula
    # Another thread is outside the caller's transforms and mesh, so it can compute with arrays.
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        choice = pool.submit(_choose_method, name, function, max_epochs, log).result()
    way = formulas[choice] if isinstance(choice, str) else choice
    if way is None:
        raise TypeError(f"{name} can be traced, but not under this transform or mesh")
    return way


def _call(name: str, function: Schedule, epoch: int) -> Scalar:
    try:
        result = function(epoch)
    except AttributeError:  # It was written for an array, as with ``epoch.astype``.
        result = function(jnp.asarray(epoch))
    if isinstance(result, int | float) or is_traced(result):
        return result
    if isinstance(result, complex):  # A fractional power of a negative number.
        return math.nan
    if not hasattr(result, "__float__") or math.prod(getattr(result, "shape", ())) != 1:
        raise TypeError(f"{name} must return a number, got {result!r}")
    return float(result.item() if hasattr(result, "item") else result)


def _in_python(name: str, function: Schedule, log: bool = False) -> Function:
    """``function`` as a map from an int to a float, with NaN where it fails or is not finite."""

    def value(epoch: int) -> float:
        try:
            result = float(_call(name, function, epoch))
        except (ArithmeticError, LookupError, ValueError):  # The schedule has ended.
            return math.nan
        except (jax.errors.ConcretizationTypeError, jax.errors.UnexpectedTracerError) as error:
            raise TypeError(
                f"{name} reads a traced value, so it must work on a traced epoch too; write it "
                "with jnp.where, jnp.minimum and jnp.cos"
            ) from error
        if not math.isfinite(result) or (log and result < 0):
            return math.nan
        return result if not log else math.log(result) if result else -math.inf

    return value


def _choose_method(name: str, function: Schedule, max_epochs: int | None, log: bool) -> str | Table:
    """The dtype to trace the function with, or else its table."""
    with jax.enable_x64(True):
        value, epochs = _in_python(name, function), _sample_epochs(8, 1, 2**12)
        fingerprint, again = (np.array(list(map(value, epochs))) for _ in range(2))
        if np.isnan(fingerprint).all():
            _call(name, function, 1)  # Raises the function's own error, if there is one.
        if fingerprint.tobytes() != again.tobytes():
            raise ValueError(f"{name} must depend on the epoch alone, but its results vary")
        try:
            hash(function)
        except TypeError:
            return _verify_or_tabulate.__wrapped__(name, function, max_epochs, log, b"")
        return _verify_or_tabulate(name, function, max_epochs, log, fingerprint.tobytes())


@functools.lru_cache(32)
def _verify_or_tabulate(
    name: str, function: Schedule, max_epochs: int | None, log: bool, fingerprint: bytes
) -> str | Table:
    """The dtype in which the traced function agrees with Python, or else a table.

    ``fingerprint`` is only a cache key. It holds a few of the function's results, so that the cache
    misses if a global variable changes them.
    """
    for dtype in ARGUMENT_DTYPES:
        formula = trace(function, jnp.int32(0), dtype)
        if formula is not None and _agrees(formula, name, function):
            return dtype
    value = _in_python(name, function, log)
    return tabulate(value if max_epochs else _with_time_limit(name, value), max_epochs)


def _sample_epochs(dense: int, in_octave: int, last: int = LAST_EPOCH) -> Sequence[int]:
    """Every epoch below ``dense``, and then a geometric series."""
    count = round(in_octave * math.log2(last / dense))
    return [*range(dense), *np.geomspace(dense, last, count).astype(int).tolist()]


def _agrees(formula: Formula, name: str, function: Schedule) -> bool:
    """Whether the formula gives Python's result wherever that is compared and exists."""
    try:
        is_quick = not isinstance(function(1), Array)
    except (ArithmeticError, AttributeError, LookupError, ValueError):
        is_quick = False
    epochs, value = (
        _sample_epochs(2**16, 256) if is_quick else _sample_epochs(16, 4),
        _in_python(name, function),
    )
    expected, deadline = [], time.thread_time() + _COMPARING_SECONDS
    for epoch in epochs:
        expected.append(value(epoch))
        # An exact integer such as 10**epoch takes ever longer, and has overflowed float64 by then.
        if epoch > 2**12 and time.thread_time() > deadline:
            break
    actual = to_host(jax.jit(jax.vmap(formula.at))(np.array(epochs[: len(expected)], np.int32)))
    return bool(np.all(np.isnan(expected) | np.isclose(actual, expected, 1e-6, 1e-12)))


def _with_time_limit(name: str, value: Function) -> Function:
    """Wraps ``value`` to raise if filling the default table with it would take minutes."""
    deadline, calls = time.thread_time() + _PATIENCE_SECONDS, itertools.count(1)

    def call(epoch: int) -> float:
        nonlocal deadline
        if next(calls) % 256:
            return value(epoch)
        now = time.thread_time()
        deadline = min(deadline + 256 * _SECONDS_FOR_A_CALL, now + _PATIENCE_SECONDS)
        if now > deadline:
            raise ValueError(
                f"{name} must be tabulated, and is too slow for that to cover any run; pass the "
                "run's length as max_epochs= to its scheduler, such as LambdaLR"
            )
        return value(epoch)

    return call
