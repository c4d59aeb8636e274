"""A live run's scheduler, taken over and handed back."""

import copy
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler, swa_utils

from jaxnative import interop
from tests.harness import assert_refused
from tests.harness.refusals import refusal
from tests.interop.live_runs import TorchRun, one_cycle
from tests.optim.test_schedulers import RECIPES, Make, pytorchs, two_groups

pytestmark = pytest.mark.filterwarnings("ignore:Detected call of `lr_scheduler.step")


TABULATED = {
    "lambdas", "multiplicative", "scaled cycles", "empty turns", "a cycle in a sequence",
    "overwritten", "a sequence in a chain",
}  # fmt: skip


def scheduled(recipe, epochs):
    """A module, an optimizer and a scheduler with the groups of ``two_groups``."""
    optimizer = two_groups()
    module = nn.ParameterList(nn.Parameter(torch.ones(1)) for _ in range(2))
    for group, tensor in zip(optimizer.param_groups, module, strict=True):
        group["params"] = [tensor]
    scheduler = recipe(Make(optimizer))
    for _ in range(epochs):
        scheduler.step()
    return module, optimizer, scheduler


def rates_at(run, counts):
    def rates(count):
        return jnp.array(run.opt.get_last_lr(run.state._replace(count=count)))

    return jax.jit(jax.vmap(rates))(jnp.array(counts))


@pytest.mark.parametrize("name", RECIPES)
def test_every_scheduler_is_taken_over_and_handed_back(name):
    parts, expected = scheduled(RECIPES[name], 7), pytorchs(RECIPES[name], 41)
    if name in TABULATED:
        assert_refused(
            interop.run_from_torch, *parts, every=1, match="has no formula here.* pass steps="
        )
    run = interop.run_from_torch(*parts, every=1, steps=40 if name in TABULATED else None)
    np.testing.assert_allclose(rates_at(run, range(7, 41)), expected[7:, :, 0], 1e-5, 1e-12)

    interop.run_to_torch(run._replace(state=run.state._replace(count=jnp.int32(25))), *parts)
    for epoch in (25, 26):
        actual = [(group["lr"], group["momentum"]) for group in parts[1].param_groups]
        np.testing.assert_allclose(actual, expected[epoch], rtol=1e-6)
        parts[2].step()


def test_a_table_ends_where_it_was_told_to_and_is_a_value():
    run = interop.run_from_torch(*scheduled(RECIPES["lambdas"], 3), steps=10, every=2)
    assert np.isnan(rates_at(run, [5, 6, 11, 12])[:, 0]).tolist() == [True, False, False, True]
    with refusal("SGD.step", "tabulated the schedule for counts 6 to 11, got 12"):
        run.opt.step(run.params, run.params, run.state._replace(count=jnp.int32(12)))
    assert len({run.opt, pickle.loads(pickle.dumps(run.opt))}) == 1
    assert jax.tree.structure(run.opt.init(run.params)) == jax.tree.structure(run.state)


def test_a_scheduler_of_another_class_or_off_its_course_is_tabulated():
    module, optimizer, _ = scheduled(lambda S: None, 0)
    averaging = swa_utils.SWALR(optimizer, 0.05, anneal_epochs=2, anneal_strategy="linear")
    run = interop.run_from_torch(module, optimizer, averaging, steps=3, every=1)
    np.testing.assert_allclose(rates_at(run, range(4))[:, 0], [0.1, 0.075, 0.05, 0.05], 1e-6)

    parts = _, optimizer, scheduler = scheduled(lambda S: S.ExponentialLR(0.5), 1)
    optimizer.param_groups[0]["lr"] = 0.8
    assert_refused(
        interop.run_from_torch, *parts, every=1, match="lr is 0.8, but .* last gave 0.05"
    )
    scheduler.step()
    assert_refused(interop.run_from_torch, *parts, every=1, match="has left its formula's course")
    np.testing.assert_allclose(
        rates_at(interop.run_from_torch(*parts, steps=3, every=1), [3])[0, 0], 0.2
    )


