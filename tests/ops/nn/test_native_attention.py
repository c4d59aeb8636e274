"""ATen's fused attention and encoder layer against PyTorch."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxnative import interop, ops
from jaxnative._kernels.attention.variants import LONGEST_UNBLOCKED
from tests.harness import (
    FREE,
    Call,
    Maker,
    Row,
    assert_matches,
    assert_refused,
    check_call,
    check_gradient,
    suite,
)
from tests.ops.nn.layer_tools import (
    SINGLE,
    assert_half_operands,
    dense,
    on_batch_shards,
    replaced,
    unit,
)

BATCH, LENGTH, WIDTH, HEADS = 2, 5, 12, 3
LONG = LONGEST_UNBLOCKED + 89
"""Takes several blocks, and does not fill the last."""


def with_gradient(native, composed):
    """PyTorch's op for values. It has no derivative, so gradients come from its public layers."""

    def oracle(*args, **kwargs):
        tracked = any(torch.is_tensor(x) and x.requires_grad for x in args)
        return (composed if tracked else native)(*args, **kwargs)

    return oracle


def composed_split(qkv, bias, heads):
    q, k, v = (qkv + bias).unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    return q / math.sqrt(q.shape[-1]), k, v


def composed_attention(
    query, key, value, width, heads, qkv_weight, qkv_bias, proj_weight, proj_bias,
    mask=None, need_weights=True, average_attn_weights=True, mask_type=None,
):  # fmt: skip
    masks = {}
    if mask is not None and mask.ndim == 4:
        masks["attn_mask"] = mask.bool().flatten(0, 1)
    elif mask is not None:
        masks["key_padding_mask" if mask_type == 1 else "attn_mask"] = mask.bool()
    result, weights = F.multi_head_attention_forward(
        *(x.transpose(0, 1) for x in (query, key, value)),
        *(width, heads, qkv_weight, qkv_bias, None, None, False, 0.0, proj_weight, proj_bias),
        average_attn_weights=average_attn_weights,
        **masks,
    )
    return result.transpose(0, 1), weights if need_weights else None


def composed_layer(x, width, heads, *rest, mask=None, mask_type=None):
    projections, (use_gelu, norm_first, eps), ffn = rest[:4], rest[4:7], rest[11:]

    def attend(x):
        return composed_attention(x, x, x, width, heads, *projections, mask, mask_type=mask_type)[0]

    def feed(x):
        return F.linear((F.gelu if use_gelu else F.relu)(F.linear(x, *ffn[:2])), *ffn[2:])

    for block, parameters in ((attend, rest[7:9]), (feed, rest[9:11])):
        scale, shift = (parameter.to(x.dtype) for parameter in parameters)
        norm = functools.partial(F.layer_norm, weight=scale, bias=shift, eps=eps)
        x = x + block(norm(x, [width])) if norm_first else norm(x + block(x), [width])
    return x


attention_oracle = with_gradient(torch._native_multi_head_attention, composed_attention)
layer_oracle = with_gradient(torch._transformer_encoder_layer_fwd, composed_layer)


def attention_arguments(make, batch=BATCH, length=LENGTH, width=WIDTH, heads=HEADS):
    inputs = [make(batch, length, width, low=-2, high=2) for _ in range(3)]
    return [*inputs, width, heads, *dense(make, 3 * width, width), *dense(make, width, width)]


def layer_arguments(make, use_gelu=True, norm_first=True, norm_dtype=None, **sizes):
    first = attention_arguments(make, **sizes)[2:]
    width = first[1]
    norms = [unit(make, width, dtype=norm_dtype) for _ in range(4)]
    ffn = (*dense(make, 8, width), *dense(make, width, 8))
    return [*first, use_gelu, norm_first, 1e-3, *norms, *ffn]


def blocking(make, mask_type, batch=BATCH, length=LENGTH, heads=HEADS):
    """A mask that leaves the first key open, as keyword arguments."""
    leading = ((length,), (batch,), (batch, heads, length))[mask_type]
    mask = make(*leading, length, dtype=torch.bool)
    mask[..., 0] = False
    return {"mask": mask, "mask_type": mask_type}


