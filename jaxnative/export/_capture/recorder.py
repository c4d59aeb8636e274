"""Notes, while a module is traced, what ``torch.export`` does not keep of each node."""

from __future__ import annotations

import collections
import contextlib
import functools
import sys
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any

from jaxnative.export._capture.patching.markers import markers
from jaxnative.export._ir.graph import CHECKPOINT, Frame
from jaxnative.export._read.fx import LABELS, SIDE, STAMP, Stamp

if TYPE_CHECKING:
    import torch

_AUTOCAST_DEVICES = ("cpu", "cuda", "mps", "xpu")
# These parts of torch are code of a model. The rest is the machinery that traces it.
_LAYERS = (
    "ao/quantization",
    "ao/nn",
    "nn/modules",
    "nn/functional.py",
    "nn/utils",
    "distributions",
    "functional.py",
)
# These implement the arithmetic of symbolic numbers, or stand in for what the model has called.
_GO_BETWEENS = (
    "torch",
    "torch.fx.experimental.sym_node",
    f"{__package__}.branching.formatting",
    f"{__package__}.branching.patches",
    f"{__package__}.patching.numbers",
)


class Refusal(ValueError):
    """The model does what cannot be kept, whichever of its sizes are free."""


@functools.cache
def author_of(filename: str) -> str:
    """``"user"``, ``"layer"`` for torch's own layers, or ``""`` for what runs them."""
    import torch

    path, root = Path(filename), Path(torch.__file__).parent
    if path.is_relative_to(root):
        return "layer" if path.relative_to(root).as_posix().startswith(_LAYERS) else ""
    others = (Path(__file__).parents[2], Path(contextlib.__file__))
    return "" if any(map(path.is_relative_to, others)) else "user"


def is_models_call() -> bool:
    """For a patch: whether the model's own code has called it, and not the tracer's."""
    caller = sys._getframe(2)
    while caller.f_globals.get("__name__") in _GO_BETWEENS and caller.f_back:
        caller = caller.f_back
    return bool(author_of(caller.f_code.co_filename))


def autocast_dtypes() -> dict[str, Any]:
    """For each device type whose autocast is on."""
    import torch

    return {
        x: torch.get_autocast_dtype(x) for x in _AUTOCAST_DEVICES if torch.is_autocast_enabled(x)
    }


