"""``jaxnative.kernels``: forcing the references, and saying which variant a case takes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxnative import kernels, ops
from jaxnative.nn import functional as F
from tests.ops.nn.layer_tools import lowered

SHORT, LONG = (jax.ShapeDtypeStruct((size,), jnp.float32) for size in (8, 2**14))


def test_the_reference_is_forced_in_a_function_that_was_traced_before():
    function = jax.jit(ops.exp)

    def is_xlas_own():
        return "stablehlo.exponential" in lowered(function, SHORT, platform="cpu")

    assert not is_xlas_own()
    with kernels.reference():
        assert is_xlas_own()
        [choice] = kernels.explain(function, SHORT)
        with kernels.reference(False):
            assert not is_xlas_own()
    assert not is_xlas_own()
    assert choice.declined == {"cpu": "needs to be outside kernels.reference()"}


def test_names_the_variant_and_what_another_needs():
    def explained(x, platform):
        return [str(c) for c in kernels.explain(ops.fmod, x, x, platform=platform)]

    assert explained(LONG, "cpu") == ["fmod(float32[16384], float32[16384]): cpu"]
    assert explained(LONG, "tpu") == ["fmod(float32[16384], float32[16384]): reference"]
    assert explained(SHORT, None) == [
        "fmod(float32[8], float32[8]): reference; cpu needs 16384 elements of float32"
    ]


def test_a_whole_function_lists_each_live_call_once():
    def step(x):
        ops.erf(x)
        return jax.grad(lambda x: ops.sin(ops.sin(ops.sin(x))).sum())(x)

    for _ in range(2):  # The second time, every trace is cached.
        found = kernels.explain(step, SHORT, platform="cuda")
        assert sorted(choice.kernel for choice in found) == ["cos", "sin"]


def test_attention_shows_its_masks():
    q = jax.ShapeDtypeStruct((2, 4, 256, 64), jnp.bfloat16)
    options = {"is_causal": True, "window": 9, "key_mask": np.ones((2, 256), bool)}
    [choice] = kernels.explain(F.scaled_dot_product_attention, q, q, q, **options, platform="tpu")
    assert choice.variant == "splash"
    assert "causal=True, window=9, key_mask=bool[2,1,1,256]" in choice.arguments
    assert "masks=" not in choice.arguments


def test_bad_arguments():
    with pytest.raises(ValueError, match=r"^explain: platform must be one of cpu, .*, got 'gpu'"):
        kernels.explain(ops.exp, SHORT, platform="gpu")
    with pytest.raises(TypeError, match=r"^explain: function must be callable, got 'exp'"):
        kernels.explain("exp", SHORT)
    with (
        pytest.raises(TypeError, match="enabled must be of type bool, got 1"),
        kernels.reference(1),
    ):
        pass