def splits(make):
    yield Call(make(2, 5, 36), make(36), 3)
    yield Call(make(1, 1, 3), make(3), 1)
    yield Call(make(2, 5, 36), make(36), 5)
    yield Call(make(2, 5, 8), make(8), 1)


def attentions(make):
    arguments = attention_arguments(make)
    yield Call(*arguments, **blocking(make, 0))
    yield Call(*arguments, **blocking(make, 1), need_weights=False)
    yield Call(*arguments, average_attn_weights=False)
    yield Call(*arguments, mask=blocking(make, 2)["mask"])
    yield Call(*arguments, mask=blocking(make, 0)["mask"] * -0.5, mask_type=0)
    yield Call(*attention_arguments(make, 1, 1, 1, 1))
    yield Call(*arguments, mask=blocking(make, 0)["mask"])
    for given_type, said_type in ((0, 1), (1, 0), (0, 2), (0, 3)):
        yield Call(*arguments, mask=blocking(make, given_type)["mask"], mask_type=said_type)
    yield Call(*arguments, mask=blocking(make, 2)["mask"][:, :1], mask_type=2)
    wrong = {0: make(LENGTH, WIDTH), 1: make(BATCH, 4, WIDTH), 3: 6, 4: 5, 5: make(WIDTH, WIDTH)}
    for index, value in (*wrong.items(), (6, make(WIDTH)), (7, arguments[7].int())):
        yield Call(*replaced(arguments, index, value))


def layers(make):
    yield Call(*layer_arguments(make), **blocking(make, 0))
    yield Call(*layer_arguments(make, False, False), **blocking(make, 1))
    yield Call(*layer_arguments(make, True, False), **blocking(make, 2))
    yield Call(*layer_arguments(make, False, True))
    for index, value in ((2, 5), (10, make(3)), (14, make(8, 3)), (16, make(WIDTH, 3))):
        yield Call(*replaced(layer_arguments(make), index, value))


def triton_attentions(make):
    yield Call(*attention_arguments(make))
    yield Call(*attention_arguments(make), mask=blocking(make, 2)["mask"])


def of_free_sizes(arguments):
    sizes = {"batch": FREE, "length": FREE}
    return lambda make: Call(*arguments(make, **sizes), **blocking(make, 1, **sizes))


TestAttention = suite(
    Row(
        "transform_bias_rescale_qkv",
        splits,
        with_gradient(torch._transform_bias_rescale_qkv, composed_split),
        (*SINGLE, torch.int32),
        symbolic=lambda make: Call(make(FREE, FREE, 36), make(36), 3),
    ),
    Row(
        "native_multi_head_attention",
        attentions,
        attention_oracle,
        (torch.float32, torch.float16),
        symbolic=of_free_sizes(attention_arguments),
    ),
    Row(
        "transformer_encoder_layer_fwd",
        layers,
        layer_oracle,
        (*SINGLE, torch.float64),
        symbolic=of_free_sizes(layer_arguments),
    ),
    Row(
        "triton_multi_head_attention",
        triton_attentions,
        lambda *args, **kwargs: attention_oracle(*args, **kwargs)[0],
        (torch.float32,),
        symbolic=of_free_sizes(attention_arguments),
    ),
)


@pytest.fixture
def make():
    return Maker(torch.float32)


@settings(max_examples=3)
@given(st.integers(1, 3), st.integers(1, 20), st.integers(1, 4), st.integers(0, 2), st.booleans())
def test_layer_of_any_size(batch, length, heads, mask_type, norm_first):
    make, sizes = Maker(torch.float32), {"batch": batch, "length": length, "heads": heads}
    arguments = layer_arguments(make, norm_first=norm_first, width=4 * heads, **sizes)
    call = Call(*arguments, **blocking(make, mask_type, **sizes))
    check_call(ops.transformer_encoder_layer_fwd, layer_oracle, call)


def test_half_precision_layer_with_float32_norms():
    arguments = layer_arguments(Maker(torch.float16), norm_dtype=torch.float32)
    check_call(ops.transformer_encoder_layer_fwd, layer_oracle, Call(*arguments))


