"""Weights and runs, between an array for each layer and one for all."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from jaxnative import interop, optim
from jaxnative.interop._stacking import stack, unstack

STACKS = {f"*.{name}": (f"0.{name}", f"1.{name}") for name in ("weight", "bias")}
PAIR = {"*.w": ("0.w", "1.w")}


def test_a_dict_keeps_its_order_and_its_other_names():
    rows = {"z": 1, "1.w": jnp.ones(3), "a": None, "0.w": jnp.zeros(3)}
    stacked = stack(rows, PAIR | STACKS)
    assert list(stacked) == ["z", "*.w", "a"]
    np.testing.assert_array_equal(stacked["*.w"], [[0, 0, 0], [1, 1, 1]])
    back = unstack(stacked, PAIR | STACKS)
    assert list(back) == ["z", "0.w", "1.w", "a"]
    jax.tree.map(np.testing.assert_array_equal, back, rows)
    assert unstack(stack({"0.w": None, "1.w": None}, PAIR), PAIR) == {"0.w": None, "1.w": None}


@pytest.mark.parametrize("make", [np.asarray, jnp.asarray])
def test_wide_integers_survive_with_x64_off(make):
    with jax.enable_x64(True):
        rows = {"0.w": make(2**40), "1.w": make(2**41)}
    with jax.enable_x64(False):
        back = unstack(stack(rows, PAIR), PAIR)
    assert [np.asarray(x).item() for x in back.values()] == [2**40, 2**41]


@pytest.mark.parametrize(
    ("convert", "item", "message"),
    [
        (stack, {"1.w": np.ones(2)}, "has '1.w' but not '0.w'"),
        (stack, {"0.w": np.ones(2), "1.w": np.ones(3)}, r"float64\[2\] and float64\[3\]"),
        (stack, {"0.w": np.ones(2), "1.w": None}, r"float64\[2\] and None"),
        (stack, {"0.w": torch.ones(2), "1.w": torch.ones(2)}, "got a torch.Tensor"),
        (stack, [np.ones(2)], "got a list"),
        (unstack, {"*.w": np.ones((3, 2))}, "must have 2 rows"),
        (unstack, {"*.w": np.ones((2, 2)), "1.w": np.ones(2)}, "has both"),
    ],
)
def test_a_dict_that_does_not_fit_is_refused(convert, item, message):
    with pytest.raises((TypeError, ValueError), match=message):
        convert(item, PAIR)


def network():
    torch.manual_seed(0)
    return torch.nn.Sequential(*(torch.nn.Linear(3, size) for size in (3, 3, 2)))


def torch_steps(net, optimizer, scheduler, count):
    for _ in range(count):
        for x in net.parameters():
            x.grad = x.detach().cos()
        optimizer.step()
        scheduler.step()


def steps(run, count):
    for _ in range(count):
        params, state = run.opt.step(run.params, jax.tree.map(jnp.cos, run.params), run.state)
        run = run._replace(params=params, state=state)
    return run


@pytest.mark.parametrize(
    ("rule", "options"), [("AdamW", {"amsgrad": True}), ("NAdam", {}), ("SGD", {"momentum": 0.9})]
)
def test_a_moved_run_trains_stacked_and_goes_back(rule, options):
    def start(net):
        groups = [
            {"params": [x.weight for x in net], "weight_decay": 0.3},
            {"params": [x.bias for x in net], "lr": 0.02},
        ]
        optimizer = getattr(torch.optim, rule)(groups, lr=0.1, **options)
        return net, optimizer, torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)

    moved, stayed = start(network()), start(network())
    torch_steps(*moved, 2)
    run = interop.run_from_torch(*moved, every=1)
    stacked = stack(run, STACKS)
    assert stacked.params["*.weight"].shape == (2, 3, 3)
    blank = stacked.opt.init(stacked.params)
    assert jax.tree.map(jnp.shape, blank) == jax.tree.map(jnp.shape, stacked.state)
    if rule == "SGD":
        np.testing.assert_array_equal(stacked.state.group_sizes, blank.group_sizes)
    back = unstack(steps(stacked, 3), STACKS)
    assert back.opt == run.opt
    interop.run_to_torch(back, *moved)
    torch_steps(*moved, 2)
    torch_steps(*stayed, 7)
    torch.testing.assert_close(moved[0].state_dict(), stayed[0].state_dict())


def own_run(opt, params=None):
    params = params or interop.from_torch(dict(network().named_parameters()))
    return interop.Run(params, {}, opt, opt.init(params))


def test_a_group_chosen_by_shape_keeps_its_members():
    vectors = optim.ParamGroup(lambda name, leaf: leaf.ndim < 2, weight_decay=0.0)
    run = own_run(optim.AdamW(lr=0.1, weight_decay=0.5, groups=[vectors]))
    found = unstack(steps(stack(run, STACKS), 2), STACKS)
    for name, expected in steps(run, 2).params.items():
        np.testing.assert_allclose(found.params[name], expected, atol=1e-6)


def test_a_run_that_began_stacked_keeps_its_groups_and_counts():
    opt = optim.Adam(groups=[optim.ParamGroup(lambda name, leaf: "*" in name, lr=0.0)])
    run = own_run(opt, {"*.w": jnp.ones((2, 3)), "0.x": jnp.ones(3)})
    _, state = opt.step(run.params, {"*.w": None, "0.x": jnp.ones(3)}, run.state)
    rows = unstack(run._replace(state=state), PAIR)
    assert rows.state.steps.tolist() == [0, 1, 0]  # For 0.w, 0.x and 1.w.
    assert [bool((x == 1).all()) for x in steps(rows, 1).params.values()] == [True, False, True]


def test_a_run_that_would_train_otherwise_is_refused():
    first = optim.ParamGroup(lambda name, leaf: name.startswith("0."), lr=0.5)
    with pytest.raises(ValueError, match=r"'0.bias' and '1.bias' .* parameter group: 0 and 1"):
        stack(own_run(optim.Adam(groups=[first])), STACKS)
    run = own_run(optim.Adam())
    _, state = run.opt.step(run.params, run.params | {"1.bias": None}, run.state)
    with pytest.raises(ValueError, match=r"state\.steps: 1 and 0"):
        stack(run._replace(state=state), STACKS)
    for rule in optim.Muon, optim.Adafactor:
        with pytest.raises(ValueError, match=f"{rule.__name__} mixes the elements"):
            stack(own_run(rule(), {"0.w": jnp.eye(2), "1.w": jnp.eye(2)}), PAIR)