def test_a_plateau_moves_beside_the_run():
    parts = scheduled(lambda S: S.ReduceLROnPlateau(patience=1, factor=0.5, min_lr=[0, 1e-3]), 0)
    unbroken, metrics = copy.deepcopy(parts[2]), [3, 4, 4, 2, 4, 4, 4, 4, 4, 4, 1, 4]
    for metric in metrics:
        unbroken.step(metric)
    for metric in metrics[:5]:
        parts[2].step(metric)
    assert_refused(interop.run_from_torch, *parts, match="convert it with plateau_from_torch")
    run = interop.run_from_torch(*parts[:2])
    plateau = interop.plateau_from_torch(parts[2].state_dict())
    for metric in metrics[5:9]:
        plateau = plateau.step(metric)
    assert_refused(interop.run_to_torch, run, *parts, match="as scheduler= and plateau=")
    interop.run_to_torch(run, *parts, plateau=plateau)
    for metric in metrics[9:]:
        parts[2].step(metric)
    ours, theirs = parts[2].state_dict(), unbroken.state_dict()
    assert ours.pop("_last_lr") == pytest.approx(theirs.pop("_last_lr"))
    assert ours == theirs
    assert_refused(interop.plateau_from_torch, parts[1].state_dict(), match="has no 'best'")


def test_a_scheduler_is_not_left_out_by_accident_even_before_it_moves_the_rate():
    moving = TorchRun(lambda optimizer: lr_scheduler.StepLR(optimizer, 30)).train(0, 2)
    pair = moving.module, moving.optimizer
    assert_refused(interop.run_from_torch, *pair, match="pass scheduler=.* or keep_lr=True")
    run = interop.run_from_torch(*pair, keep_lr=True)
    assert (run.opt.scheduler, run.scaler) == (None, None)
    assert_refused(interop.run_to_torch, run, *pair, match="pass scheduler=")
    interop.run_to_torch(run, *pair, keep_lr=True)
    plain = TorchRun(None).parts[:2]
    assert_refused(
        interop.run_to_torch, interop.run_from_torch(*moving.parts), *plain, match="pass scheduler="
    )


@pytest.mark.parametrize(
    ("rule", "steps", "epochs"), [("SGD", 2, 2), ("AdamW", 0, 0), ("AdamW", 2, 8)]
)
def test_a_pace_that_the_optimizer_cannot_confirm_is_asked_for(rule, steps, epochs):
    moving = TorchRun(one_cycle, rule).train(0, steps)
    for _ in range(steps, epochs):
        moving.scheduler.step()
    assert_refused(interop.run_from_torch, *moving.parts, match="this OneCycleLR .* pass every=1")
    assert interop.run_from_torch(*moving.parts, every=1).state.count == epochs


@pytest.mark.parametrize("name", ["linear", "factors", "cosine"])
@pytest.mark.parametrize("since", [0, 2])
def test_a_group_added_in_mid_run_follows_the_scheduler_from_then_on(name, since):
    parts = module, optimizer, scheduler = scheduled(RECIPES[name], 2)
    module.append(nn.Parameter(torch.ones(1)))
    optimizer.add_param_group({"params": [module[2]], "lr": 0.04})
    for _ in range(since):
        scheduler.step()
    run, ahead = interop.run_from_torch(*parts, every=1), copy.deepcopy(scheduler)
    for _ in range(2 + since, 9):
        ahead.step()
    np.testing.assert_allclose(rates_at(run, [9])[0], ahead.get_last_lr(), 1e-5)
    interop.run_to_torch(run._replace(state=run.state._replace(count=jnp.int32(9))), *parts)
    assert scheduler.get_last_lr() == ahead.get_last_lr()


@pytest.mark.parametrize("name", ["restarts", "one cycle"])
def test_an_added_group_that_pytorch_could_not_step_is_refused(name):
    parts = module, optimizer, _ = scheduled(RECIPES[name], 2)
    optimizer.add_param_group({"params": [module.append(nn.Parameter(torch.ones(1)))[2]]})
    assert_refused(interop.run_from_torch, *parts, every=1, match="was added after this")
