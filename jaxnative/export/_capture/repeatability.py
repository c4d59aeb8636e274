"""Finds out whether a module's next call would compute what its first one did.

A graph is one call. If Python's state or randomness makes the next one differ, it is refused.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Container, Sequence
from types import FrameType
from typing import TYPE_CHECKING, Any, NoReturn

from jaxnative.export._capture.patching.markers import markers
from jaxnative.export._capture.recorder import Refusal, author_of
from jaxnative.export._capture.state import OUTSIDE, Snapshot
from jaxnative.export._ir.graph import leaves

if TYPE_CHECKING:
    import torch

_NAMES_LISTED = 3
_FREEZE_RANDOM = (
    "draw with torch, as in torch.rand, or pass allow='python_random' to freeze the draw"
)
_LIKE_THE_SECOND = ("type_as.", "expand_as.", "view_as.", "reshape_as.", "to.other")


def template_of(node: Any) -> Any:
    """The operand of an FX node of which it reads only the shape and dtype, if there is one."""
    name = str(node.target).removeprefix("aten.")
    if name.startswith(_LIKE_THE_SECOND) and node.args[0] is not node.args[1]:
        return node.args[1]
    return node.args[0] if name.startswith("new_") or "_like." in name else None


def random_states(snapshot: Snapshot) -> dict[str, Any]:
    return {path: state() for path, state in snapshot.generators.items()}


def refuse_draw(what: str, line: str) -> Refusal:
    return Refusal(
        f"the model {what}, at {line}, which a graph would do only once; {_FREEZE_RANDOM}"
    )


class UnusedDraw:
    """Stands for a float in ``[low, high)`` from ``random``, and refuses a use that depends on it.

    LayerDrop often draws in eval mode too, or compares its draw with a probability of 0.
    """

    def __init__(self, low: float, high: float, line: str) -> None:
        self._low, self._high, self._line = low, high, line

    def _refuse(self, *_: Any) -> NoReturn:
        raise refuse_draw("draws random numbers from random", self._line)

    def __lt__(self, other: Any) -> bool:
        if not isinstance(other, int | float) or not (other <= self._low or other >= self._high):
            self._refuse()
        return bool(other >= self._high)

    def __gt__(self, other: Any) -> bool:
        return not self < other

    # A draw equals a given number with probability 0.
    __le__, __ge__ = __lt__, __gt__
    __float__ = __int__ = __bool__ = __round__ = __neg__ = __abs__ = __array__ = _refuse
    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = _refuse
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rpow__ = _refuse
    __len__ = __getitem__ = _refuse  # torch.tensor tries these.

    @classmethod
    def __torch_function__(cls, _: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        next(x for x in leaves([args, kwargs]) if isinstance(x, cls))._refuse()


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


def check_settles(first: Snapshot, second: Snapshot, exempt: Container[str]) -> None:
    """Refuses a number or a length that changes in every call, as a counter does.

    It may matter only after many calls, so the graphs of two need not show it.

    Args:
        exempt: The paths that another side of a branch sets, and the first call did not.
    """
    import torch

    def counts(path: str) -> bool:
        values = [each.leaves.get(path) for each in (first, second)]
        if any(isinstance(each, torch.SymInt) for each in values):
            return str(values[0]) != str(values[1])
        is_new = path not in first.leaves or path in exempt
        is_new |= path.startswith(f"len({OUTSIDE}")  # As in a log.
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

    def _is_idle(self, node: Any) -> bool:
        """Whether it gives all of its operand, and so one call may have it and not the other.

        A cache is moved to the device that it is on, and ``x[:]`` is recorded only for a free size.
        """
        if str(node.target).startswith("aten.to."):
            return bool(self._place(node.meta["val"]) == self._place(node.args[0].meta["val"]))
        return str(node.target) == "aten.slice.Tensor" and node.args[2:] == (0, sys.maxsize)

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
                # A size that the first call fixes is a plain int in the second.
                return int(value.node.expr) if value.node.expr.is_Integer else str(value)
            if isinstance(value, torch.Tensor) and self._place(value) in self._weights:
                return "weight", self._weights[self._place(value)]
            return self._fixed.get(
                node, node.name
            )  # What an earlier call left is unlike any other.

        events = []
        for node in (each for each in nodes if each.target is not markers().fork.default):
            target = self._constant(node) if node.op == "get_attr" else str(node.target)
            args: Any = node.args
            if self._is_idle(node):
                (own if args[0] in own else self._fixed)[node] = number(args[0])
                continue
            if template := template_of(node):
                args = [str(x.meta["val"].shape) if x is template else x for x in args]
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
