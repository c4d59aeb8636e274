"""Every optimizer against its namesake in torch.optim."""

import inspect
import math
import pickle
import random

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import torch

from jaxnative import interop, optim
from tests.harness import assert_matches, x64_for
from tests.optim.family import ELEMENTWISE, FULL, draw_options, each_rule, full
from tests.optim.twins import random_tensors, run_both, set_grads

SHAPES = {"bias": (7,), "gain": (), "stack": (2, 4, 3), "table": (9, 6)}
MATRICES = {"bias": (1, 7), "gain": (5, 5), "table": (9, 6)}
ONE = {"w": (6, 5)}


def shapes_for(rule):
    return MATRICES if rule == "Muon" else SHAPES


def assert_follows(rule, params, state, tensors, reference, start):
    if rule == "Muon":
        # A sum in another order can round to the next bfloat16, and the iteration amplifies that.
        for name, tensor in tensors.items():
            error = interop.to_torch(params[name]) - tensor
            assert error.norm() <= 2.0**-6 * (tensor - start[name]).norm()
    else:
        assert_matches(params, tensors, tolerance=(1e-5, 1e-5))
    for index, (name, tensor) in enumerate(sorted(tensors.items())):
        for key, expected in reference.state[tensor].items():
            slot = state.steps if key == "step" else getattr(state, key)
            actual = slot[name] if isinstance(slot, dict) else slot[index]
            np.testing.assert_allclose(actual, expected, 1e-4, 1e-5, err_msg=f"{key} of {name}")


@each_rule
def test_drawn_options_follow_pytorch_with_groups_missing_gradients_and_skips(rule, exhaustive):
    for seed in range(12 if exhaustive else 1):
        draws = random.Random(f"{rule}{seed}")
        own, other = draw_options(rule, draws), draw_options(rule, draws)
        tensors, start = (random_tensors(shapes=shapes_for(rule)) for _ in range(2))
        rest = [tensor for name, tensor in tensors.items() if name != "table"]
        groups = [{"params": [tensors["table"]], **other}, {"params": rest}]
        reference = getattr(torch.optim, rule)(groups, **own)
        group = optim.ParamGroup(lambda name, _: name == "table", **other)
        opt, params = getattr(optim, rule)(**own, groups=[group]), interop.from_torch(tensors)
        state = opt.init(params)
        for step in range(100):
            grads = random_tensors(seed=step + 1, shapes=shapes_for(rule))
            grads |= {} if step % 3 else {"bias": None}
            if not (skips := step % 7 == 0):
                set_grads(tensors, grads)
                reference.step()
            scaled = jax.tree.map(lambda x, k=math.nan if skips else 4: x.numpy() * k, grads)
            params, state = opt.step(params, scaled, state, found_inf=skips, grad_scale=4.0)
        assert state.count == 100
        assert_follows(rule, params, state, tensors, reference, start)


def train(rule, options, dtype=torch.float32, steps=100, shapes=ONE, schedule=None):
    tensors, start = (random_tensors(dtype, shapes=shapes) for _ in range(2))
    reference = getattr(torch.optim, rule)(tensors.values(), **options)
    after_step, scheduler = lambda: None, None
    if schedule:
        after_step = schedule(torch.optim.lr_scheduler, reference).step
        scheduler = schedule(optim.lr_scheduler)
    opt = getattr(optim, rule)(**options, scheduler=scheduler, conjugate_grads=False)
    params, state = run_both(
        opt,
        reference,
        tensors,
        steps,
        lambda i: random_tensors(dtype, i + 1, 1, shapes),
        after_step,
    )
    assert opt.get_last_lr(state) == pytest.approx([reference.param_groups[0]["lr"]], rel=1e-5)
    return params, state, tensors, reference, start


@each_rule
def test_the_defaults_follow_pytorch(rule):
    assert_follows(rule, *train(rule, {}))


