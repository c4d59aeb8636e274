"""From a model's logits to the scores that a search chooses by."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxnative import ops
from jaxnative.export._generate.options import Options


def adjusted(scores: Array, tokens: Array, length: Array, first: Array, options: Options) -> Array:
    """Applies each option, in the order of ``transformers``.

    Args:
        scores: ``[rows, vocabulary]``.
        tokens: ``[rows, capacity]``, of which ``length`` columns are filled.
        first: The column at which each row's padding ends.
    """
    vocabulary, columns = scores.shape[1], jnp.arange(tokens.shape[1])

    def among(ids: tuple[int, ...]) -> np.ndarray[tuple[int, ...], np.dtype[np.bool_]]:
        return np.isin(np.arange(vocabulary), ids)

    def without(banned: Array | np.ndarray[tuple[int, ...], np.dtype[np.bool_]]) -> Array:
        return jnp.where(banned, -jnp.inf, scores)

    if (penalty := options.repetition_penalty) is not None:
        seen = _marked(tokens, (columns >= first[:, None]) & (columns < length), vocabulary)
        lowered = jnp.where(scores < 0, scores * penalty, scores / penalty)
        scores = jnp.where(seen, lowered, scores)
    if options.no_repeat_ngram_size:
        repeats = _ends_of_repeats(tokens, length, options.no_repeat_ngram_size)
        scores = without(_marked(tokens, repeats, vocabulary))
    for size in sorted(set(map(len, options.banned))):
        words = np.array([word for word in options.banned if len(word) == size], np.int32)
        follows = jnp.all(_last(tokens, length, size - 1)[:, None] == words[:, :-1], -1)
        scores = without(_marked(words[:, -1], follows & (length >= size - 1), vocabulary))
    if options.eos:
        scores = without(among(options.eos) & (length < options.min_length))
    for forced, at in ((options.forced_bos, 1), (options.forced_eos, options.max_length - 1)):
        if forced:
            scores = jnp.where(length == at, jnp.where(among(forced), 0, -jnp.inf), scores)
    if options.suppressed:
        scores = without(among(options.suppressed))
    if options.begin_suppressed:
        begin = jnp.maximum(options.prompt_length, 2 if options.forced_bos else 1)
        scores = without(among(options.begin_suppressed) & (length == begin))
    if options.do_sample:
        scores = _truncated(scores / options.temperature, options)
    return jax.nn.log_softmax(scores) if options.renormalize_logits else scores


def _marked(ids: jax.typing.ArrayLike, chosen: Array, vocabulary: int) -> Array:
    """For each row and token, whether it is among the row's chosen ``ids``."""
    places = jnp.where(chosen, ids, vocabulary)
    return jax.vmap(lambda row: jnp.zeros(vocabulary, bool).at[row].set(True, mode="drop"))(places)


def _last(tokens: Array, length: Array, count: int) -> Array:
    return jnp.take(tokens, length - count + jnp.arange(count), 1, mode="clip")


def _ends_of_repeats(tokens: Array, length: Array, size: int) -> Array:
    """The places whose token would complete an n-gram that the row already has."""
    size = min(size, tokens.shape[1] + 1)
    columns = jnp.arange(tokens.shape[1])
    before = jnp.take(tokens, columns[:, None] + jnp.arange(1 - size, 0), 1, mode="clip")
    follows = jnp.all(before == _last(tokens, length, size - 1)[:, None], -1)
    return follows & (columns >= size - 1) & (columns < length)


def _truncated(scores: Array, options: Options) -> Array:
    """Top-k, top-p and min-p. Beams keep enough tokens that one of them is not an end."""
    fewest = min(max(len(options.eos), 1) + 1 if options.num_beams > 1 else 1, scores.shape[1])
    if options.top_k:
        ranked = ops.topk(scores, min(max(options.top_k, fewest), scores.shape[1]))[0]
        scores = jnp.where(scores < ranked[:, -1:], -jnp.inf, scores)
    elif options.top_p is not None:
        ranked = ops.sort(scores, descending=True)[0]
    if options.top_p is not None:
        scores = jnp.where(_in_nucleus(scores, ranked, options.top_p, fewest), scores, -jnp.inf)
    if options.min_p is not None:
        best = ops.topk(scores, fewest)[0]
        least = jnp.minimum(best[:, :1] + jnp.log(options.min_p), best[:, -1:])
        scores = jnp.where(scores < least, -jnp.inf, scores)
    return scores


def _in_nucleus(scores: Array, ranked: Array, top_p: float | Array, fewest: int) -> Array:
    """Whether the tokens that rank above each one have less than ``top_p`` of the probability.

    Args:
        ranked: The best scores in descending order, at least down to the worst that is finite.
    """
    total = jax.nn.logsumexp(scores, -1, keepdims=True)
    shares = jnp.exp(ranked - total)
    is_kept = (ops.cumsum(shares, -1) - shares < top_p) | (jnp.arange(ranked.shape[1]) < fewest)
    edge = jnp.min(ranked, -1, keepdims=True, where=is_kept, initial=jnp.inf)
    # Half precision has many ties. Of those at the edge, transformers keeps the last.
    is_above = ranked > edge
    mass, count = (jnp.sum(x, -1, keepdims=True, where=is_above) for x in (shares, is_above))
    ties = scores == edge
    later = jnp.sum(ties, -1, keepdims=True) - ops.cumsum(ties, -1)
    fits = (mass + later * jnp.exp(edge - total) < top_p) | (later < lax.max(fewest - count, 1))
    return (scores > edge) | (ties & fits)
