"""Branches and loops, called as PyTorch's are. A body returns one array, or a sequence of them."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

Body = Callable[..., Any]


def _results(body: Body, *operands: Any) -> list[Any]:
    results = body(*operands)
    return list(results) if isinstance(results, list | tuple) else [results]


def _truth(value: Any) -> Array:
    return jnp.reshape(jnp.asarray(value) != 0, ())


def cond(holds: Any, then: Body, otherwise: Body, operands: Sequence[Any]) -> list[Any]:
    """``then(*operands)`` if ``holds``, and else ``otherwise(*operands)``."""
    if isinstance(holds, int):
        return _results(then if holds else otherwise, *operands)
    results: list[Any] = lax.cond(
        _truth(holds), lambda: _results(then, *operands), lambda: _results(otherwise, *operands)
    )
    return results


def _turn_key(key: Array | None, turn: Array) -> list[Array]:
    return [] if key is None else [jax.random.fold_in(key, turn)]


def while_loop(
    holds: Body, body: Body, carried: Sequence[Any], fixed: Sequence[Any], key: Array | None = None
) -> list[Any]:
    """Replaces ``carried`` with ``body(*carried, *fixed)`` while ``holds(*carried, *fixed)``.

    With a ``key``, both also take a last argument, which is another key in each turn.
    """

    def call(function: Body, turn: Array, state: list[Any]) -> list[Any]:
        return _results(function, *state, *fixed, *_turn_key(key, turn))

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
        results = _results(body, *state, *rows[1:], *fixed, *_turn_key(key, rows[0]))
        return results[: len(state)], results[len(state) :]

    turns = jnp.arange(sliced[0].shape[0], dtype=jnp.int32)
    last, stacked = lax.scan(turn, list(carried), [turns, *sliced])
    return [*last, *stacked]
