"""Matching a checkpoint's entries to the parameters, by name or by order."""

import copy
import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.checkpoint import state_dict as distributed

from jaxnative import interop, optim
from tests.harness import assert_matches, assert_refused
from tests.interop.checkpoints import (
    attention,
    decay,
    gradients,
    trained,
)
from tests.optim.twins import set_grads


def as_flax(arrays):
    return {
        "in": {"kernel": arrays["in.weight"].T, "bias": arrays["in.bias"]},
        "out": {"kernel": arrays["out.weight"].T},
        "rare": arrays["rare"],
    }


@pytest.mark.parametrize(
    "options",
    [
        {
            "rename": lambda name: name.replace("weight", "kernel"),
            "transpose": lambda name, leaf: name.endswith("kernel"),
        },
        {
            "rename": {"in.weight": "in.kernel", "module.out.weight": "out.kernel"},
            "transpose": ["in.kernel", "out.kernel"],
        },
    ],
    ids=["functions", "tables"],
)
def test_a_nested_tree_with_renamed_and_transposed_weights(options):
    tensors, optimizer = trained(prefix="module.")
    saved = optimizer.state_dict()
    opt, state = interop.optimizer_from_torch(
        saved, as_flax(interop.from_torch(tensors)), **options
    )
    assert_matches(state.exp_avg["out"]["kernel"], saved["state"][0]["exp_avg"].T)
    torch.testing.assert_close(interop.optimizer_to_torch(opt, state)["state"], saved["state"])


def test_a_convolution_kernel_takes_a_permutation():
    weight = torch.randn(2, 3, 4, 5, generator=torch.Generator().manual_seed(0))
    weight.grad = weight.clone()
    optimizer = torch.optim.Adam([("w", weight)])
    optimizer.step()
    saved, params = optimizer.state_dict(), {"w": jnp.zeros((4, 5, 3, 2))}
    opt, state = interop.optimizer_from_torch(saved, params, transpose={"w": (2, 3, 1, 0)})
    assert_matches(state.exp_avg["w"], saved["state"][0]["exp_avg"].permute(2, 3, 1, 0))
    torch.testing.assert_close(interop.optimizer_to_torch(opt, state)["state"], saved["state"])


@pytest.mark.filterwarnings("ignore:optimizer contains a parameter group with duplicate")
@pytest.mark.parametrize("listed_twice", [False, True])
def test_tied_weights(listed_twice):
    model = torch.nn.ModuleDict(
        {"embed": torch.nn.Embedding(3, 2), "head": torch.nn.Linear(2, 3, False)}
    )
    model.head.weight = model.embed.weight
    optimizer = torch.optim.Adam(model.named_parameters(remove_duplicate=not listed_twice))
    model.head.weight.grad = torch.ones(3, 2)
    optimizer.step()
    saved, both = optimizer.state_dict(), interop.from_torch(model.state_dict(), tied="copy")
    assert_refused(interop.optimizer_from_torch, saved, both, match="'head.weight'.* tied")
    del both["embed.weight"]
    rename = None if listed_twice else {"embed.weight": "head.weight"}
    opt, state = interop.optimizer_from_torch(saved, both, rename=rename)
    assert_matches(state.exp_avg["head.weight"], optimizer.state[model.head.weight]["exp_avg"])
    optimizer.load_state_dict(interop.optimizer_to_torch(opt, state))


def assert_each_has_its_own_moments(state):
    assert [round(float(state.exp_avg[f"{name}.weight"][0, 0])) for name in "qkv"] == [1, 2, 3]


def test_an_unnamed_optimizer_goes_by_the_order_of_the_converted_dict_and_stays_unnamed():
    _, optimizer, params = attention()
    opt, state = interop.optimizer_from_torch(optimizer.state_dict(), params, list(params))
    assert_each_has_its_own_moments(state)
    for options in ({}, {"like": optimizer.state_dict(), "names": list(params)}):
        optimizer.load_state_dict(interop.optimizer_to_torch(opt, state, **options))
    optimizer.add_param_group({"params": [torch.ones(1)]})


def test_a_distributed_checkpoint_is_keyed_by_name():
    model, optimizer, params = attention()
    saved = copy.deepcopy(distributed.get_optimizer_state_dict(model, optimizer))
    opt, state = interop.optimizer_from_torch(saved, params)
    assert_each_has_its_own_moments(state)
    optimizer.step()
    distributed.set_optimizer_state_dict(model, optimizer, interop.optimizer_to_torch(opt, state))
    back = distributed.get_optimizer_state_dict(model, optimizer)
    torch.testing.assert_close(back["state"], saved["state"], rtol=0, atol=0)


