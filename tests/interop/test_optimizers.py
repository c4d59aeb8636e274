"""Moving an optimizer's state between PyTorch and JAX."""

import copy
import dataclasses
import math

import jax
import jax.numpy as jnp
import pytest
import torch
from torch.optim import lr_scheduler

from jaxnative import interop, optim
from tests.harness import assert_matches, assert_refused
from tests.interop.checkpoints import (
    SHAPES,
    attention,
    catch_up,
    decay,
    gradients,
    through_a_file,
    trained,
)
from tests.optim.twins import random_tensors, set_grads

WITHIN = (0, 1e-5)


class TorchRun:
    """Two groups, a schedule, clipping, AMSGrad and loss scaling."""

    def __init__(self, tensors):
        self.tensors = tensors
        groups = [
            {"params": [(name, tensors[name]) for name in ("rare", "in.bias")], "weight_decay": 0},
            {"params": [(name, tensors[name]) for name in ("out.weight", "in.weight")], "lr": 0.02},
        ]
        self.optimizer = torch.optim.AdamW(groups, 0.01, weight_decay=0.1, amsgrad=True)
        self.scheduler = lr_scheduler.LambdaLR(self.optimizer, decay)
        self.scaler = torch.amp.GradScaler("cpu", growth_interval=6)

    def run(self, steps):
        for step in steps:
            self.scaler.scale(torch.ones(()))
            set_grads(self.tensors, scaled_gradients(step, self.scaler.get_scale()))
            self.scaler.unscale_(self.optimizer)
            torch.nn.utils.clip_grad_norm_(self.tensors.values(), 3.5)
            self.scaler.step(self.optimizer)
            self.scaler.update()
            self.scheduler.step()


def scaled_gradients(step, scale):
    grads = jax.tree.map(lambda grad: grad * scale, gradients(step))
    if step % 17 == 16:
        grads["in.bias"][0] = math.inf
    return grads


def test_a_run_moves_to_jax_and_back():
    unbroken = TorchRun(random_tensors(shapes=SHAPES))
    unbroken.run(range(50))
    params = interop.from_torch(unbroken.tensors)
    saved = through_a_file(unbroken.optimizer.state_dict())
    opt, state = interop.optimizer_from_torch(saved, params, schedule=decay, count=50)
    scaler = interop.scaler_from_torch(unbroken.scaler.state_dict())

    step = jax.jit(lambda scaler, *args: scaler.step(opt, *args, max_grad_norm=3.5))
    for index in range(50, 150):
        grads = interop.from_torch(scaled_gradients(index, scaler.get_scale()))
        params, state, scaler, _ = step(scaler, params, grads, state)
    unbroken.run(range(50, 150))
    assert_matches(params, unbroken.tensors, tolerance=WITHIN)
    assert interop.scaler_to_torch(scaler) == unbroken.scaler.state_dict()

    returned = TorchRun(interop.to_torch(params))
    catch_up(returned.scheduler, state)
    returned.optimizer.load_state_dict(through_a_file(interop.optimizer_to_torch(opt, state)))
    returned.scaler.load_state_dict(interop.scaler_to_torch(scaler))
    for run in (unbroken, returned):
        run.run(range(150, 200))
    torch.testing.assert_close(returned.tensors, unbroken.tensors, rtol=0, atol=1e-5)


def assert_continues(tensors, optimizer, saved, **options):
    """One more step, in which every parameter has a gradient, gives the same in both."""
    params = interop.from_torch(tensors)
    opt, state = interop.optimizer_from_torch(saved, params, **options)
    opt = dataclasses.replace(opt, conjugate_grads=False)
    grads = gradients(30, tensors["rare"].dtype)
    set_grads(tensors, grads)
    optimizer.step()
    assert_matches(opt.step(params, interop.from_torch(grads), state)[0], tensors)
    return opt, state


@pytest.mark.parametrize(
    "options",
    [
        {"kind": torch.optim.Adam, "weight_decay": 0.5, "foreach": False},
        {"kind": torch.optim.Adam, "weight_decay": 0.5, "decoupled_weight_decay": True},
        {"foreach": True, "maximize": True},
        {"fused": True, "lr": torch.tensor(0.1)},
        {"fused": True, "dtype": torch.bfloat16},
        {"fused": True, "dtype": torch.float16, "amsgrad": True},
        {"dtype": torch.complex64},
        {"prefix": "module."},
        {"prefix": "_orig_mod.module."},
        {"steps": 0},
    ],
    ids=str,
)
def test_checkpoints_as_they_come(options):
    tensors, optimizer = trained(**{"lr": 0.1} | options)
    saved = through_a_file(optimizer.state_dict())
    opt, state = assert_continues(tensors, optimizer, saved)

    written = interop.optimizer_to_torch(opt, state)
    torch.testing.assert_close(written["state"], saved["state"], rtol=0, atol=0)
    assert written["param_groups"] == saved["param_groups"]