class Recorder:
    """The state of one trace.

    Attributes:
        scope: The calls of submodules that are under way.
        branches: The conditions on sizes that the model's code has asked, each as it was answered.
        in_backward: Whether the code that runs is a custom backward or a hook.
        indivisible: What runs, if that is recorded between two markers and so cannot branch.
        entry: The frame of the call of the top module, while that runs.
        operators_with_backward: How many calls of custom operators have run their autograd kernel.
        lost_gradient: Why the graph's gradient is not the model's, if it is not.
        has_read_values: Whether the call has made a number or a size of a tensor's values.
        fakes: The traced tensor for each weight, by the id of the real one.
        unread_texts: The line of each text that this call has made of a traced number, and that
            is neither a message nor, so far, the name of a module.
    """

    def __init__(self, module: torch.nn.Module) -> None:
        self.scope: list[Frame] = []
        self.branches: list[Any] = []
        self.in_backward = False
        self.indivisible = ""
        self.entry: FrameType | None = None
        self.operators_with_backward = 0
        self.lost_gradient = ""
        self.has_read_values = False
        self.fakes: dict[int, torch.Tensor] = {}
        self.unread_texts: dict[int, str] = {}
        # By the attributes' dict, which the tracer's proxy of a shared module also has.
        self._paths = {id(vars(each)): path for path, each in module.named_modules()}
        self._calls = collections.Counter[tuple[str, str]]()
        self._own_nodes: set[torch.fx.Node] = set()
        self._boundaries: dict[FrameType, str] = {}
        self._lines_seen: dict[FrameType, int] = {}

    def path_of(self, module: Any) -> str | None:
        return self._paths.get(id(vars(module)))

    @contextlib.contextmanager
    def within(self, path: str, kind: str, frame: FrameType | None = None) -> Iterator[None]:
        """``frame`` is the one that calls the submodule."""
        self._calls[path, kind] += 1
        self.scope.append(Frame(path, kind, str(self._calls[path, kind])))
        if frame:
            self._boundaries[frame] = self.scope[-2].path if len(self.scope) > 1 else ""
        try:
            yield
        finally:
            self.scope.pop()

    def start_anew(self) -> None:
        """Before another call of the top module, whose submodules' calls get the same numbers."""
        self._calls.clear()
        self._own_nodes.clear()
        self.unread_texts.clear()

    @staticmethod
    def tracer() -> Any:
        from torch.fx.experimental.proxy_tensor import get_proxy_mode

        mode = get_proxy_mode()
        assert mode
        return mode.tracer

    @contextlib.contextmanager
    def span(self, what: str) -> Iterator[None]:
        """For nodes that will be a region. Later code must not name a tensor by one of them."""
        tracked, before = self.tracer().tensor_tracker, self.indivisible
        slots, self.indivisible = list(tracked.items()), what
        try:
            yield
        finally:
            self.indivisible = before
            tracked.update(slots)

    def rename(self, tensor: torch.Tensor) -> None:
        """Has later nodes read a view of it, so that a gradient by it leaves out earlier uses."""
        import torch

        tracked = self.tracer().tensor_tracker
        if (slot := tracked.get(tensor)) and any(
            getattr(user.target, "namespace", "") == "aten" and "sym_" not in str(user.target)
            for user in slot.proxy.node.users
            if user in self._own_nodes
        ):
            with torch.enable_grad():
                view = tensor.view_as(tensor)
            tracked[tensor] = tracked[view]

    def checkpoint(self) -> contextlib.AbstractContextManager[None]:
        return self.within(self.scope[-1].path if self.scope else "", CHECKPOINT)

    @contextlib.contextmanager
    def running_backward(self, is_backward: bool) -> Iterator[None]:
        before, self.in_backward = self.in_backward, is_backward
        try:
            yield
        finally:
            self.in_backward = before

    @property
    def records_gradients(self) -> bool:
        """A backward runs without them, as it expects, but a second derivative goes through it."""
        import torch

        return torch.is_grad_enabled() or self.in_backward

    def frames(self) -> Iterator[FrameType]:
        """From the caller out to the top module's call."""
        frame: FrameType | None = sys._getframe(1)
        while frame and frame is not self.entry:
            yield frame
            frame = frame.f_back

    def line(self) -> str:
        """The innermost line of the user's own code."""
        own = (each for each in self.frames() if author_of(each.f_code.co_filename) == "user")
        return next((f"{each.f_code.co_filename}:{each.f_lineno}" for each in own), "")

    def stamp(self, tracer: Any, node: torch.fx.Node) -> None:
        if self.entry is None or node.op != "call_function":
            return
        autocast = frozenset(autocast_dtypes())
        self._own_nodes.add(node)
        node.meta[STAMP] = Stamp(tuple(self.scope), self.line(), self.records_gradients, autocast)
        if hasattr(tracer, "tensor_tracker"):
            self._label(tracer.tensor_tracker)

    def _label(self, tracked: Any) -> None:
        """Gives each tensor's node the name of the first variable that holds it, in each module."""
        import torch

        path = self.scope[-1].path if self.scope else ""
        for frame in self.frames():
            path = self._boundaries.get(frame, path)
            if (
                not author_of(frame.f_code.co_filename)
                or self._lines_seen.get(frame) == frame.f_lineno
            ):
                continue
            self._lines_seen[frame] = frame.f_lineno
            for name, value in frame.f_locals.items():
                if isinstance(value, torch.Tensor) and (slot := tracked.get(value)):
                    slot.proxy.node.meta.setdefault(LABELS, {}).setdefault(path, name)

    def mark(self, side: str, tree: Any) -> None:
        """Lists what a submodule is given or gives, in a node that nothing dispatches."""
        import torch
        from torch.fx.experimental.proxy_tensor import get_proxy_mode
        from torch.utils._pytree import tree_flatten

        if self.entry is None or not (mode := get_proxy_mode()):
            return
        leaves, spec = tree_flatten(tree)
        slots = [mode.tracer.tensor_tracker.get(x) if torch.is_tensor(x) else None for x in leaves]
        pairs = list(zip(leaves, slots, strict=True))
        if all(slot or isinstance(x, int | float | str | None) for x, slot in pairs):
            tensors = [slot.proxy.node for slot in slots if slot]
            node = mode.tracer.create_node(
                "call_function", markers().boundary.default, (tensors,), {}
            )
            node.meta[SIDE] = side, spec, [... if slot else x for x, slot in pairs]

    def note_branch(self, size: Any, answer: Any) -> None:
        """For a symbolic number that the model's code has turned into one of Python's."""
        if self.entry is not None and size.node.expr.free_symbols:
            self.branches.append((size.node, answer))

    def finish(self) -> None:
        """Lets go of the frames, and so of the tensors in them."""
        self.entry = None
        self._boundaries.clear()
        self._lines_seen.clear()
