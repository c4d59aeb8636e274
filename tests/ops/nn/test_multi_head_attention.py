"""``multi_head_attention_forward`` against PyTorch."""

import functools

import jax
import numpy as np
import torch

from jaxnative import ops
from tests.harness import FREE, Call, Maker, OpInfo, Row, assert_matches, suite
from tests.ops.nn.layer_tools import assert_half_operands, dense, on_batch_shards, replaced, unit

WIDTH, HEADS, KEYS = 8, 2, 5
attention, oracle = (
    ops.multi_head_attention_forward,
    torch.nn.functional.multi_head_attention_forward,
)


def arguments(make, length=3, batch=4, extra=(None, None, False), dropout_p=0.0):
    inputs = [unit(make, size, batch, WIDTH) for size in (length, KEYS, KEYS)]
    into, out = dense(make, 3 * WIDTH, WIDTH), dense(make, WIDTH, WIDTH)
    return [*inputs, WIDTH, HEADS, *into, *extra, dropout_p, *out]


def attentions(make):
    padding, plain = make(4, KEYS, dtype=torch.bool), arguments(make)
    extended = arguments(make, extra=(unit(make, 1, 1, WIDTH), unit(make, 1, 1, WIDTH), True))
    yield Call(*extended, key_padding_mask=padding, attn_mask=make(4 * HEADS, 3, KEYS))
    causal = torch.ones(3, KEYS, dtype=torch.bool).triu(1)
    yield Call(*plain, attn_mask=causal, is_causal=True, need_weights=False)
    padding[1] = True
    yield Call(*plain, key_padding_mask=padding, need_weights=False)
    static = {name: unit(make, 4 * HEADS, 6, WIDTH // HEADS) for name in ("static_k", "static_v")}
    yield Call(*plain, **static, average_attn_weights=False)
    yield Call(*extended, **static)
    yield Call(*plain, is_causal=True)
    yield Call(*plain, attn_mask=causal.T)
    yield Call(*plain, key_padding_mask=padding.int())
    yield Call(*plain, use_separate_proj_weight=True)
    wrong = {1: make(KEYS, WIDTH), 2: make(6, 4, WIDTH), 3: 4, 4: 3, 5: None, 7: make(WIDTH)}
    for index, value in wrong.items():
        yield Call(*replaced(plain, index, value))


def evaluating(function, *args, **kwargs):
    """The draws are not PyTorch's."""
    return function(*args, **kwargs | {"training": False})


TestAttention = suite(
    Row(
        "nn.functional.multi_head_attention_forward",
        attentions,
        dtypes=(torch.float32,),
        opinfo=OpInfo(
            adapter=evaluating,
            reference=functools.partial(evaluating, oracle),
            # These scores reach thousands. The softmax saturates, and its gradient is the
            # difference of two equal terms, whose last digits the weights then multiply.
            gradient_tolerance={torch.float32: (1e-5, 2e-2)},
        ),
        symbolic=lambda make: Call(*arguments(make, FREE, FREE)),
    )
)


def test_the_weights_show_the_dropout():
    call = Call(*arguments(Maker(torch.float32), dropout_p=0.5), average_attn_weights=False)
    dropping = functools.partial(attention, key=jax.random.key(0))
    weights = np.asarray(call.apply_jax(dropping, call.arrays())[1])
    whole = call.apply(functools.partial(evaluating, oracle), call.tensors)[1].numpy()
    assert 0.3 < np.mean(weights == 0) < 0.7
    np.testing.assert_allclose(weights, 2 * whole * (weights != 0), rtol=1e-5)


def test_half_precision_keeps_its_operands_on_accelerators():
    assert_half_operands(attention, Call(*arguments(Maker(torch.bfloat16))))


def test_shards_over_the_batch():
    call = next(attentions(Maker(torch.float32)))
    assert_matches(on_batch_shards(attention, call, [1] * 3), call.apply(oracle, call.tensors))
