"""Greedy search, sampling and beam search, each as a state that takes one token at a time."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative import ops
from jaxnative.export._generate.options import Options
from jaxnative.export._generate.scores import adjusted

# The score of a beam that must lose. It is finite, so that such beams still rank among themselves.
_LOSING = -1e9


@dataclasses.dataclass(frozen=True)
class Search:
    """The rows that are being extended. Each prompt has ``Options.rows_per_prompt`` in a run.

    Attributes:
        tokens: ``[rows, capacity]``, of which ``length`` columns are filled.
        first: The column at which each row's padding ends.
        latest: The token of each row that the model is yet to see.
        is_valid: False for a row once its logits had a NaN, or no token was allowed.
    """

    tokens: Array
    length: Array
    first: Array
    latest: Array
    is_valid: Array

    def advance(self, logits: Array, options: Options, key: Array | None) -> Self:
        """Chooses the next token of each row."""
        raise NotImplementedError

    def is_done(self, options: Options) -> Array:
        raise NotImplementedError

    def result(self, options: Options) -> tuple[Array, Array, Array]:
        """The sequences, the length of the longest, and whether each is valid."""
        raise NotImplementedError

    def reordered(self, arrays: Any) -> Any:
        """Arrays with a row for each of the last step's rows, in the order of this step's."""
        return arrays

    def _scores(self, logits: Array, options: Options) -> tuple[Array, Array]:
        scores = adjusted(logits, self.tokens, self.length, self.first, options)
        has_nan = jnp.isnan(logits).any(-1)
        if not options.do_sample:
            return scores, ~has_nan
        return scores, ~has_nan & jnp.isfinite(scores).any(-1) & (scores < jnp.inf).all(-1)

    def _noise(self, key: Array | None, shape: tuple[int, ...], options: Options) -> Array:
        """The largest scores with this added are a sample from their softmax."""
        assert key is not None
        key = jax.random.fold_in(key, self.length - options.prompt_length)
        noise: Array = jax.random.gumbel(key, shape, jnp.float32)
        return noise


def _is_end(tokens: Array, options: Options) -> Array:
    return jnp.any(tokens[..., None] == jnp.array(options.eos, tokens.dtype), -1)


def _with_column(tokens: Array, column: Array, at: Array) -> Array:
    written: Array = lax.dynamic_update_index_in_dim(tokens, column, at, tokens.ndim - 1)
    return written


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Independent(Search):
    """Greedy search or sampling. A row that has ended is filled with padding."""

    has_ended: Array

    def advance(self, logits: Array, options: Options, key: Array | None) -> Self:
        scores, is_valid = self._scores(logits, options)
        if options.do_sample:
            scores += self._noise(key, scores.shape, options)
        chosen = ops.argmax(scores, -1).astype(self.tokens.dtype)
        shown = jnp.where(self.has_ended, options.pad, chosen)
        return dataclasses.replace(
            self,
            tokens=_with_column(self.tokens, shown, self.length),
            length=self.length + 1,
            latest=chosen,
            is_valid=self.is_valid & (is_valid | self.has_ended),
            has_ended=self.has_ended | _is_end(chosen, options),
        )

    def is_done(self, options: Options) -> Array:
        return jnp.all(self.has_ended | ~self.is_valid) | (self.length >= options.max_length)

    def result(self, options: Options) -> tuple[Array, Array, Array]:
        return self.tokens, self.length, self.is_valid


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Hypotheses:
    """The finished sequences of each prompt, best first. Arrays lead with ``[batch, beams]``."""

    tokens: Array
    lengths: Array
    scores: Array
    is_real: Array


def _picked(arrays: Any, index: Array) -> Any:
    """Entry ``index[b, i]`` of each array's row ``b``."""
    return jax.tree.map(lambda x: jax.vmap(lambda row, i: row[i])(x, index), arrays)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Beams(Search):
    """Beam search, with the rules of ``transformers`` for when a prompt's search ends.

    Attributes:
        totals: The log-probability of each running beam, ``[batch, beams]``.
        parents: For each running beam, the one of the last step that it extends.
        is_open: Whether a prompt's running beams may still replace one of its ``finished``.
    """

    totals: Array
    parents: Array
    finished: Hypotheses
    is_open: Array

    def advance(self, logits: Array, options: Options, key: Array | None) -> Self:
        batch, beams = self.totals.shape
        scores, is_valid = self._scores(jax.nn.log_softmax(logits), options)
        totals, parents, chosen = self._candidates(scores, options, key)
        tokens = _picked(self.tokens.reshape(batch, beams, -1), parents)
        tokens, length = _with_column(tokens, chosen, self.length), self.length + 1
        ends = _is_end(chosen, options) | (length >= options.max_length)

        # A candidate may finish only if it would have been a beam.
        finishes = ends & (jnp.arange(ends.shape[1]) < beams)
        normalised = _normalised(totals, length, options)
        offered = jnp.where(finishes & self.is_open[:, None], normalised, normalised + _LOSING)
        candidates = Hypotheses(tokens, jnp.full(ends.shape, length), offered, finishes)
        pool = jax.tree.map(lambda *x: jnp.concatenate(x, 1), self.finished, candidates)
        finished = _picked(pool, lax.top_k(pool.scores, beams)[1])

        totals, going_on = lax.top_k(totals + ends * _LOSING, beams)
        tokens, parents, chosen = _picked((tokens, parents, chosen), going_on)
        is_valid = is_valid.reshape(batch, beams).all(1) | ~self.is_open
        return dataclasses.replace(
            self,
            tokens=tokens.reshape(self.tokens.shape),
            length=length,
            latest=chosen.reshape(-1),
            is_valid=self.is_valid & jnp.repeat(is_valid, beams),
            totals=totals,
            parents=parents,
            finished=finished,
            is_open=self.is_open & _may_improve(finished, totals, length, options),
        )

    def _candidates(
        self, scores: Array, options: Options, key: Array | None
    ) -> tuple[Array, Array, Array]:
        """The totals, beams and tokens of so many of the best that enough are no end token."""
        batch, beams = self.totals.shape
        totals = (scores.reshape(batch, beams, -1) + self.totals[..., None]).reshape(batch, -1)
        count = min((max(len(options.eos), 1) + 1) * beams, totals.shape[1])
        if options.do_sample:
            drawn = ops.topk(totals + self._noise(key, totals.shape, options), count)[1]
            totals, order = lax.top_k(_picked(totals, drawn), count)
            index = _picked(drawn, order)
        else:
            totals, index = ops.topk(totals, count)
        parents, chosen = jnp.divmod(index.astype(self.tokens.dtype), scores.shape[1])
        return totals, parents, chosen

    def is_done(self, options: Options) -> Array:
        is_valid = self.is_valid.reshape(self.totals.shape)[:, 0]
        return ~jnp.any(self.is_open & is_valid) | (self.length >= options.max_length)

    def result(self, options: Options) -> tuple[Array, Array, Array]:
        best = self.finished.tokens, self.finished.lengths, self.is_valid.reshape(self.totals.shape)
        tokens, lengths, is_valid = (
            lax.collapse(x[:, : options.num_return_sequences], 0, 2) for x in best
        )
        return tokens, lengths.max(), is_valid

    def reordered(self, arrays: Any) -> Any:
        def reorder(x: Array) -> Array:
            by_prompt = x.reshape(*self.parents.shape, *x.shape[1:])
            return lax.collapse(_picked(by_prompt, self.parents), 0, 2)

        return jax.tree.map(reorder, arrays)


