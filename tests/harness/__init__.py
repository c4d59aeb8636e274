"""Runs a table of ops against PyTorch. A new op is one function and one ``Row``.

TestPointwise = suite(Row("sub", lambda make: [Call(make(3), make(2, 3), alpha=2)]))
"""

from tests.harness.compare import assert_matches, assert_refused
from tests.harness.programs import count_compiles
from tests.harness.samples import (
    ALL_DTYPES,
    COMPLEX,
    FLOATS,
    HALVES,
    INTEGERS,
    Call,
    Maker,
    jax_dtype,
    x64_for,
)
from tests.harness.table import Row, check_call, check_gradient, suite

__all__ = [
    "ALL_DTYPES",
    "COMPLEX",
    "FLOATS",
    "HALVES",
    "INTEGERS",
    "Call",
    "Maker",
    "Row",
    "assert_matches",
    "assert_refused",
    "check_call",
    "check_gradient",
    "count_compiles",
    "jax_dtype",
    "suite",
    "x64_for",
]
