"""Calls every binding, eagerly and under jit, and compares it with PyTorch."""

import collections
import inspect

import jax
import numpy as np
import pytest
import torch
from scipy.stats import ks_2samp

import jaxnative
from jaxnative import bindings, interop
from tests.bindings.oracles import expected_names, expected_result
from tests.bindings.samples import DRAWS, arguments_for
from tests.bindings.signatures import SIGNATURES
from tests.harness import assert_matches, assert_refused, jax_dtype
from tests.harness.compare import TOLERANCES, flatten

KEY = np.array([0, 7], np.uint32)
NAMES = ("row", "column")
TRACED = ("Tensor", "TensorList", "Scalar", "ScalarList", "float", "Generator")
# An out parameter gets a dtype that the result would not have without it.
OUT_DTYPES = {
    torch.bool: torch.uint8,
    torch.int32: torch.int64,
    torch.int64: torch.int32,
    torch.float32: torch.float64,
    torch.float64: torch.float32,
    torch.complex64: torch.complex128,
}
# These have neither lengths nor offsets, so PyTorch refuses every call.
ALWAYS_REFUSED = ("segment_reduce_out_tts", "_segment_reduce_backward_out_tttts")

OPERATORS = collections.defaultdict(list)
for signature in SIGNATURES:
    OPERATORS[signature.operator].append(signature)


def to_jax(value):
    if isinstance(value, bindings.TensorOptions):
        return bindings.TensorOptions(**{name: to_jax(x) for name, x in vars(value).items()})
    if isinstance(value, torch.dtype):
        return jax_dtype(value)
    if isinstance(value, torch.layout | torch.memory_format):
        return str(value).removeprefix("torch.")
    return interop.from_torch(value)


def is_dense(tensor):
    return tensor.layout == torch.strided and not tensor.is_nested


def out_for(result):
    """An out argument of the kind of ``result``, and ``result`` as it is written there."""
    if isinstance(result, list | tuple):
        return tuple(map(list, zip(*map(out_for, result), strict=True)))
    if result is None:
        return torch.empty(0), None
    result = result.to(OUT_DTYPES[result.dtype])
    return result.new_empty(0) if is_dense(result) else result * 0, result


class Case:
    """One call of a binding, and what it must return."""

    def __init__(self, signature, given):
        self.signature, self.given = signature, given
        self.expected = expected_result(signature, given)
        self.outs = []
        if signature.outs:
            several = isinstance(self.expected, tuple)
            results = list(self.expected) if several else [self.expected]
            for index in range(len(signature.outs)):
                out, results[index] = out_for(results[index])
                self.outs.append(out)
            self.expected = tuple(results) if several else results[0]
        self.is_random = "generator" in signature.schema or "dropout_p" in given

    def arguments(self):
        kinds = self.signature.inputs
        values = {name: to_jax(value) for name, value in self.given.items()}
        for name, kind in kinds.items():
            if kind == "Generator":
                values[name] = KEY
            elif kind.startswith("Dimname"):
                values[name] = jax.tree.map(NAMES.__getitem__, values[name])
            elif name == "self" and self.signature.is_named:
                values[name] = jaxnative.NamedTensor(values[name], NAMES)
        outs = to_jax(self.outs)
        if self.signature.is_named and len(kinds) % 2:  # Named or plain, by turns.
            outs = [jaxnative.NamedTensor(out, ["other"]) for out in outs]
        return [*outs, *values.values()]

    def keywords(self):
        return {"key": KEY} if self.is_random and "generator" not in self.given else {}

    def size(self):
        """The keyword that fixes a shape which depends on values."""
        operator = self.signature.operator
        if operator == "one_hot" and "num_classes" not in self.given:
            return {"size": self.expected.shape[-1]}
        if operator == "to_padded_tensor" and "output_size" not in self.given:
            return {"size": tuple(self.expected.shape)}
        if "unique" in operator or self.signature.name == "where_t":
            return {"size": self.expected[0].shape[self.given.get("dim") or 0]}
        if "sparse" in operator or operator == "_spdiags":
            keywords = inspect.signature(getattr(bindings, self.signature.name)).parameters
            return {"size": 8} if "fill_value" in keywords else {}
        return {}

    def check(self, result, how):
        note = f"{self.signature.name}, {how}"
        if isinstance(self.expected, tuple):
            assert isinstance(result, tuple), note
            assert len(result) == len(self.expected), note
        for actual, expected in zip(flatten(result), flatten(self.expected), strict=True):
            if self.signature.is_named and self.given.get("names", NAMES):
                assert actual.names == expected_names(self.signature, self.given, NAMES), note
                actual = actual.array
            if self.is_random:
                assert_same_distribution(actual, expected, note)
                continue
            if torch.is_tensor(expected) and not is_dense(expected):
                actual, expected = (
                    interop.from_torch(parts(in_torch(actual))),
                    parts(expected),
                )
            # A wider out parameter holds a float32 result.
            widened = self.outs or "dtype" in self.given
            tolerance = TOLERANCES[torch.float32] if widened else None
            assert_matches(actual, expected, tolerance=tolerance, note=note)


