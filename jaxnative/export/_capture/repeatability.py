"""Finds out whether a module's next call would compute what its first one did.

A graph is one call. If Python's state or randomness makes the next one differ, it is refused.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import TYPE_CHECKING, Any

from jaxnative.export._capture.recorder import Refusal, author_of
from jaxnative.export._capture.state import OUTSIDE, Snapshot

if TYPE_CHECKING:
    import torch

_NAMES_LISTED = 3
_FREEZE_RANDOM = (
    "draw with torch, as in torch.rand, or pass allow='python_random' to freeze the draw"
)
# These read only the shape and dtype of their last tensor.
_FROM_TEMPLATE = ("new_", "type_as", "expand_as", "view_as", "reshape_as", "to.other")


def random_states(snapshot: Snapshot) -> dict[str, Any]:
    return {path: state() for path, state in snapshot.generators.items()}


def refuse_draw(what: str, line: str) -> Refusal:
    return Refusal(
        f"the model {what}, at {line}, which a graph would do only once; {_FREEZE_RANDOM}"
    )


def locate_draw(snapshot: Snapshot, call: Callable[[], Any]) -> Refusal:
    """Runs the model again, line by line, until a generator's state changes."""
    snapshot.restore()
    before, lines = random_states(snapshot), ["an unknown line"]

    def drawn() -> list[str]:
        return [path for path, state in random_states(snapshot).items() if state != before[path]]

    def on_line(frame: FrameType, event: str, _: Any) -> Any:
        if (
            author_of(frame.f_code.co_filename) != "user"
            or frame.f_globals.get("__name__") == "random"
        ):
            return None
        if event in ("line", "return") and not drawn():
            where = frame.f_back if event == "return" else frame
            if where and author_of(where.f_code.co_filename) == "user":
                lines.append(f"{where.f_code.co_filename}:{where.f_lineno}")
        return on_line

    debugger = sys.gettrace()
    sys.settrace(on_line)
    try:
        call()
    finally:
        sys.settrace(debugger)
    return refuse_draw(f"draws random numbers from {' and '.join(drawn())}", lines[-1])


def refuse_state(paths: Sequence[str]) -> Refusal:
    names = list(dict.fromkeys(path.removeprefix("len(").removesuffix(")") for path in paths))
    listed = ", ".join(names[:_NAMES_LISTED]) + " and more" * (len(names) > _NAMES_LISTED)
    return Refusal(
        f"the model changes {listed}, so its next call may differ, and a graph is one call; keep "
        "that state in a buffer and update it in place, run the module once first if it only "
        "initialises, or pass allow='python_state' to freeze it"
    )


def check_settles(first: Snapshot, second: Snapshot) -> None:
    """Refuses a number or a length that changes in every call, as a counter does.

    It may matter only after many calls, so the graphs of two need not show it.
    """
    import torch

    def counts(path: str) -> bool:
        values = [each.leaves.get(path) for each in (first, second)]
        if any(isinstance(each, torch.SymInt) for each in values):
            return str(values[0]) != str(values[1])
        is_new = path not in first.leaves or path.startswith(f"len({OUTSIDE}")  # As in a log.
        return not is_new and not all(map(torch.is_tensor, values))

    if counters := list(filter(counts, first.changes(second))):
        raise refuse_state(counters)


class Calls:
    """Tells whether two calls in one FX graph compute alike, by numbering equal expressions alike.

    What does not depend on the inputs may be computed in the first call and kept for the second.
    """

    def __init__(self, tracer: Any, weights: Sequence[torch.Tensor]) -> None:
        self._tracer = tracer
        self._weights = {self._place(each): index for index, each in enumerate(weights)}
        self._numbers: dict[Any, int] = {}
        self._fixed: dict[torch.fx.Node, int] = {}

    @staticmethod
    def _place(tensor: Any) -> Any:
        return tensor.untyped_storage()._cdata, str(
            (tensor.shape, tensor.stride(), tensor.storage_offset())
        )

    def summary(
        self, inputs: Sequence[Any], nodes: Sequence[torch.fx.Node], outputs: Sequence[Any]
    ) -> list[Any]:
        """What one call computes from its inputs, writes to weights, and returns.

        The first two are nodes. Those of a call are looked at before those of the next.
        """
        import torch

        own = {node: -1 - index for index, node in enumerate(inputs)}

        def number(node: torch.fx.Node) -> Any:
            value = node.meta.get("val")
            if node in own:
                return own[node]
            if isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
                return str(value)
            if isinstance(value, torch.Tensor) and self._place(value) in self._weights:
                return "weight", self._weights[self._place(value)]
            return self._fixed.get(
                node, node.name
            )  # What an earlier call left is unlike any other.

        events = []
        for node in nodes:
            target = self._constant(node) if node.op == "get_attr" else str(node.target)
            args: Any = node.args
            if "_like" in target or any(name in target for name in _FROM_TEMPLATE):
                template = 0 if "_like" in target or "new_" in target else 1
                args = (
                    *args[:template],
                    str(args[template].meta["val"].shape),
                    *args[template + 1 :],
                )
            key = (target, str(torch.fx.map_arg((args, node.kwargs), number)))
            result = self._numbers.setdefault(key, len(self._numbers))
            read: list[torch.fx.Node] = []
            torch.fx.map_arg((args, node.kwargs), read.append)
            is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
            is_size = (
                isinstance(node.meta.get("val"), torch.SymInt)
                and node.meta["val"].node.hint is not None
            )
            is_write = (
                getattr(getattr(node.target, "_schema", None), "is_mutable", False)
                or "rebind" in target
            )
            if not is_size and (is_random or any(each in own for each in read)):
                own[node] = result
            else:
                self._fixed[node] = result
            if node in own or (is_write and read and isinstance(number(read[0]), tuple)):
                events.append(result)
        return [*events, *(number(x) if isinstance(x, torch.fx.Node) else x for x in outputs)]

    def _constant(self, node: torch.fx.Node) -> str:
        import torch
        from torch._subclasses.fake_tensor import unset_fake_temporarily
        from torch.utils._python_dispatch import _disable_current_modes

        value = getattr(self._tracer.root, str(node.target), None)
        if type(value) is not torch.Tensor:
            return "a graph" if isinstance(value, torch.nn.Module) else str(node.target)
        with unset_fake_temporarily(), _disable_current_modes(), torch._C.DisableTorchFunction():
            return str(hash(str(value.tolist()))) if value.numel() <= 10_000 else str(id(value))
