"""Moving a run between PyTorch and JAX."""

import copy
import dataclasses
import io
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from jaxnative import interop, optim
from tests.harness import assert_matches, assert_refused
from tests.optim.twins import random_tensors, set_grads

# In neither JAX's order nor the groups', and with two shapes alike, so that a guess goes wrong.
SHAPES = {"out.weight": (3, 5), "in.weight": (3, 5), "in.bias": (5,), "rare": (2,)}
WITHIN = (0, 1e-5)


def through_a_file(value):
    file = io.BytesIO()
    torch.save(value, file)
    return torch.load(io.BytesIO(file.getvalue()))


def gradients(step, dtype=torch.float32):
    grads = random_tensors(dtype, seed=step + 1, shapes=SHAPES)
    return grads | ({} if step % 40 == 30 else {"rare": None})


def decay(count):
    return 1 / (1 + count / 50)


class TorchRun:
    """Two groups, a schedule, clipping, AMSGrad and loss scaling."""

    def __init__(self, tensors):
        self.tensors = tensors
        groups = [
            {"params": [(name, tensors[name]) for name in ("rare", "in.bias")], "weight_decay": 0},
            {"params": [(name, tensors[name]) for name in ("out.weight", "in.weight")], "lr": 0.02},
        ]
        self.optimizer = torch.optim.AdamW(groups, 0.01, weight_decay=0.1, amsgrad=True)
        self.scheduler = torch.optim.lr_scheduler.LambdaLR(self.optimizer, decay)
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
    returned.optimizer.load_state_dict(through_a_file(interop.optimizer_to_torch(opt, state)))
    returned.scaler.load_state_dict(interop.scaler_to_torch(scaler))
    returned.scheduler.last_epoch = int(state.count)
    for run in (unbroken, returned):
        run.run(range(150, 200))
    torch.testing.assert_close(returned.tensors, unbroken.tensors, rtol=0, atol=1e-5)


def trained(kind=torch.optim.AdamW, dtype=torch.float32, prefix="", steps=3, **options):
    tensors = random_tensors(dtype, shapes=SHAPES)
    optimizer = kind([(prefix + name, tensor) for name, tensor in tensors.items()], **options)
    for step in range(steps):
        set_grads(tensors, gradients(step, dtype))
        optimizer.step()
    return tensors, optimizer


def assert_continues(tensors, optimizer, saved, **options):
    """One more step, in which every parameter has a gradient, gives the same in both."""
    params = interop.from_torch(tensors)
    opt, state = interop.optimizer_from_torch(saved, params, **options)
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
    saved, both = optimizer.state_dict(), interop.from_torch(model.state_dict())
    assert_refused(interop.optimizer_from_torch, saved, both, match="'head.weight'.* tied")
    del both["embed.weight"]
    rename = None if listed_twice else {"embed.weight": "head.weight"}
    opt, state = interop.optimizer_from_torch(saved, both, rename=rename)
    assert_matches(state.exp_avg["head.weight"], optimizer.state[model.head.weight]["exp_avg"])
    optimizer.load_state_dict(interop.optimizer_to_torch(opt, state))


def test_float32_moments_are_kept_for_half_precision_parameters():
    tensors, optimizer = trained()
    params = jax.tree.map(lambda x: x.astype(jnp.float16), interop.from_torch(tensors))
    opt, state = interop.optimizer_from_torch(optimizer.state_dict(), params)
    assert opt.moment_dtype == jnp.float32
    assert_matches(state.exp_avg_sq["in.bias"], optimizer.state[tensors["in.bias"]]["exp_avg_sq"])


def test_a_run_that_began_in_jax_loads_in_the_order_of_pytorchs_optimizer():
    tensors, optimizer = trained(steps=0, lr=5.0)
    opt, params = optim.AdamW(lambda count: 0.1 * decay(count)), interop.from_torch(tensors)
    params, state = opt.step(params, interop.from_torch(gradients(0)), opt.init(params))
    assert interop.optimizer_to_torch(opt, state)["param_groups"][0]["param_names"] == sorted(
        SHAPES
    )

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


@pytest.mark.parametrize("kind", ["SGD", "RMSprop", "Adamax", "NAdam", "RAdam", "Adagrad"])
def test_another_optimizers_state_is_refused(kind):
    tensors, optimizer = trained(getattr(torch.optim, kind))
    saved, params = optimizer.state_dict(), interop.from_torch(tensors)
    assert_refused(interop.optimizer_from_torch, saved, params, match="not from Adam.*'amsgrad'")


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
    ],
)
def test_what_does_not_match_is_named(changes, options, message):
    tensors, optimizer = trained()
    params = interop.from_torch(tensors) | changes
    assert_refused(
        interop.optimizer_from_torch, optimizer.state_dict(), params, match=message, **options
    )


def test_what_is_no_state_dict_is_refused():
    tensors, optimizer = trained()
    assert_refused(interop.optimizer_from_torch, optimizer, tensors, match="got a AdamW")
    assert_refused(interop.optimizer_from_torch, {"model": 1}, tensors, match=r"keys \['model'\]")
    assert_refused(interop.scaler_from_torch, optimizer.state_dict(), match="no 'scale'")


def test_a_disabled_scaler_moves_both_ways():
    scaler = interop.scaler_from_torch(torch.amp.GradScaler("cpu", enabled=False).state_dict())
    assert (scaler.enabled, scaler.get_scale(), interop.scaler_to_torch(scaler)) == (False, 1, {})
