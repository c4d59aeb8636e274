"""Chooses how each platform computes attention."""

import functools
import math

from jax import Array

from jaxnative._kernels.attention import cudnn, decoding, splash
from jaxnative._kernels.attention.blocks import attend_in_blocks
from jaxnative._kernels.attention.dense import attend_with_weights
from jaxnative._kernels.attention.options import Attention
from jaxnative._xla.cutting import can_slice, known_at_least
from jaxnative._xla.dispatch import Kernel, Variant
from jaxnative._xla.transforms import unless_transformed

LONGEST_UNBLOCKED = 512
"""Beyond this many queries, working the scores out again is cheaper than keeping them."""
_CPU_ROWS = 256
# On CPU, scores beyond 32 MB are mapped anew in each call, so shorter sequences get blocks too.
_MOST_CPU_SCORES = 1 << 23
# An accelerator needs large blocks to be busy, and overlaps their work only outside a loop.
_SCORES_PER_LARGE_BLOCK = 1 << 25
_FEWEST_LARGE_ROWS = 128
_MOST_UNROLLED = 8


def attend(how: Attention, q: Array, k: Array, v: Array) -> Array:
    """The attended values, in memory linear in the length unless that is symbolic or sharded."""
    return (_cached_attention if decoding.reads_cache.value else _attention)(q, k, v, how)


def _scores_per_query(q: Array, k: Array) -> int:
    return math.prod(q.shape[:-2]) * k.shape[-2]


def _in_large_blocks(q: Array, k: Array, v: Array, how: Attention) -> Array:
    rows = max(_SCORES_PER_LARGE_BLOCK // _scores_per_query(q, k), _FEWEST_LARGE_ROWS)
    return attend_in_blocks(how, q, k, v, 1 << rows.bit_length() - 1, _MOST_UNROLLED)


def _in_cpu_blocks(q: Array, k: Array, v: Array, how: Attention) -> Array:
    rows = _CPU_ROWS if q.shape[-2] > LONGEST_UNBLOCKED else _CPU_ROWS // 2
    return attend_in_blocks(how, q, k, v, rows)


def _suits_cpu_blocks(q: Array, k: Array, *_: object) -> bool:
    if not can_slice(q, -2) or (length := q.shape[-2]) <= _CPU_ROWS:
        return False
    is_large = known_at_least(_scores_per_query(q, k) * length, _MOST_CPU_SCORES + 1)
    return is_large or length > LONGEST_UNBLOCKED


_CPU_NEED = (
    f"over {LONGEST_UNBLOCKED} queries, or over {_CPU_ROWS} with 2**23 scores in all, of a length "
    "that is fixed and not sharded"
)
_LONG = {
    f"over {LONGEST_UNBLOCKED} queries, of a length that is fixed and not sharded": (
        lambda q, *_: can_slice(q, -2) and q.shape[-2] > LONGEST_UNBLOCKED
    )
}
_MANY_SCORES = {
    "more scores than one block holds": lambda q, k, *_: known_at_least(
        _scores_per_query(q, k) * q.shape[-2], _SCORES_PER_LARGE_BLOCK + 1
    )
}

_attention: Kernel[Array] = Kernel(
    "attention",
    lambda q, k, v, how: attend_with_weights(how, q, k, v)[0],
    cpu=Variant(_in_cpu_blocks, {_CPU_NEED: _suits_cpu_blocks}, "blocks"),
    cuda=cudnn.VARIANT,
    tpu=splash.VARIANT,
    accelerator=Variant(_in_large_blocks, _LONG | _MANY_SCORES, "large_blocks"),
)
_cached_attention: Kernel[Array] = Kernel(
    "cached_attention",
    _attention,
    cpu=Variant(
        functools.partial(unless_transformed, decoding.attend_to_filled, _attention),
        decoding.NEEDS,
        "filled_blocks",
    ),
)
