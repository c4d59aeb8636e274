"""The initialisers, against PyTorch's values or the laws that it draws from."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from scipy import stats

from jaxnative.nn import init
from tests.harness import FREE, KEY, Call, Row, assert_refused, assert_same_kind, suite

LEVEL = 1e-4
SHAPE = (120, 30, 3, 2)


def weights(*rest):
    def samples(make):
        for weight in (make(4, 3), make(4), make(0, 3), make(4, 3, dtype=torch.int32)):
            yield Call(weight, *rest)

    return samples


def kernels(make):
    yield Call(make(4, 3, 3))
    yield Call(make(6, 2, 2, 3), 2)
    yield Call(make(4, 3, 1, 4, 3), groups=4)
    yield Call(make(3, 3, 3), 2)
    yield Call(make(3, 3))


def row(name, samples, **fields):
    return Row(f"nn.init.{name}", samples, dtypes=(torch.float32,), differentiable=False, **fields)


TestInit = suite(
    row("constant_", weights(2.5)),
    *(row(name, weights()) for name in ("ones_", "zeros_", "eye_")),
    row("dirac_", kernels),
    *(
        row(name, weights(), compare=assert_same_kind)
        for name in init.__all__
        if name.endswith(("uniform_", "normal_"))
    ),
    row("orthogonal_", weights(2), compare=assert_same_kind, symbolic="QR needs the longer side"),
    row(
        "sparse_",
        weights(0.5),
        compare=assert_same_kind,
        symbolic=lambda make: Call(make(4, FREE), 0.5),
    ),
)


def test_every_initialiser_of_pytorch_is_offered():
    theirs = {name for name in torch.nn.init.__all__ if name.endswith("_")}
    assert set(init.__all__) == theirs | {"calculate_gain"}


def test_gains():
    for name in torch.nn.init._NonlinearityType.__args__:
        for param in (None, 0, 0.2):
            assert init.calculate_gain(name, param) == torch.nn.init.calculate_gain(name, param)
    assert_refused(init.calculate_gain, "gelu", match="got 'gelu'")
    assert_refused(init.calculate_gain, "leaky_relu", True, match="got True")
    assert_refused(init.kaiming_normal_, KEY, (2, 2), mode="fan", match="got 'fan'")


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("uniform_", (-1.0, 3.0)),
        ("normal_", (2.0, 0.5)),
        ("trunc_normal_", (0.5, 2.0)),
        ("xavier_uniform_", (1.5,)),
        ("xavier_normal_", ()),
        ("kaiming_uniform_", (math.sqrt(5),)),
        ("kaiming_uniform_", (0, "FAN_OUT", "tanh")),
        ("kaiming_normal_", ()),
        ("kaiming_normal_", (0.5, "fan_out")),
        ("orthogonal_", (2.0,)),
    ],
)
def test_the_law_is_pytorchs(name, args):
    torch.manual_seed(0)
    theirs = getattr(torch.nn.init, name)(torch.empty(SHAPE), *args).numpy().ravel()
    ours = np.asarray(getattr(init, name)(KEY, SHAPE, *args)).ravel()
    assert stats.ks_2samp(ours, theirs, method="asymp").pvalue > LEVEL
    np.testing.assert_allclose(ours.std(), theirs.std(), rtol=0.025)


@pytest.mark.parametrize(
    ("mean", "std", "a", "b"),
    [
        (0, 0.02, -2, 2),
        (0, 1, -math.inf, math.inf),
        (0, 1, -1, 2.2),
        (0, 1, -1, 1),
        (0, 1, -math.inf, -0.5),
        (0, 1e6, -2, 2),
        (-30, 1, 0, math.inf),
        (1000, 1, -0.001, 0),
    ],
)
def test_truncated_normal_on_any_interval(mean, std, a, b):
    draws = np.asarray(init.trunc_normal_(KEY, SHAPE, *map(float, (mean, std, a, b))), float)
    law = stats.truncnorm((a - mean) / std, (b - mean) / std, mean, std)
    assert stats.kstest(draws.ravel(), law.cdf).pvalue > LEVEL
    assert law.ppf(1e-9) - 1e-9 <= draws.min() <= draws.max() <= law.isf(1e-9) + 1e-9


def test_truncated_normal_with_no_room():
    assert (init.trunc_normal_(KEY, SHAPE, 0.0, 1.0, 3.0, 3.0) == 3).all()
    for args, match in [((0.0, 1.0, 1.0, 0.0), "a must not exceed b"), ((0.0, 0.0), "std must be")]:
        assert_refused(init.trunc_normal_, KEY, SHAPE, *args, match=match)
        assert np.isnan(jax.jit(init.trunc_normal_)(KEY, jnp.zeros(2), *args)).all()


@pytest.mark.parametrize(("shape", "dtype"), [((3, 2, 4), "float32"), ((5, 2), "complex64")])
def test_orthogonal_favours_no_sign(shape, dtype):
    keys = jax.random.split(KEY, 500)
    draws = jax.vmap(lambda key: init.orthogonal_(key, shape, 2.0, dtype=dtype))(keys)
    matrices = np.asarray(draws).reshape(500, shape[0], -1)
    np.testing.assert_allclose(np.linalg.svd(matrices, compute_uv=False), 2, rtol=1e-5)
    assert stats.binomtest((matrices[:, 0, 0].real > 0).sum(), 500).pvalue > LEVEL


def test_sparse_zeroes_a_random_share_of_each_column():
    draws = np.asarray(init.sparse_(KEY, (10, 2000), 0.25, 3.0))
    assert ((draws == 0).sum(0) == 3).all()
    assert stats.chisquare((draws == 0).sum(1)).pvalue > LEVEL
    assert stats.kstest(draws[draws != 0], stats.norm(0, 3).cdf).pvalue > LEVEL
    assert_refused(init.sparse_, KEY, (2, 2), 1.5, match="sparsity .* got 1.5")


def test_a_shape_or_an_array_whose_sharding_is_kept():
    sharding = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), ["x"]), jax.P("x"))
    weight = jax.device_put(np.full((4, 3), np.nan, jnp.bfloat16), sharding)
    for function, *key in [(init.eye_,), (init.kaiming_normal_, KEY), (init.orthogonal_, KEY)]:
        result = function(*key, weight)
        assert result.sharding.is_equivalent_to(sharding, 2)
        np.testing.assert_array_equal(result, function(*key, (4, 3), dtype="bfloat16"), strict=True)
    assert_refused(init.normal_, weight, match="takes its key first")
    assert_refused(init.zeros_, 3, match="tensor must be an array")
