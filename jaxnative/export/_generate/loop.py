"""The compiled parts of generation. They are apart so that a new length compiles few of them."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax import Array, lax

from jaxnative._core.compilation import compiled
from jaxnative._core.marks import mark_unless
from jaxnative._core.settings import own_settings
from jaxnative._core.types import Tree
from jaxnative._core.value_checks import Verdict, collect_verdicts, raise_or_defer, require
from jaxnative._xla.meshes import rows_spec
from jaxnative.export._generate import search
from jaxnative.export._generate.decoder import Cache, Decoder, resized
from jaxnative.export._generate.options import Options
from jaxnative.export._generate.search import Search

R = TypeVar("R")
State = tuple[Search, Cache]


def _by_rows(rows: Array, function: Callable[..., R], *args: Any) -> R:
    """``function(*args)``. On a mesh with explicit axes, the compiler shards all that is within.

    Each result is then sharded along its first dimension as ``rows`` is.
    """
    shardings = [jax.typeof(x).sharding for x in jax.tree.leaves(args)]
    explicit = next((each for each in shardings if each.mesh.explicit_axes), None)
    if explicit is None:
        return function(*args)

    def with_verdicts(*args: Any) -> tuple[R, list[Verdict]]:
        with collect_verdicts() as verdicts:
            return function(*args), verdicts

    whole = jax.sharding.auto_axes(with_verdicts, out_sharding=explicit.update(spec=jax.P()))
    given = jax.typeof(rows).sharding
    wanted = jax.tree.map(
        lambda x: explicit.update(spec=rows_spec(given, x.ndim)), jax.eval_shape(whole, *args)
    )
    results, verdicts = jax.sharding.auto_axes(with_verdicts, out_sharding=wanted)(*args)
    raise_or_defer(verdicts, "Generator")
    return results  # type: ignore[no-any-return]


@compiled(name="Generator")
def prefill(decoder: Tree, ids: Array, mask: Array, length: Tree, context: Tree) -> Any:
    return _by_rows(ids, Decoder.prefill, decoder, ids, mask, length, context)


@functools.partial(jax.jit, static_argnums=1)
@own_settings()
def widen(cache: Cache, capacity: int) -> Cache:
    return cache.widened(capacity)


@compiled(name="Generator")
def step(decoder: Tree, tokens: Array, cache: Tree) -> Any:
    capacity = cache.mask.shape[1]
    has_room = cache.length < capacity
    require(has_room, f"the cache is full, since it has its max_length of {capacity} tokens")
    logits, cache = _by_rows(cache.mask, Decoder.step, decoder, tokens, cache)
    return mark_unless(has_room, logits), cache


@functools.partial(jax.jit, static_argnums=5)
@own_settings()
def start(
    ids: Array, logits: Array, cache: Cache, options: Options, key: Array | None, capacity: int
) -> State:
    """Chooses the first token, from what ``prefill`` gave."""

    def run(ids: Array, logits: Array, cache: Cache, options: Options, key: Array | None) -> State:
        count, cache = options.rows_per_prompt, cache.widened(capacity)
        empty = search.start(resized(ids, capacity), cache.mask, options)
        return empty.advance(logits.repeat(count, 0), options, key), cache.repeated(count)

    return _by_rows(ids, run, ids, logits, cache, options, key)


@functools.partial(jax.jit, donate_argnums=0)
@own_settings()
def extend(
    state: State, decoder: Decoder, options: Options, key: Array | None, until: Array | int
) -> State:
    """Adds tokens until the search is done, or has the length ``until``."""

    def run(state: State, decoder: Decoder, options: Options, key: Any, until: Array) -> State:
        def goes_on(state: State) -> Array:
            return ~state[0].is_done(options) & (state[0].length < until)

        def one_token(state: State) -> State:
            rows, cache = state
            cache = dataclasses.replace(cache, layers=rows.reordered(cache.layers))
            logits, cache = decoder.step(rows.latest, cache)
            return rows.advance(logits, options, key), cache

        return lax.while_loop(goes_on, one_token, state)

    return _by_rows(state[0].tokens, run, state, decoder, options, key, until)


@compiled(name="Generator")
def finish(rows: Tree, options: Tree) -> tuple[Array, Array, Array]:
    """The sequences, as wide as the cache; the length of the longest; and whether they are done."""
    tokens, length, is_valid = _by_rows(rows.tokens, type(rows).result, rows, options)
    require(options.are_valid(), "a number among the options is out of its range")
    require(is_valid, "the model's logits have a NaN, or the options allow none of its tokens")
    return mark_unless(is_valid[:, None], tokens), length, rows.is_done(options)
