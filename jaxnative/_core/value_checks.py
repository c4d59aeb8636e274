"""Checks on the values of arrays, which a compiled function cannot raise by itself.

An op's body states a condition with ``require``. The compiled function returns the verdict beside
its result, and ``raise_or_defer`` acts on it outside. In a caller's ``jit`` nothing can raise, so
the result must show the fault: the body marks it (``marks``), or it uses ``require_or_mark``.
"""

import contextlib
import contextvars
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxnative._xla.cutting import known_at_least
from jaxnative._xla.host import to_host

_FEWEST_SEARCHED_ON_FAILURE = 1 << 14

# A user context is part of jit's cache key, so a function traced without checks is traced again.
_enabled = jax.make_user_context(default_value=False)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Verdict:
    """Whether a condition held, and what to say if it did not."""

    holds: Array
    values: dict[str, Array]
    message: str = dataclasses.field(metadata={"static": True})
    error: type[Exception] = dataclasses.field(metadata={"static": True})
    marks_results: bool = dataclasses.field(metadata={"static": True})


_collector: contextvars.ContextVar[tuple[object, list[Verdict]] | None] = contextvars.ContextVar(
    "jaxnative_verdicts", default=None
)


@contextlib.contextmanager
def checks(enabled: bool = True) -> Iterator[None]:
    """Makes the ops' checks on values visible to ``checkify`` in traced code.

    An eager call always raises on a bad value. Under ``jit`` or ``vmap`` the check is dropped
    unless it is asked for here, because a pending check slows every call of the traced function.

    >>> from jax.experimental import checkify
    >>> with jaxnative.checks():
    ...     error, _ = checkify.checkify(jax.jit(ops.remainder))(jnp.arange(3), 0)
    >>> error.get()
    'remainder: other must not be 0 in an integer division...'
    """
    with _enabled(enabled):
        yield


def require(
    holds: ArrayLike, message: str, error: type[Exception] = ValueError, **values: ArrayLike
) -> None:
    """States that ``holds`` is true everywhere. Call it from the top level of an op's body.

    ``message`` is formatted with ``values``, each taken at the first place where ``holds`` fails.
    Under a transform this does nothing, and the body must mark what a failure spoils.
    """
    _record(holds, message, error, values, marks_results=False)


def require_or_mark(
    holds: ArrayLike, message: str, error: type[Exception] = ValueError, **values: ArrayLike
) -> None:
    """Like ``require``. Under a transform, a failure marks all results and gradients of the body.

    That costs nothing in an eager call, or if ``holds`` depends only on Python numbers.
    """
    _record(holds, message, error, values, marks_results=True)


def _record(
    holds: ArrayLike,
    message: str,
    error: type[Exception],
    values: dict[str, ArrayLike],
    marks_results: bool,
) -> None:
    verdicts = _open_verdicts()
    if verdicts is None:
        raise RuntimeError("require() belongs in an op's body, outside any inner transform")
    holds = jnp.asarray(holds)
    if holds.size == 0:
        return
    always = jnp.all(holds)
    culprits = {name: _failing_value(holds, always, value) for name, value in values.items()}
    verdicts.append(Verdict(always, culprits, message, error, marks_results))


def all_held() -> Array:
    """Whether everything that the body has required so far holds."""
    return functools.reduce(
        jnp.logical_and, (v.holds for v in _open_verdicts() or ()), jnp.asarray(True)
    )


def _failing_value(holds: Array, always: Array, value: ArrayLike) -> Array:
    """The element of ``value`` at the first place where ``holds`` fails, for the message.

    This search takes longer than most ops, so for a large array it runs only after a failure.
    """
    array = jnp.asarray(jax.lax.stop_gradient(value))
    is_large = array.ndim > 0 and known_at_least(holds.size, _FEWEST_SEARCHED_ON_FAILURE)
    if not is_large or not jax.typeof(holds).sharding.mesh.empty:
        return _at_first_failure(holds, array)
    found: Array = jax.lax.cond(
        always, lambda: jnp.zeros((), array.dtype), lambda: _at_first_failure(holds, array)
    )
    return found


def _at_first_failure(holds: Array, value: Array) -> Array:
    """Searches with reductions alone, since explicit meshes refuse to flatten or index."""
    if value.ndim:
        # Broadcasts to the shape and sharding of holds.
        value = value + jnp.zeros_like(holds, value.dtype)
    while value.ndim:
        first = jnp.argmin(holds, -1, keepdims=True)
        index = jax.lax.broadcasted_iota(first.dtype, holds.shape, holds.ndim - 1)
        chosen = ~holds & (index == first)
        value = jnp.sum(jnp.where(chosen, value, jnp.zeros_like(value)), -1, value.dtype)
        holds = jnp.all(holds, -1)
    return value


@contextlib.contextmanager
def collect_verdicts() -> Iterator[list[Verdict]]:
    """Gathers what an op's body, and the ops that it calls, ``require``."""
    verdicts: list[Verdict] = []
    token = _collector.set((_trace_state(), verdicts))
    try:
        yield verdicts
    finally:
        _collector.reset(token)


def _trace_state() -> object:
    from jax.extend.core import get_opaque_trace_state  # Slow to import, so left until needed.

    return get_opaque_trace_state()


def _open_verdicts() -> list[Verdict] | None:
    """The enclosing op's list of verdicts, or None if there is none to add to.

    It is None too inside a transform within the op, because that transform's tracers must not
    escape.
    """
    collector = _collector.get()
    if collector is None or collector[0] != _trace_state():
        return None
    return collector[1]


def raise_or_defer(verdicts: list[Verdict], name: str) -> None:
    """Raises on a failed verdict, or hands a traced one to the enclosing op or to ``checkify``."""
    for verdict in verdicts:
        if not is_traced(verdict.holds):
            if not to_host(verdict.holds):
                raise verdict.error(verdict.message.format(**verdict.values))
        elif (enclosing := _open_verdicts()) is not None:
            enclosing.append(dataclasses.replace(verdict, marks_results=False))
        elif _enabled.value:
            from jax.experimental import checkify

            checkify.debug_check(verdict.holds, f"{name}: {verdict.message}", **verdict.values)


def is_traced(value: Any) -> bool:
    """Whether ``value`` stands for an array under a transform, and so cannot be read."""
    return isinstance(value, jax.core.Tracer)
