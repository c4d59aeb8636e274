"""Moving a run between PyTorch and JAX."""

import copy
import dataclasses
import io
import math
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.checkpoint import state_dict as distributed
from torch.optim import lr_scheduler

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


def catch_up(scheduler, state):
    """The manual's way back, which comes before the optimizer is loaded."""
    with warnings.catch_warnings(action="ignore"):  # PyTorch expects optimizer.step() in between.
        for _ in range(scheduler.last_epoch, int(state.count)):
            scheduler.step()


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


def attention(named=False):
    """Layers of one shape, in an order that is not the alphabet's, after one step."""
    model = torch.nn.ModuleDict({name: torch.nn.Linear(2, 2, False) for name in "qkv"})
    optimizer = torch.optim.AdamW(model.named_parameters() if named else model.parameters())
    for index, weight in enumerate(model.parameters()):
        weight.grad = torch.full((2, 2), 10.0 * (index + 1))
    optimizer.step()
    return model, optimizer, interop.from_torch(dict(model.named_parameters()))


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


def test_coupled_decay_is_not_written_for_adamw():
    _, optimizer, params = attention(named=True)
    like, convert = optimizer.state_dict(), interop.optimizer_to_torch
    opt = optim.Adam(weight_decay=0.5)
    assert_refused(convert, opt, opt.init(params), like=like, match="would decouple it")
    assert (
        convert(optim.Adam(), opt.init(params), like=like)["param_groups"][0]["weight_decay"] == 0
    )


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
