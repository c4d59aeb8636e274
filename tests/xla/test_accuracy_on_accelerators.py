"""No result rests on what only a CPU gives: correctly rounded division, and exact products."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxnative import linalg, ops
from jaxnative._xla import arithmetic
from jaxnative._xla.dispatch import simulate
from jaxnative.nn import functional as F
from tests.kernels.variant_cases import KEY
from tests.ops.nn.layer_tools import lowered

_ULP = jax.make_user_context(None)


@pytest.fixture(params=[-2, 0, 1])
def _division_off_by_some_ulp(request, monkeypatch):
    """A GPU's float32 quotient may be 2 ulp from the true one. With 0, it is this device's."""

    def divided(a, b):
        quotient = exact(a, b)
        moved = (quotient.view(jnp.int32) + request.param).view(jnp.float32)
        return jnp.where(jnp.isfinite(quotient) & (quotient != 0), moved, quotient)

    exact = arithmetic._divided
    monkeypatch.setattr(arithmetic, "_divided", divided)
    # As part of jit's key, the context keeps these traces apart from all others.
    with simulate("cuda"), _ULP(request.param):
        yield


@pytest.mark.usefixtures("_division_off_by_some_ulp")
def test_quotients_are_correctly_rounded():
    random = np.random.default_rng(0)
    a, b = np.float32(
        np.exp2(random.uniform(-45, 45, (2, 9999))) * random.choice([-1, 1], (2, 9999))
    )
    a[:9], b[:9] = (
        [0, -0.0, 1, np.inf, 1, np.nan, 3e38, 3e-38, 1],
        [2, 2, 0, 2, np.inf, 1, 7, 2e-38, 1],
    )
    with np.errstate(all="ignore"):
        expected = a / b
    np.testing.assert_array_equal(ops.div(a, b), expected)
    assert np.signbit(ops.div(a, b)[1])

    whole, divisors = np.float32(np.arange(-300, 300)), np.float32(np.arange(1, 601))
    for mode in ("trunc", "floor"):
        np.testing.assert_array_equal(
            ops.div(whole * divisors, divisors, rounding_mode=mode), whole
        )
    np.testing.assert_array_equal(ops.histc(np.float32(np.arange(49)), 49, 0, 49), 1)

    def resize(x):
        return F.interpolate(x, 3 * x.shape[-1])

    free = jax.ShapeDtypeStruct(jax.export.symbolic_shape("1, 1, n"), np.float32)
    x = np.float32(np.arange(7))[None, None]
    np.testing.assert_array_equal(jax.export.export(jax.jit(resize))(free).call(x), x.repeat(3, -1))


def squares(function):
    return lambda a: sum(jnp.sum(jnp.abs(x) ** 3) for x in jax.tree.leaves(function(a)))


FACTORISATIONS = {
    "qr": linalg.qr,
    "wide qr": lambda a: linalg.qr(a[:2]),
    "complete qr": lambda a: linalg.qr(a[:, :2], "complete"),
    "the gradient of qr": jax.grad(squares(linalg.qr)),
    "svd_lowrank": lambda a: ops.svd_lowrank(KEY, a, 2, 1),
    "lu": linalg.lu,
    "cholesky": linalg.cholesky,
    "svdvals": linalg.svdvals,
    "solve": lambda a: linalg.solve(a, a),
}


@pytest.mark.parametrize("name", FACTORISATIONS)
def test_the_gradients_of_factorisations_multiply_at_full_precision(name):
    text = lowered(jax.grad(squares(FACTORISATIONS[name])), jnp.eye(4), platform="cuda")
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert products
    assert all("HIGHEST" in product for product in products)


@pytest.mark.parametrize("convolve", [ops.conv2d, ops.conv_transpose2d], ids=lambda f: f.__name__)
def test_only_cuda_convolves_in_tf32_and_only_by_default(convolve):
    def precisions(platform):
        x = jnp.ones((2, 2, 3, 3))
        gradient = jax.value_and_grad(squares(functools.partial(convolve, x)))
        return set(re.findall(r"precision (\w+)>", lowered(gradient, x, platform=platform)))

    assert precisions("cuda") == {"HIGH"}
    assert precisions("tpu") == {"HIGHEST"}
    with jax.default_matmul_precision("highest"):
        assert precisions("cuda") == {"HIGHEST"}