def in_torch(container):
    """Reads the arrays on the host, since ``interop.to_torch`` compiles a program to trim them."""
    values = interop.to_torch(container.values)
    if isinstance(container, jaxnative.NestedTensor):
        corners = zip(values, container.sizes.tolist(), strict=True)
        return torch.nested.nested_tensor([x[tuple(map(slice, size))] for x, size in corners])
    options = {"size": container.shape, "check_invariants": True}
    if isinstance(container, jaxnative.SparseCOO):
        indices, nnz = interop.to_torch(container.indices), int(container.nnz)
        return torch.sparse_coo_tensor(indices[:, :nnz], values[:nnz], **options)
    starts, columns = interop.to_torch([container.crow_indices, container.col_indices])
    return torch.sparse_csr_tensor(starts, columns[: starts[-1]], values[: starts[-1]], **options)


def parts(tensor):
    """The components of a nested tensor, or the layout, shape and entries of a sparse one."""
    if tensor.is_nested:
        return tensor.unbind()
    entries = tensor.to_sparse_coo().coalesce()
    return str(tensor.layout), *tensor.shape, entries.indices(), entries.values()


def assert_same_distribution(actual, expected, note):
    """Each element has been drawn for ``DRAWS`` times, along the first axis."""
    assert actual.dtype == jax.dtypes.canonicalize_dtype(jax_dtype(expected.dtype)), note
    assert actual.shape == tuple(expected.shape), note
    # Rounding makes equal the values of a discrete law that differ in their last bits.
    ours, theirs = (np.float64(x).reshape(DRAWS, -1).round(3) for x in (actual, expected.numpy()))
    assert ks_2samp(ours, theirs, method="asymp").pvalue.min() > 1e-4, note


def check_eagerly(case):
    """With JAX arrays, which a call could delete, and NumPy arrays, which it could write to."""
    binding = getattr(bindings, case.signature.name)
    on_host = jax.tree.map(
        lambda x: np.array(x) if isinstance(x, jax.Array) else x, case.arguments()
    )
    for arguments in case.arguments(), on_host:
        case.check(binding(*arguments, **case.keywords()), "eager")
        (after, structure), (before, original) = map(
            jax.tree.flatten, (arguments, case.arguments())
        )
        assert structure == original, case.signature.name
        for ours, fresh in zip(after, before, strict=True):
            np.testing.assert_array_equal(ours, fresh, case.signature.name)


def check_under_jit(cases, every):
    """One program traces all the calls, and computes one in ``every``.

    An array or number that several calls take is traced once.
    """
    traced = {}

    def trace(kind, source, value):
        if kind not in TRACED:
            return lambda _: value
        traced[id(source)], structure = jax.tree.flatten(value)
        return lambda tracers: structure.unflatten(tracers[id(source)])

    def call(case):
        kinds = [*case.signature.outs.values(), *case.signature.inputs.values()]
        readers = list(map(trace, kinds, [*case.outs, *case.given.values()], case.arguments()))
        return lambda tracers, key: getattr(bindings, case.signature.name)(
            *(read(tracers) for read in readers),
            **dict.fromkeys(case.keywords(), key),
            **case.size(),
        )

    calls = list(map(call, cases))
    program = jax.jit(lambda tracers, key: [each(tracers, key) for each in calls][::-every])
    for case, result in zip(cases[::-every], program(traced, KEY), strict=True):
        case.check(result, "jit")


def pytest_generate_tests(metafunc):
    if "x64" in metafunc.fixturenames:
        # With x64 on, more of the dtypes that the arguments ask for can be told apart.
        modes = [True, False] if metafunc.config.getoption("--exhaustive") else [True]
        metafunc.parametrize("x64", modes, ids=lambda on: "x64" if on else "x32")


@pytest.mark.parametrize("operator", OPERATORS)
def test_every_binding_matches_pytorch(operator, x64, exhaustive):
    signatures = [each for each in OPERATORS[operator] if each.name not in ALWAYS_REFUSED]
    with jax.enable_x64(x64):
        cases = [Case(signature, arguments_for(signature)) for signature in signatures]
        for case in cases:
            check_eagerly(case)
        check_under_jit(cases, every=1 if exhaustive else 4)


@pytest.mark.parametrize("name", ALWAYS_REFUSED)
def test_segments_need_lengths_or_offsets(name):
    [signature] = (each for each in SIGNATURES if each.name == name)
    given, binding = arguments_for(signature), getattr(bindings, name)
    with pytest.raises(RuntimeError, match="lengths or offsets"):
        expected_result(signature, given)
    *arrays, reduce = to_jax([torch.empty(0), *given.values()])
    for function in binding, jax.jit(binding, static_argnames="reduce"):
        assert_refused(function, *arrays, reduce, match="lengths")


def test_no_argument_is_atens_default():
    # PyTorch refuses any indices, and only returns weights to average if it needs them.
    unavoidable = ("generator", "indices", "need_weights")
    for signature in SIGNATURES:
        for name, value in arguments_for(signature).items():
            parameter = signature.schema.get(name)
            if parameter and parameter.has_default_value() and name not in unavoidable:
                assert torch.is_tensor(value) or value != parameter.default_value, signature.name


def test_an_optional_argument_may_be_none(exhaustive):
    """Calls the longest binding of each overload with None for each such argument in turn."""
    signatures = sorted(SIGNATURES, key=lambda signature: len(signature.inputs))
    longest = {(each.operator, each.overload, each.is_named): each for each in signatures}
    choices = [
        (signature, name)
        for signature in longest.values()
        for name, parameter in signature.schema.items()
        if name in signature.inputs
        and isinstance(parameter.type, torch.OptionalType)
        and name
        not in ("generator", "mask_type")  # There must be a key, and the mask needs a type.
    ]
    with jax.enable_x64():
        for signature, name in choices if exhaustive else choices[::24]:
            check_eagerly(Case(signature, arguments_for(signature) | {name: None}))
