"""Every optimizer's ``state_dict``, in both directions."""

import collections
import copy
import random

import jax
import jax.numpy as jnp
import pytest
import torch

from jaxnative import interop, optim
from tests.harness import assert_matches, assert_refused
from tests.harness.refusals import refusal
from tests.interop.checkpoints import through_a_file
from tests.optim.family import FULL, draw_options, each_rule, full
from tests.optim.twins import random_tensors, set_grads

MATRICES = {"out": (3, 5), "in": (3, 5), "rare": (2, 2), "idle": (1, 2)}


def shapes_for(rule):
    return MATRICES | ({} if rule == "Muon" else {"rare": (4,)})


def gradients(step, shapes):
    """Of two parameters, one has its first gradient early and one only in step 3."""
    grads = random_tensors(seed=step + 1, shapes=shapes)
    return grads | {name: None for name in ("rare", "idle")[step == 1 :] if step < 3}


def train(optimizer, tensors, steps):
    for step in steps:
        set_grads(tensors, gradients(step, {name: x.shape for name, x in tensors.items()}))
        optimizer.step()


def two_groups(rule, first, second):
    tensors = random_tensors(shapes=shapes_for(rule))
    named = list(tensors.items())
    groups = [{"params": named[2:]} | first, {"params": named[:2]} | second]
    return tensors, getattr(torch.optim, rule)(groups, **FULL[rule])


def tolerance_of(rule):
    return (0, 2e-4 if rule == "Muon" else 1e-6)  # Muon rounds its update to bfloat16.


@each_rule
def test_a_state_dict_continues_in_jax_and_comes_back(rule, exhaustive):
    for seed in range(5 if exhaustive else 1):
        options = {}, draw_options(rule, random.Random(seed))
        tensors, optimizer = two_groups(rule, *options)
        train(optimizer, tensors, range(3))
        saved, params = through_a_file(optimizer.state_dict()), interop.from_torch(tensors)
        opt, state = interop.optimizer_from_torch(saved, params)
        written = interop.optimizer_to_torch(opt, state)
        torch.testing.assert_close(written["state"], saved["state"], rtol=0, atol=0)
        assert written["param_groups"] == saved["param_groups"]

        grads = interop.from_torch(gradients(3, shapes_for(rule)))
        params, state = jax.jit(opt.step)(params, grads, state)
        returned, fresh = two_groups(rule, {}, {})
        fresh.load_state_dict(through_a_file(interop.optimizer_to_torch(opt, state)))
        for name, tensor in interop.to_torch(params).items():
            returned[name].copy_(tensor)
        train(fresh, returned, [4])
        train(optimizer, tensors, [3, 4])
        assert_matches(interop.from_torch(returned), tensors, tolerance=tolerance_of(rule))


@each_rule
def test_an_optimizer_that_has_not_stepped_is_recognised(rule):
    tensors, optimizer = two_groups(rule, {}, {})
    opt, state = interop.optimizer_from_torch(optimizer.state_dict(), interop.from_torch(tensors))
    assert (type(opt).__name__, state.steps.tolist()) == (rule, [0] * 4)


@pytest.mark.parametrize(
    ("rule", "options"),
    [("SGD", {"momentum": 0.0}), ("Adafactor", {}), ("NAdam", {"kahan_sum": True})],
)
def test_a_run_that_began_in_jax_is_written(rule, options):
    tensors = random_tensors(shapes=shapes_for(rule))
    # Its leaves are in another order than those of a dict.
    opt, params = full(rule, **options), collections.OrderedDict(interop.from_torch(tensors))
    grads = interop.from_torch(gradients(1, shapes_for(rule)))
    state = opt.step(params, grads, opt.init(params))[1]
    shared = {key: value for key, value in options.items() if key != "kahan_sum"}
    optimizer = getattr(torch.optim, rule)(tensors.items(), **FULL[rule] | shared)
    train(optimizer, tensors, [1])
    expected = optimizer.state_dict()
    if rule != "NAdam":
        assert_refused(interop.optimizer_to_torch, opt, state, match="mirror .* pass params=")
    written = interop.optimizer_to_torch(opt, state, params=dict(params), like=expected)
    torch.testing.assert_close(written["state"], expected["state"])
    assert written["param_groups"] == expected["param_groups"]


def test_a_group_of_muons_may_return_to_the_original_adjustment():
    tensors, optimizer = two_groups("Muon", {"adjust_lr_fn": "match_rms_adamw"}, {})
    opt, _ = interop.optimizer_from_torch(optimizer.state_dict(), interop.from_torch(tensors))
    assert (opt.adjust_lr_fn, opt.groups[1].adjust_lr_fn) == ("match_rms_adamw", "original")


@pytest.mark.parametrize(
    ("rule", "options"), [("Adafactor", {}), ("Muon", {"adjust_lr_fn": "match_rms_adamw"})]
)
def test_a_rule_that_is_not_elementwise_steps_a_transposed_weight_alike(rule, options):
    def transposed(tensors):
        return jax.tree.map(jnp.transpose, interop.from_torch(tensors))

    tensors, optimizer = two_groups(rule, options, options)
    train(optimizer, tensors, range(3))
    saved, params = copy.deepcopy(optimizer.state_dict()), transposed(tensors)
    opt, state = interop.optimizer_from_torch(saved, params, transpose=list(params))
    torch.testing.assert_close(interop.optimizer_to_torch(opt, state)["state"], saved["state"])
    params, _ = opt.step(params, transposed(gradients(3, shapes_for(rule))), state)
    train(optimizer, tensors, [3])
    assert_matches(jax.tree.map(jnp.transpose, params), tensors, tolerance=tolerance_of(rule))


