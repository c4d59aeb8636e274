"""A converted model that version 0.1.0 stored opens, and so do the states that train it.

The files hold that version's result of ``run()``. Never replace a stored file.
"""

import dataclasses
import re
from pathlib import Path

import chex
import equinox as eqx
import jax
import jax.numpy as jnp
import orbax.checkpoint as ocp
import pytest
import torch

from jaxnative import export, optim

RULES = {
    "nadam": optim.NAdam(lr=0.1),
    "momentum": optim.SGD(lr=0.1, momentum=0.9),
    "average": optim.WeightAverage(0.5),
}


class Module(torch.nn.Module):
    """It has a buffer, a plain tensor, and a parameter that is never used."""

    def __init__(self):
        super().__init__()
        self.norm, self.unused = torch.nn.BatchNorm1d(2), torch.nn.Parameter(torch.ones(3))
        self.offset = torch.tensor([1.0, 2.0])

    def forward(self, x):
        return self.norm(x) + self.offset


class Net(eqx.Module):
    scale: jax.Array
    body: export.Model
    bias: jax.Array


def start():
    return Net(jnp.ones(2), export.from_torch(Module().eval(), (torch.ones(4, 2),)), jnp.ones(1))


def run():
    """One leaf has no gradient, so that the step counts differ."""
    net = start()
    grads = dataclasses.replace(jax.tree.map(lambda x: x + 1, net), bias=None)
    stepped = {name: x.step(net, grads, x.init(net)) for name, x in list(RULES.items())[:2]}
    states = {name: state for name, (_, state) in stepped.items()}
    average = RULES["average"].update(net, RULES["average"].init(net))
    return states | {"average": average, "net": stepped["momentum"][0]}


@pytest.fixture(scope="module", params=["orbax", "pickle"])
def stored(request):
    if request.param == "pickle":
        changelog, recipe = (Path(__file__).parents[2] / "CHANGELOG.md").read_text(), {}
        exec(re.search(r"```python\n(import pickle.*?)```", changelog, re.DOTALL)[1], recipe)
        found = recipe["load"](Path(__file__).with_name("stored") / "model_1.pickle")
        return {name: vars(x) if name == "net" else x._asdict() for name, x in found.items()}
    with ocp.StandardCheckpointer() as checkpointer:
        return checkpointer.restore(Path(__file__).with_name("stored") / "model_1")


@pytest.mark.parametrize("name", RULES)
def test_a_state_opens_without_the_frozen_slots(stored, name):
    migrated = optim.drop_frozen(stored[name], RULES[name], start())
    chex.assert_trees_all_close(jax.tree.leaves(migrated), jax.tree.leaves(run()[name]), rtol=1e-6)


def test_the_weights_open(stored):
    model, body = start().body, stored["net"]["body"]
    model = dataclasses.replace(
        model, params=body["params"], buffers=model.buffers | body["buffers"]
    )
    module = Module().eval()
    module.load_state_dict(jax.tree.map(lambda x: torch.tensor(x.tolist()), model.state_dict()))
    assert module.norm.weight.tolist() == pytest.approx([0.8, 0.8])
    wanted = module(torch.ones(4, 2)).detach().numpy()
    chex.assert_trees_all_close(model(jnp.ones((4, 2))), wanted, rtol=1e-6)


def test_the_state_of_another_rule_or_tree_is_refused(stored):
    with pytest.raises(ValueError, match=r"drop_frozen: stored must be a dict of \['count'"):
        optim.drop_frozen(stored["nadam"], RULES["momentum"], start())
    with pytest.raises(ValueError, match="params has no leaf to match"):
        optim.drop_frozen(stored["nadam"], RULES["nadam"], start().body)
    with pytest.raises(ValueError, match=r"scale must be an array of shape \(3,\)"):
        optim.drop_frozen(
            stored["nadam"], RULES["nadam"], dataclasses.replace(start(), scale=jnp.ones(3))
        )
