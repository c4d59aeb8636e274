"""Scaled dot-product attention against PyTorch."""

import functools
import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch.nn.functional as F

from jaxnative import interop, ops
from jaxnative._kernels.attention.variants import LONGEST_UNBLOCKED
from tests.harness import (
    Call,
    Maker,
    OpInfo,
    Row,
    assert_matches,
    assert_refused,
    check_call,
    check_gradient,
    suite,
)
from tests.ops.nn.layer_tools import SINGLE, assert_half_operands, lowered, on_batch_shards, unit

LONG = LONGEST_UNBLOCKED + 89
"""Takes several blocks, and does not fill the last."""

attention, oracle = ops.scaled_dot_product_attention, F.scaled_dot_product_attention


def operands(make, length=5, keys=6, heads=(4, 4, 4)):
    sizes = zip(heads, (length, keys, keys), (8, 8, 3), strict=True)
    return [unit(make, 2, *size) for size in sizes]


def attentions(make):
    allowed = make(5, 6, dtype=torch.bool)
    allowed[1] = False
    yield Call(*operands(make), allowed)
    yield Call(*operands(make, heads=(4, 2, 2)), make(4, 1, 6), enable_gqa=True, scale=0.7)
    yield Call(*operands(make), make(5, 6).masked_fill(~allowed, -math.inf))
    yield Call(*operands(make, 6, 5, heads=(6, 2, 3)), is_causal=True, enable_gqa=True)
    yield Call(unit(make, 5, 8), unit(make, 2, 1, 3, 6, 8), unit(make, 4, 1, 6, 3))
    yield Call(*operands(make, keys=0))
    yield Call(*operands(make, heads=(4, 2, 2)))
    yield Call(*operands(make, heads=(4, 3, 3)), enable_gqa=True)
    yield Call(*operands(make), allowed.int())
    yield Call(*operands(make), allowed.T)
    yield Call(make(8), make(8), make(8))


def without_dropout(function, *args, **kwargs):
    """The draws are not PyTorch's."""
    return function(*args, **kwargs | {"dropout_p": 0.0})


def dot_attentions(make):
    yield Call(*(unit(make, 2, 3, 5, 4) for _ in range(3)))
    yield Call(unit(make, 1, 2, 3, 8), unit(make, 1, 2, 6, 8), unit(make, 1, 2, 6, 5))
    yield Call(unit(make, 1, 2, 3, 8), unit(make, 1, 2, 0, 8), unit(make, 1, 2, 0, 5))
    yield Call(unit(make, 1, 2, 3, 8), unit(make, 1, 2, 3, 4), unit(make, 1, 2, 3, 4))


TestAttention = suite(
    Row(
        "nn.functional.scaled_dot_product_attention",
        attentions,
        dtypes=SINGLE,
        opinfo=OpInfo(
            adapter=without_dropout,
            reference=functools.partial(without_dropout, oracle),
            # These scores reach 200, whose rounding moves a weight by 1e-5.
            tolerance={torch.float32: (1e-5, 1e-4)},
        ),
    ),
    Row("triton_scaled_dot_attention", dot_attentions, oracle, SINGLE),
)


@pytest.fixture
def make():
    return Maker(torch.float32)


def test_large_scores_do_not_overflow(make):
    q, k, v = (make(1, 2, 6, 4) for _ in range(3))
    call = Call((q * 300).half(), (k * 300).half(), v.half())
    check_call(ops.triton_scaled_dot_attention, F.scaled_dot_product_attention, call)


@pytest.mark.parametrize("length", [2, LONG])
def test_values_of_any_size_neither_overflow_nor_vanish(length):
    sizes = jnp.array([1e37, -3e38, 1e20, 1, 1e-34])
    q, v = jnp.zeros((LONG, 4)), jnp.broadcast_to(sizes, (512, 5))
    np.testing.assert_allclose(attention(q[:length], q[:512], v), v[:1].repeat(length, 0), 1e-5)


def test_long_inputs(make):
    bias = make(LONG, 9)
    bias[-1] = -math.inf
    for options in ({"attn_mask": bias}, {"is_causal": True}):
        call = Call(*operands(make, LONG, 9, (2, 1, 1)), **options, enable_gqa=True)
        check_call(attention, oracle, call)
        # A key's gradient is a sum over 1200 queries.
        check_gradient(attention, oracle, call, tolerance=(1e-5, 1e-4))


def allowed_by(length, keys, is_causal=False, window=None, key_mask=None):
    gaps = torch.arange(length)[:, None] - torch.arange(keys)
    allowed = ((gaps >= 0) | (not is_causal)) & (gaps.abs() < (window or math.inf))
    return allowed if key_mask is None else allowed & key_mask.reshape(-1, 1, 1, keys)