@each_rule
def test_a_scheduler_drives_the_rate_and_the_momentum(rule):
    cycles = rule in ("SGD", "RMSprop", "Muon") or hasattr(getattr(optim, rule), "betas")

    def schedule(module, *optimizer):
        return module.OneCycleLR(*optimizer, 0.01, total_steps=40, cycle_momentum=cycles)

    assert_follows(rule, *train(rule, {}, steps=30, schedule=schedule))


def test_complex_parameters_follow_pytorch(some_elementwise_rule):
    assert_follows(
        some_elementwise_rule,
        *train(some_elementwise_rule, FULL[some_elementwise_rule], torch.complex64, steps=20),
    )


@pytest.mark.parametrize("rule", [*ELEMENTWISE, "Adafactor"])
def test_float64_follows_pytorch(rule):
    with x64_for(torch.float64):
        params, _, tensors, *_ = train(rule, FULL[rule], torch.float64, steps=20)
        # These two keep scalars in float32, here and there.
        within = 1e-8 if rule in ("NAdam", "ASGD") else 1e-12
        assert_matches(params, tensors, tolerance=(0, within))


@each_rule
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_computes_in_float32_and_rounds_once(rule, dtype):
    opt, dtype = full(rule, lr=0.05), jnp.dtype(dtype)
    if rule == "Adafactor":  # Its default depends on the dtype.
        opt = full(rule, eps=(1e-3, 1e-3))
    param, first, grad = np.random.default_rng(0).normal(size=(3, 6, 5)).astype(dtype)
    param, state = opt.step(param, first, opt.init(param))
    wide = jax.tree.map(lambda x: np.float32(x) if x.dtype == dtype else x, (param, grad, state))
    actual, expected = opt.step(param, grad, state), opt.step(*wide)
    chex.assert_trees_all_equal_dtypes(actual, (param, state))
    # ASGD averages the parameter as it is stored. Else only a tie may round the other way.
    for ours, exact in zip(*map(jax.tree.leaves, (actual, expected)), strict=True):
        assert np.mean(ours == np.asarray(exact).astype(ours.dtype)) >= 0.95


@pytest.mark.parametrize("rule", ELEMENTWISE)
def test_extreme_gradients_follow_pytorch(rule):
    grad = torch.tensor([0.0, -0.0, 1e-15, 1e15, -1e30, math.inf, -math.inf, math.nan])
    tensors = {"w": torch.ones(8), "void": torch.ones(0, 3)}
    reference = getattr(torch.optim, rule)(tensors.values())
    grads = {"w": grad, "void": torch.ones(0, 3)}
    params, _ = run_both(getattr(optim, rule)(), reference, tensors, 8, lambda _: grads)
    np.testing.assert_allclose(params["w"], tensors["w"], rtol=1e-5)


@pytest.mark.parametrize("rule", ["Adafactor", "Muon"])
def test_empty_matrices_and_zero_gradients_stay_finite(rule):
    opt, params = full(rule), [jnp.ones((0, 3)), jnp.ones((3, 0)), jnp.ones((2, 2))]
    chex.assert_tree_all_finite(opt.step(params, [p * 0 for p in params], opt.init(params)))


@each_rule
def test_the_arguments_and_defaults_are_pytorchs(rule):
    theirs = list(inspect.signature(getattr(torch.optim, rule)).parameters.values())[1:]
    ours = inspect.signature(getattr(optim, rule)).parameters
    assert {p.name: (p.default, p.kind) for p in theirs} == {
        p.name: (ours[p.name].default, ours[p.name].kind) for p in theirs
    }
    positional = [p.name for p in theirs if p.kind == p.POSITIONAL_OR_KEYWORD]
    assert list(ours)[: len(positional)] == positional


def variations(default):
    if isinstance(default, tuple):
        for index in range(len(default)):
            yield from ((*default[:index], x, *default[index + 1 :]) for x in variations(0.5))
    elif isinstance(default, float):
        yield from (-1.0, 0.0, 0.5, 1.0, 2.0)


