"""Attention and the encoder layer against PyTorch."""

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
from jaxnative._kernels.nn import attention as kernel
from tests.harness import (
    Call,
    Maker,
    Row,
    assert_matches,
    assert_refused,
    check_call,
    check_gradient,
    suite,
)

BATCH, LENGTH, WIDTH, HEADS = 2, 5, 12, 3
LONG = kernel.LONGEST_UNBLOCKED + 89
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


def unit(make, *shape, **kwargs):
    return make(*shape, low=-1, high=1, **kwargs)


def dense(make, rows, columns):
    bound = columns**-0.5
    return make(rows, columns, low=-bound, high=bound), unit(make, rows)


def attention_arguments(make, batch=BATCH, length=LENGTH, width=WIDTH, heads=HEADS):
    inputs = [make(batch, length, width, low=-2, high=2) for _ in range(3)]
    return [*inputs, width, heads, *dense(make, 3 * width, width), *dense(make, width, width)]


def layer_arguments(make, use_gelu=True, norm_first=True, norm_dtype=None, **sizes):
    first = attention_arguments(make, **sizes)[2:]
    width = first[1]
    norms = [unit(make, width, dtype=norm_dtype) for _ in range(4)]
    ffn = (*dense(make, 7, width), *dense(make, width, 7))
    return [*first, use_gelu, norm_first, 1e-3, *norms, *ffn]


def blocking(make, mask_type, batch=BATCH, length=LENGTH, heads=HEADS):
    """A mask that leaves the first key open, as keyword arguments."""
    leading = ((length,), (batch,), (batch, heads, length))[mask_type]
    mask = make(*leading, length, dtype=torch.bool)
    mask[..., 0] = False
    return {"mask": mask, "mask_type": mask_type}


def replaced(arguments, index, value):
    return [*arguments[:index], value, *arguments[index + 1 :]]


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
    for index, value in ((2, 5), (10, make(3)), (14, make(7, 3)), (16, make(WIDTH, 3))):
        yield Call(*replaced(layer_arguments(make), index, value))


def dot_attentions(make):
    yield Call(*(unit(make, 2, 3, 5, 4) for _ in range(3)))
    yield Call(unit(make, 1, 2, 3, 8), unit(make, 1, 2, 6, 8), unit(make, 1, 2, 6, 5))
    yield Call(unit(make, 1, 2, 3, 8), unit(make, 1, 2, 0, 8), unit(make, 1, 2, 0, 5))
    yield Call(unit(make, 1, 2, 3, 8), unit(make, 1, 2, 3, 4), unit(make, 1, 2, 3, 4))


def triton_attentions(make):
    yield Call(*attention_arguments(make))
    yield Call(*attention_arguments(make), mask=blocking(make, 2)["mask"])


SINGLE = (torch.float32, torch.bfloat16)

