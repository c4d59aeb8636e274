"""Seeded tests that each sampler draws from its distribution, with SciPy as the reference."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from jaxnative import ops
from jaxnative._kernels.random import gamma_variates, poisson_and_binomial, variates
from jaxnative._kernels.random.bits import Stream

LEVEL = 1e-4
TAILS = np.array([1e-5, 1e-4, 1e-3, 4e-3])
QUANTILES = np.concatenate([TAILS, np.arange(1, 64) / 64, 1 - TAILS[::-1]])


@pytest.fixture
def size(exhaustive):
    return 2_000_000 if exhaustive else 200_000


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    with jax.enable_x64(request.param == "float64"):
        yield np.dtype(request.param)


def key(seed=0):
    return jax.random.key(seed)


def fit(draws, law):
    """The p-value of a chi-square test against ``law``, rounded to the draws' dtype."""
    draws = np.asarray(draws).ravel()
    low, high = law.support()
    assert np.all((draws >= low) & (draws <= high) & np.isfinite(draws))
    edges = cuts = law.ppf(QUANTILES)
    if jnp.issubdtype(draws.dtype, jnp.floating):
        edges = np.where(edges < 0, edges, np.maximum(edges, jnp.finfo(draws.dtype).tiny))
        edges = edges.astype(draws.dtype)
        above = np.nextafter(edges, np.array(np.inf, draws.dtype))
        cuts = edges.astype(float) + (above.astype(float) - edges.astype(float)) / 2
        rounds_up = cuts.astype(draws.dtype) > edges
        cuts = np.where(rounds_up, np.nextafter(cuts, -np.inf), cuts)
    # Neighbouring bins merge until each expects 10 draws.
    kept, below = [], [0.0]
    for edge, chance in zip(edges.astype(float), law.cdf(cuts), strict=True):
        if min(chance - below[-1], 1 - chance) * draws.size >= 10:
            kept.append(edge)
            below.append(chance)
    assert kept, "too few draws to test this law"
    observed = np.bincount(np.searchsorted(kept, draws.astype(float)), minlength=len(below))
    return stats.chisquare(observed, np.diff([*below, 1]) * draws.size).pvalue


FILLS = [
    ("uniform", (), stats.uniform()),
    ("uniform", (-3.0, 5.0), stats.uniform(-3, 8)),
    ("cauchy", (), stats.cauchy()),
    ("cauchy", (2.0, 0.5), stats.cauchy(2, 0.5)),
    ("log_normal", (), stats.lognorm(2, scale=np.e)),
    ("log_normal", (-1.0, 0.25), stats.lognorm(0.25, scale=1 / np.e)),
    ("exponential", (), stats.expon()),
    ("exponential", (40.0,), stats.expon(scale=1 / 40)),
    ("geometric", (0.999,), stats.geom(0.999)),
    ("geometric", (0.3,), stats.geom(0.3)),
    ("geometric", (1e-9,), stats.geom(1e-9)),
]


@pytest.mark.parametrize(("name", "args", "law"), FILLS, ids=[f"{n}{a}" for n, a, _ in FILLS])
def test_fills(name, args, law, size, dtype):
    assert fit(getattr(ops, name)(key(1), (size,), *args, dtype=dtype), law) > LEVEL


def test_normal_in_every_form(size, dtype):
    mean, std = np.linspace(-5, 5, size, dtype=dtype), np.linspace(0.5, 3, size, dtype=dtype)
    for standardised in (
        (ops.normal(key(1), 2.0, 3.0, (size,), dtype=dtype) - 2) / 3,
        ops.normal(key(2), mean) - mean,
        (ops.normal(key(3), 1.0, std) - 1) / std,
        (ops.normal(key(4), mean, std) - mean) / std,
    ):
        assert fit(standardised, stats.norm()) > LEVEL


def test_complex_parts_are_independent(size):
    half = stats.norm(0, 2 * 0.5**0.5)
    for draws, law in (
        (ops.uniform(key(), (size,), 2, 3, dtype=jnp.complex64), stats.uniform(2, 1)),
        (2 * ops.randn(key(), size, dtype=jnp.complex64), half),
        (ops.normal(key(), jnp.full(size, 3 - 1j), 2.0) - (3 - 1j), half),
        (ops.normal(key(), 3.0, 2.0, (size,), dtype=jnp.complex64) - (3 + 3j), half),
    ):
        draws = np.asarray(draws)
        assert min(fit(draws.real, law), fit(draws.imag, law)) > LEVEL
        assert independence(draws.real, draws.imag) > LEVEL