@pytest.mark.parametrize(
    ("rule", "shape", "message"),
    [("Adafactor", (2, 3, 4), "which must stay last"), ("Muon", (2, 3), "which side is longer")],
)
def test_a_transposition_that_would_change_the_step_is_refused(rule, shape, message):
    saved = getattr(torch.optim, rule)([("w", torch.ones(shape))]).state_dict()
    params = {"w": jnp.ones(shape[::-1])}
    assert_refused(interop.optimizer_from_torch, saved, params, transpose=["w"], match=message)


def test_a_cycle_resumes_from_a_state_dict_and_is_written_back():
    tensors, optimizer = two_groups("SGD", {}, {})
    theirs = torch.optim.lr_scheduler.OneCycleLR(optimizer, [0.1, 0.2], 10)
    ours = optim.lr_scheduler.OneCycleLR([0.1, 0.2], 10)
    train(optimizer, tensors, [0])
    theirs.step()
    opt, state = interop.optimizer_from_torch(
        optimizer.state_dict(), interop.from_torch(tensors), scheduler=ours, count=1
    )
    theirs.step()
    written = interop.optimizer_to_torch(opt, state._replace(count=jnp.int32(2)))
    for record, group in zip(written["param_groups"], optimizer.param_groups, strict=True):
        assert (record["lr"], record["momentum"]) == pytest.approx((group["lr"], group["momentum"]))


@pytest.mark.parametrize("rule", ["RAdam", "NAdam", "Adamax"])
def test_a_checkpoint_from_before_decoupled_decay_goes_on_by_its_own_rule(rule):
    tensors, optimizer = two_groups(rule, {}, {})
    train(optimizer, tensors, range(3))
    saved, params = through_a_file(optimizer.state_dict()), interop.from_torch(tensors)
    for record in saved["param_groups"]:
        for key in ("decoupled_weight_decay", "capturable", "maximize"):
            record.pop(key, None)
    opt, state = interop.optimizer_from_torch(saved, params)
    params, _ = opt.step(params, interop.from_torch(gradients(3, shapes_for(rule))), state)
    train(optimizer, tensors, [3])
    assert_matches(params, tensors, tolerance=tolerance_of(rule))


@pytest.mark.parametrize(("rule", "size"), [("RMSprop", 1e-4), ("Adagrad", 1e3), ("SGD", 1e-8)])
def test_moments_that_float16_would_lose_are_not_written_to_it(rule, size):
    opt = getattr(optim, rule)(**{"momentum": 0.9} if rule == "SGD" else {}, kahan_sum=True)

    def written(dtype, grad, **options):
        params = {"w": jnp.ones(2, dtype)}
        _, state = opt.step(params, {"w": jnp.full(2, grad)}, opt.init(params))
        return interop.optimizer_to_torch(opt, state, **options or {"params": params})

    for options in ({}, {"names": ["w"]}):
        with refusal("optimizer_to_torch", "of 'w' holds .* lost in float16"):
            written(jnp.float16, size, **options)
    assert written(jnp.bfloat16, size)["state"].keys() == written(jnp.float16, 1.0)["state"].keys()


def test_moments_are_not_lost_on_the_way_in():
    def saved(dtype, grad):
        optimizer = torch.optim.Adam([("w", weight := torch.ones(1, dtype=dtype))])
        weight.grad = torch.full_like(weight, grad)
        optimizer.step()
        return optimizer.state_dict()

    convert, half = interop.optimizer_from_torch, {"w": jnp.ones(1, jnp.float16)}
    state = convert(saved(torch.bfloat16, 1e-5), half)[1]
    assert state.exp_avg_sq["w"].item() == pytest.approx(1e-13, rel=0.02, abs=0)
    assert_refused(convert, saved(torch.float64, 1e-25), half, match="exp_avg_sq .* jax_enable_x64")


def test_an_optimizer_from_outside_the_family_does_not_pass_for_one():
    tensors, optimizer = two_groups("RAdam", {}, {})
    train(optimizer, tensors, [0])
    saved, params = optimizer.state_dict(), interop.from_torch(tensors)

    def keeping(*keys):
        keys = "params", "param_names", "lr", "betas", "eps", "weight_decay", *keys
        return saved | {
            "param_groups": [{k: own[k] for k in keys} for own in saved["param_groups"]]
        }

    convert = interop.optimizer_from_torch
    assert_refused(convert, keeping(), params, match="from none of .*SGD: its groups have")
    assert_refused(convert, keeping("foreach", "capturable"), params, match="is not Adamax's")
    assert_refused(convert, keeping("foreach") | {"state": {}}, params, match="RAdam and Adamax")
    for other in (torch.optim.LBFGS, torch.optim.SparseAdam):
        assert_refused(convert, other(tensors.items()).state_dict(), params, match="from none of")
    lars = two_groups("SGD", {"trust_coeff": 0.001, "name": "norms"}, {})[1].state_dict()
    assert_refused(convert, lars, params, match=r"like SGD's, .* \['trust_coeff'\].* delete them")
    del lars["param_groups"][0]["trust_coeff"]
    opt, state = convert(lars, params)
    assert_refused(convert, lars, params, decoupled_weight_decay=True, match="SGD has none")
    assert_refused(interop.optimizer_to_torch, opt, state, like=saved, match="PyTorch's is RAdam")
    assert_refused(interop.optimizer_to_torch, optimizer, state, match="expected jaxnative's")
    assert_refused(interop.optimizer_to_torch, optim.Adam(), state, match="must be an AdamState")
