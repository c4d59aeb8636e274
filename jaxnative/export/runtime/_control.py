"""Branches and loops, called as PyTorch's are. A body returns one array, or a sequence of them."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.value_checks import Verdict, collect_verdicts, is_traced, raise_or_defer

Body = Callable[..., Any]


def results_of(body: Body, *operands: Any) -> list[Any]:
    results = body(*operands)
    return list(results) if isinstance(results, list | tuple) else [results]


def checked_results(body: Body, *operands: Any) -> tuple[list[Any], list[Verdict]]:
    """With its checks on values, which have to leave a transform as its results do."""
    with collect_verdicts() as verdicts:
        return results_of(body, *operands), verdicts


def _truth(value: Any) -> Array:
    return jnp.reshape(jnp.asarray(value) != 0, ())


def cond(holds: Any, then: Body, otherwise: Body, operands: Sequence[Any]) -> list[Any]:
    """``then(*operands)`` if ``holds``, and else ``otherwise(*operands)``."""
    if not is_traced(holds) and (isinstance(holds, int) or not is_traced(holds := _truth(holds))):
        return results_of(then if holds else otherwise, *operands)
    # Each side is traced first, since it also has to give a verdict for each check of the other.
    (first, (_, own)), (second, (_, others)) = _traced(then, operands), _traced(otherwise, operands)

    def held(verdicts: list[Verdict]) -> Any:
        return jax.tree.map(lambda x: jnp.ones(x.shape, x.dtype), verdicts)

    def take_first() -> Any:
        results, verdicts = first()
        return results, verdicts + held(others)

    def take_second() -> Any:
        results, verdicts = second()
        return results, held(own) + verdicts

    results, verdicts = lax.cond(_truth(holds), take_first, take_second)
    raise_or_defer(verdicts, "cond")
    return list(results)


def _traced(body: Body, operands: Sequence[Any]) -> tuple[Callable[[], Any], Any]:
    """A function that gives its ``checked_results`` without calling it again, and their shapes."""
    from jax.extend.core import jaxpr_as_fun  # Slow to import, so left until needed.

    jaxpr, shapes = jax.make_jaxpr(lambda: checked_results(body, *operands), return_shape=True)()
    return lambda: jax.tree.unflatten(jax.tree.structure(shapes), jaxpr_as_fun(jaxpr)()), shapes


def _turn_key(key: Array | None, turn: Array) -> list[Array]:
    return [] if key is None else [jax.random.fold_in(key, turn)]


def while_loop(
    holds: Body, body: Body, carried: Sequence[Any], fixed: Sequence[Any], key: Array | None = None
) -> list[Any]:
    """Replaces ``carried`` with ``body(*carried, *fixed)`` while ``holds(*carried, *fixed)``.

    With a ``key``, both also take a last argument, which is another key in each turn.
    """

    def call(function: Body, turn: Array, state: list[Any]) -> list[Any]:
        return results_of(function, *state, *fixed, *_turn_key(key, turn))

    _, results = lax.while_loop(
        lambda state: _truth(call(holds, *state)[0]),
        lambda state: (state[0] + 1, call(body, *state)),
        (jnp.int32(0), list(carried)),
    )
    return list(results)


def scan(
    body: Body,
    carried: Sequence[Any],
    sliced: Sequence[Array],
    fixed: Sequence[Any],
    key: Array | None = None,
) -> list[Any]:
    """Calls ``body(*carried, *rows, *fixed)`` on each row of the ``sliced`` arrays.

    Its first results are carried on, and the rest are stacked. ``key`` is as in ``while_loop``.
    """

    def turn(state: list[Any], rows: list[Any]) -> tuple[list[Any], list[Any]]:
        results = results_of(body, *state, *rows[1:], *fixed, *_turn_key(key, rows[0]))
        return results[: len(state)], results[len(state) :]

    turns = jnp.arange(sliced[0].shape[0], dtype=jnp.int32)
    last, stacked = lax.scan(turn, list(carried), [turns, *sliced])
    return [*last, *stacked]
