"""The samplers' signatures, refusals, supports and keys, and their behaviour under transforms."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from jax.experimental import checkify
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import jaxnative
from jaxnative import ops
from jaxnative._kernels.random import rejection
from jaxnative._kernels.random.bits import Stream
from tests.harness import assert_refused

aten = torch.ops.aten
NAN, INF = math.nan, math.inf
HALVES = [jnp.float16, jnp.bfloat16]


def key(seed=0):
    return jax.random.key(seed)


# Each takes a key and an array of whole numbers, which lie on both sides of every switch.
SAMPLERS = {
    "random": lambda key, x: ops.random(key, x, -3, 1000),
    "uniform": lambda key, x: ops.uniform(key, x, 0.1, 0.7),
    "normal": lambda key, x: ops.normal(key, x, 0.3),
    "log_normal": lambda key, x: ops.log_normal(key, x, 0.1, 0.7),
    "cauchy": lambda key, x: ops.cauchy(key, x, 0.1, 0.7),
    "exponential": lambda key, x: ops.exponential(key, x, 0.7),
    "geometric": lambda key, x: ops.geometric(key, x, 0.003),
    "bernoulli": lambda key, x: ops.bernoulli(key, x / 64),
    "multinomial": lambda key, x: ops.multinomial(key, x, 3),
    "multinomial, replaced": lambda key, x: ops.multinomial(key, x, 9, True),
    "poisson": ops.poisson,
    "binomial": lambda key, x: ops.binomial(key, x, 0.6),
    "standard_gamma": lambda key, x: ops.standard_gamma(key, x / 16),
    "sample_dirichlet": lambda key, x: ops.sample_dirichlet(key, x / 16),
}
each_sampler = pytest.mark.parametrize("sampler", SAMPLERS.values(), ids=SAMPLERS)
LOOPS = ["poisson", "binomial", "standard_gamma"]


def whole_numbers(*shape):
    return np.random.default_rng(0).integers(1, 60, shape).astype(np.float32)


def assert_same(actual, expected):
    np.testing.assert_array_equal(np.asarray(actual), np.asarray(expected), strict=True)


class TestSignatures:
    def test_binomial_broadcasts_to_independent_draws(self):
        draws = np.asarray(ops.binomial(key(), jnp.full((4, 1), 1e6), jnp.full(3, 0.5)))
        assert draws.shape == (4, 3)
        assert np.unique(draws).size == 12

    def test_templates(self):
        expected = ops.uniform(key(), jnp.full((2, 3), NAN, jnp.float16))
        for template in (np.zeros((2, 3), np.float16), jax.ShapeDtypeStruct((2, 3), jnp.float16)):
            assert_same(ops.uniform(key(), template), expected)
        assert_same(ops.uniform(key(), [2, 3], dtype=jnp.float16), expected)
        assert ops.uniform(key(), np.zeros(2)).dtype == jnp.float32
        assert_refused(ops.uniform, key(), 3, match="input must be .* got 3")
        assert_refused(ops.uniform, key(), (2, -1), match=r"input .* got \(2, -1\)")
        assert_refused(ops.uniform, key(), (2,), jnp.zeros(2), match=r"from_ .* shape \(2,\)")

    def test_bounds_of_random(self):
        draw = functools.partial(ops.random, key(), (50,), dtype=jnp.int32)
        assert_same(draw(to=9), draw(0, 9))
        assert_same(draw(2, to=9), draw(from_=2, to=9))
        assert_same(draw(from_=2), draw(2, 2**31))
        assert_same(jax.jit(draw)(jnp.int8(-2), jnp.uint32(2**31)), draw(-2, 2**31))
        assert (jax.jit(draw)(5, 5) == -(2**31)).all()
        assert_refused(ops.random, key(), (2,), 1, 2, to=3, match="to=3")
        assert_refused(ops.random, key(), (2,), 2**40, match="to must be in .* got 1099511627776")
        assert_refused(ops.random, key(), (2,), 2**25 + 1, 2**25 + 3, match="value of float32")

    def test_bounds_of_randint(self):
        expected = ops.random(key(), (50,), 0, 9, dtype=jnp.int32)
        for draws in (
            ops.randint(key(), 9, (50,)),
            ops.randint(key(), 0, 9, size=[50]),
            ops.randint(key(), 0, high=9, size=[50]),
            ops.randint_like(key(), (50,), low=0, high=jnp.array(9), dtype=jnp.int32),
        ):
            assert_same(draws, expected)
        assert_refused(ops.randint, key(), low=3, size=[2], match="high must be an int, got None")
        assert_refused(ops.randint, key(), 0, 9, match="the last argument must be size")

    def test_other_spellings_draw_the_same(self):
        x = jnp.zeros((2, 3))
        assert_same(ops.rand(key(), 2, 3), ops.uniform(key(), (2, 3)))
        assert_same(ops.rand_like(key(), x), ops.uniform(key(), (2, 3)))
        for draws in (ops.randn(key(), 2, 3), ops.randn_like(key(), x), ops.normal_(key(), x + 5)):
            assert_same(draws, ops.normal(key(), x))

    def test_out_forms(self):
        assert_refused(ops.uniform_out, key(), jnp.zeros(0, int), (2,), match="out is int32")
        assert ops.rand_out(key(), jnp.zeros(0, jnp.bfloat16), 5000).max() < 1

    def test_aten_spelling(self):
        for name in ("standard_gamma", "standard_gamma_grad", "sample_dirichlet", "dirichlet_grad"):
            assert getattr(ops, f"_{name}") is getattr(ops, name)


class TestSupport:
    @pytest.mark.parametrize("dtype", [*HALVES, jnp.float32])
    def test_uniform_keeps_inside_its_bounds(self, dtype):
        for low, high in [(0, 1), (-1, 0), (0.1, 0.3), (100, 101), (1, 1 + 2**-23), (-6e4, 5e3)]:
            draws = np.asarray(ops.uniform(key(), (50_000,), float(low), float(high), dtype=dtype))
            assert np.float32(low) <= draws.astype(np.float32).min()
            assert draws.astype(np.float32).max() < np.float32(high)
        assert (ops.uniform(key(), (50_000,), 2.0, 2.0, dtype=dtype) == 2).all()

    @pytest.mark.parametrize("dtype", HALVES)
    def test_half_precision(self, dtype):
        shape = (20_000,)

        def values(draws):
            assert draws.dtype == dtype
            wide = np.asarray(draws).astype(float)
            assert np.isfinite(wide).all()
            return wide

        spread = np.geomspace(1e-3, 65_000, *shape).astype(dtype)
        assert values(ops.cauchy(key(), shape, 0.0, 100.0, dtype=dtype)).max() > 6e4
        assert values(ops.exponential(key(), shape, 1e5, dtype=dtype)).min() > 0
        assert values(ops.log_normal(key(), shape, 0.0, 10.0, dtype=dtype)).min() > 0
        assert values(ops.geometric(key(), shape, 1e-4, dtype=dtype)).min() >= 1
        assert values(ops.standard_gamma(key(), spread)).min() > 0
        assert values(ops.poisson(key(), spread)).min() >= 0
        count = np.ceil(spread)
        assert (values(ops.binomial(key(), count, 0.999)) <= count.astype(float)).all()
        shares = values(ops.sample_dirichlet(key(), spread.reshape(-1, 2)))
        assert 0 < shares.min() <= shares.max() < 1
        integers = values(ops.random(key(), shape, -3001, 3009, dtype=dtype))
        assert -3001 <= integers.min() <= integers.max() < 3009

    def test_geometric_saturates(self):
        draws = np.asarray(ops.geometric(key(), (1000,), 1e-3, dtype=jnp.uint8))
        assert draws.min() >= 1
        assert 0.7 < np.mean(draws == 255) < 0.85

    def test_gamma_with_a_tiny_shape_has_no_zeros(self):
        tiny = np.finfo(np.float32).tiny
        assert ops.standard_gamma(key(), jnp.full(20_000, 0.005)).min() == tiny
        assert ops.standard_gamma(key(), jnp.zeros(20_000)).max() == tiny

    @given(st.integers(-(2**31), 2**31 - 1), st.integers(1, 2**32))
    def test_random_keeps_inside_its_bounds(self, low, span):
        high = min(low + span, 2**31)
        draws = np.asarray(ops.random(key(span % 99), (64,), low, high, dtype=jnp.int32))
        assert low <= int(draws.min()) <= int(draws.max()) < high

    @given(st.floats(0, 2.0**127, width=32), st.floats(0, 1, width=32))
    def test_any_valid_parameter_gives_a_plausible_draw(self, size, prob):
        x, count = np.full(64, size, np.float32), np.full(64, math.floor(size), np.float32)
        hits = np.asarray(ops.binomial(key(), count, np.full(64, prob, np.float32)))
        assert np.all((hits >= 0) & (hits <= count))
        for draws, mean in (
            (ops.poisson(key(), x), size),
            (ops.standard_gamma(key(), x), size),
            (hits, math.floor(size) * prob),
        ):
            np.testing.assert_allclose(draws, mean, rtol=1e-6, atol=6 * math.sqrt(mean) + 10)


class TestInvalidParameters:
    ELEMENTWISE = (
        (ops.poisson, (), "input", [-1, NAN, -INF]),
        (ops.standard_gamma, (), "input", [-0.5, NAN, -INF]),
        (ops.normal, (0.0,), "std", [-1, NAN, -INF]),
        (ops.bernoulli, (), "a probability", [-0.1, 1.5, NAN]),
        (ops.binomial, (1000.0,), "prob", [-0.1, 1.5, NAN]),
    )

    @pytest.mark.parametrize(("op", "before", "name", "values"), ELEMENTWISE)
    def test_raise_eagerly_and_are_nan_under_jit(self, op, before, name, values):
        for value in values:
            x = jnp.array([0.25, value])
            assert_refused(op, key(), *before, x, match=f"{name} .* got {x[1]}", error=ValueError)
            assert np.isnan(jax.jit(op)(key(), *before, x)).tolist() == [False, True]

    def test_count(self):
        for count in (-1, 2.5, NAN, INF):
            x = jnp.array([100.0, count])
            assert_refused(ops.binomial, key(), x, 0.5, match=f"count .* got {x[1]}")
            assert np.isnan(jax.jit(ops.binomial)(key(), x, 0.5)).tolist() == [False, True]

    def test_concentration_spoils_only_its_row(self):
        alpha = jnp.array([[1.0, 2.0], [1.0, -2.0], [NAN, 1.0]])
        assert_refused(ops.sample_dirichlet, key(), alpha, match="input .* got -2")
        nan = np.isnan(jax.jit(ops.sample_dirichlet)(key(), alpha))
        assert nan.tolist() == [[False, False], [True, True], [True, True]]

    @pytest.mark.parametrize("replacement", [False, True])
    def test_bad_weights_spoil_only_their_row(self, replacement):
        weights = jnp.array([[1, 2], [1, -2], [NAN, 1], [INF, 1], [0, 0]])
        draws = jax.jit(lambda x: ops.multinomial(key(), x, 2, replacement))(weights)
        assert np.minimum(draws, 0).tolist() == [[0, 0]] + [[-(2**31)] * 2] * 4

    def test_scalars_are_nan_under_jit(self):
        for op, args in [
            *[(ops.uniform, (2, 1)), (ops.cauchy, (0, 0)), (ops.log_normal, (0, -1))],
            *[
                (ops.bernoulli_, (1.5,)),
                (ops.exponential, (0,)),
                (ops.geometric, (1,)),
                (ops.random, (4, 4)),
            ],
        ]:
            assert np.isnan(jax.jit(op)(key(), jnp.zeros(3), *args)).all()

    def test_infinite_parameters(self):
        for op in (ops.poisson, ops.standard_gamma):
            assert (op(key(), jnp.full(2, INF)) == INF).all()

    def test_the_first_is_named_in_a_sharded_array(self):
        rates = np.float32([[1, 2], [3, 4], [5, -6], [-7, 8]])
        sharding = NamedSharding(mesh_of(AxisType.Explicit), PartitionSpec("rows", "columns"))
        assert_refused(ops.poisson, key(), jax.device_put(rates, sharding), match="got -6")

    def test_checkify_sees_them(self):
        with jaxnative.checks():
            error, _ = checkify.checkify(jax.jit(ops.poisson))(key(), jnp.array([1.0, -2.0]))
        assert "poisson: input must not be negative or NaN, got -2" in error.get()

    @pytest.mark.parametrize("size", [3, 2**15])
    def test_a_proposal_that_never_passes_ends_in_nan(self, size):
        x = jnp.ones(size)
        stream = Stream.of(key(), x.shape, x.dtype)
        never = jax.jit(
            lambda x: rejection.first_accepted(stream, x > 0, lambda a, b, x: (x, a < a), x)
        )
        assert np.isnan(never(x)).all()


class TestKeys:
    @pytest.mark.parametrize("shape", [(), (5,), (3, 4, 5)])
    def test_bits_are_those_of_jax(self, shape):
        for width in (32, 64):
            with jax.enable_x64(width == 64):
                ours = jax.jit(
                    lambda key, w=width: Stream.of(key, shape, np.dtype(f"float{w}")).word()
                )
                assert_same(ours(key(7)), jax.random.bits(key(7), shape, f"uint{width}"))

    def test_bits_past_four_billion_elements(self):
        def corner(shape):
            # XLA computes only the slice.
            words = jax.jit(lambda key: Stream.of(key, shape, np.dtype("float32")).word()[-1, -4:])
            return words(key())

        assert_same(corner((3 * 2**15, 2**17)), corner((2**17, 3 * 2**15)))
        assert_same(corner((3 * 2**15, 2**17)), corner((1, 3 * 2**32)))
        assert not np.array_equal(corner((3 * 2**15, 2**17)), corner((2**15, 2**17)))

    def test_raw_keys_equal_typed_ones(self, exhaustive):
        x = whole_numbers(8, 5)
        for name in SAMPLERS if exhaustive else ("random", "normal", "standard_gamma"):
            assert_same(SAMPLERS[name](jax.random.PRNGKey(3), x), SAMPLERS[name](key(3), x))

    @pytest.mark.parametrize("impl", ["rbg", "unsafe_rbg"])
    @pytest.mark.parametrize("name", ["uniform", "standard_gamma"])
    def test_other_implementations(self, name, impl):
        sampler, x = SAMPLERS[name], np.full(4000, 16, np.float32)
        first, second = (sampler(jax.random.key(seed, impl=impl), x) for seed in (0, 1))
        assert abs(np.corrcoef(first, second)[0, 1]) < 0.06
        np.testing.assert_allclose(np.mean(first), np.mean(sampler(key(), x)), rtol=0.08)
        with jax.default_prng_impl(impl):
            assert_same(sampler(jax.random.PRNGKey(0), x), first)

    @each_sampler
    def test_a_key_is_consumed_once(self, sampler):
        def twice(key, x):
            return sampler(key, x), sampler(key, x)

        with jax.debug_key_reuse(True):
            jax.eval_shape(jax.jit(lambda key, x: sampler(key, x)), key(), whole_numbers(8, 5))
            with pytest.raises(jax.errors.KeyReuseError):
                jax.eval_shape(jax.jit(twice), key(), whole_numbers(8, 5))

    def test_an_eager_call_consumes_its_key(self):
        with jax.debug_key_reuse(True):
            used = key()
            ops.rand(used, 2, 3)
            with pytest.raises(jax.errors.KeyReuseError):
                ops.rand(used, 2, 3)

    def test_symbolic_sizes_change_no_draw(self):
        x = whole_numbers(8, 5)
        spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("a, b"), x.dtype)
        exported = jax.export.export(jax.jit(ops.rand_like))(key(), spec)
        assert_same(exported.call(key(), x), ops.rand_like(key(), x))

    def test_refusals(self):
        assert_refused(ops.uniform, 0, (2,), match="key must be a PRNG key, got 0")
        assert_refused(ops.normal, 0.0, 1.0, (2,), match="takes its key first")
        assert_refused(ops.uniform, jnp.zeros(3, jnp.uint32), (2,), match=r"key .* \(3,\)")
        assert_refused(ops.poisson, jax.random.split(key()), jnp.ones(2), match="one key")
        assert_refused(ops.poisson, None, jnp.ones(2), match="key")


def mesh_of(kind):
    return jax.make_mesh((2, 2), ("rows", "columns"), (kind, kind))


class TestTransforms:
    @pytest.mark.optimised
    @each_sampler
    def test_jit_and_vmap_change_no_draw(self, sampler, exhaustive):
        x = whole_numbers(8, 5)
        expected = sampler(key(), x)

        @jax.jit
        def both(keys, rows):
            return sampler(key(), x), jax.vmap(sampler)(keys, rows)[1]

        for draws in both(jnp.stack([key(1), key()]), np.stack([x[::-1], x])):
            assert_same(draws, expected)
        if exhaustive:
            with jax.enable_x64(True):
                np.testing.assert_array_equal(jax.jit(sampler)(key(), x), expected)

    @each_sampler
    def test_sharded(self, sampler, exhaustive):
        x = whole_numbers(8, 5)
        for kind in (AxisType.Auto, AxisType.Explicit):
            sharding = NamedSharding(mesh_of(kind), PartitionSpec(("rows", "columns")))
            sharded = jax.device_put(x, sharding)
            if exhaustive or kind == AxisType.Auto:
                draws = sampler(key(), sharded)
                assert_same(draws, sampler(key(), x))
            else:
                draws = jax.eval_shape(jax.jit(sampler), key(), sharded)
            assert draws.sharding.spec[0] == sharding.spec[0]

    @pytest.mark.optimised  # Unoptimised code rounds differently in the two paths.
    def test_large_arrays_take_a_path_with_the_same_draws(self, exhaustive):
        x = whole_numbers(8002, 5)
        for name in LOOPS if exhaustive else ["standard_gamma"]:
            sampler = SAMPLERS[name]
            expected = np.asarray(sampler(key(), x))
            rows = 6000 if exhaustive else 8
            assert_same(sampler(key(), x[:rows]), expected[:rows])
            jax.export.export(jax.jit(sampler), platforms=("cpu", "cuda", "tpu"))(key(), x)
            # A mesh with explicit axes keeps to the plain path.
            for kind in (AxisType.Explicit, AxisType.Auto)[: None if exhaustive else 1]:
                sharding = NamedSharding(mesh_of(kind), PartitionSpec("rows"))
                assert_same(sampler(key(), jax.device_put(x, sharding)), expected)
            if exhaustive:
                # XLA works out what the keys share only once, which can change the last bits.
                mapped = jax.vmap(sampler, (0, None))(jnp.stack([key(1), key()]), x)
                np.testing.assert_allclose(np.asarray(mapped)[1], expected, rtol=1e-5)

    @pytest.mark.parametrize("size", [5, 2**15])
    def test_shard_map_with_a_key_for_each_device(self, size):
        keys, x = jax.random.split(key(), 2), whole_numbers(size)
        each = jax.shard_map(
            lambda keys, x: ops.standard_gamma(keys[0], x)[None],
            mesh=mesh_of(AxisType.Auto),
            in_specs=(PartitionSpec("rows"), PartitionSpec()),
            out_specs=PartitionSpec("rows"),
        )
        assert_same(np.asarray(jax.jit(each)(keys, x))[1], ops.standard_gamma(keys[1], x))

    def test_zero_gradients_are_those_of_pytorch(self):
        x = torch.ones(3, requires_grad=True)
        for op, oracle in [
            (lambda key, x: ops.normal(key, x, x), lambda x: torch.normal(x, x)),
            (ops.poisson, torch.poisson),
            (ops.uniform, aten.uniform),
            (ops.bernoulli, torch.bernoulli),
        ]:
            [expected] = torch.autograd.grad(oracle(x).sum(), x)
            assert_same(jax.grad(lambda x, op=op: op(key(), x).sum())(jnp.ones(3)), expected)
