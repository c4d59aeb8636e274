"""Checks an op's results and refusals."""

import functools

import jax
import torch

from tests.harness.compare import assert_matches, assert_same_kind
from tests.harness.programs import Program
from tests.harness.refusals import REFUSED, answer, quietly, refusal
from tests.harness.rows import Row
from tests.harness.samples import is_inexact, needs_x64

_CALLS_PER_PROGRAM = 48


def doubled(tensors):
    return [
        t.detach().to(torch.promote_types(t.dtype, torch.float64)) if is_inexact(t) else t.clone()
        for t in tensors
    ]


def verifier(row, call, dtype, expected, how):
    """A function that holds a result to PyTorch's."""
    return functools.partial(
        row.assert_right,
        expected=expected,
        call=call,
        dtype=dtype,
        exact=functools.cache(lambda: quietly(row.oracle, call, doubled(call.tensors))),
        note=f"{row.name}, {how}: {call}",
    )


def check_refused(op, call):
    """Needs no compilation unless the refusal is of a value."""
    with refusal(op.__name__):
        print(f"PyTorch refuses {call}, but the op gave", call.apply_jax(op, call.arrays()))


def check_eagerly(row, call, dtype):
    """Also checks that no input changed, and that ``jax.disable_jit`` makes no difference."""
    expected, arrays = answer(row.oracle, call), call.arrays()
    if expected is REFUSED:
        return check_refused(row.op, call)
    verifier(row, call, dtype, expected, "eagerly")(call.apply_jax(row.op, arrays))
    with jax.disable_jit():
        verifier(row, call, dtype, expected, "without jit")(call.apply_jax(row.op, arrays))
    assert_matches(arrays, call.tensors, tolerance=(0, 0))


def check_abstractly(row, call):
    """Checks dtypes and shapes, or the refusal, without compiling."""
    expected = answer(row.oracle, call)
    if expected is REFUSED:
        return check_refused(row.op, call)
    actual = jax.eval_shape(row.traceable(call, expected), call.arrays())
    assert_same_kind(actual, expected, note=f"{row.name}: {call}")


def add_value(program, row, call, dtype):
    expected = answer(row.oracle, call)
    if expected is REFUSED:
        return check_refused(row.op, call)
    verify = verifier(row, call, dtype, expected, "under jit")
    program.add(row.traceable(call, expected), call.arrays(), verify, f"{row.name}: {call}")


def in_programs(jobs):
    """Runs jobs ``(add, row, call, dtype)``, with x64 on for the dtypes that need it."""
    for x64 in (False, True):
        own = [job for job in jobs if needs_x64(job[-1]) == x64]
        for start in range(0, len(own), _CALLS_PER_PROGRAM):
            with jax.enable_x64(x64), Program() as program:
                for add, *arguments in own[start : start + _CALLS_PER_PROGRAM]:
                    add(program, *arguments)


def loose_row(op, oracle, tolerance, **options):
    """A row for a check outside the tables. Its dtype is None."""
    name = getattr(op, "__name__", "the op")
    return Row(name, reference=oracle, tolerance={None: tolerance}, function=op, **options)


def check_call(op, oracle, call, *, tolerance=None, transform=None, **options):
    """Checks one call's result or refusal against the oracle, and that no input changed."""
    expected, arrays = answer(oracle, call), call.arrays()
    run = functools.partial(call.apply_jax, op)
    run = transform(run) if transform else run
    if expected is REFUSED:
        with refusal(op.__name__):
            print(f"PyTorch refuses {call}, but the op gave", run(arrays))
        return
    row = loose_row(op, oracle, tolerance, **options)
    verifier(row, call, None, expected, "in one call")(run(arrays))
    assert_matches(arrays, call.tensors, tolerance=(0, 0))
