"""What a test says of an op: a ``Row``."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterable, Mapping

import numpy as np
import torch

import jaxnative
from tests.harness.compare import assert_matches
from tests.harness.refusals import refuses
from tests.harness.samples import ALL_DTYPES, Call, Maker

KEY = np.array([0, 7], np.uint32)

FREE = 7
"""In a row's ``symbolic`` call, this size or int stands for the symbolic size."""

BATCH = object()
"""As a row's ``symbolic``: only the first size of the first tensor, wherever it leads a shape."""


class OpInfo:
    """The entries of PyTorch's own table to replay, and the row's fields that differ for them.

    Args:
        entries: Full names, such as ``"div.floor_rounding"``. By default, those that have the
            row's name before any variant.
        inapplicable_errors: Parts of the messages of PyTorch's errors that cannot arise here.
        also_computes: Dtypes that PyTorch refuses only for want of a kernel, and the op does not.
    """

    def __init__(self, *entries, inapplicable_errors=(), also_computes=(), **changes):
        self.entries, self.changes = entries, changes
        self.inapplicable_errors, self.also_computes = inapplicable_errors, also_computes


@dataclasses.dataclass(frozen=True)
class Row:
    """One op, and how to check it. ``Row("cumsum")`` alone takes its samples from OpInfo.

    Attributes:
        name: The op's name in ``jaxnative.ops``, or a dotted one such as ``nn.functional.relu``.
            If its first parameter is ``key``, the harness passes one.
        samples: Gives ``Call``s from a ``Maker``. A call that PyTorch refuses must be refused.
            The first one that it accepts also goes through vmap, export and the derived forms.
        reference: The oracle, if not ``torch.<name>`` or ``torch._<name>``.
        dtypes: The dtypes of ``samples``.
        tolerance: ``(rtol, atol)`` by dtype, where the default cannot hold. Say why.
        gradient_tolerance: The same, for a gradient that is worse conditioned than the values.
        differentiable: False if no result has a gradient.
        opinfo: An ``OpInfo`` or an entry's name, if not the default.
        symbolic: Which sizes of the first call may be symbolic, if not all: ``BATCH``; or a
            function from a ``Maker`` to a call that uses ``FREE``; or, for an op that takes none,
            a string that says why.
        platforms: Those to export for, if JAX cannot lower the op for all.
        signed_zeros: False if the sign of a zero result depends on the order of operations.
        adapter: ``adapter(op, *args, **kwargs)``, if the samples' arguments are not the op's.
        invariants: Maps the op's result, and the oracle's, to what is not free in sign or order.
        sizing: ``sizing(call, expected)`` gives the keywords that fix the result's shape under a
            transform, if it depends on values.
        compare: In place of ``assert_matches``, whose keywords it gets along with ``call``. For a
            sampler, ``assert_same_kind``.
    """

    name: str
    samples: Callable[[Maker], Iterable[Call]] | None = None
    reference: Callable | None = None
    dtypes: tuple = ALL_DTYPES
    _: dataclasses.KW_ONLY
    tolerance: Mapping = dataclasses.field(default_factory=dict)
    gradient_tolerance: Mapping = dataclasses.field(default_factory=dict)
    differentiable: bool = True
    opinfo: OpInfo | str = dataclasses.field(default_factory=OpInfo)
    symbolic: object = None
    platforms: tuple = ("cpu", "cuda", "tpu")
    signed_zeros: bool = True
    adapter: Callable | None = None
    invariants: Callable | None = None
    sizing: Callable | None = None
    compare: Callable | None = None
    function: Callable | None = None
    """In place of the op that ``name`` finds, for the harness's own tests."""

    @property
    def public(self):
        """The function as users call it."""
        root = jaxnative if "." in self.name else jaxnative.ops
        return self.function or functools.reduce(getattr, self.name.split("."), root)

    @property
    def op(self):
        return self._comparable(self.adapted(self.public))

    def _comparable(self, function):
        if not self.invariants:
            return function
        return functools.wraps(function)(lambda *a, **k: self.invariants(function(*a, **k)))

    def adapted(self, function, *outs):
        """The op or one of its forms, as the samples call it."""
        keys = [KEY] * (next(iter(inspect.signature(function).parameters), None) == "key")
        given = functools.partial(function, *keys, *outs)
        adapted = functools.partial(self.adapter, given) if self.adapter else given
        return functools.wraps(function)(adapted)

    @property
    def oracle(self):
        if self.reference:
            return self._comparable(self.reference)
        *path, name = self.name.split(".")
        module = functools.reduce(getattr, path, torch)
        return self._comparable(getattr(module, name if hasattr(module, name) else f"_{name}"))

    @property
    def main_dtype(self):
        return torch.float32 if torch.float32 in self.dtypes else self.dtypes[0]

    def calls(self, dtype):
        return list(self.samples(Maker(dtype)))

    def accepted(self, dtype):
        """Yields the calls in ``dtype`` that PyTorch accepts."""
        return (call for call in self.calls(dtype) if not refuses(self.oracle, call))

    def traceable(self, call, expected, function=None):
        """The call as a function of its arrays that a transform can take."""
        keywords = self.sizing(call, expected) if self.sizing else {}
        sized = functools.partial(function or self.op, **keywords)
        return functools.partial(call.apply_jax, sized)

    def assert_right(self, actual, expected, call, dtype, **options):
        options = {
            "tolerance": self.tolerance.get(dtype),
            "signed_zeros": self.signed_zeros,
        } | options
        if self.compare:
            self.compare(actual, expected, call=call, **options)
        else:
            assert_matches(actual, expected, **options)
