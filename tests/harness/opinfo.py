"""Turns the entries of PyTorch's own OpInfo table into rows, and replays their error inputs."""

import dataclasses
import functools
import random
import warnings

import jax
import torch

from jaxnative import ops
from tests.harness.refusals import refuses
from tests.harness.rows import OpInfo
from tests.harness.samples import ALL_DTYPES, Call
from tests.harness.values import check_refused

# Nothing is written in place, so an out cannot overlap itself or an input.
_OVERLAPS = ("unsupported operation", "single memory location")
_ONE_OF_EACH_KIND = (torch.bool, torch.int64, torch.float32, torch.complex64)


@functools.cache
def op_db():
    """By full name. Importing the table takes seconds, so no test module does it on loading."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from torch.testing._internal.common_methods_invocations import op_db
    return {info.full_name: info for info in op_db}


def _as_call(sample):
    return Call(sample.input, *sample.args, **sample.kwargs)


def _choice(row):
    return OpInfo(row.opinfo) if isinstance(row.opinfo, str) else row.opinfo


def entries_of(row):
    """The OpInfo entries that a row replays."""
    if chosen := _choice(row).entries:
        return [op_db()[entry] for entry in chosen]
    return [info for info in op_db().values() if info.name == row.name]


def has_gradient(row, info, dtype):
    wanted = row.differentiable and info.supports_autograd
    return wanted and dtype in info.supported_backward_dtypes("cpu")


def as_row(row, info):
    """``row`` with the entry's samples, dtypes and oracle."""

    @functools.cache
    def calls(dtype):
        torch.manual_seed(0)
        random.seed(0)
        requires_grad = has_gradient(replayed, info, dtype)
        # info.sample_inputs() takes a hundred times as long, to inspect the stack.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return list(map(_as_call, info.sample_inputs_func(info, "cpu", dtype, requires_grad)))

    fields = {
        "samples": lambda make: calls(make.dtype),
        "reference": info.op if row.samples or not row.reference else row.reference,
        "dtypes": tuple(dtype for dtype in ALL_DTYPES if dtype in info.supported_dtypes("cpu")),
    }
    replayed = dataclasses.replace(row, **fields | _choice(row).changes)
    return replayed


def leading_call(row):
    """The row whose first accepted call goes through the transforms, and that call."""
    if row.samples:
        return row, next(row.accepted(row.main_dtype))
    entries = entries_of(row)
    assert entries, f"{row.name} has neither samples nor an OpInfo entry"
    row = as_row(row, entries[0])

    def rank(call):
        first = call.tensors[0] if call.tensors else torch.zeros(())
        return min(first.ndim, 2) if 1 < first.numel() <= 4096 else 0

    calls = sorted(row.calls(row.main_dtype), key=rank, reverse=True)
    return row, next(call for call in calls if not refuses(row.oracle, call))


def check_errors(row, info):
    """The entry's error inputs must be refused, and so must a kind of dtype that it lacks."""
    choice = _choice(row)
    inapplicable = (*_OVERLAPS, *choice.inapplicable_errors)
    errors = info.error_inputs_func(info, "cpu") if info.error_inputs_func else ()
    calls = [
        _as_call(error.sample_input)
        for error in errors
        if not any(part in str(error.error_regex) for part in inapplicable)
    ]
    for dtype in set(_ONE_OF_EACH_KIND) - {*info.supported_dtypes("cpu"), *choice.also_computes}:
        try:
            calls += [call for call in row.calls(dtype) if _holds(call, dtype)][:1]
        except (RuntimeError, TypeError, ValueError, AssertionError):
            continue  # The entry cannot even make samples of this dtype.
    # The table lists a few errors that PyTorch itself does not raise.
    for call in (call for call in calls if refuses(row.oracle, call)):
        with jax.enable_x64(True):
            check_refused(*_with_out_first(row, call))


def _holds(call, dtype):
    return any(tensor.dtype == dtype and tensor.numel() > 1 for tensor in call.tensors)


def _with_out_first(row, call):
    if "out" not in call.kwargs:
        return row.op, call
    kwargs = dict(call.kwargs)
    out = kwargs.pop("out")
    form = row.adapted(getattr(ops, f"{row.public.__name__}_out"))
    return form, Call(*(out if isinstance(out, tuple) else [out]), *call.args, **kwargs)
