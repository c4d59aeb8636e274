"""The paths that only long arrays take on CPU give the answers of the plain ones."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from jaxnative import interop, ops
from jaxnative._kernels.reduce.running import running_count
from jaxnative._xla.invariants import hoist_scalars
from tests.harness import Call, Maker, assert_matches, check_call, check_gradient

pytestmark = pytest.mark.optimised

LONG = 2**14 + 1
SEEDS = st.integers(0, 2**32 - 1)


def same_bits(actual, expected):
    actual, expected = (np.where(np.isnan(x), np.float32(np.nan), x) for x in (actual, expected))
    np.testing.assert_array_equal(actual.view(np.int32), expected.view(np.int32))


def test_a_scalar_operand_of_a_long_array_keeps_its_gradient():
    call = Call(Maker(torch.float32)(2 * LONG), torch.tensor(0.3))
    check_gradient(ops.mul, torch.mul, call)
    check_call(ops.clamp_min, torch.clamp_min, call)


def test_scalars_come_through_bytes_unchanged():
    scalars = [np.float32(-0.0), np.True_, np.int64(-(2**40) - 3), np.float64(5e-324), np.int8(-2)]
    with jax.enable_x64(True):
        results = jax.jit(lambda *xs: hoist_scalars((LONG,), *xs))(*scalars)
    assert [np.asarray(x).tobytes() for x in results] == [x.tobytes() for x in scalars]


@pytest.mark.parametrize(
    "draw",
    [
        lambda key, size: ops.uniform(key, (size,), -2.0, 3.0),
        lambda key, size: ops.random(key, (size,), -5, 1000, dtype=jnp.int32),
    ],
    ids=["uniform", "random"],
)
def test_a_long_draw_starts_with_the_short_one(draw):
    key = np.uint32([0, 7])
    np.testing.assert_array_equal(np.asarray(draw(key, LONG))[:99], draw(key, 99))


@given(SEEDS, st.sampled_from([2, 900, 2**14]))
def test_running_counts_are_exact_up_to_their_bound_and_stay_past_it(seed, high):
    counts, most = np.random.default_rng(seed).integers(0, high, (2, LONG), np.int32), 2**24 - 1
    totals = jax.jit(running_count, static_argnums=(1, 2))(counts, most, np.int32)
    np.testing.assert_array_equal(
        *(np.asarray(x).clip(0, most + 1) for x in (totals, counts.cumsum(1)))
    )


@pytest.mark.parametrize("size", [21_000, 70_000])
def test_where_of_a_long_mask(size):
    mask = np.random.default_rng(0).random((257, 259)) < np.linspace(-1, 1.2, 259)
    indices, length = ops.where(mask, size=size, fill_value=-1, with_length=True)
    assert length == mask.sum()
    for actual, expected in zip(indices, mask.nonzero(), strict=True):
        np.testing.assert_array_equal(actual, np.r_[expected, np.full(size, -1)][:size])


def test_where_of_a_long_mask_is_exact_in_an_eager_call():
    mask = torch.zeros(2**16 + 3, dtype=torch.bool)
    mask[[0, 15, 16, 40_000, -1]] = True
    check_call(ops.where, torch.where, Call(mask))


@given(SEEDS, st.sampled_from([1, 0.5, 2.0**-20]))
def test_float_remainders_are_exact(seed, grain):
    random = np.random.default_rng(seed)
    b = np.float32(np.exp2(random.uniform(-80, 80, LONG)) * random.choice([-1, 1], LONG))
    quotients = np.exp2(random.uniform(-3, 29.9, LONG)) * random.choice([-1, 1], LONG)
    a = np.float32(b * np.round(quotients / grain) * grain)
    same_bits(ops.remainder(a, b), torch.remainder(torch.tensor(a), torch.tensor(b)).numpy())
    same_bits(ops.fmod(a, b), np.fmod(a, b))


@pytest.mark.parametrize(
    ("a", "b"),
    [(7, 2), (1e30, 3), (1, 0), (math.inf, 2), (-1, math.inf), (math.nan, 1), (1, 1e-30)],
)
def test_any_one_operand_may_be_out_of_the_quick_range(a, b):
    x, y = Maker(torch.float32)(2, LONG)
    x[-1], y[-1] = a, b
    # PyTorch's vector code overflows where its scalar code, which takes the last element, does not.
    check_call(ops.remainder, torch.remainder, Call(x, y), tolerance=(0, 0))
    check_call(ops.div, torch.div, Call(x, y, rounding_mode="floor"), tolerance=(0, 0))


def test_products_count_each_element_once():
    x = torch.ones(3, 301)
    x[:, 278:290], x[1, ::50], x[2, 284] = 2, -3, 0
    check_call(ops.prod, torch.prod, Call(x, 1, True))
    check_gradient(ops.prod, torch.prod, Call(x, 1))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_every_half_precision_float_keeps_its_rank(dtype):
    floats = torch.arange(-(2**15), 2**15).short().view(dtype)
    for name, filler in (("max", -math.inf), ("min", math.inf)):
        pairs = torch.stack([floats, torch.full_like(floats, filler)], 1)
        results = jax.vmap(getattr(ops, name))(interop.from_torch(pairs))
        assert_matches(results, floats, tolerance=(0, 0))
    check_call(ops.max, torch.max, Call(floats[floats < 3]), tolerance=(0, 0))


def test_matrix_exp_of_many_small_matrices():
    call = Call(Maker(torch.float32)(40, 5, 5, low=-1, high=1))
    check_call(ops.linalg_matrix_exp, torch.linalg.matrix_exp, call)


@pytest.mark.parametrize("shape", ["n", f"n, {4 * LONG}"])
def test_symbolic_sizes_export(shape):
    def everything(x):
        pointwise = ops.mul(x, 0.5), ops.pow(x, 1.5), ops.remainder(x, x), ops.roll(x, 2, -1)
        return *pointwise, ops.max(x), ops.prod(x, -1)

    x = jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape), jnp.float32)
    assert jax.export.export(jax.jit(everything))(x).out_avals[0].shape == x.shape


def test_a_long_roll():
    check_call(ops.roll, torch.roll, Call(Maker(torch.float32)(3, LONG), [1, -7], [0, 1]))


def test_scalars_that_vary_over_a_mesh_mix_with_those_that_do_not():
    mesh, rows = jax.make_mesh((2,), ("rows",), (AxisType.Auto,)), PartitionSpec("rows")
    local = jax.shard_map(
        lambda x: ops.addcmul(x, x[0], 2.0), mesh=mesh, in_specs=rows, out_specs=rows
    )
    x = jax.ShapeDtypeStruct((4 * LONG,), jnp.float32)
    assert jax.eval_shape(jax.grad(lambda x: local(x).sum()), x).shape == x.shape


def test_long_arrays_on_a_mesh_with_explicit_axes():
    mesh = jax.make_mesh((2,), ("rows",), (AxisType.Explicit,))
    sharding = NamedSharding(mesh, PartitionSpec("rows"))
    x = jax.ShapeDtypeStruct((2 * LONG,), jnp.float32, sharding=sharding)

    def everything(key, x):
        return ops.max(x), ops.prod(x), ops.remainder(x, 2.0), ops.pow(x, 1.5), ops.uniform(key, x)

    with jax.set_mesh(mesh):
        results = jax.eval_shape(jax.jit(everything), jax.random.key(0), x)
    assert [result.sharding.spec for result in results[2:]] == [sharding.spec] * 3