@pytest.mark.parametrize(
    ("variate", "law"),
    [
        (variates.normal, stats.norm()),
        (variates.exponential, stats.expon()),
        (variates.cauchy, stats.cauchy()),
    ],
    ids=["normal", "exponential", "cauchy"],
)
def test_tails_that_no_sample_reaches(variate, law):
    words = np.geomspace(1, 2**31, 20_000).astype(np.uint32) - 1
    chance = (words + 0.5) / 2**32
    np.testing.assert_allclose(jax.jit(variate)(words), law.ppf(chance), rtol=1e-6)
    np.testing.assert_allclose(jax.jit(variate)(~words), law.isf(chance), rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "bounds", "low", "high"),
    [
        ("bool", (), 0, 2),
        ("uint8", (), 0, 2**8),
        ("int8", (), 0, 2**7),
        ("int8", (-128, 128), -128, 128),
        ("int16", (-5, None), -5, 2**15),
        ("int32", (), 0, 2**31),
        ("int32", (7,), 0, 7),
        ("int32", (-(2**31), None), -(2**31), 2**31),
        ("int32", (-(2**31), 2**30), -(2**31), 2**30),
        ("uint32", (3 * 2**30,), 0, 3 * 2**30),
        ("int64", (), 0, 2**63),
        ("int64", (-(2**63), 2**62), -(2**63), 2**62),
        ("int64", (-(2**63), None), -(2**63), 2**63),
        ("bfloat16", (), 0, 2**8 + 1),
        ("float16", (), 0, 2**11 + 1),
        ("float32", (), 0, 2**24 + 1),
        ("float32", (-3, 4), -3, 4),
        ("float64", (), 0, 2**53 + 1),
    ],
)
def test_random(name, bounds, low, high, size):
    with jax.enable_x64(name.endswith("64")):
        draws = np.asarray(ops.random(key(), (size,), *bounds, dtype=name))
    draws = draws.astype(np.int64)
    assert low <= int(draws.min())
    assert int(draws.max()) < high
    if high - low <= size // 5:
        assert stats.chisquare(np.bincount(draws - low, minlength=high - low)).pvalue > LEVEL
    else:
        # A remainder favours low values, and a one-word product favours one value in three.
        assert fit((draws.astype(float) - low) / (high - low), stats.uniform()) > LEVEL
        for modulus in (3, 16):
            assert stats.chisquare(np.bincount(draws % modulus)).pvalue > LEVEL


@pytest.mark.parametrize("alpha", [1e-3, 0.005, 0.1, 0.5, 0.999, 1, 1.001, 2.5, 11, 400, 1e4, 1e6])
def test_standard_gamma(alpha, size, dtype):
    assert fit(ops.standard_gamma(key(2), np.full(size, alpha, dtype)), stats.gamma(alpha)) > LEVEL


@pytest.mark.parametrize("rate", [1e-3, 0.5, 3, 9.999, 10, 10.5, 37.2, 1e3, 1e5, 1.6e7, 4e7, 1e9])
def test_poisson(rate, size, dtype):
    assert fit(ops.poisson(key(3), np.full(size, rate, dtype)), stats.poisson(rate)) > LEVEL


BINOMIALS = [
    *[(1, 0.5), (5, 0.3), (19, 0.5), (20, 0.5), (21, 0.52), (99, 0.1), (101, 0.1), (99, 0.9)],
    *[(101, 0.9), (1000, 1e-5), (1e4, 0.5), (1e7, 1 - 2**-24), (1e7, 1 - 2**-19), (3e7, 0.7)],
    *[(1e9, 1e-11), (1e9, 0.99e-8), (1e9, 1.01e-8), (1e9, 0.3), (1e9, 0.5), (1e9, 0.9)],
    *[(1e9, 1 - 2**-24), (1e9, 1 - 2**-16)],
]


@pytest.mark.parametrize(("count", "prob"), BINOMIALS)
def test_binomial(count, prob, size, dtype):
    draws = ops.binomial(key(4), np.full(size, count, dtype), np.full(size, prob, dtype))
    assert fit(draws, stats.binom(int(count), float(dtype.type(prob)))) > LEVEL


def test_certain_outcomes(dtype):
    count = np.array([0, 1, 7, 1e9], dtype)
    assert not ops.poisson(key(), 0 * count).any()
    assert not ops.binomial(key(), count, 0 * count).any()
    np.testing.assert_array_equal(ops.binomial(key(), count, 0 * count + 1), count)


def test_poisson_mass_is_accurate_at_any_rate():
    for rate in np.float32([10, 10.7, 55, 1e3, 1e5]):
        k = np.floor(rate + np.sqrt(rate) * np.linspace(-5, 5, 200)).astype(np.float32)
        mass = jax.jit(poisson_and_binomial._scaled_poisson_mass)(
            k, np.full_like(k, rate), k - rate
        )
        exact = stats.poisson.pmf(k.astype(float), float(rate)) * np.sqrt(2 * np.pi * float(rate))
        np.testing.assert_allclose(mass, exact, rtol=3e-5)


