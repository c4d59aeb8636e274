"""A sample of every op, exported by PyTorch and run through the converter."""

import functools
import io
import re

import jax
import pytest
import torch
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols

from jaxnative._aten.table import overloads
from jaxnative.export._rules.rule import is_operator
from jaxnative.export._running import first_draw
from tests.export.conversion import ROUTES, Wrapped, quiet_torch
from tests.export.torch_failures import WRONG_SHAPES, is_listed
from tests.harness import KEY, assert_matches, assert_same_kind, opinfo
from tests.harness.compare import flatten
from tests.harness.refusals import refuses
from tests.harness.table import all_rows

PARTS, SAMPLES = 8, 6
# Results that are uninitialised, or free in their signs or their order.
NOT_UNIQUE = re.compile(r"(new_)?empty.*|resize.*|linalg.(svd|eig|eigh|eigvals)|.*_lowrank")
# The size of their results depends on values, and has no bound.
UNBOUNDED = {"bincount"}
# torch.export fails on every sample of these, since their Python code or their shapes read values.
NOT_EXPORTABLE = set(
    """allclose corrcoef cov equal linalg.lstsq linalg.lstsq.grad_oriented nn.functional.ctc_loss
    nn.functional.gaussian_nll_loss nn.init.trunc_normal_""".split()
)
# PyTorch's trigamma loses digits near its poles, where a sample lies.
TOLERANCES = {"polygamma": (2e-5, 1e-5)}
# In place, these change a tensor's shape, which a model may not do to its input.
RESHAPE_IN_PLACE = set(
    """nn.functional.dropout3d resize_ resize_as_ squeeze squeeze.multiple t transpose
    unsqueeze""".split()
)
# Their samples have window positions outside [0, 1], which the op refuses.
REFUSED = {"nn.functional.fractional_max_pool2d": "random_samples must be in"}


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


def samples(row, oracle):
    """A few, from those that are neither empty nor large and have most arguments, to the rest."""

    def rank(call):
        sizes = [tensor.numel() for tensor in call.tensors]
        is_plain = all(0 < size <= 4096 for size in sizes) and max(sizes, default=2) > 1
        return is_plain, len(jax.tree.leaves((call.args, call.kwargs)))

    calls = [call for call in row.calls(row.main_dtype) if not refuses(oracle, call)]
    calls.sort(key=rank, reverse=True)
    return calls[:: max(len(calls) // SAMPLES, 1)]


def variants(name, oracle, call):
    """The call with a write to its results, in place, and with ``out=``."""
    plain = functools.partial(call.apply, oracle)

    def written(tensors):
        for result in filter(torch.is_tensor, flatten(plain(tensors))):
            result.mul_(2)
        return tensors

    tensors = [tensor.detach().clone() for tensor in call.tensors]
    results = list(filter(torch.is_tensor, flatten(plain(tensors))))
    is_view = any(torch._C._is_alias_of(result, tensor) for result in results for tensor in tensors)
    # The samples of these two overlap, so a write has no defined result.
    if is_view and name not in ("as_strided", "unfold"):
        yield written
    if info := opinfo.op_db().get(name):
        if info.inplace_variant and info.inplace_variant is not info.op:
            prepare = torch.clone if name in RESHAPE_IN_PLACE else lambda tensor: tensor
            yield lambda tensors: call.apply(info.inplace_variant, list(map(prepare, tensors)))
        if info.supports_out and len(results) == 1:

            def with_out(tensors):
                out = results[0].new_zeros(results[0].shape)
                call.apply(functools.partial(oracle, out=out), tensors)
                return out

            yield with_out


def free_sizes(tensors):
    shapes = torch.export.ShapesCollection()
    for tensor in tensors:
        shapes[tensor] = dict.fromkeys(range(tensor.ndim), torch.export.Dim.AUTO)
    return shapes


def records_its_own_shapes(program, expected):
    """For a few options, the shapes that PyTorch infers are not those that its kernels give."""
    recorded = [
        getattr(node, "meta", {}).get("val") for node in program.graph.output_node().args[0]
    ]
    pairs = zip(reversed(recorded), reversed(flatten(expected)), strict=False)
    shapes = [(a.shape, b.shape) for a, b in pairs if torch.is_tensor(a)]
    return all(len(a) == len(b) if has_free_unbacked_symbols(a) else a == b for a, b in shapes)


def exported(function, tensors, route):
    shapes = free_sizes(tensors) if route == "file" else None
    program = torch.export.export(Wrapped(function), tensors, dynamic_shapes=shapes)
    if route == "file":
        torch.export.save(program, io.BytesIO())
    return program.run_decompositions() if route == "core" else program


def converts(name, row, variant, call, route):
    """False if PyTorch fails in a way that is listed. Otherwise it must give PyTorch's results."""

    def function(*tensors):
        return flatten(variant(tensors)), tensors

    tensors = tuple(tensor.detach().clone() for tensor in call.tensors)
    try:
        with quiet_torch():
            expected = function(*(tensor.clone() for tensor in tensors))
            program = exported(function, tensors, route)
    except Exception as error:
        if not is_listed(name, error):
            raise
        return False
    convert = ROUTES["file" if route == "file" else "live"]
    if name in UNBOUNDED and not call.kwargs.get("minlength"):
        with pytest.raises(ValueError, match="has no evident bound"):
            convert(program)
        return True
    if not records_its_own_shapes(program, expected):
        assert name in WRONG_SHAPES
        return False
    model = convert(program)
    if name in REFUSED:
        with pytest.raises(ValueError, match=REFUSED[name]):
            model(*call.arrays())
        return True
    actual, expected = flatten(model(*call.arrays(), key=KEY)), flatten(expected)
    if NOT_UNIQUE.fullmatch(name) or first_draw(model._program):
        assert_same_kind(actual, expected)
    else:
        tolerance = TOLERANCES.get(name.removeprefix("special.").partition(".")[0])
        tolerance = tolerance or row.tolerance.get(row.main_dtype)
        assert_matches(actual, expected, tolerance=tolerance, signed_zeros=False)
    return True


def check(name, row, oracle, exhaustive):
    calls = samples(row, oracle)

    def first_converted(route):
        for call in calls:
            if converts(name, row, functools.partial(call.apply, oracle), call, route):
                return call

    call = first_converted("live")
    assert (call is None) == (name in NOT_EXPORTABLE)
    if exhaustive and call:
        first_converted("file")
        first_converted("core")
        for variant in variants(name, oracle, call):
            converts(name, row, variant, call, "live")


@pytest.mark.parametrize("part", range(PARTS))
def test_every_op_converts(part, exhaustive, subtests):
    for name, (row, oracle) in list(cases().items())[part::PARTS]:
        with subtests.test(name):
            check(name, row, oracle, exhaustive)


def test_every_overload_in_the_table_resolves():
    named = [name for name, overload in overloads().items() if overload.schema]
    assert len(named) > 1500
    assert [name for name in named if not is_operator(f"aten.{name}")] == []
