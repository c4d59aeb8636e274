"""When attention is left to a vendor's kernel, and that everything else still works around it."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType

from jaxnative import kernels, ops
from jaxnative._kernels.attention import cudnn
from jaxnative._xla import dispatch
from tests.kernels.variant_cases import BF16, KEY, normal
from tests.ops.nn.layer_tools import lowered

attention = ops.scaled_dot_product_attention
causal = functools.partial(attention, is_causal=True)
VERSION = "jax._src.cudnn.fused_attention_stablehlo.check_cudnn_version"
FUSED = {"cuda": "cudnn", "tpu": "splash"}
X = np.ones((2, 2, 130, 8), BF16)
Q, K, V = normal(*[(2, 2, 6, 8)] * 3, dtype=BF16)()

both_platforms = pytest.mark.parametrize("platform", FUSED)


def choices(function, *operands, platform="cuda", **options):
    found = kernels.explain(function, *operands, platform=platform, **options)
    return [choice for choice in found if choice.kernel == "attention"]


def taken(function, *operands, **options):
    return {choice.variant for choice in choices(function, *operands, **options)}


def loss(function):
    return lambda *operands: jnp.sum(function(*operands).astype(jnp.float32) ** 2)


def gradients(function):
    return jax.grad(loss(function), (0, 1, 2))


def assert_agrees(function, *operands, platform="cuda"):
    with kernels.reference():
        expected = jax.jit(function)(*operands)
    with dispatch.simulate(platform):
        actual = jax.jit(function)(*operands)
    for ours, plain in zip(*map(jax.tree.leaves, (actual, expected)), strict=True):
        plain = np.float32(plain)
        np.testing.assert_allclose(np.float32(ours), plain, 0, 3e-2 * np.nanmax(np.abs(plain)))


@pytest.fixture
def pretend(monkeypatch):
    """Has the real kernel traced and lowered for a platform, as if that were here."""

    def pretend(platform):
        for module in (dispatch, cudnn):
            monkeypatch.setattr(module, "host_platform", lambda: platform)
        monkeypatch.setattr(cudnn, "_generation", lambda: 9)
        monkeypatch.setattr(VERSION, lambda: 91000)

    jax.clear_caches()
    yield pretend
    jax.clear_caches()


@pytest.mark.parametrize(
    ("platform", "operands", "options", "need"),
    [
        ("cuda", [np.float32(X)] * 3, {}, "float16 or bfloat16"),
        ("cuda", [X] * 3, {"dropout_p": 0.1, "dropout_key": KEY}, "no dropout"),
        ("cuda", [X[..., :6]] * 3, {}, "a multiple of 8"),
        ("cuda", [X, X, X[..., :4]], {}, "heads of one size"),
        ("cuda", [X[:, :, :1], X, X], {}, "several queries"),
        ("cuda", [X[:, :, :4], X, X], {"is_causal": True}, "as many queries as keys"),
        ("cuda", [X] * 3, {"scale": np.array(2, np.float32)}, "a positive Python number"),
        ("cuda", [X] * 3, {"scale": -1.0}, "a positive Python number"),
        ("tpu", [np.float16(X)] * 3, {}, "bfloat16"),
        ("tpu", [X] * 3, {"dropout_p": 0.1, "dropout_key": KEY}, "no dropout"),
        ("tpu", [X, X, X, np.ones(130, bool)], {}, "no dense mask"),
        ("tpu", [Q, K, V], {}, "128 queries"),
        ("tpu", [X[:, :, :128], X, X], {"window": 3}, "as many queries as keys"),
    ],
)
def test_says_why_it_declines(platform, operands, options, need):
    [choice] = choices(attention, *operands, platform=platform, **options)
    assert choice.variant == "reference"
    assert need in choice.declined[FUSED[platform]]


def test_cudnn_is_lowered_with_flags_and_no_bias(pretend):
    pretend("cuda")
    function = functools.partial(causal, scale=0.375, window=9, enable_gqa=True)
    text = lowered(gradients(function), X, X[:, :1], X[:, :1], platform="cuda")
    text = text.replace("\\22", '"')
    assert re.findall(r"__cudnn\$(\w+)", text) == ["fmhaSoftmax", "fmhaSoftmaxBackward"]
    for setting in ('"mask_type": "CAUSAL"', '"fmha_scale": 0.375', '"sliding_window_length": 9'):
        assert text.count(setting) == 2


def test_cudnn_takes_padding_and_odd_lengths(pretend):
    pretend("cuda")
    assert "fmhaSoftmaxBackward" in lowered(
        gradients(attention), *[X[:, :, 1:]] * 3, platform="cuda"
    )
    padded = functools.partial(causal, key_mask=np.ones((2, 129), bool))
    text = lowered(gradients(padded), *[X[:, :, 1:]] * 3, platform="cuda")
    assert "PADDING_CAUSAL" in text
    assert "fmhaScaleBiasSoftmaxBackward" in text


@pytest.mark.parametrize("x64", [False, True])
def test_splash_is_lowered_for_tpu(pretend, x64):
    pretend("tpu")
    padded = functools.partial(causal, key_mask=np.ones((2, 130), bool))
    with jax.enable_x64(x64), jax.default_matmul_precision("highest"):
        text = lowered(gradients(padded), *[X.repeat(8, -1)] * 3, platform="tpu")
    assert text.count("@tpu_custom_call") == 3


@both_platforms
def test_an_exported_program_and_the_cpus_fall_back(pretend, platform):
    pretend(platform)
    exported = jax.export.export(jax.jit(gradients(attention)), platforms=[platform])(X, X, X)
    for text in (exported.mlir_module(), lowered(gradients(attention), X, X, X, platform="cpu")):
        assert not re.search(r"cudnn\$|tpu_custom_call", text)


def test_falls_back_if_jax_finds_no_cudnn(pretend, monkeypatch):
    def missing():
        raise RuntimeError("cuDNN is not detected.")

    pretend("cuda")
    monkeypatch.setattr(VERSION, missing)
    [choice] = choices(attention, X, X, X)
    assert "cuDNN is not detected" in choice.declined["cudnn"]


def _second_derivative(q, k, v):
    return jax.grad(lambda q: jnp.sum(gradients(causal)(q, k, v)[1].astype(jnp.float32) ** 2))(q)


def _in_a_loop(q, k, v):
    return jax.lax.scan(lambda q, _: (jax.checkpoint(causal)(q, k, v), None), q, length=2)[0]


TRANSFORMS = {
    "forward mode": (lambda *xs: jax.jvp(causal, xs, xs[::-1]), {"cudnn", "reference"}),
    "reverse over reverse": (_second_derivative, {"reference"}),
    "forward over reverse": (lambda *xs: jax.jvp(gradients(causal), xs, xs), {"reference"}),
    "jacobian": (
        jax.jacrev(lambda *xs: causal(*xs)[0, 0, -1, :2], 1),
        {"reference"},
    ),
    "vmap": (lambda q, k, v: jax.vmap(causal, (None, 1, 0))(q[0], k, v), {"cudnn"}),
    "gradient of vmap": (gradients(jax.vmap(causal)), {"cudnn"}),
    "vmap of gradient": (jax.vmap(gradients(causal)), {"reference"}),
    "checkpoint in a loop": (gradients(_in_a_loop), {"cudnn"}),
    "one operand's gradient": (jax.grad(loss(causal), 2), {"cudnn"}),
}


class TestOnOneDevice:
    """On a GPU, these run cuDNN itself."""

    @pytest.mark.parametrize("name", TRANSFORMS)
    def test_transforms(self, name):
        function, expected = TRANSFORMS[name]
        assert taken(function, Q, K, V) == expected
        assert_agrees(function, Q, K, V)

    @pytest.mark.parametrize(
        ("shapes", "mask"),
        [
            ([(6, 8)] * 3, (6,)),
            ([(3, 6, 8), (1, 6, 8), (6, 8)], (3, 6)),
            ([(2, 3, 2, 6, 8), (1, 3, 1, 6, 8), (2, 1, 1, 6, 8)], (2, 6)),
        ],
    )
    def test_any_leading_sizes(self, shapes, mask):
        real = np.random.default_rng(0).random(mask) < 0.7
        function = gradients(functools.partial(causal, key_mask=real))
        operands = normal(*shapes, dtype=BF16)()
        assert taken(function, *operands) == {"cudnn"}
        assert_agrees(function, *operands)

    @pytest.mark.parametrize("dtype", [BF16, jnp.float16])
    def test_a_row_masked_by_the_dtypes_minimum_has_pytorchs_weights(self, dtype):
        mask = np.where(np.tri(6, k=-2), 0, jnp.finfo(dtype).min).astype(dtype)
        assert_agrees(attention, *(x.astype(dtype) for x in (Q, K, V)), mask)

    def test_a_float32_bias_far_from_zero_is_not_rounded_away(self):
        bias = np.float32(3000 + np.arange(6) / 2)
        assert taken(attention, Q, K, V, bias) == {"cudnn"}
        assert_agrees(attention, Q, K, V, bias)

    def test_a_layer_that_gives_nan_for_a_blocked_row_still_does(self):
        x, *weights = normal((2, 6, 16), (48, 16), 48, (16, 16), 16, dtype=BF16)()
        padding = np.arange(6) >= np.array([[0], [4]])

        def layer(x):
            y = x / 4
            return ops.native_multi_head_attention(
                y, y, y, 16, 2, *weights, padding, False, True, 1
            )[0]

        assert taken(layer, x) == {"cudnn"}
        assert_agrees(layer, x)


@both_platforms
def test_the_users_strict_promotion_does_not_reach_the_gradient(platform):
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        assert taken(gradients(causal), X, X, X, platform=platform) == {FUSED[platform]}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms_choose_alike_when_every_platform_is_traced(name, pretend):
    pretend("cuda")
    function, expected = TRANSFORMS[name]
    assert ("cudnn$" in lowered(function, Q, K, V, platform="cuda")) == ("cudnn" in expected)


def on_a_mesh(kind, spec, *arrays):
    mesh = jax.make_mesh((2, 2), ("x", "y"), (kind, kind))
    return mesh, jax.device_put(arrays, jax.NamedSharding(mesh, spec))


@pytest.mark.parametrize(
    ("kind", "spec", "need"),
    [
        (AxisType.Auto, jax.P(None, None, "x"), "leading sizes that the mesh divides"),
        (AxisType.Explicit, jax.P(None, None, "x"), "whole matrices on each device"),
    ],
)
def test_a_sharding_that_it_cannot_take_falls_back(kind, spec, need):
    mesh, operands = on_a_mesh(kind, spec, Q[:1], K[:1], V[:1])
    with jax.set_mesh(mesh):
        function = gradients(causal) if kind == AxisType.Auto else causal
        [choice] = choices(function, *operands)
        assert need in choice.declined["cudnn"]
        assert_agrees(function, *operands)


@both_platforms
@pytest.mark.parametrize("kind", AxisType, ids=str)
def test_each_device_takes_its_share_of_the_batch_and_the_heads(platform, kind, pretend):
    spec, real = jax.P("x", "y"), np.arange(128) < 99
    mesh, operands = on_a_mesh(
        AxisType.Explicit if kind == AxisType.Manual else kind,
        spec,
        *normal(*[(2, 2, 128, 8)] * 3, dtype=BF16)(),
    )
    function = functools.partial(causal, key_mask=real)
    with jax.set_mesh(mesh):
        local = jax.shard_map(function, out_specs=spec, check_vma=platform == "cuda")
        function = gradients(local if kind == AxisType.Manual else function)
        assert_agrees(function, *operands, platform=platform)
        pretend(platform)
        text = lowered(function, *operands, platform=platform)
    assert re.search(r"cudnn\$|tpu_custom_call", text)
    assert "exponential" not in text


def test_falls_back_where_only_the_compiler_knows_of_the_mesh():
    _, operands = on_a_mesh(AxisType.Auto, jax.P("x"), Q, K, V)
    [choice] = choices(lambda x: x + causal(Q, K, V), operands[0])
    assert "needs one device" in choice.declined["cudnn"]


def test_splash_falls_back_where_shard_map_tracks_varying_axes():
    mesh, operands = on_a_mesh(AxisType.Explicit, jax.P("x"), X, X, X)
    with jax.set_mesh(mesh):
        [choice] = choices(jax.shard_map(causal, out_specs=jax.P("x")), *operands, platform="tpu")
    assert "check_vma=False" in choice.declined["splash"]


def test_an_accelerators_fallback_has_no_loop_until_the_scores_are_huge():
    def program(length):
        x = jax.ShapeDtypeStruct((8, 12, length, 64), BF16)
        dropped = functools.partial(causal, dropout_p=0.1, dropout_key=KEY)
        return lowered(gradients(dropped), x, x, x, platform="cuda")

    assert "stablehlo.while" not in program(1024)
    assert "1024x1024" not in program(1024)
    assert "stablehlo.while" in program(8192)
