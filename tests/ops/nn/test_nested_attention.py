"""Attention and the encoder layer on nested tensors."""

import functools

import jax
import numpy as np
import pytest
import torch

from jaxnative import NestedTensor, interop, ops
from tests.harness import FLOATS, Call, Maker, assert_matches, assert_refused, check_call, x64_for
from tests.ops.nn.test_native_attention import (
    HEADS,
    LONG,
    WIDTH,
    attention_arguments,
    composed_attention,
    composed_layer,
    composed_split,
    layer_arguments,
)

nest = torch._nested_tensor_from_tensor_list

LENGTHS, CAPACITY = (2, 0, 4), 6
# Sums of a few hundred products, taken in another order.
GRADIENT_TOLERANCE = (1e-4, 1e-4)


def batch(make, width=WIDTH, lengths=LENGTHS):
    return nest([make(length, width, low=-2, high=2) for length in lengths])


def poisoned(tensor, capacity=CAPACITY):
    """The tensor with spare capacity, and NaN in all of its padding."""
    x = interop.from_torch(tensor)
    values = tensor.to_padded_tensor(torch.nan, (len(x), capacity, x.capacity[1]))
    return NestedTensor(interop.from_torch(values), x.sizes)


def splits(make):
    bias = make(3 * WIDTH)
    yield Call(batch(make, 3 * WIDTH), bias, HEADS)
    if make.dtype == torch.float32:
        yield Call(nest([make(2, 3 * WIDTH), make(3, 5)]), bias, HEADS)
        yield Call(batch(make, 3 * WIDTH), bias, 5)


def attentions(make):
    inputs, rest = [batch(make) for _ in range(3)], attention_arguments(make)[3:]
    yield Call(*inputs, *rest)
    if make.dtype == torch.float32:
        yield Call(*inputs, *rest, None, True, False)
        yield Call(*inputs, *rest, None, False)
        yield Call(*inputs, *rest, torch.zeros(4, 4, dtype=torch.bool), mask_type=0)
        for other in (batch(make, lengths=(2, 1, 4)), batch(make, lengths=(4,)), make(3, 4, WIDTH)):
            yield Call(inputs[0], other, other, *rest)
        yield Call(make(3, 4, WIDTH), *inputs[1:], *rest)
        yield Call(*[nest([make(2, WIDTH), make(0, WIDTH), make(4, 5)])] * 3, *rest)


def layers(make):
    yield Call(batch(make), *layer_arguments(make)[1:])
    if make.dtype == torch.float32:
        rest = layer_arguments(make, use_gelu=False, norm_first=False)[1:]
        yield Call(batch(make), *rest)
        yield Call(batch(make, WIDTH - 1), *rest)
        yield Call(batch(make), *rest, torch.zeros(3, 4, dtype=torch.bool), 1)


SAMPLES = {
    "transform_bias_rescale_qkv": splits,
    "native_multi_head_attention": attentions,
    "transformer_encoder_layer_fwd": layers,
}
STATIC_SIZES = {name: {"size": max(LENGTHS)} for name in list(SAMPLES)[:2]}


@pytest.mark.parametrize("name", SAMPLES)
def test_values_and_refusals(name, exhaustive):
    for dtype in FLOATS if exhaustive else (torch.float32, torch.bfloat16):
        with x64_for(dtype):
            for call in SAMPLES[name](Maker(dtype)):
                check_call(getattr(ops, name), getattr(torch, f"_{name}"), call)


def one_by_one(name, call, tensors):
    """The sum of the squares of the first result, from PyTorch's layers on each component."""
    composed = dict(zip(SAMPLES, (composed_split, composed_attention, composed_layer), strict=True))
    total = 0
    for index, length in enumerate(LENGTHS):
        if length:
            own = [x[index, None, :length] if x.ndim == 3 else x for x in tensors]
            total += call.apply(composed[name], own)[0].square().sum()
    return total