@pytest.mark.parametrize("mask_type", [0, 1])
def test_long_inputs(make, mask_type):
    mask = blocking(make, mask_type, length=LONG)
    call = Call(*attention_arguments(make, length=LONG), **mask, need_weights=False)
    check_call(ops.native_multi_head_attention, attention_oracle, call)
    # A parameter's gradient is a sum over 1200 positions.
    check_gradient(ops.native_multi_head_attention, attention_oracle, call, tolerance=(1e-5, 2e-4))


@pytest.mark.parametrize("length", [LENGTH, LONG])
def test_nan_spreads_as_in_pytorch(make, length):
    """From a query with every key blocked, from an open key, and not from a blocked one."""
    arguments = attention_arguments(make, length=length)
    mask = blocking(make, 2, length=length)
    mask["mask"][1, 0, -1] = True
    arguments[1][0, 2, 0] = math.nan
    call = Call(*arguments, **mask, need_weights=length == LENGTH)
    check_call(ops.native_multi_head_attention, attention_oracle, call)


@pytest.mark.parametrize(("batch", "length"), [(0, 3), (2, 0), (0, LONG)])
def test_empty_inputs(make, batch, length):
    call = Call(*layer_arguments(make, batch=batch, length=length))
    check_call(ops.transformer_encoder_layer_fwd, layer_oracle, call)
    call = Call(*attention_arguments(make, batch, length))
    result, weights = call.apply_jax(ops.native_multi_head_attention, call.arrays())
    assert (result.shape, weights.shape) == ((batch, length, WIDTH), (batch, length, length))


def test_weights_not_asked_for_are_none_in_the_out_form(make):
    call, out = Call(*attention_arguments(make), need_weights=False), jnp.zeros(0, jnp.float16)
    form = functools.partial(ops.native_multi_head_attention_out, out, out)
    result, weights = call.apply_jax(form, call.arrays())
    assert (result.dtype, weights) == (jnp.float16, None)


@pytest.mark.parametrize(("mask_type", "differentiate"), [(1, False), (0, True)])
def test_memory_grows_linearly_with_length(make, mask_type, differentiate):
    call = Call(*layer_arguments(make))
    parameters = call.arrays()[1:]

    def loss(src, mask):
        layer = functools.partial(ops.transformer_encoder_layer_fwd, mask=mask, mask_type=mask_type)
        return call.apply_jax(layer, [src, *parameters]).sum()

    def scratch(length):
        src = jax.ShapeDtypeStruct((1, length, WIDTH), jnp.float32)
        mask = jax.ShapeDtypeStruct((1 if mask_type else length, length), jnp.float32)
        compiled = jax.jit(jax.grad(loss) if differentiate else loss).lower(src, mask).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    assert scratch(32768) < 8.5 * scratch(4096)


def test_layer_shards_over_the_batch(make):
    call = Call(*layer_arguments(make), **blocking(make, 0))
    result = on_batch_shards(ops.transformer_encoder_layer_fwd, call, [0])
    assert jax.typeof(result).sharding.spec[0] == "batch"
    assert_matches(result, call.apply(layer_oracle, call.tensors))


@pytest.mark.parametrize(
    ("op", "arguments"),
    [
        (ops.native_multi_head_attention, attention_arguments),
        (ops.transformer_encoder_layer_fwd, layer_arguments),
    ],
)
class TestBoth:
    def test_a_bias_is_not_read_as_a_mask(self, make, op, arguments):
        positions = torch.arange(LENGTH)
        call = Call(
            *arguments(make), mask=-0.5 * (positions - positions[:, None]).abs(), mask_type=0
        )
        args, kwargs = interop.from_torch((call.args, call.kwargs))
        assert_refused(op, *args, **kwargs, match="-2.0 and -0.5; .* scaled_dot_product_attention")
        results = jax.jit(functools.partial(call.apply_jax, op))(call.arrays())
        assert all(np.isnan(each).all() for each in jax.tree.leaves(results))

    def test_any_very_low_values_block(self, make, op, arguments):
        mask = torch.full((LENGTH, LENGTH), -1e9).triu(1)
        mask[0, 1] = -math.inf
        call = Call(*arguments(make), mask=mask, mask_type=0)
        check_call(op, getattr(torch, f"_{op.__name__}"), call)

    def test_half_precision_keeps_its_operands_on_accelerators(self, op, arguments):
        assert_half_operands(op, Call(*arguments(Maker(torch.bfloat16))))
