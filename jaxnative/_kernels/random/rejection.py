"""Rejection sampling over a whole array at once."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._kernels.random.bits import Stream
from jaxnative._xla.cutting import CUTTABLE, can_slice
from jaxnative._xla.dispatch import Kernel, Variant

Proposal: TypeAlias = Callable[..., tuple[Array, Array]]
"""Maps two words and the parameters, elementwise, to a finite candidate and whether to take it."""

# Every proposal here is accepted more often than not, so an element outlasts this many attempts
# with a chance below 1e-30.
_MOST_ATTEMPTS = 100
_WAITING = jnp.inf
_LANE_LENGTH = 32
_GRID_WIDTH = 128
_LANES_FROM = 2**15


def first_accepted(stream: Stream, wanted: Array, propose: Proposal, *parameters: Array) -> Array:
    """Each ``wanted`` element's first accepted candidate, and NaN for the others.

    An element's attempts use the stream's draws from 1 up.
    """
    # Inside shard_map, a loop's state must vary over the key's mesh axes from the start.
    wanted = wanted & (stream.seed[0] == stream.seed[0])
    values = jnp.where(wanted, _WAITING, jnp.nan).astype(stream.dtype)
    values = _reject(values, stream=stream, propose=propose, parameters=parameters)
    return jnp.where(values == _WAITING, jnp.nan, values)


def _round(
    stream: Stream,
    propose: Proposal,
    parameters: tuple[Array, ...],
    draw: int | Array,
    values: Array,
) -> Array:
    candidate, accepted = propose(*stream.pair(draw), *parameters)
    return jnp.where((values == _WAITING) & accepted, candidate, values)


def _in_rounds(
    values: Array, stream: Stream, propose: Proposal, parameters: tuple[Array, ...]
) -> Array:
    """Proposes for every element until none is waiting."""
    _, values = lax.while_loop(
        lambda state: (state[0] <= _MOST_ATTEMPTS) & jnp.any(state[1] == _WAITING),
        lambda state: (state[0] + 1, _round(stream, propose, parameters, *state)),
        (jnp.uint32(1), values),
    )
    return values


class _Lanes(NamedTuple):
    queues: Array
    draws: Array
    outcomes: Array
    flat: Array


def _in_lanes(
    values: Array, stream: Stream, propose: Proposal, parameters: tuple[Array, ...]
) -> Array:
    """Gives the same draws as ``_in_rounds``, without proposing again for finished elements.

    After one round, the elements are dealt to lanes. Each lane keeps a bit for each of its
    elements that is waiting, and works through them in turn.
    """
    flat = _round(stream, propose, parameters, 1, values).ravel()
    # On CPU, XLA does not vectorise a 1-D loop that its threads cannot share evenly.
    grid = (-(-flat.size // (_LANE_LENGTH * _GRID_WIDTH)), _GRID_WIDTH)
    lanes = math.prod(grid)
    rows = jnp.pad(flat, (0, lanes * _LANE_LENGTH - flat.size)).reshape(_LANE_LENGTH, *grid)
    bits = jnp.uint32(1) << lax.broadcasted_iota(jnp.uint32, rows.shape, 0)
    queues = jnp.sum(jnp.where(rows == _WAITING, bits, 0), axis=0, dtype=jnp.uint32)
    columns = [parameter.ravel() for parameter in parameters]

    def head(queues: Array) -> Array:
        """The position that each lane is at. An idle lane's is out of bounds."""
        row = lax.population_count(~queues & (queues - 1)).astype(jnp.int32)
        return row * lanes + jnp.arange(lanes, dtype=jnp.int32).reshape(grid)

    # Each outcome is carried to the next iteration before it is used. Otherwise XLA would compute
    # it again for each of its uses.
    def turn(state: _Lanes) -> _Lanes:
        flat = state.flat.at[head(state.queues)].set(state.outcomes, mode="drop")
        finished = (state.outcomes != _WAITING) | (state.draws == _MOST_ATTEMPTS)
        queues = jnp.where(finished, state.queues & (state.queues - 1), state.queues)
        draws = jnp.where(finished, 2, state.draws + 1)
        positions = head(queues)
        words = dataclasses.replace(stream, positions=positions).pair(draws)
        candidate, accepted = propose(*words, *(x.at[positions].get(mode="clip") for x in columns))
        return _Lanes(queues, draws, jnp.where(accepted, candidate, _WAITING), flat)

    start = _Lanes(queues, jnp.ones_like(queues), jnp.full_like(rows[0], _WAITING), flat)
    end = lax.while_loop(lambda state: jnp.any(state.queues != 0), turn, start)
    return end.flat.reshape(values.shape)


_reject = Kernel(
    "rejection_sampling",
    _in_rounds,
    cpu=Variant(
        _in_lanes,
        {
            CUTTABLE: lambda values, **_: can_slice(values),
            f"{_LANES_FROM} to 2**30 draws": lambda values, **_: _LANES_FROM <= values.size < 2**30,
        },
    ),
)
