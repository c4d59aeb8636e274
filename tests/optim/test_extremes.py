"""The optimizers, the scaler and clipping at the ends of the floats' range."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from jaxnative import interop, optim
from tests.harness import assert_matches
from tests.optim.twins import run_both

pytestmark = pytest.mark.optimised

# Its first moment is the last gradient that it was given.
PROBE = optim.Adam(0.1, betas=(0.0, 0.999))
PARAMS = jnp.ones(2)


def fused(scaler, grads, max_norm=None):
    params = jnp.ones_like(grads)
    params, state, scaler, stats = scaler.step(
        PROBE, params, grads, PROBE.init(params), max_grad_norm=max_norm
    )
    return params, state.exp_avg, scaler, stats.found_inf


def piecewise(scaler, grads, max_norm=None):
    params, (grads, found_inf) = jnp.ones_like(grads), scaler.unscale(grads)
    if max_norm is not None:
        grads, _ = optim.clip_grad_norm(grads, max_norm)
    params, state = PROBE.step(params, grads, PROBE.init(params), found_inf=found_inf)
    return params, state.exp_avg, scaler.update(found_inf), found_inf


each_step = pytest.mark.parametrize("step", [fused, piecewise])


@each_step
@pytest.mark.parametrize(("scale", "max_norm"), [(2.0**127, None), (3e38, 0.1), (2.0**123, 1e-3)])
def test_the_top_of_the_scale(step, scale, max_norm):
    scaler = optim.GradScaler(init_scale=scale)
    grads = scaler.scale(jnp.array([0.3, -0.4]))
    expected = np.array([0.3, -0.4]) * min(1, (max_norm or 1) / 0.5)
    np.testing.assert_allclose(step(scaler, grads, max_norm)[1], expected, rtol=1e-5)
    # A scaler that the program closes over is a constant, which XLA folds.
    folded = jax.jit(lambda grads: step(scaler, grads, max_norm)[1])(grads)
    np.testing.assert_allclose(folded, expected, rtol=1e-5)


def test_the_largest_gradient_scale():
    grads = jnp.array([2.0**126, 2.0**100])
    state = PROBE.step(PARAMS, grads, PROBE.init(PARAMS), grad_scale=2.0**127)[1]
    assert state.exp_avg.tolist() == [0.5, 2.0**-27]


@each_step
def test_training_resumes_after_any_number_of_bad_batches(step):
    scaler = optim.GradScaler()
    for _ in range(200):
        scaler = scaler.update(True)
    assert scaler.get_scale() == 2.0**-14
    params, seen, _, found_inf = step(scaler, scaler.scale(jnp.array([3.0, -4.0])))
    assert (seen.tolist(), found_inf) == ([3, -4], False)
    np.testing.assert_allclose(params, [0.9, 1.1], rtol=1e-6)


def test_min_scale_is_a_setting_that_a_lower_first_scale_overrides():
    assert optim.GradScaler(init_scale=1.5, min_scale=1).update(True).get_scale() == 1
    assert optim.GradScaler(init_scale=2.0**-20).update(False).get_scale() == 2.0**-20
    assert jax.jit(lambda scaler: scaler)(optim.GradScaler(min_scale=4)).min_scale == 4


@each_step
def test_a_stored_scale_of_zero_costs_one_step(step):
    stored = jax.tree.map(jnp.zeros_like, optim.GradScaler())
    params, _, scaler, found_inf = step(stored, stored.scale(jnp.array([3.0, -4.0])))
    assert (params.tolist(), found_inf, scaler.get_scale()) == ([1, 1], True, 2.0**-14)


@each_step
@pytest.mark.parametrize(
    ("dtype", "fits", "overflows"),
    [("float16", 1.6e4, 3e4), ("float32", 8e37, 2e38), ("bfloat16", 8e37, 2e38)],
)
def test_an_overflow_while_unscaling_skips_the_step(step, dtype, fits, overflows):
    scaler = optim.GradScaler(init_scale=0.25)
    params, _, shrunk, found_inf = step(scaler, jnp.array([1, overflows], dtype))
    assert (params.tolist(), found_inf, shrunk.get_scale()) == ([1, 1], True, 0.125)
    assert not step(scaler, jnp.array([1, fits], dtype))[3]


def test_unscale_reports_what_only_rounding_makes_infinite():
    largest = jnp.array([1, jnp.finfo(jnp.bfloat16).max], jnp.bfloat16)
    grads, found_inf = optim.GradScaler(init_scale=0.997).unscale(largest)
    assert (grads[1], found_inf) == (math.inf, True)
    assert not optim.GradScaler(init_scale=1).unscale(largest)[1]


@each_step
@pytest.mark.parametrize("size", [1e19, 8e37])
def test_clipping_where_the_squares_or_the_norm_overflow(step, size):
    _, seen, _, found_inf = step(optim.GradScaler(init_scale=1), jnp.array([3, 4]) * size, 1.0)
    np.testing.assert_allclose(seen, [0.6, 0.8], rtol=1e-6)
    assert not found_inf


def assert_near(actual, exact, dtype):
    """Whatever is below the normal floats is flushed, and whatever is above is infinite."""
    info = np.finfo(dtype)
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(actual, np.asarray(exact, dtype), 40 * info.eps, info.tiny)


def random_magnitude(generator, dtype):
    """Half are within a few powers of two of the largest float."""
    info = np.finfo(dtype)
    lowest = info.maxexp - 4 if generator.random() < 0.5 else info.minexp + 30
    return np.longdouble(2) ** generator.uniform(lowest, info.maxexp - 0.01)


@pytest.mark.parametrize(
    ("dtype", "order"),
    [("float32", 2), ("float64", 2), ("complex64", 2), ("float32", 1), ("float32", 3.5)],
)
def test_clipping_is_exact_at_any_magnitude(dtype, order):
    generator = np.random.default_rng(0)
    for _ in range(100):
        leaves = generator.uniform(-1, 1, (2, 6)) * random_magnitude(generator, dtype)
        leaves = (leaves * (0.6 + 0.8j if dtype == "complex64" else 1)).astype(dtype)
        max_norm, wide = 10 ** generator.uniform(-20, 20), leaves.astype(np.clongdouble)
        peak = np.abs(wide).max()
        norm = peak * np.sum((np.abs(wide) / peak) ** order) ** (1 / np.longdouble(order))
        with jax.enable_x64(dtype == "float64"):
            clipped, measured = optim.clip_grad_norm(list(leaves), max_norm, order)
        assert_near(measured, norm, measured.dtype)
        assert_near(clipped, leaves * min(1, max_norm / (norm + 1e-6)), dtype)


def test_the_fused_step_is_exact_at_any_scale_and_magnitude():
    generator = np.random.default_rng(1)
    for _ in range(200):
        scale, max_norm = np.float32(2 ** generator.uniform(-14, 127.9)), generator.uniform(0, 2)
        grads = np.float32(generator.uniform(-1, 1, 2) * random_magnitude(generator, "float32"))
        exact = grads.astype(float) / float(scale)
        _, seen, _, found_inf = fused(optim.GradScaler(init_scale=scale), grads, max_norm)
        assert found_inf == (np.abs(exact).max() > np.finfo(np.float32).max)
        if not found_inf:
            assert_near(seen, exact * min(1, max_norm / (np.hypot(*exact) + 1e-6)), "float32")


def test_a_million_scaled_steps_with_overflows_follow_an_unscaled_run():
    """The scale reaches its top, falls to its bottom in a run of bad batches, and climbs back."""
    opt, index = optim.AdamW(1e-2), np.arange(1_000_000)
    is_bad = (index % 49_999 == 49_998) | ((index >= 400_000) & (index < 400_200))
    poison = np.where(is_bad, np.where(index % 2, np.inf, np.nan), 0).astype(np.float32)
    targets = np.random.default_rng(0).uniform(-0.5, 0.5, (len(index), 2)).astype(np.float32)

    def gradient(params, target):
        return jnp.clip(params - target, -1, 1)

    def scaled(carry, batch):
        params, state, scaler = carry
        grads = scaler.scale(gradient(params, batch[0])) + batch[1]
        *carry, stats = scaler.step(opt, params, grads, state, max_grad_norm=0.25)
        return tuple(carry), (params, scaler.loss_scale, stats.found_inf)

    def unscaled(carry, batch):
        grads = gradient(carry[0], batch[0])
        grads *= jnp.minimum(1, 0.25 / (jnp.linalg.norm(grads) + 1e-6))
        return opt.step(carry[0], grads, carry[1], found_inf=batch[1]), carry[0]

    start = PARAMS, opt.init(PARAMS)
    (_, state, _), (path, scales, skipped) = jax.lax.scan(
        scaled, (*start, optim.GradScaler()), (targets, poison)
    )
    assert np.array_equal(skipped, is_bad)
    assert (scales.min(), scales[:400_000].max(), scales[400_200:].max()) == (
        2.0**-14,
        2.0**127,
        2.0**127,
    )
    assert (state.count, state.steps[0]) == (len(index), np.sum(~is_bad))
    assert jnp.abs(path - jax.lax.scan(unscaled, start, (targets, is_bad))[1]).max() < 1e-5


def test_a_subnormal_second_moment_still_divides():
    opt = optim.AdamW(eps=1e-30, weight_decay=0)
    params, _ = opt.step(PARAMS, jnp.array([1e-18, 1.0]), opt.init(PARAMS))
    np.testing.assert_allclose(params, 0.999, rtol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "exponents", "options"),
    [
        (torch.float32, (-19, -12), {"eps": 1e-30}),
        (torch.float32, (-19, -12), {"eps": 0.0, "amsgrad": True, "betas": (0.9, 0.9)}),
        (torch.bfloat16, (-18, -12), {"eps": 1e-30, "amsgrad": True}),
        (torch.float64, (-155, -145), {"eps": 0.0}),
    ],
    ids=str,
)
def test_tiny_gradients_with_a_tiny_eps_follow_pytorch(dtype, exponents, options):
    sizes = torch.logspace(*exponents, 62, dtype=torch.float64)
    sizes = torch.cat([sizes, torch.tensor([1.0, 1e15])])

    def gradients(step):
        noise = torch.rand(64, generator=torch.Generator().manual_seed(step))
        return {"w": (sizes * (1 + noise) * (-1) ** (step // 3) / (1 + step)).to(dtype)}

    tensors = {"w": torch.zeros(64, dtype=dtype)}
    reference = torch.optim.AdamW(tensors.values(), **options, fused=True)
    with jax.enable_x64(dtype == torch.float64):
        params, state = run_both(optim.AdamW(**options), reference, tensors, 20, gradients)
        # A subnormal has few digits, so one rounding more or less shows early.
        assert_matches(params, tensors, tolerance=(2e-2 if dtype == torch.bfloat16 else 1e-3, 1e-7))
    expected = reference.state[tensors["w"]]["exp_avg_sq"]
    torch.testing.assert_close(interop.to_torch(state.exp_avg_sq["w"]), expected, rtol=2e-2, atol=0)


def test_the_derivative_by_betas_of_zero():
    def moved(betas):
        opt, params = optim.Adam(0.1, tuple(betas), eps=0.1), jnp.zeros(())
        state = opt.init(params)
        for grad in (1.0, -2.0):
            params, state = opt.step(params, jnp.float32(grad), state)
        return params

    def exact(betas):
        mean, square = (
            (1 - b) * (b * g + h) / (1 - b * b)
            for b, g, h in zip(betas, (1, 1), (-2, 4), strict=True)
        )
        return -0.1 / 1.1 - 0.1 * mean / (jnp.sqrt(square) + 0.1)

    slopes = (jax.jit(jax.grad(function))(jnp.zeros(2)) for function in (moved, exact))
    np.testing.assert_allclose(*slopes, rtol=1e-5)


def test_counts_stop_at_the_largest_integer():
    opt, most = optim.Adam(0.1, betas=(0.0, 0.0)), 2**31 - 1
    state = opt.init(PARAMS)._replace(count=jnp.int32(most), steps=jnp.array([most], jnp.int32))
    params, state = opt.step(PARAMS, PARAMS, state)
    assert (state.count, state.steps[0]) == (most, most)
    np.testing.assert_allclose(params, 0.9, rtol=1e-6)
    assert optim.GradScaler(growth_interval=10**12).update(False).growth_tracker == 1