TestAttention = suite(
    Row(
        "transform_bias_rescale_qkv",
        splits,
        with_gradient(torch._transform_bias_rescale_qkv, composed_split),
        (*SINGLE, torch.int32),
    ),
    Row(
        "native_multi_head_attention",
        attentions,
        attention_oracle,
        (torch.float32, torch.float16),
    ),
    Row("transformer_encoder_layer_fwd", layers, layer_oracle, (*SINGLE, torch.float64)),
    Row("triton_scaled_dot_attention", dot_attentions, F.scaled_dot_product_attention, SINGLE),
    Row(
        "triton_multi_head_attention",
        triton_attentions,
        lambda *args, **kwargs: attention_oracle(*args, **kwargs)[0],
        (torch.float32,),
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


def test_large_scores_do_not_overflow(make):
    q, k, v = (make(1, 2, 6, 4) for _ in range(3))
    call = Call((q * 300).half(), (k * 300).half(), v.half())
    check_call(ops.triton_scaled_dot_attention, F.scaled_dot_product_attention, call)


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


class TestDropout:
    @staticmethod
    def weights(length, p, key):
        """With equal scores and one-hot values, the result is the weights."""
        q, v = jnp.zeros((1, 2, length, 4)), jnp.broadcast_to(jnp.eye(64), (1, 2, 64, 64))
        return np.asarray(ops.triton_scaled_dot_attention(q, q[:, :, :64], v, p, key=key))

    @pytest.mark.parametrize("length", [200, LONG])
    def test_drops_independently_and_rescales(self, length):
        weights = self.weights(length, 0.25, jax.random.key(0))
        np.testing.assert_allclose(np.unique(weights), [0, 1 / 48], rtol=1e-6)
        assert abs(np.mean(weights == 0) - 0.25) < 4 * math.sqrt(0.25 * 0.75 / weights.size)
        rows = weights.reshape(-1, 64)
        assert len(np.unique(rows, axis=0)) == len(rows)

    def test_ends_of_the_range(self):
        key = jax.random.PRNGKey(0)
        np.testing.assert_array_equal(self.weights(200, 0.0, key), 1 / 64)
        np.testing.assert_array_equal(self.weights(200, 1.0, key), 0)

    def test_gradient_sees_the_same_draws(self, make):
        q, k, v = interop.from_torch([unit(make, 1, 1, LONG, 4) for _ in range(3)])
        attend = functools.partial(ops.triton_scaled_dot_attention, key=jax.random.key(1))
        total, gradient = jax.value_and_grad(lambda v: jnp.sum(attend(q, k, v, 0.5) * q))(v)
        np.testing.assert_allclose(jnp.sum(gradient * v), total, rtol=1e-4)

    def test_bad_arguments(self):
        op, x, key = ops.triton_scaled_dot_attention, jnp.ones((1, 1, 2, 2)), jax.random.key(0)
        assert_refused(op, x, x, x, 0.5, match="pass key=")
        assert_refused(op, x, x, x, 1.5, key=key, match=r"dropout_p must be in \[0, 1\], got 1.5")
        with pytest.raises(ValueError, match="pass key="):
            jax.jit(op)(x, x, x, 0.5)
        assert jnp.isnan(jax.jit(op)(x, x, x, 1.5, key=key)).all()


class TestFusedPath:
    """No GPU runs these tests, so JAX is told that cuDNN is there."""

    @pytest.fixture(autouse=True)
    def _pretend_cudnn(self, monkeypatch):
        monkeypatch.setattr(kernel, "_has_cudnn_attention", lambda: True)
        version = "jax._src.cudnn.fused_attention_stablehlo.check_cudnn_version"
        monkeypatch.setattr(version, lambda: 91000)
        jax.clear_caches()
        yield
        jax.clear_caches()

    @staticmethod
    def lowered(function, *args):
        # JAX promises no stable serialisation of cuDNN's call, and must be told to allow it.
        allowed = [jax.export.DisabledSafetyCheck.custom_call("__cudnn$fmhaSoftmax")]
        export = jax.export.export(jax.jit(function), platforms=["cuda"], disabled_checks=allowed)
        return export(*args).mlir_module()

    @pytest.mark.parametrize(
        ("dtype", "size", "fused"),
        [(jnp.bfloat16, 64, True), (jnp.float32, 64, False), (jnp.float16, 12, False)],
    )
    def test_is_chosen_where_it_applies(self, dtype, size, fused):
        x = jnp.ones((2, 2, 16, size), dtype)
        assert ("__cudnn$fmha" in self.lowered(ops.triton_scaled_dot_attention, x, x, x)) == fused

    def test_maps_over_one_operand(self):
        x = jnp.ones((2, 2, 16, 8), jnp.bfloat16)
        mapped = jax.vmap(ops.triton_scaled_dot_attention, (0, None, None))
        assert "__cudnn$fmha" in self.lowered(mapped, jnp.stack([x] * 3), x, x)

    def test_leaves_the_cpu_and_gradients_alone(self):
        call = Call(*(unit(Maker(torch.bfloat16), 2, 2, 16, 8) for _ in range(3)))
        check_call(ops.triton_scaled_dot_attention, F.scaled_dot_product_attention, call)
        check_gradient(ops.triton_scaled_dot_attention, F.scaled_dot_product_attention, call)


def test_layer_shards_over_the_batch(make):
    call = Call(*layer_arguments(make), **blocking(make, 0))
    src, *parameters = call.arrays()
    mesh = jax.make_mesh((1,), ("batch",), (jax.sharding.AxisType.Explicit,))
    with jax.set_mesh(mesh):
        sharded = jax.device_put(src, jax.P("batch"))
        result = call.apply_jax(ops.transformer_encoder_layer_fwd, [sharded, *parameters])
    assert jax.typeof(result).sharding.spec[0] == "batch"
    assert_matches(result, call.apply(layer_oracle, call.tensors))
