"""Gives the costlier tests a few unlike rules in ``make test``, and all in ``make test-all``."""

from tests.optim.family import ELEMENTWISE, FULL

_RULES = {
    "some_rule": (["SGD", "NAdam", "Adafactor", "Muon"], list(FULL)),
    "some_elementwise_rule": (["SGD", "Adam", "ASGD", "Rprop"], ELEMENTWISE),
}


def pytest_generate_tests(metafunc):
    for name in _RULES.keys() & metafunc.fixturenames:
        metafunc.parametrize(name, _RULES[name][metafunc.config.getoption("--exhaustive")])
