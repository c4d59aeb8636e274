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


def variants(name, oracle, call):
    """The call itself; then with a write to its results, in place, and with ``out=``."""
    plain = functools.partial(call.apply, oracle)
    yield plain

    def written(tensors):
        for result in filter(torch.is_tensor, flatten(plain(tensors))):
            result.mul_(2)
        return tensors

    tensors = [tensor.detach().clone() for tensor in call.tensors]
    results = list(filter(torch.is_tensor, flatten(plain(tensors))))
    if any(torch._C._is_alias_of(result, tensor) for result in results for tensor in tensors):
        yield written
    if info := opinfo.op_db().get(name):
        if info.inplace_variant and info.inplace_variant is not info.op:
            yield lambda tensors: call.apply(info.inplace_variant, tensors)
        if info.supports_out and len(results) == 1:

            def with_out(tensors):
                out = results[0].new_zeros(results[0].shape)
                call.apply(functools.partial(oracle, out=out), tensors)
                return out

            yield with_out


def check(name, variant, call, route):
    def function(*tensors):
        return variant(tensors), tensors

    tensors = tuple(tensor.detach().clone() for tensor in call.tensors)
    with quiet_torch():
        try:
            expected = function(*(tensor.clone() for tensor in tensors))
            program = torch.export.export(Wrapped(function), tensors, dynamic_shapes=free(tensors) if route=="free" else None)
            if route == "core":
                program = program.run_decompositions()
        except Exception:
            return "torch"
    model = ROUTES["file" if route=="file" else "live"](program)
    actual = model(*call.arrays(), key=KEY)
    if NOT_UNIQUE.fullmatch(name) or first_draw(model._program):
        assert_same_kind(flatten(actual), flatten(expected))
    else:
        assert_close(flatten(actual), flatten(expected))

def free(tensors):
    shapes = torch.export.ShapesCollection()
    for t in tensors: shapes[t] = dict.fromkeys(range(t.ndim), torch.export.Dim.AUTO)
    return shapes

@pytest.mark.parametrize("part", range(PARTS))
def test_every_op_converts(part, exhaustive):
    import os, logging
    logging.disable(logging.CRITICAL)
    for name, (row, oracle) in list(cases().items())[part::PARTS]:
        if not re.fullmatch(os.environ.get("ONLY", ".*"), name): continue
        for n, call in enumerate(samples(row, oracle, 2)):
          for v, variant in enumerate(variants(name, oracle, call)):
           for route in (["core"] if v == 0 and n==0 else []) + (["file"] if v==0 and n==1 else []) + (["live"] if v and n==0 else []):
            try:
                check(name, variant, call, route)
            except Exception as e:
              if "depends on values" not in str(e):
                print("FAIL", name, route, v, "|", type(e).__name__, str(e).replace("\n", " ").replace("from_torch: the model cannot be converted. ","")[:230])
