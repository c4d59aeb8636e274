"""Reads where a node came from, out of the module stack and the stack trace that torch records."""

import functools
import re
from collections.abc import Iterable
from typing import Any

from jaxnative.export._ir.graph import Frame, Graph, Node, Origin

_FRAME = re.compile(
    r'File "(?P<file>[^"\n]*)", line (?P<line>\d+), in (?P<name>\S+)\n?(?P<code>.*)'
)
_IN_TORCH = re.compile(r"[/\\]torch[/\\]")
_FUNCTION_RUNNERS = re.compile(r"[/\\]torch[/\\]_functorch[/\\]autograd_function\.py$")
# Dynamo, and Hugging Face's kernels package, wrap plain functions in a forward of their own.
_WRAPPERS = re.compile(r"_dynamo|[/\\]kernels[/\\](_internals[/\\])?layer[/\\]")
_CHECKPOINT = re.compile(r"[/\\]torch[/\\]utils[/\\]checkpoint\.py$")
_HOW_TO_KEEP = "convert the module itself with export.from_torch(module, args)"


def scope_of(stack: Iterable[tuple[str, str, str]]) -> tuple[Frame, ...]:
    """From each entry's key, path and class."""
    return tuple(
        Frame(_plain(path), kind.rpartition(".")[2], key)
        for key, path, kind in stack
        if path and not path.startswith(("_export_root", "_empty_nn_module_stack"))
    )


def fields_of(entry: str) -> list[str]:
    """The parts of a file's ``key,path,class``, of which a slice's commas separate none."""
    return re.split(r",(?! )", entry)


def _plain(path: str) -> str:
    """Without the step that a slice of a ``ModuleList`` adds, if it starts at the first item."""
    return re.sub(r"\.?slice\((None|0), [^,]*, None\)(\._modules)?", "", path).lstrip(".")


@functools.lru_cache(maxsize=1024)
def line_of(trace: str) -> str:
    """The innermost line of the model's own code."""
    own = [frame for frame in _FRAME.finditer(trace) if not _IN_TORCH.search(frame["file"])]
    return f"{own[-1]['file']:.300}:{own[-1]['line']:.9}" if own else ""


def lost_backward(origin: Origin, trace: str, args: tuple[Any, ...]) -> str:
    """What shows that a node ran inside a ``torch.autograd.Function``, whose backward is lost."""
    frames = list(_FRAME.finditer(trace))
    # A Function that returns its input gives x.view_as(x), which other code has no use for.
    returns_input = (
        origin.target == "aten.view_as.default" and len(args) == 2 and args[0] is args[1]
    )
    # Any other forward belongs to a module, or is called by name, as in super().forward(x).
    callers = ["", *(frame["code"] for frame in frames)]
    entered = [
        frame["file"]
        for frame, caller in zip(frames, callers, strict=False)
        if frame["name"] == "forward" and ".forward(" not in caller.rpartition(":")[2]
        if not _WRAPPERS.search(frame["file"])
    ]
    is_function = returns_input or len(entered) > 1 + len(origin.scope)
    if any(x["name"] == "forward" and _CHECKPOINT.search(x["file"]) for x in frames):
        what = "a reentrant checkpoint"
    elif is_function or any(_FUNCTION_RUNNERS.search(frame["file"]) for frame in frames):
        what = "a custom autograd.Function"
    else:
        return ""
    return f"{origin} ran in {what}, and the export has lost its backward; {_HOW_TO_KEEP}"


def lost_gradient(dialects: Iterable[str], signs: Iterable[str]) -> str:
    """Why a program's gradient may not be its model's. Empty if nothing shows that."""
    if "TRAINING" not in dialects:
        return (
            "the program is decomposed to Core ATen, which erases detach, no_grad and the dropout "
            "of recurrent layers; convert it before run_decompositions"
        )
    return next(filter(None, signs), "")


def inherit_origin(node: Node) -> Node:
    """A region's nodes have their own lines, but only the node that holds them has the scope."""

    def inherited(inner: Node) -> Node:
        if len(inner.origin.scope) >= len(node.origin.scope):
            return inner
        return inherit_origin(inner.replace(origin=inner.origin._replace(scope=node.origin.scope)))

    if not node.regions or node.op.startswith("higher_order.wrap_with"):
        return node
    return node.map(Graph, lambda x: Graph(x.inputs, tuple(map(inherited, x.nodes)), x.outputs))