@each_rule
def test_options_are_refused_just_where_pytorch_refuses_them(rule):
    kind = getattr(optim, rule)
    trials = [
        {name: value}
        for name, parameter in inspect.signature(kind).parameters.items()
        for value in variations(parameter.default)
    ]
    if rule == "SGD":
        trials += [
            {"nesterov": True, "momentum": m, "dampening": d} for m in (0, 1) for d in (0, 1)
        ]
    if rule == "Muon":
        trials += [{"adjust_lr_fn": name} for name in ("original", "other")]
    for options in trials:
        try:
            getattr(torch.optim, rule)([torch.ones(1, 1)], **options)
        except ValueError:
            with pytest.raises(ValueError, match=f"^{rule}: {next(iter(options))}"):
                kind(**options)
        else:
            kind(**options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: optim.Muon().init({"b": jnp.ones(2)}), r"Muon.init: at params\['b'\]: .* matrix"),
        (lambda: optim.Muon().init(jnp.ones((1, 1), complex)), "must be real, got complex64"),
        (lambda: optim.Adafactor().init(jnp.ones(1, complex)), "must be real, got complex64"),
        (lambda: optim.Muon(ns_steps=100), "Muon: ns_steps must be a whole number .* at most 99"),
        (lambda: optim.Muon(ns_coefficients=(1, 2)), "ns_coefficients must be 3 numbers"),
        (lambda: optim.SGD(groups=[optim.ParamGroup(max, eps=1)]), r"groups\[0\] sets eps"),
        (lambda: optim.SGD(scheduler=abs), "scheduler must be .* got a builtins"),
        (lambda: optim.SGD().get_last_lr({}), "get_last_lr: state must be a SGDState"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.parametrize(
    ("opt", "maker", "shape", "message"),
    [
        (optim.SGD(momentum=0.9), optim.SGD(), (2, 3), "momentum is 0.9, but was not"),
        (optim.RMSprop(), optim.RMSprop(centered=True), (2, 3), "centered is False, but was not"),
        (optim.AdamW(kahan_sum=True), optim.AdamW(), (2, 3), "kahan_sum is True, but was not"),
        (optim.AdamW(), optim.AdamW(kahan_sum=True), (2, 3), "kahan_sum is False, but was not"),
        (optim.RAdam(), optim.Adam(), (2, 3), "must be a RAdamState, got a AdamState"),
        (optim.Adafactor(), optim.Adafactor(), (3, 2), r"row_var must have shape \(2, 1\)"),
        (optim.Adafactor(), optim.Adafactor(), (6,), "state.row_var must not be None"),
    ],
)
def test_a_state_that_does_not_fit_is_refused(opt, maker, shape, message):
    param = jnp.ones((2, 3), jnp.bfloat16)
    with pytest.raises((TypeError, ValueError), match=message):
        opt.step(param, param, maker.init(jnp.ones(shape, jnp.bfloat16)))


@pytest.mark.parametrize("rule", ["SGD", "Adam", "Adafactor"])
@pytest.mark.parametrize(("rest", "expected"), [({}, [0.25]), ({"b": jnp.ones(1)}, [0.25, 0.5])])
def test_the_unselected_parameters_form_the_last_group(rule, rest, expected):
    group = optim.ParamGroup(lambda _, leaf: leaf.ndim == 2, lr=0.25)
    opt, params = getattr(optim, rule)(0.5, groups=[group]), {"w": jnp.ones((2, 2))} | rest
    assert opt.get_last_lr(opt.init(params)) == expected
    with pytest.raises(ValueError, match=f"lr must have a rate for each of {len(expected)} groups"):
        opt.step(params, params, opt.init(params), lr=[0.1] * 3)


def test_a_complex_gradient_needs_its_convention():
    tensor = torch.tensor([2 - 1j, 0.5j], requires_grad=True)
    params = interop.from_torch({"z": tensor, "x": torch.ones(1)})
    grads = jax.grad(lambda p: jnp.sum(jnp.abs(p["z"] - 3j) ** 2))(params)
    (tensor - 3j).abs().square().sum().backward()
    torch.optim.RMSprop([tensor], 0.01).step()
    for conjugate, given in ((True, grads), (False, jax.tree.map(jnp.conj, grads))):
        opt = optim.RMSprop(0.01, conjugate_grads=conjugate)
        assert_matches(jax.jit(opt.step)(params, given, opt.init(params))[0]["z"], tensor.detach())
    opt = optim.RMSprop()
    with pytest.raises(ValueError, match=r"params\['z'\]: .* complex.* conjugate_grads=True"):
        opt.as_optax().update(grads, opt.init(params), params)
    assert opt.step(params, grads | {"z": None}, opt.init(params))[1].steps.tolist() == [1, 0]


def test_a_list_of_rates_replaces_every_groups():
    opt = optim.SGD(1.0, groups=[optim.ParamGroup(lambda name, _: name == "1", lr=1.0)])
    params = [jnp.ones(())] * 2
    assert opt.step(params, params, opt.init(params), lr=[0.25, 0.5])[0] == [0.5, 0.75]


def test_steps_can_be_differentiated_and_swept(some_rule):
    def moved(lr, grad):
        opt, param = full(some_rule, lr=lr), jnp.ones((2, 2))

        def step(carry, scale):
            return opt.step(carry[0], grad * scale, carry[1]), None

        return jax.lax.scan(step, (param, opt.init(param)), jnp.arange(1.0, 8))[0][0][0, 1]

    grad, rates = jnp.array([[0.0, 1.0], [-2.0, 0.5]]), jnp.array([0.009, 0.01, 0.011])
    swept = jax.jit(jax.vmap(jax.value_and_grad(moved, (0, 1)), (0, None)))
    ends, (by_lr, by_grad) = swept(rates, grad)
    # A central difference in float32, of a function that is not linear.
    np.testing.assert_allclose(by_lr[1], (ends[2] - ends[0]) / 0.002, rtol=0.02)
    assert jnp.isfinite(by_grad).all()


def test_as_optax_takes_the_same_steps_and_shows_its_slots(some_rule):
    opt, params = full(some_rule), interop.from_torch(random_tensors(shapes=ONE))
    tx, state = opt.as_optax(), opt.init(params)
    updates, own_state = tx.update(params, tx.init(params), params, value=1.0)
    actual = optax.apply_updates(params, updates), own_state
    chex.assert_trees_all_close(actual, opt.step(params, params, state), atol=1e-7)
    marked = optax.tree_utils.tree_map_params(tx, lambda _: "slot", state)
    assert jax.tree.leaves(marked).count("slot") == sum(x.ndim == 2 for x in jax.tree.leaves(state))


@pytest.mark.parametrize("rule", ELEMENTWISE)
def test_a_donated_elementwise_step_needs_no_scratch_memory(rule, exhaustive):
    def step(params, state, grads, skips):
        return opt.step(params, grads, state, found_inf=skips, grad_scale=4.0)

    opt, params = full(rule), [jax.ShapeDtypeStruct((256, 256), "float32")] * 2
    for skips in (False, None)[: 1 + exhaustive]:
        given = params, jax.eval_shape(opt.init, params), params, skips
        compiled = jax.jit(step, donate_argnums=(0, 1)).lower(*given).compile()
        assert compiled.memory_analysis().temp_size_in_bytes < 4096


@each_rule
def test_an_optimizer_pickles_and_hashes(rule):
    opt = full(rule, groups=[optim.ParamGroup(max, lr=0.5)])
    assert {opt: 1}[pickle.loads(pickle.dumps(opt))]


def test_muon_has_the_same_step_on_other_platforms(default_platform_branch):
    assert_follows("Muon", *train("Muon", {}, steps=20))