@pytest.mark.parametrize("alpha", [(1e-3, 2e-3, 1e-3), (0.1, 0.5, 3), (1, 1, 1), (1e4, 2e4, 5)])
def test_dirichlet(alpha, size, dtype):
    shares = np.asarray(ops.sample_dirichlet(key(5), np.tile(dtype.type(alpha), (size // 4, 1))))
    assert np.all((shares > 0) & (shares < 1))
    np.testing.assert_allclose(shares.sum(-1), 1, rtol=4 * np.finfo(dtype).eps)
    for column, own in zip(shares.T, alpha, strict=True):
        # Shares within rounding of 1 cannot be told apart, so they form one bin.
        law, cut = stats.beta(own, sum(alpha) - own), 0.999
        cuts = np.unique(np.clip(law.ppf(np.arange(1, 32) / 32), 1e-30, cut))
        expected = np.diff([0, *law.cdf(cuts), 1]) * column.size
        observed = np.bincount(np.searchsorted(cuts, column), minlength=expected.size)
        assert stats.chisquare(observed, expected).pvalue > LEVEL


def test_bernoulli(size):
    for chance in (0.0, 1e-4, 0.3, 1.0):
        draws = np.asarray(ops.bernoulli(key(), np.full(size, chance, np.float32)))
        assert stats.binomtest(int(draws.sum()), size, chance).pvalue > LEVEL


def test_every_permutation_is_as_likely():
    orders = jax.vmap(lambda key: ops.randperm(key, 4))(jax.random.split(key(), 12_000))
    _, counts = np.unique(orders, axis=0, return_counts=True)
    assert len(counts) == 24
    assert stats.chisquare(counts).pvalue > LEVEL


def test_a_long_permutation():
    order = np.asarray(ops.randperm(key(), 20_000))
    np.testing.assert_array_equal(np.sort(order), np.arange(20_000))
    assert min(independence(order, np.sort(order)), independence(order[1:], order[:-1])) > LEVEL


@pytest.mark.parametrize("scale", [1e-35, 1.0, 4e37])
def test_multinomial(scale, dtype):
    weights = np.array([0, 1, 8, 0, 0.05, 3, 0])
    shares, possible = weights / weights.sum(), np.flatnonzero(weights)
    rows = np.tile(dtype.type(weights * scale), (20_000, 1))

    counts = np.bincount(ops.multinomial(key(), rows[0], 20_000, True), minlength=7)
    assert counts[possible].sum() == 20_000
    assert stats.chisquare(counts[possible], shares[possible] * 20_000).pvalue > LEVEL

    draws = np.asarray(ops.multinomial(key(), rows, 5))
    assert (np.sort(draws[:, :4]) == possible).all()
    pairs = list(itertools.permutations(possible, 2))
    counts = [np.all(draws[:, :2] == pair, 1).sum() for pair in pairs]
    expected = [20_000 * shares[i] * shares[j] / (1 - shares[i]) for i, j in pairs]
    assert stats.chisquare(counts, expected).pvalue > LEVEL


def test_multinomial_among_many_never_draws_a_weight_of_zero():
    weights = np.float32(np.arange(100_000) % 2 / 3)
    draws = np.asarray(ops.multinomial(key(), weights, 50_000, True))
    assert (draws % 2 == 1).all()
    assert fit(draws / 100_000, stats.uniform()) > LEVEL


def test_mixed_parameters_keep_to_their_elements(size):
    choice = np.random.default_rng(0).integers(0, 3, size)
    values = np.float32([0.5, 12, 3000])
    for draws, law in (
        (ops.standard_gamma(key(), values[choice]), stats.gamma),
        (ops.poisson(key(), values[choice]), stats.poisson),
        (
            ops.binomial(key(), np.full(size, 4096, np.float32), values[choice] / 4096),
            lambda mean: stats.binom(4096, mean / 4096),
        ),
    ):
        for index, value in enumerate(values):
            assert fit(np.asarray(draws)[choice == index], law(float(value))) > LEVEL


@pytest.mark.parametrize("half", [jnp.float16, jnp.bfloat16])
def test_half_precision_is_the_rounded_law(half):
    shape = (50_000,)
    for draws, law in (
        (ops.normal(key(), 0.0, 1.0, shape, dtype=half), stats.norm()),
        (ops.exponential(key(), shape, dtype=half), stats.expon()),
        (ops.standard_gamma(key(), jnp.full(shape, 2.5, half)), stats.gamma(2.5)),
        (ops.poisson(key(), jnp.full(shape, 20, half)), stats.poisson(20)),
    ):
        assert fit(draws, law) > LEVEL


class TestPlantedBias:
    """The tests above would notice a wrong sampler."""

    def test_in_a_parameter(self, size):
        def full(value):
            return np.full(size, value, np.float32)

        for draws, law in (
            (ops.uniform(key(), (size,), 0.0, 0.998), stats.uniform()),
            (ops.normal(key(), 0.0, 1.03, (size,), dtype="float32"), stats.norm()),
            (ops.cauchy(key(), (size,), 0.0, 1.05), stats.cauchy()),
            (ops.log_normal(key(), (size,), 1.06, 2.0), stats.lognorm(2, scale=np.e)),
            (ops.exponential(key(), (size,), 1.03), stats.expon()),
            (ops.geometric(key(), (size,), 0.31), stats.geom(0.3)),
            (ops.standard_gamma(key(), full(1.1e-3)), stats.gamma(1e-3)),
            (ops.standard_gamma(key(), full(1e6 + 40)), stats.gamma(1e6)),
            (ops.poisson(key(), full(3.05)), stats.poisson(3)),
            (ops.poisson(key(), full(1e9 + 1024)), stats.poisson(1e9)),
            (ops.binomial(key(), full(102), full(0.1)), stats.binom(101, 0.1)),
            (ops.binomial(key(), full(1e9 + 1024), full(0.5)), stats.binom(10**9, 0.5)),
        ):
            assert fit(draws, law) < LEVEL

    def test_in_the_acceptance_test(self, monkeypatch):
        honest = variates.positive_unit
        monkeypatch.setattr(variates, "positive_unit", lambda word: 0.8 * honest(word))
        ones = jnp.ones(30_000)
        stream = Stream.of(key(), ones.shape, ones.dtype)
        for sampler, law in (
            (lambda x: gamma_variates.gamma_factors(stream, x)[0], stats.gamma(1)),
            (lambda x: poisson_and_binomial.poisson(stream, 30 * x), stats.poisson(30)),
            (
                lambda x: poisson_and_binomial.binomial(stream, 100 * x, x / 4),
                stats.binom(100, 0.25),
            ),
        ):
            assert fit(jax.jit(sampler)(ones), law) < LEVEL

    def test_in_independence(self, size):
        x, y = np.asarray(ops.normal(key(), 0.0, 1.0, (2, size)))
        assert independence(x, y) > LEVEL > independence(x, y + 0.03 * x)


def independence(x, y):
    """The p-value of a contingency test on the octiles of ``x`` and ``y``."""
    cells = [np.searchsorted(np.quantile(v, np.arange(1, 8) / 8), v) for v in (x, y)]
    return stats.chi2_contingency(stats.contingency.crosstab(*cells).count).pvalue


SAMPLERS = {
    "random": lambda key, ones: ops.random(key, ones.shape, 1000),
    "uniform": lambda key, ones: ops.uniform(key, ones.shape),
    "normal": lambda key, ones: ops.normal(key, ones),
    "small gamma": lambda key, ones: ops.standard_gamma(key, 0.5 * ones),
    "gamma": lambda key, ones: ops.standard_gamma(key, ones),
    "small poisson": lambda key, ones: ops.poisson(key, 4 * ones),
    "poisson": lambda key, ones: ops.poisson(key, 10 * ones),
    "binomial": lambda key, ones: ops.binomial(key, 40 * ones, 0.3 * ones),
}


@pytest.mark.parametrize("sampler", SAMPLERS.values(), ids=SAMPLERS)
def test_independence_across_elements_and_keys(sampler):
    size = 200_000
    ones = np.ones(size, np.float32)
    draws = np.asarray(sampler(key(), ones))
    for lag in (1, 2, 32, 128, size // 2):
        assert independence(draws[:-lag], draws[lag:]) > LEVEL
    for other in (key(1), jax.random.fold_in(key(), 1), *jax.random.split(key())):
        assert independence(draws, np.asarray(sampler(other, ones))) > LEVEL


def test_one_draw_from_each_of_many_keys():
    keys = jax.vmap(jax.random.key)(jnp.arange(20_000))
    for sampler, value, law in (
        (ops.normal, 0.0, stats.norm()),
        (ops.standard_gamma, 0.5, stats.gamma(0.5)),
        (ops.poisson, 12.0, stats.poisson(12)),
    ):
        draws = np.asarray(jax.vmap(sampler, (0, None))(keys, jnp.float32(value)))
        assert fit(draws, law) > LEVEL
        assert independence(draws[:-1], draws[1:]) > LEVEL


def test_normal_follows_the_uniform_of_its_key():
    uniform = np.asarray(ops.uniform(key(), (1000,)))
    normal = np.asarray(ops.normal(key(), 0.0, 1.0, (1000,)))
    np.testing.assert_allclose(special.ndtr(normal), uniform, atol=3e-7)