@pytest.mark.parametrize(
    ("length", "keys", "mask_shape", "options"),
    [
        (5, 6, (2, 6), {"is_causal": True, "window": 2}),
        (7, 3, (3,), {"window": 2}),
        (4, 4, (1, 4), {"window": 2**40}),
        (LONG, 300, (2, 300), {"is_causal": True, "window": 70}),
    ],
)
def test_a_window_and_a_key_mask_stand_for_a_dense_mask(make, length, keys, mask_shape, options):
    def structured(q, k, v, key_mask):
        return attention(q, k, v, key_mask=key_mask, enable_gqa=True, **options)

    def dense(q, k, v, key_mask):
        allowed = allowed_by(length, keys, key_mask=key_mask, **options)
        return oracle(q, k, v, allowed, enable_gqa=True)

    call = Call(*operands(make, length, keys, (4, 2, 2)), make(*mask_shape, dtype=torch.bool))
    check_call(structured, dense, call)
    check_gradient(structured, dense, call, tolerance=(1e-5, 1e-4))


def test_a_window_and_a_key_mask_take_free_sizes():
    def attend(x, real):
        return attention(x, x, x, is_causal=True, window=2, key_mask=real)

    x, real = np.float32(np.arange(24).reshape(2, 3, 4) / 9), np.eye(2, 3) == 0
    specs = jax.export.symbolic_args_specs((x, real), ("b, n, _", "b, n"))
    exported = jax.export.export(jax.jit(attend))(*specs)
    np.testing.assert_allclose(exported.call(x, real), attend(x, real), 1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": 0}, "window must be a fixed int of at least 1, got 0"),
        ({"window": 2.0}, "window must be of type int, got 2.0"),
        ({"key_mask": np.ones((2, 4), np.int32)}, "key_mask must be bool, got int32"),
        (
            {"key_mask": np.ones((3, 4), bool)},
            r"shape \(2, 4\) or \(1, 4\) or \(4,\), got \(3, 4\)",
        ),
    ],
)
def test_a_bad_window_or_key_mask_is_refused(options, message):
    assert_refused(attention, *[jnp.ones((2, 3, 4, 8))] * 3, **options, match=message)


def test_causal_blocks_read_only_the_keys_that_they_see():
    def widths(**options):
        x = jax.ShapeDtypeStruct((2048, 8), jnp.float32)
        text = lowered(lambda x: attention(x, x, x, **options), x, platform="cpu")
        return sorted(map(int, set(re.findall(r"exponential .*<256x(\d+)xf32>", text))))

    assert widths() == [2048]
    assert widths(is_causal=True) == [512, 1024, 1536, 2048]
    assert max(widths(is_causal=True, window=100)) == 256 + 99


def test_float16_gradients_on_accelerators_do_not_underflow(default_platform_branch):
    q, k, v = operands(Maker(torch.float16), 4, 4096, (1, 1, 1))

    def small(attend):
        return lambda q, k, v: attend(q, k, v * 64) / 1024 / 16

    def gradient(dtype):
        x = q.to(dtype).requires_grad_()
        return torch.autograd.grad(small(oracle)(x, k.to(dtype), v.to(dtype)).sum(), x)[0]

    ours = jax.grad(lambda *xs: small(attention)(*xs).sum())(*interop.from_torch([q, k, v]))
    exact = gradient(torch.float64).numpy()
    assert np.linalg.norm(np.float64(ours) - exact) < 2e-3 * np.linalg.norm(exact)


def test_memory_grows_linearly_with_length():
    gradient = jax.jit(jax.grad(lambda x: attention(x, x, x, is_causal=True).sum()))

    def scratch(length):
        compiled = gradient.lower(jax.ShapeDtypeStruct((length, 8), jnp.float32)).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    assert scratch(32768) < 8.5 * scratch(4096)


@pytest.mark.parametrize("length", [5, LONG])
def test_half_precision_keeps_its_operands_on_accelerators(length):
    assert_half_operands(attention, Call(*operands(Maker(torch.bfloat16), length)))


def test_half_precision_on_accelerators_rounds_only_the_weights(default_platform_branch):
    call = Call(*operands(Maker(torch.bfloat16)))
    # Each weight has 8 bits, and the values are at most 1.
    check_call(attention, oracle, call, tolerance=(1.6e-2, 2**-8))


def test_shards_over_the_batch(make):
    call = Call(*operands(make, LONG), make(2, 1, LONG, 6))
    result = on_batch_shards(attention, call, [0] * 4)
    assert jax.typeof(result).sharding.spec[0] == "batch"
    assert_matches(result, call.apply(oracle, call.tensors))


def test_shards_over_the_sequence(make):
    call = Call(*operands(make, LONG + 1), is_causal=True)
    assert_matches(on_batch_shards(attention, call, [2] * 3), call.apply(oracle, call.tensors))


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

    def test_key_names_either_key(self):
        x, key = jnp.arange(8.0).reshape(4, 2), jax.random.key(0)
        by_position = attention(x, x, x, dropout_p=0.5, key=key)
        by_name = attention(query=x, key=x, value=x, dropout_p=0.5, dropout_key=key)
        np.testing.assert_array_equal(by_position, by_name)
        assert (by_name != attention(x, key=x, value=x)).any()
