"""One run of ``torch.export`` on a module, with torch patched."""

from __future__ import annotations

import contextlib
import dataclasses
import traceback
from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from jaxnative.export._capture.branching.example_values import ExampleValues
from jaxnative.export._capture.branching.forks import Forks
from jaxnative.export._capture.branching.patches import for_branches, for_cond
from jaxnative.export._capture.branching.search import PathsDiffer
from jaxnative.export._capture.example import Example
from jaxnative.export._capture.patching import autocast, numbers, torch_patches
from jaxnative.export._capture.patching.interception import intercepting
from jaxnative.export._capture.patching.markers import markers
from jaxnative.export._capture.patching.quantization import for_fake_quantization
from jaxnative.export._capture.patching.recurrent import for_packed_sequences, stand_ins
from jaxnative.export._capture.patching.shortcuts import for_shortcuts
from jaxnative.export._capture.recorder import Recorder, Refusal, author_of
from jaxnative.export._capture.state import Snapshot
from jaxnative.export._capture.top_call import (
    StateIsHarmless,
    StateIsTensors,
    TopCall,
    held_tensors,
)

if TYPE_CHECKING:
    import torch


@dataclasses.dataclass
class Settings:
    """How a module is traced.

    Attributes:
        may_give_up: Whether it fails where, with these free sizes, it would crawl.
        fixes_values: Whether what the model reads from integer inputs is the example's.
        replaces_builtins: Whether ``float``, ``int`` and ``len`` may give symbols. That is slower.
        replaces_cond: Whether ``torch.cond`` is traced as a branch of Python's.
        may_join: Whether the paths of its branches on values may rejoin.
        as_buffers: The paths of the attributes that are traced as buffers: a plain tensor that is
            written, or with its dtype a number that becomes a tensor.
    """

    allow: Collection[str]
    may_give_up: bool
    fixes_values: bool
    shapes: Any = None
    replaces_builtins: bool = False
    replaces_cond: bool = False
    may_join: bool = True
    as_buffers: dict[str, torch.dtype | None] = dataclasses.field(default_factory=dict)


class ExportFailed(Exception):
    """With other settings it may not.

    Attributes:
        is_at_builtin: Whether it needed a value, in code that calls ``float`` or its like.
    """

    def __init__(self, error: Exception, module: torch.nn.Module, has_read_values: bool) -> None:
        super().__init__(f"torch.export failed: {_explained(error, module)}")
        codes = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
        own = [code for code in codes if author_of(code.co_filename)]
        self.has_read_values = has_read_values
        self.is_at_builtin = has_read_values and any(map(numbers.builtin_calls, own[-1:]))


def export_once(
    module: torch.nn.Module, example: Example, settings: Settings, recorder: Recorder, forks: Forks
) -> torch.export.ExportedProgram:
    import torch

    markers(), stand_ins()
    refuses_draws = "python_random" not in settings.allow
    forward = example.callee(module) if example.method else module.forward
    method, real = example.method and forward, held_tensors(module)
    top_call = TopCall(module, recorder, forks, real, settings.allow, method, example)
    values = ExampleValues(recorder, module, example[:2]) if settings.fixes_values else None
    patches = [
        *torch_patches.keywords_named(module, forward, example.kwargs),
        *torch_patches.for_nodes(recorder, values.around(top_call) if values else top_call),
        *torch_patches.for_transforms(recorder),
        *torch_patches.for_gradients(recorder),
        *torch_patches.for_checks(),
        *for_packed_sequences(),
        *for_shortcuts(),
        *for_fake_quantization(),
        *for_cond() * settings.replaces_cond,
        *torch_patches.for_modules(recorder),
        *torch_patches.for_state(recorder, refuses_draws=refuses_draws),
        *torch_patches.for_numbers_as_buffers() * any(settings.as_buffers.values()),
        *(torch_patches.for_autocast() if example.autocast else ()),
    ]
    context: Any
    with contextlib.ExitStack() as stack:
        for context in (
            # Under no_grad, the model's own no_grad regions would not show.
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.random.fork_rng(devices=[]),
            torch_patches.quiet(),
            autocast.enabled(example.autocast) if example.autocast else contextlib.nullcontext(),
            *(torch_patches.replaced(*patch) for patch in patches),
            numbers.with_stand_ins() if settings.replaces_builtins else contextlib.nullcontext(),
            intercepting(recorder, may_give_up=settings.may_give_up, refuses_draws=refuses_draws),
        ):
            stack.enter_context(context)
        # These wrap what has just been patched.
        for patch in for_branches(recorder, forks, values):
            stack.enter_context(torch_patches.replaced(*patch))
        try:
            return torch.export.export(
                module, example.args, example.kwargs, dynamic_shapes=settings.shapes, strict=False
            )
        except (Refusal, PathsDiffer, StateIsHarmless, StateIsTensors):
            raise
        except Exception as error:
            raise ExportFailed(error, module, recorder.has_read_values) from None


@contextlib.contextmanager
def left_unchanged(
    module: torch.nn.Module, as_buffers: Mapping[str, torch.dtype | None]
) -> Iterator[list[str]]:
    """The list then has the paths of the plain tensors that were written, which is undone.

    Args:
        as_buffers: The attributes that are buffers within the block, as in ``Settings``.
    """
    import torch

    snapshot, held = Snapshot(module), {id(each) for each in held_tensors(module).values()}
    tensors = {
        path: x for path, x in snapshot.leaves.items() if torch.is_tensor(x) and id(x) not in held
    }
    copies = {
        path: (x._version, x.detach().clone())
        for path, x in tensors.items()
        if not x.is_inference()
    }
    written: list[str] = []
    try:
        for path, dtype in as_buffers.items():
            owner, _, name = path.removeprefix("self").removeprefix(".").rpartition(".")
            if (holder := dict(module.named_modules()).get(owner)) is not None:
                value = vars(holder).pop(name)
                tensor = torch.tensor(value, dtype=dtype) if dtype else value
                holder.register_buffer(name, tensor, persistent=False)
        yield written
    finally:
        snapshot.restore()
        for path, (version, copy) in copies.items():
            if tensors[path]._version != version:
                tensors[path].data.copy_(copy)
                written.append(path)


_REMEDIES = {
    "DataDependent": (
        "the model needs a tensor's value as a number of Python's; keep it a tensor, or "
        "what item() gives"
    ),
    "in output, which is not a known type": (
        "return tensors in tuples, lists or dicts, or use torch.export.register_dataclass"
    ),
    "found a fake tensor": "the model does what no graph records, such as calling backward",
}


def _explained(error: Exception, module: torch.nn.Module) -> str:
    cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]:.500}"
    remedy = next((f"{text}. " for sign, text in _REMEDIES.items() if sign in cause), "")
    return remedy + cause + _place(error, module)


def _place(error: Exception, module: torch.nn.Module) -> str:
    """The innermost submodule, and the last line that ran of the model's own code."""
    paths = {id(vars(each)): path for path, each in module.named_modules()}
    owners = (frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__))
    inside = list(filter(None, (paths.get(id(getattr(each, "__dict__", None))) for each in owners)))
    stack = traceback.extract_tb(error.__traceback__)
    own = [call for call in stack if call.line and author_of(call.filename) == "user"]
    where = f"\nIn the submodule {inside[-1]}." if inside else ""
    return where + (f"\nAt {own[-1].filename}:{own[-1].lineno}: {own[-1].line}" if own else "")
