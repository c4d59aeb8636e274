"""The operators that take graphs: regions of autograd and autocast, branches and loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.dtypes import canonical
from jaxnative.export._cells import Cell
from jaxnative.export._graph import Graph

if TYPE_CHECKING:
    from jaxnative.export._interpreter import Interpreter


def _inline(run: Interpreter, graph: Graph, *operands: Any) -> list[Any]:
    return run.within().run(graph, operands)


def _named_inline(run: Interpreter, graph: Graph, name: str, *operands: Any) -> list[Any]:
    return _inline(run, graph, *operands)


def _with_grad_mode(run: Interpreter, enabled: bool, graph: Graph, *operands: Any) -> list[Any]:
    return run.within(grad_enabled=enabled).run(graph, operands)


def _with_autocast(
    run: Interpreter,
    device: str,
    dtype: Any,
    enabled: bool,
    cached: bool,
    graph: Graph,
    *operands: Any,
) -> list[Any]:
    return run.within(autocast=enabled).run(graph, operands)


def _arrays(run: Interpreter, values: Sequence[Any]) -> list[Any]:
    """In their recorded dtypes, on which branches, and the turns of a loop, agree."""
    return [
        run.read(x).astype(canonical(x.spec.dtype)) if isinstance(x, Cell) else x for x in values
    ]


def _closed(run: Interpreter, values: Sequence[Any]) -> list[Any]:
    """For a graph to close over. JAX traces it apart, so it may not touch the caller's cells."""
    return [run.read(x) if isinstance(x, Cell) else x for x in values]


def _turns(run: Interpreter, graph: Graph, fixed: Sequence[Any]) -> Callable[..., list[Any]]:
    """The body of a loop, which takes the number of its turn so that each has its own draws."""
    key, fixed = run.next_key(), _closed(run, fixed)

    def body(turn: Array, *values: Any) -> list[Any]:
        own = None if key is None else jax.random.fold_in(key, turn)
        return _arrays(run, run.within(key=own).run(graph, [*values, *fixed]))

    return body


def _truth(value: Any) -> Array:
    return jnp.reshape(jnp.asarray(value) != 0, ())


def _cond(
    run: Interpreter, holds: Any, then: Graph, otherwise: Graph, operands: Sequence[Any]
) -> list[Any]:
    [holds], operands = _closed(run, [holds]), _closed(run, operands)

    def branch(graph: Graph) -> Callable[[], list[Any]]:
        return lambda: _arrays(run, run.within().run(graph, operands))

    if isinstance(holds, int):
        return branch(then if holds else otherwise)()
    results: list[Any] = lax.cond(_truth(holds), branch(then), branch(otherwise))
    return results


def _while_loop(
    run: Interpreter, holds: Graph, body: Graph, carried: Sequence[Any], fixed: Sequence[Any]
) -> list[Any]:
    test, step = _turns(run, holds, fixed), _turns(run, body, fixed)
    _, results = lax.while_loop(
        lambda state: _truth(test(state[0], *state[1])[0]),
        lambda state: (state[0] + 1, step(state[0], *state[1])),
        (jnp.int32(0), _arrays(run, carried)),
    )
    return list(results)


def _scan(
    run: Interpreter,
    body: Graph,
    carried: Sequence[Any],
    sliced: Sequence[Any],
    fixed: Sequence[Any],
) -> list[Any]:
    step, arrays = _turns(run, body, fixed), _closed(run, sliced)

    def turn(state: list[Any], slices: list[Any]) -> tuple[list[Any], list[Any]]:
        results = step(slices[0], *state, *slices[1:])
        return results[: len(state)], results[len(state) :]

    last, stacked = lax.scan(turn, _arrays(run, carried), [jnp.arange(arrays[0].shape[0]), *arrays])
    return [*last, *stacked]


def _map(run: Interpreter, body: Graph, sliced: Sequence[Any], fixed: Sequence[Any]) -> list[Any]:
    return _scan(run, body, [], sliced, fixed)


DECOMPOSED = "higher_order.decomposed"
"""Stands for an operator that a live program had no op for."""

REGIONS: dict[str, Callable[..., list[Any]]] = {
    DECOMPOSED: _inline,
    "higher_order.cond": _cond,
    "higher_order.invoke_subgraph": _named_inline,
    "higher_order.map_impl": _map,
    "higher_order.scan": _scan,
    "higher_order.while_loop": _while_loop,
    "higher_order.wrap_with_autocast": _with_autocast,
    "higher_order.wrap_with_set_grad_enabled": _with_grad_mode,
}
