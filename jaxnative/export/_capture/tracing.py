"""From a module to a recording, through ``torch.export``."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from jaxnative.export._capture import spans
from jaxnative.export._capture.branching.forks import Forks, UnequalPaths
from jaxnative.export._capture.branching.joining import with_paths_joined
from jaxnative.export._capture.branching.search import PathsDiffer
from jaxnative.export._capture.caches import NeedsTrimming
from jaxnative.export._capture.example import Example
from jaxnative.export._capture.exporting import ExportFailed, Settings, export_once, left_unchanged
from jaxnative.export._capture.recorder import Recorder, Refusal
from jaxnative.export._capture.repeatability import refuse_state
from jaxnative.export._capture.top_call import StateIsHarmless, StateIsTensors
from jaxnative.export._ir.program import Signature
from jaxnative.export._ir.sizes import Size, apply, symbols_of
from jaxnative.export._passes.flatten import flatten
from jaxnative.export._read.fx import read_exported, size_of
from jaxnative.export._read.recording import Recording, distinct

if TYPE_CHECKING:
    import torch


class Captured(NamedTuple):
    """``exported`` is None if it is not the recording node for node, as when the model branches."""

    recording: Recording
    exported: torch.export.ExportedProgram | None


class NeedsValues(ValueError):
    """The export failed after the model had read a tensor's values."""


def capture(
    module: torch.nn.Module,
    example: Example,
    dynamic_shapes: Any,
    allow: Collection[str],
    registered: Container[str],
    *,
    fixes_values: bool = False,
) -> Captured:
    """Leaves the module, and the state of every random generator, as it was."""
    settings = Settings(allow, may_give_up=dynamic_shapes is None, fixes_values=fixes_values)
    counts = (1, 0) if fixes_values else (None, 1, 0)
    for shapes in _freedoms(example, counts) if dynamic_shapes is None else [dynamic_shapes]:
        settings.shapes = shapes
        try:
            return _captured(module, example, settings, registered)
        except Refusal as refusal:
            kind = NeedsValues if isinstance(refusal, UnequalPaths) else ValueError
            raise kind(str(refusal)) from None
        except ExportFailed as error:
            failure = (NeedsValues if error.has_read_values else ValueError)(str(error))
    raise failure  # Outside the handler, since its traceback has hundreds of lines.


def _captured(
    module: torch.nn.Module, example: Example, settings: Settings, registered: Container[str]
) -> Captured:
    """Traces again whenever a trace has shown that it needs other settings."""
    while True:
        recorder = Recorder(module)
        forks = Forks(recorder, may_join=settings.may_join)
        try:
            with left_unchanged(module, settings.as_buffers) as written:
                exported = export_once(module, example, settings, recorder, forks)
            if written:
                _add_buffers(settings, dict.fromkeys(written))
            elif recorder.lost_gradient and not settings.replaces_cond:
                settings.replaces_cond = True
            else:
                recording = read_exported(exported, registered, is_captured=True)
                recording = _completed(recording, module, example, recorder)
                if not (forks.points or spans.has_spans(recording.graph)):
                    return Captured(recording, exported)
                return Captured(_structured(recording, forks), None)
        except ExportFailed as error:
            if settings.replaces_builtins or not error.is_at_builtin:
                raise
            settings.replaces_builtins = True
        except NeedsTrimming:
            if example.sliding is not None or example.trims_windows:
                raise
            example = example._replace(trims_windows=True)
        except StateIsHarmless:
            settings.allow = {*settings.allow, "python_state"}
        except StateIsTensors as state:
            _add_buffers(settings, state.dtypes)
        except PathsDiffer:
            if not settings.may_join:
                raise forks.refuse_difference() from None
            settings.may_join = False


def _add_buffers(settings: Settings, found: Mapping[str, torch.dtype | None]) -> None:
    is_attribute = all(re.fullmatch(r"self(\.\w+)+", path) for path in found)
    if not is_attribute or not settings.as_buffers.keys().isdisjoint(found):
        raise refuse_state(list(found))
    settings.as_buffers |= found


def _structured(recording: Recording, forks: Forks) -> Recording:
    """With regions for the markers of transforms and branches."""
    signature = recording.signature
    graph, guards = flatten(recording.graph, signature.numbers, signature.example, has_modes=True)
    recording = dataclasses.replace(
        recording,
        graph=spans.outline_spans(graph),
        signature=dataclasses.replace(signature, guards=distinct([*signature.guards, *guards])),
    )
    return with_paths_joined(recording, forks) if forks.points else recording


def _completed(
    recording: Recording, module: torch.nn.Module, example: Example, recorder: Recorder
) -> Recording:
    """With what the module and its call show, and its export does not."""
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
    return dataclasses.replace(
        recording,
        signature=signature,
        lost_gradient=recorder.lost_gradient,
        state_dict={key: name for key, name in saved.items() if name},
        training=module.training,
        shared_inputs=[
            name for place, name in enumerate(signature.leaves) if place in example.shared
        ],
    )


def _freedoms(example: Example, counts: Iterable[int | None]) -> Iterator[Any]:
    """For each count, that many of each input's first sizes free. None is all.

    Code that hands a size to NumPy, for one, fails on a free one.
    """
    import torch
    from torch.utils._pytree import tree_leaves

    for count in counts:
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
