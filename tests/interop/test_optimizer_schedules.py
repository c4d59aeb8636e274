"""A schedule goes on where a checkpoint left it, or is refused."""

import jax.numpy as jnp
import pytest
from torch.optim import lr_scheduler

from jaxnative import interop, optim
from tests.harness import assert_matches, assert_refused
from tests.interop.checkpoints import attention, catch_up, trained


def warm_up_then_decay(count):
    return jnp.where(count < 10, 0.01 + 0.099 * count, 0.9 ** (count - 10))


def scheduled(steps):
    tensors, optimizer = trained(steps=0, lr=3e-3)
    parts = [
        lr_scheduler.LinearLR(optimizer, 0.01, 1, 10),
        lr_scheduler.ExponentialLR(optimizer, 0.9),
    ]
    scheduler = lr_scheduler.SequentialLR(optimizer, parts, [10])
    for _ in range(steps):
        optimizer.step()
        scheduler.step()
    return interop.from_torch(tensors), optimizer, scheduler


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "has a scheduler; pass schedule=.* or keep_lr=True"),
        ({"schedule": lambda n: 3e-3 * warm_up_then_decay(n), "count": 5}, "and not the rate"),
        ({"schedule": warm_up_then_decay, "count": 0}, "is 0.001515 .* will be 3e-05; check count"),
        ({"scheduler": optim.lr_scheduler.StepLR(9), "count": 5}, "be 0.003; .* the scheduler"),
    ],
    ids=["left out", "a rate", "another count", "another scheduler"],
)
def test_a_schedule_that_would_not_go_on_is_refused(options, message):
    params, optimizer, _ = scheduled(5)
    convert, saved = interop.optimizer_from_torch, optimizer.state_dict()
    assert_refused(convert, saved, params, **options, match=message)
    assert convert(saved, params, keep_lr=True)[0].lr == pytest.approx(0.001515)


@pytest.mark.parametrize("options", [{"cycle_momentum": False}, {"max_momentum": 0.99}], ids=str)
def test_a_cycle_that_disagrees_only_on_the_momentum_is_refused(options):
    tensors, optimizer = trained(steps=0)
    lr_scheduler.OneCycleLR(optimizer, 0.1, 20)
    given = {"scheduler": optim.lr_scheduler.OneCycleLR(0.1, 20, **options), "count": 0}
    saved, params = optimizer.state_dict(), interop.from_torch(tensors)
    assert_refused(interop.optimizer_from_torch, saved, params, **given, match="the momentum")


def test_names_give_the_order_and_a_cycle_finds_its_keys_after_loading():
    model, optimizer, params = attention()
    theirs = lr_scheduler.OneCycleLR(optimizer, 0.1, 10, div_factor=4)
    opt = optim.AdamW(scheduler=optim.lr_scheduler.OneCycleLR(0.1, 10, div_factor=4))
    grads = interop.from_torch({name: x.grad for name, x in model.named_parameters()})
    _, state = opt.step(params, grads, opt.init(params))
    assert_refused(interop.optimizer_to_torch, opt, state, match="order .* pass like=")
    catch_up(theirs, state)
    optimizer.load_state_dict(interop.optimizer_to_torch(opt, state, names=list(params)))
    for name, weight in model.named_parameters():
        assert_matches(state.exp_avg[name], optimizer.state[weight]["exp_avg"])
    catch_up(theirs, later := state._replace(count=jnp.int32(8)))
    assert theirs.get_last_lr() == pytest.approx(opt.get_last_lr(later), rel=1e-5)


@pytest.mark.parametrize("is_fresh", [False, True])
def test_a_sequential_schedule_goes_on_after_the_way_back(is_fresh):
    params, optimizer, scheduler = scheduled(5)
    opt, state = interop.optimizer_from_torch(
        optimizer.state_dict(), params, schedule=warm_up_then_decay, count=5
    )
    if is_fresh:
        _, optimizer, scheduler = scheduled(0)
    state = state._replace(count=jnp.int32(40))
    catch_up(scheduler, state)
    optimizer.load_state_dict(interop.optimizer_to_torch(opt, state))
    optimizer.step()
    scheduler.step()
    assert optimizer.param_groups[0]["lr"] == pytest.approx(3e-3 * 0.9**31, rel=1e-5)