@pytest.mark.parametrize("named", [False, True])
def test_names_may_not_contradict_the_checkpoints(named):
    model, optimizer, params = attention(named)
    saved = (
        optimizer.state_dict() if named else distributed.get_optimizer_state_dict(model, optimizer)
    )
    convert, message = interop.optimizer_from_torch, r"names\[0\] is 'k.weight', but .* 'q.weight'"
    assert_refused(convert, saved, params, sorted(params), match=message)
    assert_each_has_its_own_moments(convert(saved, params, list(params))[1])


def test_numbers_that_were_saved_as_strings_are_found():
    _, optimizer, params = attention(named=True)
    saved = optimizer.state_dict()
    saved["state"] = {str(number): entry for number, entry in saved["state"].items()}
    assert_each_has_its_own_moments(interop.optimizer_from_torch(saved, params)[1])


def test_wrappers_inside_a_name_are_stripped():
    inner = torch.nn.ModuleDict({"module": checkpoint_wrapper(torch.nn.Linear(1, 1, False))})
    model = checkpoint_wrapper(torch.nn.ModuleDict({"block": inner}))
    optimizer = torch.optim.Adam(torch.nn.ModuleDict({"module": model}).named_parameters())
    saved, params = optimizer.state_dict(), {"block.module.weight": jnp.ones((1, 1))}
    assert saved["param_groups"][0]["param_names"][0].count("_checkpoint_wrapped_module.") == 2
    assert interop.optimizer_from_torch(saved, params)[1].steps.tolist() == [0]


def test_a_parameter_that_never_had_a_gradient_needs_no_leaf():
    tensors, optimizer = trained()
    saved, params = optimizer.state_dict(), interop.from_torch(tensors)
    del params["rare"]
    opt, state = interop.optimizer_from_torch(saved, params)
    for like in (None, trained(steps=0)[1].state_dict()):
        written = interop.optimizer_to_torch(opt, state, like=like)
        torch.testing.assert_close(written["state"], saved["state"], rtol=0, atol=0)
    del params["in.bias"]
    assert_refused(interop.optimizer_from_torch, saved, params, match="no leaf is named 'in.bias'")


def test_a_run_that_began_in_jax_loads_in_the_order_of_pytorchs_optimizer():
    tensors, optimizer = trained(steps=0, lr=5.0)
    opt, params = optim.AdamW(lambda count: 0.1 * decay(count)), interop.from_torch(tensors)
    params, state = opt.step(params, interop.from_torch(gradients(0)), opt.init(params))
    optimizer.load_state_dict(interop.optimizer_to_torch(opt, state, like=optimizer.state_dict()))
    for name, tensor in interop.to_torch(params).items():
        tensors[name].copy_(tensor)
    set_grads(tensors, gradients(30))
    optimizer.step()
    assert_matches(opt.step(params, interop.from_torch(gradients(30)), state)[0], tensors)

    split = dataclasses.replace(opt, groups=[optim.ParamGroup(lambda _, x: x.ndim < 2, eps=1.0)])
    assert_refused(
        interop.optimizer_to_torch,
        split,
        state,
        like=optimizer.state_dict(),
        match=r"differ in \['eps'\]",
    )


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        (
            {"in.bias": None, "in.b": np.ones(5)},
            {},
            "no leaf is named 'in.bias'.* nearest is 'in.b'",
        ),
        ({"extra": np.ones(1)}, {}, "no parameter for 'extra'"),
        ({"in.bias": np.ones(4)}, {}, r"'in.bias' is float32\[5\], but 'in.bias' is .*\[4\]"),
        ({"in.weight": np.ones((5, 3))}, {}, "'in.weight'.*check transpose="),
        ({}, {"transpose": ["in.kernel"]}, "transpose has the unknown name 'in.kernel'"),
        ({}, {"transpose": {"rare": (1, 0)}}, "'rare' must be a permutation"),
        ({}, {"rename": {"inn.bias": "rare"}}, "rename has the unknown name 'inn.bias'"),
        ({}, {"rename": {"in.weight": "out.weight"}}, "both matched to 'out.weight'"),
        ({}, {"decoupled_weight_decay": False}, "but True in the checkpoint"),
        ({}, {"schedule": decay}, "schedule needs count"),
        ({}, {"schedule": decay, "count": -1}, "count must be a whole number"),
        ({}, {"scheduler": optim.lr_scheduler.StepLR(3)}, "scheduler needs count"),
        ({}, {"schedule": decay, "scheduler": optim.lr_scheduler.StepLR(3)}, "got both"),
    ],
)
def test_what_does_not_match_is_named(changes, options, message):
    tensors, optimizer = trained()
    params = interop.from_torch(tensors) | changes
    assert_refused(
        interop.optimizer_from_torch, optimizer.state_dict(), params, match=message, **options
    )