def old_checkpoint(optimizer):
    saved = copy.deepcopy(optimizer.state_dict())
    kept = ("lr", "betas", "eps", "weight_decay", "amsgrad", "params")
    return {
        "state": {
            key: entry | {"step": int(entry["step"])} for key, entry in saved["state"].items()
        },
        "param_groups": [{key: group[key] for key in kept} for group in saved["param_groups"]],
    }


@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.AdamW])
def test_an_old_checkpoint_asks_for_what_it_lacks(kind):
    tensors, optimizer = trained(kind, lr=0.1, weight_decay=0.5)
    saved, params = old_checkpoint(optimizer), interop.from_torch(tensors)
    convert = interop.optimizer_from_torch
    assert_refused(convert, saved, params, match="no param_names; pass names=")
    assert_refused(convert, saved, params, ["rare"], match="names has 1 items, but .* 4")
    assert_refused(convert, saved, params, list(SHAPES), match="pass decoupled_weight_decay=")
    decoupled = kind is torch.optim.AdamW
    assert_continues(tensors, optimizer, saved, names=SHAPES, decoupled_weight_decay=decoupled)


def test_without_weight_decay_an_old_checkpoint_is_not_ambiguous():
    tensors, optimizer = trained(torch.optim.Adam, lr=0.1)
    assert_continues(tensors, optimizer, old_checkpoint(optimizer), names=SHAPES)


@pytest.mark.parametrize(
    "options",
    [{"schedule": lambda n: 0.5**n}, {"scheduler": optim.lr_scheduler.ExponentialLR(0.5)}],
)
def test_a_checkpoint_with_a_group_added_in_mid_run(options):
    tensors, optimizer = trained(steps=0, lr=0.8)
    scheduler = lr_scheduler.ExponentialLR(optimizer, 0.5)
    optimizer.step()
    scheduler.step()
    tensors["late"] = torch.ones(1)
    optimizer.add_param_group({"params": [("late", tensors["late"])], "lr": 0.1})
    saved, params = optimizer.state_dict(), interop.from_torch(tensors)
    opt, state = interop.optimizer_from_torch(saved, params, **options, count=1)
    assert opt.get_last_lr(state._replace(count=jnp.int32(3))) == pytest.approx([0.1, 0.025])


def test_coupled_decay_is_not_written_for_adamw():
    _, optimizer, params = attention(named=True)
    like, convert = optimizer.state_dict(), interop.optimizer_to_torch
    opt = optim.Adam(weight_decay=0.5)
    assert_refused(convert, opt, opt.init(params), like=like, match="would decouple it")
    assert (
        convert(optim.Adam(), opt.init(params), like=like)["param_groups"][0]["weight_decay"] == 0
    )


def test_float32_moments_are_kept_for_half_precision_parameters():
    tensors, optimizer = trained()
    params = jax.tree.map(lambda x: x.astype(jnp.float16), interop.from_torch(tensors))
    opt, state = interop.optimizer_from_torch(optimizer.state_dict(), params)
    assert opt.moment_dtype == jnp.float32
    assert_matches(state.exp_avg_sq["in.bias"], optimizer.state[tensors["in.bias"]]["exp_avg_sq"])


def test_what_is_no_state_dict_is_refused():
    tensors, optimizer = trained()
    assert_refused(interop.optimizer_from_torch, optimizer, tensors, match="got a AdamW")
    assert_refused(interop.optimizer_from_torch, {"model": 1}, tensors, match=r"keys \['model'\]")
    assert_refused(interop.scaler_from_torch, optimizer.state_dict(), match="no 'scale'")


def test_a_scale_that_fell_to_zero_opens():
    saved = torch.amp.GradScaler("cpu").state_dict()
    assert interop.scaler_from_torch(saved | {"scale": 0.0}).get_scale() == 2.0**-14
    assert_refused(interop.scaler_from_torch, saved | {"scale": math.nan}, match="got nan")


def test_a_disabled_scaler_moves_both_ways():
    scaler = interop.scaler_from_torch(torch.amp.GradScaler("cpu", enabled=False).state_dict())
    assert (scaler.enabled, scaler.get_scale(), interop.scaler_to_torch(scaler)) == (False, 1, {})