@pytest.mark.parametrize("name", SAMPLES)
def test_padding_reaches_no_result_and_no_gradient(name):
    call = next(SAMPLES[name](Maker(torch.float32)))
    op = functools.partial(getattr(ops, name), **STATIC_SIZES.get(name, {}))
    arrays = [poisoned(x) if x.is_nested else interop.from_torch(x) for x in call.tensors]
    real = np.arange(max(LENGTHS))[:, None] < np.reshape(LENGTHS, (-1, 1, 1, 1))

    def loss(arrays):
        results = call.apply_jax(op, arrays)
        first = jax.tree.leaves(results)[0]
        return ((first * real if first.ndim == 4 else first) ** 2).sum(), results

    function = jax.jit(jax.grad(loss, has_aux=True, allow_int=True))
    gradients, results = function(arrays)
    assert_matches(results, call.apply(getattr(torch, f"_{name}"), call.tensors))

    dense = [x.values if isinstance(x, NestedTensor) else x for x in arrays]
    tensors = [x.requires_grad_() for x in interop.to_torch(dense)]
    assert_matches(
        [x.values if isinstance(x, NestedTensor) else x for x in gradients],
        torch.autograd.grad(one_by_one(name, call, tensors), tensors),
        tolerance=GRADIENT_TOLERANCE,
    )


def test_padding_stays_out_of_a_layer_norm_without_eps():
    make = Maker(torch.float32)
    src, rest = batch(make), layer_arguments(make)[1:]
    rest[8] = 0.0
    result = ops.transformer_encoder_layer_fwd(poisoned(src), *interop.from_torch(rest))
    assert_matches(result, torch._transformer_encoder_layer_fwd(src, *rest))


def test_a_nan_in_one_sequence_stays_out_of_its_padding_and_of_the_others():
    make = Maker(torch.float32)
    x, rest = batch(make), attention_arguments(make)[3:]
    x.unbind()[0][0, 0] = torch.nan
    result, weights = ops.native_multi_head_attention(*interop.from_torch([x, x, x, *rest]))
    assert_matches((result, weights), torch._native_multi_head_attention(x, x, x, *rest))
    assert not np.asarray(result.values)[0, LENGTHS[0] :].any()


def test_long_sequences_in_buffers_of_different_capacities():
    make = Maker(torch.float32)
    x, rest = batch(make, lengths=(LONG, 0, 7)), attention_arguments(make)[3:]
    query, other = interop.from_torch(x).with_capacity((LONG + 3, WIDTH + 1)), poisoned(x, LONG)
    result = ops.native_multi_head_attention(
        query, other, other, *interop.from_torch(rest), need_weights=False
    )
    assert_matches(result, torch._native_multi_head_attention(x, x, x, *rest, None, False))
    assert result[0].capacity == query.capacity


def test_out_forms():
    make = Maker(torch.float32)
    x, half = batch(make), np.zeros(0, np.float16)
    out, rest = NestedTensor.from_list([half]), attention_arguments(make)[3:]
    results = ops.native_multi_head_attention_out(out, half, *interop.from_torch([x, x, x, *rest]))
    assert_matches(results, [r.half() for r in torch._native_multi_head_attention(x, x, x, *rest)])
    arguments = [x, *layer_arguments(make)[1:]]
    result = ops.transformer_encoder_layer_fwd_out(out, *interop.from_torch(arguments))
    assert_matches(result, torch._transformer_encoder_layer_fwd(*arguments).half())


@pytest.mark.parametrize("name", STATIC_SIZES)
def test_a_dense_result_needs_a_size_under_jit(name):
    call, op = next(SAMPLES[name](Maker(torch.float32))), getattr(ops, name)
    with pytest.raises(ValueError, match=f"^{name}: .* pass size=, for which 4 is always enough"):
        jax.jit(functools.partial(call.apply_jax, op))(call.arrays())
    arguments = interop.from_torch(call.args)
    assert_refused(op, *arguments, size=3, match="size must cover the length 4, got 3")
    dense = [x.values if isinstance(x, NestedTensor) else x for x in arguments]
    assert_refused(op, *dense, size=4, match="size is only for a nested input")
