"""What the capture does around the traced call of the top module."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

from jaxnative.export._capture import repeatability
from jaxnative.export._capture.patching import autograd
from jaxnative.export._capture.patching.markers import markers
from jaxnative.export._capture.recorder import Recorder
from jaxnative.export._capture.state import Snapshot

if TYPE_CHECKING:
    import torch


class StateIsHarmless(Exception):
    """Ends a trace that called the module twice, and found the second call like the first."""


def held_tensors(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    named = {"remove_duplicate": False}
    return dict(module.named_parameters(**named)) | dict(module.named_buffers(**named))  # type: ignore[arg-type]


@dataclasses.dataclass
class TopCall:
    """Runs inside the tracer, where the module's tensors have been swapped for traced ones.

    Attributes:
        real: The module's own tensors.
        allow: With ``"python_state"`` also once a trace has found its changes harmless.
        method: What to call in place of the module.
    """

    module: torch.nn.Module
    recorder: Recorder
    real: dict[str, torch.Tensor]
    allow: Collection[str]
    method: Callable[..., Any] | None

    def __call__(self, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if self.method:  # The export has read its signature, and it may call the true forward.
            vars(self.module).pop("forward", None)
            forward = self.method
        fakes = held_tensors(self.module)
        before = Snapshot(self.module)
        states = repeatability.random_states(before)
        self.recorder.entry = sys._getframe()
        try:
            self._hook_parameters(fakes)
            self.recorder.fakes = {id(self.real[name]): fake for name, fake in fakes.items()}
            first = self._traced(forward, args, kwargs)
            if "python_random" not in self.allow and states != repeatability.random_states(before):
                raise repeatability.locate_draw(before, lambda: forward(*args, **kwargs))
            after = Snapshot(self.module)
            if "python_state" not in self.allow and (changed := before.changes(after)):
                self._call_again(forward, (args, kwargs), first, after, changed)
            return first[0]
        finally:
            before.restore()
            self.recorder.finish()

    def _hook_parameters(self, fakes: dict[str, torch.Tensor]) -> None:
        for name, tensor in {id(x): (name, x) for name, x in reversed(self.real.items())}.values():
            for function in (tensor._backward_hooks or {}).values():
                autograd.hook(self.recorder, f"the hook of {name}", fakes[name], function)
            if tensor._post_accumulate_grad_hooks:
                what, remedy = f"the post-accumulate hook of {name}", "use register_hook"
                autograd.refuse_gradient(self.recorder, what, fakes[name], remedy)

    def _traced(
        self, forward: Callable[..., Any], args: Any, kwargs: Any
    ) -> tuple[Any, list[Any], list[Any]]:
        """The result of a call, the nodes of its inputs, and those that it adds."""
        graph = _tracer().graph
        inputs, count = _nodes((args, kwargs)), len(graph.nodes)
        buffers = [
            (x._buffers, name, old)
            for x in self.module.modules()
            for name, old in x._buffers.items()
        ]
        result = forward(*args, **kwargs)
        for owner, name, old in buffers:
            new = owner.get(name)
            if new is not old and _type_of(new) and _type_of(new) == _type_of(old):
                markers().rebind(old, new)
                owner[name] = old
        return result, inputs, list(graph.nodes)[count:]

    def _call_again(
        self,
        forward: Callable[..., Any],
        given: Any,
        first: Any,
        after: Snapshot,
        changed: list[str],
    ) -> None:
        """A cache that is built once changes attributes too. A second call tells it from state."""
        import torch
        from torch.utils._pytree import tree_map_only

        calls = repeatability.Calls(_tracer(), list(self.recorder.fakes.values()))
        expected = calls.summary(first[1], first[2], _nodes(first[0]))
        try:
            second = self._traced(forward, *tree_map_only(torch.Tensor, torch.clone, given))
        except Exception as error:
            raise repeatability.refuse_state(changed) from error
        repeatability.check_settles(after, Snapshot(self.module))
        if calls.summary(second[1], second[2], _nodes(second[0])) != expected:
            raise repeatability.refuse_state(changed)
        raise StateIsHarmless


def _type_of(tensor: Any) -> str:
    """As text, since to compare a free size would add a guard on it."""
    return "" if tensor is None else f"{tensor.dtype}{tensor.shape}"


def _tracer() -> Any:
    from torch.fx.experimental.proxy_tensor import get_proxy_mode

    mode = get_proxy_mode()
    assert mode
    return mode.tracer


def _nodes(tree: Any) -> list[Any]:
    """The node of each traced tensor in ``tree``, and the text of each other leaf."""
    import torch
    from torch.utils._pytree import tree_leaves

    tracked = _tracer().tensor_tracker
    slots = [(x, tracked.get(x) if torch.is_tensor(x) else None) for x in tree_leaves(tree)]
    return [
        slot.proxy.node if slot else str(type(x) if torch.is_tensor(x) else x) for x, slot in slots
    ]
