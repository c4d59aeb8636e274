"""What the capture does around the traced call of the top module."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import sys
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any, NamedTuple

from jaxnative.export._capture import repeatability
from jaxnative.export._capture.branching.forks import Forks
from jaxnative.export._capture.example import Example
from jaxnative.export._capture.patching import autograd
from jaxnative.export._capture.patching.markers import markers
from jaxnative.export._capture.recorder import Recorder, Refusal
from jaxnative.export._capture.state import Snapshot

if TYPE_CHECKING:
    import torch


class StateIsHarmless(Exception):
    """Ends a trace that called the module twice, and found the second call like the first."""


class StateIsTensors(Exception):
    """Ends a trace in which attributes that were numbers became tensors, and so can be buffers."""

    def __init__(self, dtypes: dict[str, torch.dtype]) -> None:
        self.dtypes = dtypes


def held_tensors(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    named = {"remove_duplicate": False}
    return dict(module.named_parameters(**named)) | dict(module.named_buffers(**named))  # type: ignore[arg-type]


class _Call(NamedTuple):
    """One traced call that returned.

    Attributes:
        inputs: With ``outputs``, the node of each tensor and the text of each other leaf.
        nodes: Those that it added.
        answers: What its branches on values were given.
    """

    result: Any
    inputs: list[Any]
    nodes: list[Any]
    outputs: list[Any]
    answers: list[bool]


@dataclasses.dataclass
class TopCall:
    """Runs inside the tracer, where the module's tensors have been swapped for traced ones.

    It calls the module once, or if that branches on values, once for each path that is needed.

    Attributes:
        real: The module's own tensors.
        allow: With ``"python_state"`` also once a trace has found its changes harmless.
        method: What to call in place of the module.
    """

    module: torch.nn.Module
    recorder: Recorder
    forks: Forks
    real: dict[str, torch.Tensor]
    allow: Collection[str]
    method: Callable[..., Any] | None
    example: Example

    def __call__(self, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        import torch
        from torch.utils._pytree import tree_flatten, tree_unflatten

        if self.method:  # The export has read its signature, and it may call the true forward.
            vars(self.module).pop("forward", None)
            forward = self.method
        self._forward, self._fakes = self.example.plain(forward), held_tensors(self.module)
        self._buffers = [
            (f"{path}.{name}".lstrip("."), each._buffers, name, old)
            for path, each in self.module.named_modules()
            for name, old in each._buffers.items()
            if old is not None
        ]
        leaves, nesting = tree_flatten((args, kwargs))
        # Anew for each call, which may change the containers.
        self._given = functools.partial(tree_unflatten, leaves, nesting)
        with torch._C.DisableTorchFunction():
            for place in self.example.tracked:
                leaves[place].requires_grad_()
        before = Snapshot(self.module)
        tensors = [*self._fakes.values(), *filter(torch.is_tensor, leaves)]
        self.forks.begin(before, self._current_buffers, tensors)
        self.recorder.entry = sys._getframe()
        try:
            return self._on_each_path(before)
        finally:
            before.restore()
            self.recorder.has_read_values = self.forks.has_read_values()
            self.recorder.finish()

    def _on_each_path(self, before: Snapshot) -> Any:
        seeds = repeatability.random_states(before)
        calls, errors, states = list[_Call](), [], []
        for _ in self.forks.calls():
            before.restore()
            self._hook_parameters()
            try:
                calls.append(self._traced(*self._given()))
            except Exception as error:
                if not self.forks.raised(error):
                    raise
                errors.append(error)
                continue
            if "python_random" not in self.allow and seeds != repeatability.random_states(before):
                raise repeatability.locate_draw(before, lambda: self._replayed(calls[-1].answers))
            if "python_state" not in self.allow:
                states.append(Snapshot(self.module))
        if not calls:
            raise errors[0]
        if states := _distinct(before, states):
            self._judge_state(calls, before, states)
        return calls[0].result

    def _hook_parameters(self) -> None:
        fakes, self.recorder.fakes = self._fakes, {}
        for name, tensor in {id(x): (name, x) for name, x in reversed(self.real.items())}.values():
            for function in (tensor._backward_hooks or {}).values():
                autograd.hook(self.recorder, f"the hook of {name}", fakes[name], function)
            if tensor._post_accumulate_grad_hooks:
                what, remedy = f"the post-accumulate hook of {name}", "use register_hook"
                autograd.refuse_gradient(self.recorder, what, fakes[name], remedy)
        self.recorder.fakes = {id(self.real[name]): fake for name, fake in fakes.items()}

    def _current_buffers(self) -> dict[str, torch.Tensor]:
        """For each buffer, what has been assigned to it if that has its type, and else itself."""
        return {
            path: new if (new := owner.get(name)) is old or _type_of(new) == _type_of(old) else old
            for path, owner, name, old in self._buffers
        }

    def _traced(self, args: Any, kwargs: Any) -> _Call:
        graph = self.recorder.tracer().graph
        inputs, count = self._nodes((args, kwargs)), len(graph.nodes)
        result = self._forward(*args, **kwargs)
        if texts := self.recorder.unread_texts:
            line = texts[min(texts)]
            raise Refusal(
                f"the model's Python code makes text of a tensor's value, at {line}, and that can "
                "only be a message or a ModuleDict's key; compare the number itself"
            )
        current = self._current_buffers()
        for path, _, _, old in self._buffers:
            if current[path] is not old:
                markers().rebind(old, current[path])
        nodes, outputs = list(graph.nodes)[count:], self._nodes(result)
        self.forks.returned(result)
        for path, owner, name, old in self._buffers:
            if current[path] is not old:
                owner[name] = old
        return _Call(result, inputs, nodes, outputs, self.forks.answers)

    def _replayed(self, answers: list[bool]) -> _Call:
        import torch
        from torch.utils._pytree import tree_map_only

        with self.forks.replaying(answers):
            return self._traced(*tree_map_only(torch.Tensor, torch.clone, self._given()))

    def _judge_state(self, calls: list[_Call], before: Snapshot, states: list[Snapshot]) -> None:
        """A cache that is built once changes attributes too. A second call tells it from state."""
        if self._objection(calls, before, states):
            # The first call may have differed only in that it had yet to fix some sizes.
            again, states = [], []
            for call in calls:
                before.restore()
                again.append(self._replayed(call.answers)._replace(answers=call.answers))
                states.append(Snapshot(self.module))
            if objection := self._objection(again, before, _distinct(before, states)):
                raise objection
        raise StateIsHarmless

    def _objection(
        self, calls: list[_Call], before: Snapshot, states: list[Snapshot]
    ) -> Exception | None:
        """From the state that any path leaves, each path must do what it did at first."""
        alike = repeatability.Calls(self.recorder.tracer(), list(self.recorder.fakes.values()))
        expected = [alike.summary(x.inputs, x.nodes, x.outputs) for x in calls]
        changed = {path for after in states for path in before.changes(after)}
        for after, (call, summary) in itertools.product(states, zip(calls, expected, strict=True)):
            after.restore()
            try:
                second = self._replayed(call.answers)
            except Exception:  # The first call did not raise, so the state matters.
                return _about_state(before, after)
            by_other_paths = changed.difference(before.changes(after))
            repeatability.check_settles(after, Snapshot(self.module), by_other_paths)
            if alike.summary(second.inputs, second.nodes, second.outputs) != summary:
                return _about_state(before, after)
        return None

    def _nodes(self, tree: Any) -> list[Any]:
        """The node of each traced tensor in ``tree``, and the text of each other leaf."""
        import torch
        from torch.utils._pytree import tree_leaves

        tracked = self.recorder.tracer().tensor_tracker
        slots = [(x, tracked.get(x) if torch.is_tensor(x) else None) for x in tree_leaves(tree)]
        return [
            slot.proxy.node if slot else str(type(x) if torch.is_tensor(x) else x)
            for x, slot in slots
        ]


def _type_of(tensor: Any) -> str:
    """As text, since to compare a free size would add a guard on it."""
    return "" if tensor is None else f"{tensor.dtype}{tensor.shape}"


def _distinct(before: Snapshot, states: list[Snapshot]) -> list[Snapshot]:
    """One of those that have made each change."""
    return list({before.describe_changes(x): x for x in states if before.changes(x)}.values())


def _about_state(before: Snapshot, after: Snapshot) -> Exception:
    """The objection to state that changes what the next call does."""
    import torch

    dtypes = {
        path: new.dtype
        for path in before.changes(after)
        if type(before.leaves.get(path)) in (int, float)
        if isinstance(new := after.leaves.get(path), torch.Tensor) and not new.ndim
    }
    is_all = list(dtypes) == before.changes(after)
    return StateIsTensors(dtypes) if is_all else repeatability.refuse_state(before.changes(after))
