"""The schedulers' rates, against PyTorch's."""

import inspect
import itertools
import math
import pickle
import random
import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from jax.experimental import checkify

import jaxnative
from jaxnative import optim
from jaxnative.optim import lr_scheduler
from tests.harness import assert_matches, strict_promotion
from tests.harness.refusals import refusal
from tests.optim.twins import random_tensors, run_both

RATES = (0.1, 0.003)
pytestmark = pytest.mark.filterwarnings("ignore:Detected call of `lr_scheduler.step")


class Make:
    """Builds a recipe, written as ``S.StepLR(3)``, in PyTorch on ``optimizer``."""

    def __init__(self, optimizer):
        self.optimizer = optimizer

    def __getattr__(self, name):
        kind = getattr(torch.optim.lr_scheduler, name)
        if name == "ChainedScheduler":
            return kind
        return lambda *args, **options: kind(self.optimizer, *args, **options)


def two_groups():
    return torch.optim.SGD([{"params": [torch.ones(1)], "lr": lr} for lr in RATES], momentum=0.5)


def pytorchs(recipe, epochs):
    """Each epoch's rate and momentum, for each group."""
    scheduler, rows = recipe(Make(optimizer := two_groups())), []
    for epoch in range(epochs):
        if epoch:
            scheduler.step()
        rows.append([(group["lr"], group["momentum"]) for group in optimizer.param_groups])
    return np.array(rows)


def at(scheduler, count):
    bases = [{"lr": lr, "momentum": 0.5} for lr in RATES]
    options = [base | scheduler.options_at(count, base, i, 2) for i, base in enumerate(bases)]
    return jnp.array([(own["lr"], own["momentum"]) for own in options])


def ours(scheduler, counts):
    return jax.jit(jax.vmap(lambda count: at(scheduler, count)))(jnp.array(counts, jnp.int32))


def assert_follows(recipe, epochs=41):
    actual = ours(recipe(lr_scheduler), range(epochs))
    np.testing.assert_allclose(actual, pytorchs(recipe, epochs), rtol=1e-5, atol=1e-12)


