"""Loss scaling against torch.amp."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from jaxnative import interop, optim
from tests.harness import assert_matches, assert_refused
from tests.optim.twins import FILLED, random_tensors, set_grads

pytestmark = pytest.mark.optimised


def fused(scaler, opt, params, grads, state):
    return scaler.step(opt, params, grads, state, max_grad_norm=10.0)


def piecewise(scaler, opt, params, grads, state):
    grads, found_inf = scaler.unscale(grads)
    grads, norm = optim.clip_grad_norm(grads, 10.0)
    params, state = opt.step(params, grads, state, found_inf=found_inf)
    return params, state, scaler.update(found_inf), optim.StepStats(norm, found_inf)


@pytest.mark.parametrize("step", [fused, piecewise])
@pytest.mark.parametrize("enabled", [True, False])
def test_a_scaled_run_follows_pytorch(step, enabled):
    settings = {
        "init_scale": 1000.0,
        "growth_factor": 3.0,
        "growth_interval": 7,
        "enabled": enabled,
    }
    tensors = random_tensors(shapes=FILLED)
    reference = torch.optim.Adam(tensors.values(), 1e-2, weight_decay=0.1)
    torch_scaler = torch.amp.GradScaler("cpu", **settings)
    opt, scaler = optim.Adam(1e-2, weight_decay=0.1), optim.GradScaler("cpu", **settings)
    params = interop.from_torch(tensors)
    state, step = opt.init(params), jax.jit(step, static_argnums=1)
    for index in range(200):
        grads = random_tensors(seed=index + 1, size=0.1 * (1 + index % 4), shapes=FILLED)
        overflows = enabled and index % 9 == 8
        if overflows:
            grads["large"][index] = math.inf if index % 2 else math.nan
        set_grads(tensors, {name: torch_scaler.scale(grad) for name, grad in grads.items()})
        torch_scaler.unscale_(reference)
        norm = torch.nn.utils.clip_grad_norm_(tensors.values(), 10.0)
        torch_scaler.step(reference)
        torch_scaler.update()

        scaled = scaler.scale(interop.from_torch(grads))
        params, state, scaler, stats = step(scaler, opt, params, scaled, state)
        assert scaler.get_scale() == torch_scaler.get_scale()
        assert stats.found_inf == overflows
        assert overflows or stats.grad_norm == pytest.approx(norm.item(), rel=1e-5)
    assert_matches(params, tensors, tolerance=(0, 1e-5))


def test_an_overflowed_step_changes_nothing():
    opt, params = optim.Adam(), jnp.ones(2)
    grads = jnp.array([jnp.inf, 1])
    params, state, scaler, _ = optim.GradScaler().step(opt, params, grads, opt.init(params))
    assert (params.tolist(), state.steps.tolist(), scaler.get_scale()) == ([1, 1], [0], 32768)


def test_finite_gradients_whose_norm_overflows_are_no_overflow():
    opt, params = optim.Adam(), jnp.ones(5000)
    for size, norm in [(1e30, 5000**0.5 * 1e30), (1e38, math.inf)]:
        stats = fused(optim.GradScaler(init_scale=1), opt, params, params * size, opt.init(params))[
            3
        ]
        assert (stats.grad_norm, stats.found_inf) == (pytest.approx(norm, rel=1e-5), False)


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16, jnp.complex64])
def test_the_fused_step_measures_any_dtype_under_vmap_and_grad(dtype):
    opt, params = (
        optim.AdamW(conjugate_grads=True),
        {"w": jnp.ones(2, dtype), "unused": jnp.ones(1)},
    )
    scaler, state = optim.GradScaler(init_scale=64), opt.init(params)

    def stats(grad):
        return fused(scaler, opt, params, {"w": grad.astype(dtype), "unused": None}, state)[3]

    norms, found = jax.vmap(stats)(jnp.array([[3 * 64, 4 * 64], [jnp.inf, 0]]))
    assert (norms[0], found.tolist()) == (5, [False, True])
    slope = jax.grad(lambda grad: stats(grad).grad_norm)(jnp.array([0.0, 64.0]))
    np.testing.assert_allclose(slope, [0, 1 / 64])


def test_the_scaler_is_an_immutable_pytree():
    scaler = optim.GradScaler(growth_interval=5).update(False).update(False, new_scale=4.0)
    leaves = {jax.tree_util.keystr(path): x.item() for path, x in jax.tree.leaves_with_path(scaler)}
    assert leaves == {".loss_scale": 4, ".growth_tracker": 1}
    assert jax.jit(lambda scaler: scaler)(scaler).growth_interval == 5
    assert jax.jit(lambda scaler: scaler.get_scale())(scaler) == 4
    with pytest.raises(AttributeError, match="immutable"):
        scaler.enabled = False


@pytest.mark.parametrize(
    "options",
    [
        {"growth_factor": 1.0},
        {"backoff_factor": 1.0},
        {"growth_interval": 0},
        {"init_scale": 0.0},
        {"min_scale": 0.0},
        {"device": 1024.0},
    ],
    ids=str,
)
def test_bad_scaler_settings(options):
    [(name, value)] = options.items()
    assert_refused(optim.GradScaler, match=f"{name}.*{value}", **options)
