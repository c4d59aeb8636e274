"""The checks that every row of an op table goes through, and which samples CI gives each."""

import contextlib
import dataclasses
import importlib
import random
from pathlib import Path

import jax
import pytest
import torch

from tests.harness import compiler, opinfo
from tests.harness.gradients import add_forward_mode, add_gradient
from tests.harness.programs import Program
from tests.harness.refusals import refuses
from tests.harness.samples import ALL_DTYPES, COMPLEX, FLOATS, x64_for
from tests.harness.transforms import add_export, add_forms, add_vmap
from tests.harness.values import add_value, check_abstractly, check_eagerly, in_programs

_OTHER_GRADIENT_DTYPES = (torch.bfloat16, torch.complex64)
_DTYPES_SAMPLED_TWICE = (torch.bfloat16, torch.complex64, torch.int32)
_OPINFO_DTYPES = (torch.float32, torch.int64, torch.bool, torch.bfloat16, torch.complex64)
# CI takes one of each pair for a row. Each shares its code with a dtype that CI always takes.
_ALIKE_DTYPES = ((torch.int8, torch.int16), (torch.float64, torch.complex128))
_MOST_GRADIENTS = 4

_ROWS = []


def all_rows():
    """The rows of every test module."""
    tests = Path(__file__).parents[1]
    for path in sorted(tests.rglob("test_*.py")):
        if "= suite(" in path.read_text("utf-8"):
            importlib.import_module(".".join(path.relative_to(tests.parent).with_suffix("").parts))
    return _ROWS


def _sampled(row, dtype, exhaustive):
    """Every call in the main dtype. In the others CI takes the second, and in some one more."""
    calls = row.calls(dtype)
    if exhaustive or dtype == row.main_dtype or len(calls) <= 2:
        return calls
    second = calls.pop(1)
    if dtype not in _DTYPES_SAMPLED_TWICE:
        return [second]
    return [second, calls[ALL_DTYPES.index(dtype) % len(calls)]]


def _dtypes(row, exhaustive):
    chance = random.Random(row.name)
    alike = (pair for pair in _ALIKE_DTYPES if set(pair) <= set(row.dtypes) - {row.main_dtype})
    left_out = [] if exhaustive else [chance.choice(pair) for pair in alike]
    return [dtype for dtype in row.dtypes if dtype not in left_out]


def check_values(row, exhaustive):
    """The row's own samples."""
    dtypes = _dtypes(row, exhaustive)
    pairs = [(call, dtype) for dtype in dtypes for call in _sampled(row, dtype, exhaustive)]
    in_programs([(add_value, row, *pair) for pair in pairs])
    for call, dtype in pairs if exhaustive else ():
        with x64_for(dtype):
            check_eagerly(row, call, dtype)


def check_gradients(row, exhaustive):
    """The gradients at the row's own samples. CI takes the first two, and a seeded few more."""
    wanted = FLOATS + COMPLEX if exhaustive else (row.main_dtype, *_OTHER_GRADIENT_DTYPES)
    jobs = []
    for dtype in (dtype for dtype in row.dtypes if dtype in wanted):
        calls = [call for call in row.accepted(dtype) if call.varied()]
        if not exhaustive:
            rest = random.Random(row.name).sample(calls[2:], len(calls[2:]))
            calls = [*calls[:2], *rest][: _MOST_GRADIENTS if dtype == row.main_dtype else 1]
        jobs += [(add_gradient, row, call, dtype) for call in calls]
    in_programs(jobs)


def check_transforms(row, exhaustive=True):
    """The leading call eagerly, as users' compiler has it; then under each transform and x64.

    For a seeded three rows in four, CI does not optimise the first, only traces the last, and
    exports for the CPU alone. ``make test-newest`` lowers every op for the other platforms.
    """
    row, call = opinfo.leading_call(row)
    dtype, thorough = row.main_dtype, exhaustive or random.Random(row.name).random() < 0.25
    with x64_for(dtype), compiler.optimised() if thorough else contextlib.nullcontext():
        check_eagerly(row, call, dtype)
    if not thorough:
        row = dataclasses.replace(row, platforms=("cpu",))
    checks = [add_vmap, add_export, add_forms]
    checks += [add_forward_mode] * bool(row.differentiable and call.varied())
    in_programs([(add, row, call, dtype) for add in checks])
    with jax.enable_x64(True), Program() as program:
        pairs = [(call, dtype)]
        if torch.int32 in row.dtypes and (integral := next(row.accepted(torch.int32), None)):
            pairs.append((integral, torch.int32))
        for call, dtype in pairs:
            if thorough:
                add_value(program, row, call, dtype)
            else:
                check_abstractly(row, call)


def check_entry(row, info, exhaustive):
    """Replays an OpInfo entry. CI takes a seeded few, and more if the row has no samples."""
    thorough, row = not row.samples, opinfo.as_row(row, info)
    chance, jobs = random.Random(info.full_name), []

    def some(calls, count):
        return calls if exhaustive or len(calls) <= count else chance.sample(calls, count)

    others = [dtype for dtype in row.dtypes if dtype in _OPINFO_DTYPES and dtype != row.main_dtype]
    compiled = [row.main_dtype, *some(others, 2 if thorough else 1)]
    for dtype in compiled:
        is_main = dtype == row.main_dtype
        calls = some(row.calls(dtype), 4 if thorough and is_main else 1)
        jobs += [(add_value, row, call, dtype) for call in calls]
        if opinfo.has_gradient(row, info, dtype) and (exhaustive or (thorough and is_main)):
            calls = [call for call in calls if call.varied() and not refuses(row.oracle, call)]
            if not is_main:
                calls = chance.sample(calls, min(len(calls), 3))
            jobs += [(add_gradient, row, call, dtype) for call in some(calls, 2)]
    in_programs(jobs)
    if thorough:
        for dtype in some([dtype for dtype in row.dtypes if dtype not in compiled], 4):
            with x64_for(dtype):
                for call in chance.sample(row.calls(dtype), min(len(row.calls(dtype)), 1)):
                    check_abstractly(row, call)
    opinfo.check_errors(row, info)


def suite(*rows):
    """A test class that runs every check on every row. Its name must start with Test."""
    _ROWS.extend(rows)

    class Suite:
        @pytest.mark.parametrize("row", rows, ids=lambda row: row.name)
        def test_values_and_gradients(self, row, exhaustive):
            if row.samples:
                check_values(row, exhaustive)
            if row.samples and row.differentiable:
                check_gradients(row, exhaustive)
            entries = opinfo.entries_of(row)
            assert row.samples or entries, f"{row.name} has neither samples nor an OpInfo entry"
            for info in entries:
                check_entry(row, info, exhaustive)

        @pytest.mark.parametrize("row", rows, ids=lambda row: row.name)
        def test_transforms(self, row, exhaustive):
            check_transforms(row, exhaustive)

    return Suite