def _normalised(totals: Array, length: Array | int, options: Options) -> Array:
    new_tokens = jnp.asarray(length - options.prompt_length, jnp.float32)
    return totals / new_tokens**options.length_penalty


def _may_improve(finished: Hypotheses, totals: Array, length: Array, options: Options) -> Array:
    """For each prompt, whether its best running beam is taken to have a chance."""
    if options.early_stopping == "never":
        length = jnp.where(options.length_penalty > 0, options.max_length, length)
    is_full = finished.is_real.all(1)
    worst = jnp.where(is_full, finished.scores.min(1), _LOSING)
    has_chance = _normalised(totals[:, 0], length, options) > worst
    return has_chance & ~is_full if options.early_stopping is True else has_chance


def start(prompts: Array, mask: Array, options: Options) -> Search:
    """The search before its first token. ``prompts`` and ``mask`` have the cache's capacity."""
    beams, count = options.num_beams, options.rows_per_prompt
    length = jnp.asarray(options.prompt_length, jnp.int32)
    # In beam search, transformers takes a padding token of 0 for none.
    fill = (options.pad or (*options.eos, 0)[0]) if beams > 1 else options.pad
    tokens = jnp.repeat(jnp.where(jnp.arange(prompts.shape[1]) < length, prompts, fill), count, 0)
    first = jnp.repeat(jnp.argmax(mask, 1), count)
    is_valid = jnp.full(len(tokens), options.are_valid())
    shared = tokens, length, first, tokens[:, 0], is_valid
    if beams == 1:
        return Independent(*shared, jnp.zeros_like(is_valid))
    shape = len(prompts), beams
    losing = jnp.full(shape, _LOSING, jnp.float32)
    none = Hypotheses(
        tokens.reshape(*shape, -1), jnp.full(shape, length), losing, jnp.zeros(shape, bool)
    )
    # The beams start as copies, so all but one must lose the first step.
    totals = losing.at[:, 0].set(0)
    return Beams(*shared, totals, jnp.zeros(shape, tokens.dtype), none, jnp.ones(shape[0], bool))
