"""Chooses how each platform computes attention."""

import math

from jax import Array

from jaxnative._kernels.attention import cudnn, splash
from jaxnative._kernels.attention.blocks import attend_in_blocks
from jaxnative._kernels.attention.dense import attend_with_weights
from jaxnative._kernels.attention.options import Attention
from jaxnative._xla.cutting import may_cut, reaches
from jaxnative._xla.dispatch import Kernel, Variant

LONGEST_UNBLOCKED = 512
"""Up to this many queries, keeping the scores is cheaper than working them out again."""
_CPU_ROWS = 256
# An accelerator needs large blocks to be busy, and overlaps their work only outside a loop.
_SCORES_PER_LARGE_BLOCK = 1 << 25
_FEWEST_LARGE_ROWS = 128
_MOST_UNROLLED = 8


def attend(how: Attention, q: Array, k: Array, v: Array) -> Array:
    """The attended values, in memory linear in the length unless that is symbolic or sharded."""
    return _attention(q, k, v, how)


def _scores_per_query(q: Array, k: Array) -> int:
    return math.prod(q.shape[:-2]) * k.shape[-2]


def _in_large_blocks(q: Array, k: Array, v: Array, how: Attention) -> Array:
    rows = max(_SCORES_PER_LARGE_BLOCK // _scores_per_query(q, k), _FEWEST_LARGE_ROWS)
    return attend_in_blocks(how, q, k, v, 1 << rows.bit_length() - 1, _MOST_UNROLLED)


_LONG = {
    f"over {LONGEST_UNBLOCKED} queries, of a length that is fixed and not sharded": (
        lambda q, *_: may_cut(q, -2) and q.shape[-2] > LONGEST_UNBLOCKED
    )
}
_MANY_SCORES = {
    "more scores than one block holds": lambda q, k, *_: reaches(
        _scores_per_query(q, k) * q.shape[-2], _SCORES_PER_LARGE_BLOCK + 1
    )
}

_attention: Kernel[Array] = Kernel(
    "attention",
    lambda q, k, v, how: attend_with_weights(how, q, k, v)[0],
    cpu=Variant(lambda q, k, v, how: attend_in_blocks(how, q, k, v, _CPU_ROWS), _LONG, "blocks"),
    cuda=cudnn.VARIANT,
    tpu=splash.VARIANT,
    accelerator=Variant(_in_large_blocks, _LONG | _MANY_SCORES, "large_blocks"),
)
