"""Converts one architecture, and holds it to PyTorch in values and gradients."""

import contextlib
import copy
import enum
import functools
import inspect
import re
import signal
from typing import NamedTuple

import jax
import torch
from torch.utils._pytree import tree_map, tree_map_only

from jaxnative import export, interop
from tests.architectures import catalog
from tests.architectures.shrinking import ORDINARY_TOKENS, short_chunks
from tests.export.conversion import printed
from tests.export.zoo import EXAMPLE, OTHER, TOLERANCE, assert_matches, output_tensors

CPU_SECONDS = 300
FIXED_LENGTH, FIXED_BATCH, FIXED_LAYOUT, RUN_FIRST, LOST_WRITES, IN_FLOAT64 = "†‡¶§◊¤"
_IS_FIXED = re.compile(r"\.shape\[\d+\] must be|holds only|fixed by the example")


class _Choice(NamedTuple):
    """Inputs to compare on, and the mark of a model that takes no earlier choice."""

    sizes: tuple[int, int]
    mark: str


_CHOICES = [
    _Choice(OTHER, ""),
    _Choice((OTHER[0], EXAMPLE[1]), FIXED_LENGTH),
    _Choice(EXAMPLE, FIXED_BATCH),
    _Choice(EXAMPLE, FIXED_LAYOUT),
]


class Status(enum.StrEnum):
    MATCHES = "matches"
    REFUSED = "refused"
    WRONG = "wrong"
    NOT_BUILT = "not built"


class Outcome(NamedTuple):
    """``detail`` is the error, or for a match the marks that qualify it."""

    status: Status
    detail: str = ""


class _OutOfTime(BaseException):
    """No ``Exception``, which the code that it interrupts might catch."""


def trial(name):
    try:
        entry = catalog.entry(name)
        modules = {"eval": entry.module(), "train": entry.module(training=True)}
        for module in modules.values():
            _check_in_pytorch(copy.deepcopy(module), entry.example())
    except Exception as error:
        return Outcome(Status.NOT_BUILT, _described(error))

    sizes, choices, marks = EXAMPLE, _CHOICES, set()
    for mode, module in modules.items():
        model = None
        try:
            with _time_limit(CPU_SECONDS), short_chunks(module):
                model = _converted(module, entry.example(sizes), marks)
                try:
                    choice = _compare(model, module, entry, choices)
                except AssertionError:
                    if not _is_ill_conditioned(module, inputs := _new_inputs(entry, choices[0])):
                        raise
                    _compare_in_float64(module, entry.example(sizes), inputs)
                    choice = choices[0]
                    marks.add(IN_FLOAT64)
                if not module.training:
                    _compare_source(model, module, _new_inputs(entry, choice))
        except (Exception, _OutOfTime) as error:
            differs = model is not None and isinstance(error, AssertionError)
            status = Status.WRONG if differs else Status.REFUSED
            return Outcome(status, f"In {mode} mode, {_described(error)}")
        sizes, choices = choice.sizes, [choice, _Choice(choice.sizes, FIXED_LAYOUT)]
        marks.add(choice.mark)
    return Outcome(Status.MATCHES, "".join(sorted(marks)))


def _has_gradients(module):
    """Reformer's backward pass raises in eval mode."""
    return module.training or not type(module).__name__.startswith("Reformer")


def _check_in_pytorch(module, inputs):
    """NaN on both sides would pass for a match."""
    outputs = output_tensors(module(**inputs))
    if _has_gradients(module):
        sum(y.sum() for y in outputs if y.requires_grad).backward()
    gradients = [x.grad for x in module.parameters() if x.grad is not None]
    if any(each.isnan().any() for each in outputs + gradients):
        raise FloatingPointError("PyTorch gives NaN")


def _converted(module, example, marks):
    """Free sizes take three times as long to export, so only eval mode has them."""
    dynamic_shapes = tree_map(lambda _: None, example) if module.training else None
    options = {"kwargs": example, "dynamic_shapes": dynamic_shapes}
    try:
        return export.from_torch(module, **options)
    except ValueError as error:
        if "writes to the parameter" in str(error):
            marks.add(LOST_WRITES)
            return export.from_torch(module, **options, allow="lost_writes")
        if "run the module once first" not in str(error):
            raise
    marks.add(RUN_FIRST)
    with torch.no_grad():
        module(**example)
    return export.from_torch(module, **options)


def _compare(model, module, entry, choices):
    """On the first choice of inputs that the model takes, which it returns."""
    apply = functools.partial(model.apply, key=jax.random.key(0))
    choice, *others = choices
    inputs = _new_inputs(entry, choice)
    try:
        try:
            assert_matches(model, module, inputs, gradients=_has_gradients(module), apply=apply)
        except AssertionError as error:
            if "nan location mismatch" in str(error):  # An eager call says why, if it is a refusal.
                apply(model.params, model.buffers, **interop.from_torch(inputs))
            raise
    except ValueError as error:
        if others and _IS_FIXED.search(str(error)):
            return _compare(model, module, entry, others)
        raise
    return choice


def _compare_source(model, module, inputs):
    apply = printed(model)
    if "key" in inspect.signature(apply).parameters:
        apply = functools.partial(apply, key=jax.random.key(0))
    assert_matches(model, module, inputs, gradients=False, apply=apply)


def _in_float64(module, inputs):
    wide = tree_map_only(torch.Tensor, lambda x: x.double() if x.is_floating_point() else x, inputs)
    return copy.deepcopy(module).double(), wide


def _is_ill_conditioned(module, inputs):
    """Whether PyTorch's own float32 gradient misses the tolerance, as when ReLUs flip."""

    def gradient(module, inputs):
        output = output_tensors(module(**inputs))[0]
        output.backward(torch.randn(output.shape, generator=torch.Generator().manual_seed(0)))
        return [x.grad for x in module.parameters() if x.grad is not None and x.numel()]

    exact = gradient(*_in_float64(module, inputs))
    scales = [each.abs().max() for each in exact]
    found = zip(gradient(copy.deepcopy(module), inputs), exact, scales, strict=True)
    least = 1e-2 * max(scales)  # As in assert_matches.
    return any((x - y).abs().max() > TOLERANCE * max(scale, least) for x, y, scale in found)


def _compare_in_float64(module, example, inputs):
    with jax.enable_x64(True):
        model = _converted(*_in_float64(module, example), set())
        apply = functools.partial(model.apply, key=jax.random.key(0))
        assert_matches(model, *_in_float64(module, inputs), apply=apply)


def _new_inputs(entry, choice):
    torch.manual_seed(2)
    inputs = entry.inputs(*choice.sizes)
    if choice.mark != FIXED_LAYOUT:
        return inputs
    example = entry.example(choice.sizes)
    first, count = ORDINARY_TOKENS.start, len(ORDINARY_TOKENS)
    if (ids := example.get("input_ids")) is not None:
        is_ordinary = (first <= ids) & (ids < first + count)
        example["input_ids"] = torch.where(is_ordinary, first + (ids + 1) % count, ids)
    return example | {
        name: x for name, x in inputs.items() if torch.is_tensor(x) and x.is_floating_point()
    }


def _described(error):
    return f"{type(error).__name__}: {error}"


@contextlib.contextmanager
def _time_limit(seconds):
    def interrupt(*_):
        raise _OutOfTime(f"it takes over {seconds} s")

    before = signal.signal(signal.SIGPROF, interrupt)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)