RECIPES = {
    "step": lambda S: S.StepLR(7, 0.5),
    "step to nothing": lambda S: S.StepLR(7, 0.0),
    "milestones": lambda S: S.MultiStepLR([30, 0, 9, 9, 20.0, 10**12], 0.3),
    "exponential": lambda S: S.ExponentialLR(0.9),
    "constant": lambda S: S.ConstantLR(),
    "linear": lambda S: S.LinearLR(1e-8, 0.7, 12.5),
    "no iterations": lambda S: S.ChainedScheduler(
        [S.LinearLR(total_iters=0), S.ConstantLR(total_iters=0), S.PolynomialLR(0)]
    ),
    "polynomial": lambda S: S.PolynomialLR(30, 0.9),
    "lambdas": lambda S: S.LambdaLR([lambda n: 1 / (1 + n), lambda n: 0.9 ** (n // 3)]),
    "multiplicative": lambda S: S.MultiplicativeLR([lambda n: 0.95, lambda n: n / (n + 2)]),
    "cosine": lambda S: S.CosineAnnealingLR(12, 1e-3),
    "cosine of a fraction": lambda S: S.CosineAnnealingLR(12.3),
    "restarts": lambda S: S.CosineAnnealingWarmRestarts(7, eta_min=1e-4),
    "longer restarts": lambda S: S.CosineAnnealingWarmRestarts(3, 2),
    "cyclic": lambda S: S.CyclicLR([0.01, 0.02], [0.1, 0.5], 4, 7, "triangular2"),
    "sawtooth": lambda S: S.CyclicLR(0.01, 0.1, 4.5, 0, "exp_range", 0.95, cycle_momentum=False),
    "scaled cycles": lambda S: S.CyclicLR(0.01, 0.1, 3, scale_fn=lambda cycle: 1 / cycle),
    "one cycle": lambda S: S.OneCycleLR([0.1, 1.0], 40, max_momentum=[0.9, 0.99], div_factor=1e4),
    "three phases": lambda S: S.OneCycleLR(
        0.1, None, 5, 8, 0.33, "linear", final_div_factor=2, three_phase=True
    ),
    "no rise": lambda S: S.OneCycleLR(0.1, 40, pct_start=0.0),
    "warm-up, cosine": lambda S: S.SequentialLR(
        [S.LinearLR(0.01, total_iters=5), S.CosineAnnealingLR(30, 1e-4)], [5]
    ),
    "empty turns": lambda S: S.SequentialLR(
        [S.ConstantLR(), S.ExponentialLR(0.9), S.StepLR(1), S.MultiplicativeLR(lambda n: 0.8)],
        [0, 9, 9],
    ),
    "a cycle in a sequence": lambda S: S.SequentialLR(
        [S.LinearLR(), S.OneCycleLR(0.5, 20), S.CosineAnnealingWarmRestarts(6)], [6, 21]
    ),
    "factors": lambda S: S.ChainedScheduler([S.ConstantLR(0.1, 4), S.ExponentialLR(0.9)]),
    "a cosine in a chain": lambda S: S.ChainedScheduler(
        [S.LinearLR(0.1, total_iters=8), S.CosineAnnealingLR(15, 1e-3)]
    ),
    "a floor in a chain": lambda S: S.ChainedScheduler(
        [S.StepLR(9, 0.5), S.CosineAnnealingLR(50, 1e-4), S.ExponentialLR(0.99)]
    ),
    "overwritten": lambda S: S.ChainedScheduler(
        [S.ExponentialLR(0.5), S.CyclicLR(0.01, 0.1, 4), S.StepLR(3, 0.5)]
    ),
    "a sequence in a chain": lambda S: S.ChainedScheduler(
        [S.SequentialLR([S.LinearLR(), S.PolynomialLR(50)], [9]), S.ExponentialLR(0.9)]
    ),
}


@pytest.mark.parametrize("name", RECIPES)
def test_rates_and_momenta_are_pytorchs(name):
    assert_follows(RECIPES[name])


def random_recipe(seed):
    def recipe(S):
        draw = random.Random(seed)
        n, share = lambda: draw.randint(2, 25), lambda: draw.uniform(0.1, 1)
        makers = [
            lambda: S.StepLR(n(), share()),
            lambda: S.MultiStepLR([n(), n()], share()),
            lambda: S.ExponentialLR(share() ** 0.1),
            lambda: S.ConstantLR(share(), n()),
            lambda: S.LinearLR(share(), share(), n()),
            lambda: S.PolynomialLR(40 + n(), 2 * share()),
            lambda: S.LambdaLR(lambda epoch: 1 / (2 + epoch)),
            lambda: S.MultiplicativeLR(lambda epoch: 1 - 1 / (epoch + 9)),
            lambda: S.CosineAnnealingLR(40 + n(), 1e-6 * share()),
            lambda: S.CosineAnnealingWarmRestarts(n(), draw.randint(1, 3), 1e-4),
            lambda: S.CyclicLR(0.01 * share(), share(), n(), n()),
            lambda: S.OneCycleLR(share(), 41 + n(), pct_start=share() / 2, three_phase=n() > 15),
        ]
        parts = [draw.choice(makers)() for _ in range(3)]
        return S.ChainedScheduler(parts) if seed % 2 else S.SequentialLR(parts, sorted([n(), n()]))

    return recipe


def has_a_cycle_after_one_cycle(recipe):
    kinds = " ".join(type(part).__name__ for part in recipe(lr_scheduler).schedulers)
    return re.search("OneCycleLR .*Cycl", kinds)


def test_random_sequences_and_chains(exhaustive):
    recipes = map(random_recipe, range(90 if exhaustive else 4))
    for recipe in itertools.filterfalse(has_a_cycle_after_one_cycle, recipes):
        assert_follows(recipe)


def test_a_later_cycle_leaves_an_earlier_ones_options_where_pytorchs_overwrites_them():
    def recipe(S):
        return S.SequentialLR([S.OneCycleLR(0.1, 10), S.OneCycleLR(0.5, 10)], [10])

    alone = [pytorchs(lambda S, peak=peak: S.OneCycleLR(peak, 10), 10) for peak in (0.1, 0.5)]
    np.testing.assert_allclose(ours(recipe(lr_scheduler), range(20)), np.vstack(alone), rtol=1e-5)
    assert pytorchs(recipe, 10)[:, 0, 0].max() == pytest.approx(0.5)


@pytest.mark.parametrize(
    "recipe",
    [
        lambda S: S.ExponentialLR(0.9999),
        lambda S: S.OneCycleLR(0.1, 20_000),
        lambda S: S.ChainedScheduler(
            [S.LinearLR(0.01, total_iters=3000), S.CosineAnnealingLR(12_000, 1e-5)]
        ),
    ],
    ids=["exponential", "one cycle", "chain"],
)
def test_a_long_run_does_not_drift(recipe):
    counts = [2047, 2048, 6000, 11_999, 12_000, 12_001, 19_990, 19_999]
    expected = pytorchs(recipe, 20_000)[counts]
    np.testing.assert_allclose(ours(recipe(lr_scheduler), counts), expected, rtol=1e-5)


def test_the_last_steps_of_the_longest_run_are_exact():
    top = 2**31 - 1
    rates = ours(lr_scheduler.CosineAnnealingLR(top, last_epoch=2), [top - 4, top - 3, top])[
        :, 0, 0
    ]
    np.testing.assert_allclose(rates, [0.1 * (math.pi / 2 / top) ** 2, 0, 0], rtol=1e-5)


def test_every_and_last_epoch_set_the_pace_and_the_start():
    def recipe(S, **options):
        return S.SequentialLR([S.LinearLR(), S.ExponentialLR(0.5)], [4], **options)

    actual = ours(recipe(lr_scheduler, every=3, last_epoch=1), range(24))
    np.testing.assert_allclose(actual, pytorchs(recipe, 10)[2:].repeat(3, 0), rtol=1e-5)


def test_each_part_of_a_chain_has_its_own_pace():
    theirs = Make(optimizer := two_groups())
    fast, slow, expected = theirs.LinearLR(total_iters=9), theirs.CosineAnnealingLR(6, 1e-3), []
    for count in range(1, 21):
        expected.append(optimizer.param_groups[0]["lr"])
        for scheduler in [fast] + [slow] * (count % 4 == 0):
            scheduler.step()
    parts = lr_scheduler.LinearLR(total_iters=9), lr_scheduler.CosineAnnealingLR(6, 1e-3, every=4)
    actual = ours(lr_scheduler.ChainedScheduler(parts), range(20))
    np.testing.assert_allclose(actual[:, 0, 0], expected, rtol=1e-5)


def test_a_sequence_may_hold_a_chain_where_pytorchs_cannot():
    chain = RECIPES["factors"](lr_scheduler)
    sequence = lr_scheduler.SequentialLR([lr_scheduler.ConstantLR(), chain], [3])
    np.testing.assert_allclose(ours(sequence, range(3, 13)), pytorchs(RECIPES["factors"], 10), 1e-5)


@pytest.mark.parametrize("name", ["a cycle in a sequence", "a floor in a chain"])
def test_eagerly_in_double_precision_and_under_strict_settings(name):
    with jax.enable_x64(), strict_promotion():
        actual = at(RECIPES[name](lr_scheduler), jnp.int32(17))
    np.testing.assert_allclose(actual, pytorchs(RECIPES[name], 18)[-1], rtol=1e-12)


@pytest.mark.parametrize(
    ("rule", "name"),
    [("SGD", "one cycle"), ("AdamW", "cyclic"), ("RMSprop", "one cycle"), ("SGD", "lambdas")],
)
def test_a_scheduler_drives_each_group_and_its_momentum(rule, name):
    shapes = {"head": (3,), "body": (4,)}
    tensors = random_tensors(shapes=shapes)
    groups = [{"params": [tensors["head"]], "lr": RATES[0]}, {"params": [tensors["body"]]}]
    reference = getattr(torch.optim, rule)(groups, RATES[1])
    theirs = RECIPES[name](Make(reference))
    head = optim.ParamGroup(lambda name, _: name == "head", lr=RATES[0])
    opt = getattr(optim, rule)(RATES[1], groups=[head], scheduler=RECIPES[name](lr_scheduler))
    params, state = run_both(
        opt, reference, tensors, 30, lambda n: random_tensors(seed=n, shapes=shapes), theirs.step
    )
    assert_matches(params, tensors, tolerance=(1e-5, 1e-5))
    assert opt.get_last_lr(state) == pytest.approx(theirs.get_last_lr(), rel=1e-5)


def test_momentum_cannot_cycle_where_there_is_none():
    with refusal("Adagrad.init", "cycle_momentum is True, but .* neither momentum nor betas"):
        optim.Adagrad(scheduler=lr_scheduler.OneCycleLR(0.1, 10)).init(jnp.ones(2))


def test_a_cycle_that_is_over_has_no_rate():
    cycle = lr_scheduler.OneCycleLR(0.1, 10, every=2)
    sequence = lr_scheduler.SequentialLR([lr_scheduler.LinearLR(), cycle], [5])
    assert np.isnan(ours(sequence, [26, 27])[:, 0, 0]).tolist() == [False, True]
    with refusal("OneCycleLR", "ends at a count of 21, got 22"):
        at(cycle, jnp.int32(22))


ENDING = {
    "cycle": {"scheduler": lr_scheduler.OneCycleLR(0.1, 3)},
    "list": {"scheduler": lr_scheduler.LambdaLR(lambda epoch: [1, 0.5, 0.2, 0.1][epoch])},
    "root": {"lr": lambda count: 0.1 * (1 - count / 3.5) ** 0.9},
}


@pytest.mark.parametrize("name", ENDING)
def test_steps_past_the_end_change_nothing_and_are_reported(name):
    opt, params = optim.AdamW(**ENDING[name]), {"w": jnp.array([1.0, -2.0])}
    step, runs = jax.jit(lambda params, state: opt.step(params, params, state)), []
    run = params, opt.init(params)
    for _ in range(6):
        runs.append(run := step(*run))
    assert runs[3][1].steps.tolist() == [4]
    chex.assert_trees_all_equal(run, (runs[3][0], runs[3][1]._replace(count=6)))
    with refusal("AdamW.step", "count of"):
        opt.step(params, params, run[1])
    with jaxnative.checks():
        error, _ = checkify.checkify(step)(*run)
    assert "count of" in error.get()


def test_a_plateaus_rates_are_stepped_at_and_the_scheduler_still_moves_the_momentum():
    opt = optim.SGD(scheduler=lr_scheduler.CyclicLR(0.2, 0.6, 2, max_momentum=1, base_momentum=0))
    plateau = lr_scheduler.ReduceLROnPlateau(factor=0.5, patience=0).step(1).step(2)

    @jax.jit
    def step(params, state):
        return opt.step(params, jnp.ones(()), state, lr=plateau.get_last_lr(opt.get_last_lr(state)))

    params, state = step(*step(jnp.zeros(()), opt.init(jnp.zeros(()))))
    assert params == pytest.approx(-0.1 - 0.2 * 1.5)
    with refusal("SGD.step", "one rate, which the scheduler .* pass a list"):
        opt.step(params, params, state, lr=opt.get_last_lr(state)[0])


@pytest.mark.parametrize("name", sorted(set(lr_scheduler.__all__) - {"LRScheduler"}))
def test_the_arguments_and_defaults_are_pytorchs(name):
    def parameters(module, without):
        listed = inspect.signature(getattr(module, name)).parameters.values()
        return [(p.name, p.default) for p in listed if p.name not in without]

    assert parameters(lr_scheduler, ["every", "max_epochs"]) == parameters(
        torch.optim.lr_scheduler, ["optimizer"]
    )


def test_no_scheduler_is_missing_and_each_is_a_value():
    assert set(lr_scheduler.__all__) == set(torch.optim.lr_scheduler.__all__)
    first, second = (RECIPES["a cycle in a sequence"](lr_scheduler) for _ in range(2))
    assert len({first, second, pickle.loads(pickle.dumps(first))}) == 1


REFUSED_IN_BOTH = {
    "factor must be at least 0 and at most 1, got 1.5": lambda S: S.ConstantLR(1.5),
    "start_factor must be above 0": lambda S: S.LinearLR(0),
    "end_factor must be": lambda S: S.LinearLR(end_factor=-1),
    "step_size must be a whole number of at least 1, got 0": lambda S: S.StepLR(0),
    "T_max must be above 0": lambda S: S.CosineAnnealingLR(0),
    "T_0 must be a whole": lambda S: S.CosineAnnealingWarmRestarts(2.5),
    "T_mult must be a whole": lambda S: S.CosineAnnealingWarmRestarts(2, 0),
    "eta_min must be a number, got '0'": lambda S: S.CosineAnnealingWarmRestarts(2, 1, "0"),
    "lr_lambda must be a function": lambda S: S.MultiplicativeLR(0.9),
    "lr_lambda has 1 values, but there are 2 groups": lambda S: S.LambdaLR([abs]),
    "max_lr has 3 values": lambda S: S.CyclicLR(0.1, [1, 2, 3]),
    "mode must be one of .* got 'sine'": lambda S: S.CyclicLR(0.1, 1, mode="sine"),
    "pass total_steps, or both": lambda S: S.OneCycleLR(0.1, epochs=3),
    "total_steps must be": lambda S: S.OneCycleLR(0.1, 0),
    "pct_start must be": lambda S: S.OneCycleLR(0.1, 9, pct_start=1.5),
    "anneal_strategy must be": lambda S: S.OneCycleLR(0.1, 9, anneal_strategy="cosine"),
    "at least one scheduler": lambda S: S.ChainedScheduler([]),
    "one item fewer": lambda S: S.SequentialLR([S.ConstantLR()], [3]),
    "other than ReduceLROnPlateau": lambda S: S.SequentialLR([S.ReduceLROnPlateau()], []),
    "factor must be at least 0 and below 1": lambda S: S.ReduceLROnPlateau(factor=1),
    "mode must be one of .* 'best'": lambda S: S.ReduceLROnPlateau("best"),
    "threshold_mode must be": lambda S: S.ReduceLROnPlateau(threshold_mode="relative"),
}
REFUSED_HERE = {
    "leave out the optimizer": lambda S: S.StepLR(two_groups(), 3),
    "every must be": lambda S: S.StepLR(3, every=0),
    "gamma must be finite": lambda S: S.ExponentialLR(math.nan),
    r"milestones\[1\] must be a whole": lambda S: S.MultiStepLR([5, 7.5]),
    "must not decrease": lambda S: S.SequentialLR([S.ConstantLR()] * 3, [5, 3]),
    "max_epochs must be .* at most 16777216": lambda S: S.LambdaLR(abs, max_epochs=10**9),
    "must depend on the epoch alone": lambda S: S.LambdaLR(lambda epoch: random.random()),
    "must return a number, got None": lambda S: S.LambdaLR(lambda epoch: None),
}


@pytest.mark.parametrize("message", REFUSED_IN_BOTH | REFUSED_HERE)
def test_bad_options_are_refused(message):
    recipe = (REFUSED_IN_BOTH | REFUSED_HERE)[message]
    with pytest.raises((ValueError, TypeError), match=rf"^\w+: .*{message}"):
        at(recipe(lr_scheduler), jnp.int32(0))
    if message in REFUSED_IN_BOTH:
        with pytest.raises((ValueError, TypeError, ZeroDivisionError)):
            pytorchs(recipe, 2)


METRICS = [*(np.random.default_rng(0).normal(size=60).cumsum() / 8).tolist(), math.nan, math.inf]


@pytest.mark.parametrize(
    "options",
    [
        {"patience": 2},
        {"mode": "max", "patience": 0, "cooldown": 3, "min_lr": [0.002, 0.01], "threshold": 0.2},
        {"factor": 0.5, "patience": 1, "threshold": 0.1, "threshold_mode": "abs", "eps": 1e-3},
    ],
    ids=str,
)
def test_a_plateau_is_met_as_in_pytorch(options):
    theirs = Make(two_groups()).ReduceLROnPlateau(**options)
    plateau = lr_scheduler.ReduceLROnPlateau(**options)
    step = jax.jit(lambda plateau, metric: plateau.step(metric), donate_argnums=0)
    for metric in METRICS:
        theirs.step(metric)
        plateau = step(plateau, metric)
        np.testing.assert_allclose(plateau.get_last_lr(RATES), theirs.get_last_lr(), rtol=1e-5)
        for name in ("best", "num_bad_epochs", "cooldown_counter", "last_epoch"):
            assert getattr(plateau, name) == pytest.approx(getattr(theirs, name))
    assert theirs.get_last_lr()[0] < RATES[0] / 10
