"""The speed sweep's table."""

from benchmarks.sweep.table import CASES, untimed


def test_every_case_names_an_op():
    assert all(callable(case.function) for case in CASES)


def test_no_two_cases_share_a_name():
    assert len({case.name for case in CASES}) == len(CASES)


def test_every_op_has_a_case():
    assert untimed() == []
