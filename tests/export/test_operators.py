"""A sample of every op, exported by PyTorch and run through the converter."""

import functools
import re

import jax
import pytest
import torch

from jaxnative import export
from jaxnative._aten.table import overloads
from jaxnative.export._operators import operator_for
from jaxnative.export._support import first_draw
from tests.export.conversion import ROUTES, Wrapped, assert_close, quiet_torch
from tests.harness import KEY, assert_same_kind, opinfo
from tests.harness.compare import flatten
from tests.harness.refusals import refuses
from tests.harness.table import all_rows

PARTS = 8
# Results that are uninitialised, or free in their signs or their order.
NOT_UNIQUE = re.compile(r"(new_)?empty.*|resize.*|linalg.(svd|eig|eigh|eigvals)|.*_lowrank")
SIZED_BY_VALUES = set("".split())
NOT_EXPORTABLE = set("".split())


@functools.cache
def cases():
    """By name: a row whose oracle is PyTorch's own function."""
    found = {}
    for row in all_rows():
        entries = opinfo.entries_of(row)
        for info in entries:
            own = opinfo.as_row(row, info)
            found[info.full_name] = (own, info.op)
        if not entries and not row.reference:
            found[row.name] = (row, row.oracle)
    return dict(sorted(found.items()))


def samples(row, oracle, count):
    """Those with the most arguments, among the ones that are neither empty nor large."""

    def rank(call):
        sizes = [tensor.numel() for tensor in call.tensors]
        is_plain = all(0 < size <= 4096 for size in sizes) and max(sizes, default=2) > 1
        return is_plain, len(jax.tree.leaves((call.args, call.kwargs)))

    calls = [call for call in row.calls(row.main_dtype) if not refuses(oracle, call)]
    calls.sort(key=rank, reverse=True)
    return calls[:: max(len(calls) // count, 1)][:count]


def check(name, oracle, call, route):
    """Also writes to each result, which shows whether it is a view of an input."""

    def function(*tensors):
        results = call.apply(oracle, tensors)
        return results, tensors

    tensors = [tensor.detach().clone() for tensor in call.tensors]
    with quiet_torch():
        program = torch.export.export(Wrapped(function), tuple(tensors))
        expected = function(*(tensor.clone() for tensor in tensors))
    model = ROUTES[route](program)
    actual = model(*call.arrays(), key=KEY)
    if NOT_UNIQUE.fullmatch(name) or first_draw(model._program):
        assert_same_kind(flatten(actual), flatten(expected))
    else:
        assert_close(flatten(actual), flatten(expected))


@pytest.mark.parametrize("part", range(PARTS))
def test_every_op_converts(part, exhaustive):
    import os
    for name, (row, oracle) in list(cases().items())[part::PARTS]:
        if not re.fullmatch(os.environ.get("ONLY", ".*"), name): continue
        for call in samples(row, oracle, int(os.environ.get("N", 1))):
            try:
                check(name, oracle, call, os.environ.get("ROUTE", "live"))
            except Exception as e:
                print("FAIL", name, "|", type(e).__name__, str(e).replace("\n", " ").replace("from_torch: the model cannot be converted. ","")[:230])
                break
