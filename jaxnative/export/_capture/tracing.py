"""From a module to a recording, through ``torch.export``."""

from __future__ import annotations

import contextlib
import dataclasses
import traceback
from collections.abc import Collection, Container, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from jaxnative.export._capture.example import Example
from jaxnative.export._capture.patching import autocast, torch_patches
from jaxnative.export._capture.patching.interception import intercepting
from jaxnative.export._capture.patching.markers import markers
from jaxnative.export._capture.patching.recurrent import stand_ins
from jaxnative.export._capture.recorder import Recorder, Refusal, author_of
from jaxnative.export._capture.repeatability import refuse_state
from jaxnative.export._capture.state import Snapshot
from jaxnative.export._capture.top_call import StateIsHarmless, TopCall, held_tensors
from jaxnative.export._ir.program import Signature
from jaxnative.export._ir.sizes import Size, apply, symbols_of
from jaxnative.export._read.fx import read_exported, size_of
from jaxnative.export._read.recording import Recording, distinct

if TYPE_CHECKING:
    import torch


class Captured(NamedTuple):
    recording: Recording
    exported: torch.export.ExportedProgram


def capture(
    module: torch.nn.Module,
    example: Example,
    dynamic_shapes: Any,
    allow: Collection[str],
    registered: Container[str],
) -> Captured:
    """Leaves the module, and the state of every random generator, as it was."""
    choices = _freedoms(example) if dynamic_shapes is None else [dynamic_shapes]
    for shapes in choices:
        try:
            exported, recorder = _export(module, example, shapes, allow, dynamic_shapes is None)
        except Refusal as refusal:
            raise ValueError(str(refusal)) from None
        except Exception as error:
            failure = f"torch.export failed: {_explained(error, module)}"
        else:
            break
    else:
        raise ValueError(failure)  # Outside the handler, since its traceback has hundreds of lines.
    recording = read_exported(exported, registered, is_captured=True)
    names = {each.identity: each.name for each in reversed(recording.stored)}
    saved = {
        key: names.get(id(x), recording.state_dict.get(key))
        for key, x in module.state_dict(keep_vars=True).items()
    }
    signature = dataclasses.replace(
        recording.signature,
        positional=max(example.positional, recording.signature.positional),
        optional=_optional(recording.signature, example),
        branches=_branches(recorder, recording.signature),
    )
    recording = dataclasses.replace(
        recording,
        signature=signature,
        lost_gradient=recorder.lost_gradient,
        state_dict={key: name for key, name in saved.items() if name},
        training=module.training,
        shared_inputs=[
            name for place, name in enumerate(signature.leaves) if place in example.shared
        ],
    )
    return Captured(recording, exported)


def _export(
    module: torch.nn.Module,
    example: Example,
    shapes: Any,
    allow: Collection[str],
    may_give_up: bool,
) -> tuple[torch.export.ExportedProgram, Recorder]:
    """Traces again when a trace has shown that Python's state is harmless, or is a tensor."""
    as_buffers: list[str] = []
    while True:
        recorder = Recorder(module)
        try:
            with _left_unchanged(module, as_buffers) as written:
                exported = _export_once(module, example, shapes, allow, may_give_up, recorder)
        except StateIsHarmless:
            allow = {*allow, "python_state"}
            continue
        if not written:
            return exported, recorder
        if set(written) & set(as_buffers) or any("[" in path or " " in path for path in written):
            raise refuse_state(written)
        as_buffers += written


def _export_once(
    module: torch.nn.Module,
    example: Example,
    shapes: Any,
    allow: Collection[str],
    may_give_up: bool,
    recorder: Recorder,
) -> torch.export.ExportedProgram:
    import torch

    markers(), stand_ins()
    refuses_draws = "python_random" not in allow
    forward = example.callee(module) if example.method else module.forward
    top_call = TopCall(module, recorder, held_tensors(module), allow, example.method and forward)
    patches = [
        *torch_patches.keywords_named(module, forward, example.kwargs),
        *torch_patches.for_nodes(recorder, top_call),
        *torch_patches.for_gradients(recorder),
        *torch_patches.for_checks(),
        *torch_patches.for_state(recorder, refuses_draws=refuses_draws),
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
            intercepting(recorder, may_give_up=may_give_up, refuses_draws=refuses_draws),
        ):
            stack.enter_context(context)
        return torch.export.export(
            module, example.args, example.kwargs, dynamic_shapes=shapes, strict=False
        )


@contextlib.contextmanager
def _left_unchanged(module: torch.nn.Module, as_buffers: list[str]) -> Iterator[list[str]]:
    """The list then has the paths of the plain tensors that were written, which is undone.

    Args:
        as_buffers: The paths of plain tensor attributes that are buffers within the block.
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
        for path in as_buffers:
            owner, _, name = path.removeprefix("self").removeprefix(".").rpartition(".")
            if (holder := dict(module.named_modules()).get(owner)) is not None:
                holder.register_buffer(name, vars(holder).pop(name), persistent=False)
        yield written
    finally:
        snapshot.restore()
        for path, (version, copy) in copies.items():
            if tensors[path]._version != version:
                tensors[path].data.copy_(copy)
                written.append(path)


def _freedoms(example: Example) -> Iterator[Any]:
    """Every size free, then only the first of each input, then none.

    Code that hands a size to NumPy, for one, fails on a free one.
    """
    import torch
    from torch.utils._pytree import tree_leaves

    for count in (None, 1, 0):
        shapes = torch.export.ShapesCollection()  # type: ignore[no-untyped-call]
        for leaf in filter(torch.is_tensor, tree_leaves((example.args, example.kwargs))):
            axes = [axis for axis, size in enumerate(leaf.shape[:count]) if size > 1]
            shapes[leaf] = dict.fromkeys(axes, torch.export.Dim.AUTO)
        yield shapes


def _optional(signature: Signature, example: Example) -> frozenset[str]:
    """The constants that are their parameters' defaults, and ``use_cache=False``."""

    def is_default(name: str) -> bool:
        nest = signature.arguments[name]
        leaves = [signature.leaves[path] for path in nest.paths(name)]
        if not all(leaf.is_constant for leaf in leaves) or name not in example.defaults:
            return False
        return repr(nest.build(leaf.constant for leaf in leaves)) == repr(example.defaults[name])

    return frozenset(filter(is_default, signature.arguments)) | (signature.optional & {"use_cache"})


def _branches(recorder: Recorder, signature: Signature) -> tuple[Size, ...]:
    conditions = []
    for expression, answer in {(node.expr, answer): None for node, answer in recorder.branches}:
        condition = size_of(expression)
        if symbols_of(condition) <= signature.example.keys():
            if isinstance(answer, bool):
                conditions.append(condition if answer else apply("not", condition))
            else:
                conditions.append(apply("eq", condition, answer))
    return distinct(conditions)


_REMEDIES = {
    "Cache": "the model uses a cache; pass kwargs={'use_cache': False}",
    "DataDependent": (
        "the model's Python code branches on, or takes a size from, a tensor's values; "
        "write that with torch.where or torch.cond"
    ),
    "in output, which is not a known type": (
        "return tensors in tuples, lists or dicts, or use torch.export.register_dataclass"
    ),
    "found a fake tensor": "the model does what no graph records, such as torch.autograd.grad",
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
