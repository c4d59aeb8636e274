"""Every optimizer, with options that turn all its slots on, and options drawn at random."""

import pytest

from jaxnative import optim

FULL = {
    "SGD": {"momentum": 0.9, "dampening": 0.2, "weight_decay": 0.1},
    "RMSprop": {"momentum": 0.5, "centered": True, "weight_decay": 0.1},
    "Adagrad": {"lr_decay": 0.1, "initial_accumulator_value": 0.5, "weight_decay": 0.1},
    "Adadelta": {"weight_decay": 0.1},
    "Adam": {"amsgrad": True, "weight_decay": 0.1},
    "AdamW": {},
    "Adamax": {"weight_decay": 0.1},
    "NAdam": {"weight_decay": 0.1},
    "RAdam": {"weight_decay": 0.1},
    "ASGD": {"t0": 2.0, "weight_decay": 0.1},
    "Rprop": {},
    "Adafactor": {"weight_decay": 0.1},
    "Muon": {},
}
ELEMENTWISE = [name for name in FULL if name not in ("Adafactor", "Muon")]
each_rule = pytest.mark.parametrize("rule", FULL)


def full(rule, **options):
    return getattr(optim, rule)(**FULL[rule] | options)


def draw_options(rule, random):
    """Hyperparameters for one group. ``random`` is a ``random.Random``."""

    def maybe(value):
        return random.choice([0.0, value, value])

    def flag():
        return random.random() < 0.5

    def beta():
        return random.choice([0.0, random.uniform(0.2, 0.9), 1 - 10 ** random.uniform(-4, -1)])

    eps, momentum = 10 ** random.uniform(-10, -2), maybe(random.uniform(0.1, 0.95))
    adam = {"betas": (beta(), beta()), "eps": eps}
    nesterov = momentum > 0 and flag()
    own = {
        "SGD": {
            "momentum": momentum,
            "nesterov": nesterov,
            "dampening": 0.0 if nesterov else maybe(random.random()),
        },
        "RMSprop": {
            "alpha": random.uniform(0.8, 0.99),
            "eps": eps,
            "momentum": momentum,
            "centered": flag(),
        },
        "Adagrad": {"lr_decay": maybe(random.random()), "eps": eps},
        "Adadelta": {"lr": random.uniform(0.1, 1), "rho": beta(), "eps": min(eps, 1e-5)},
        "Adam": adam | {"amsgrad": flag(), "decoupled_weight_decay": flag()},
        "AdamW": adam | {"amsgrad": flag()},
        "Adamax": adam,
        "NAdam": adam | {"momentum_decay": maybe(0.1), "decoupled_weight_decay": flag()},
        "RAdam": adam | {"decoupled_weight_decay": flag()},
        "ASGD": {"lambd": maybe(0.5), "alpha": random.random(), "t0": random.choice([0, 30, 1e6])},
        "Rprop": {
            "etas": (random.uniform(0.1, 0.9), random.uniform(1.05, 1.5)),
            "step_sizes": (10 ** random.uniform(-7, -4), 10 ** random.uniform(-3, -1)),
        },
        "Adafactor": {
            "lr": 10 ** random.uniform(-3, -0.8),
            "beta2_decay": -maybe(random.random()),
            "eps": (random.choice([None, eps, 0.7]), random.choice([0.0, 1e-3, 0.8])),
            "d": random.choice([1.0, 1.1]),
        },
        "Muon": {
            "momentum": momentum,
            "nesterov": flag(),
            "ns_coefficients": random.choice([(3.4445, -4.775, 2.0315), (2.0, -1.5, 0.5)]),
            "eps": random.choice([1e-7, 30.0]),
            "ns_steps": random.choice([0, 3, 5]),
            "adjust_lr_fn": random.choice(["original", "match_rms_adamw"]),
        },
    }[rule]
    if "betas" in own:  # With a longer first moment than second, a step has no bound.
        own["betas"] = tuple(sorted(own["betas"]))
    shared = {"lr": 10 ** random.uniform(-4, -2.5), "weight_decay": maybe(random.uniform(0, 0.3))}
    shared |= {} if rule == "Muon" else {"maximize": flag()}
    if rule == "Rprop":
        del shared["weight_decay"]
    return shared | own
