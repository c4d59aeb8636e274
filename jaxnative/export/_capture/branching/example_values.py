"""The last resort for a model that takes shapes or loops from the values of integer inputs.

Such a value, as an image's grid is, is then the example's, and each call checks that it is.
"""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from jaxnative.export._capture.branching.tokens import holds_tokens, lazy_tokens
from jaxnative.export._capture.patching.numbers import is_unknown
from jaxnative.export._capture.recorder import Recorder
from jaxnative.export._capture.repeatability import template_of
from jaxnative.export._ir.graph import leaves

if TYPE_CHECKING:
    import torch

FIXED = "the model takes a shape or a loop from this value, which was fixed by the example"
"""Starts the message of each check."""

_READS = ("aten.item.default", "aten._local_scalar_dense.default", "aten.is_nonzero.default")
# The values of their first argument do not matter to the shape of their result.
_SELECTIONS = ("aten.index.", "aten.masked_select.", "aten.repeat_interleave.self")


class _Unknown(Exception):
    """A value follows from a weight, from floats that are given, or from a draw."""


class ExampleValues:
    """Runs, on the example, the nodes of a trace that follow from its integers and bools alone."""

    def __init__(self, recorder: Recorder, module: torch.nn.Module, example: Any) -> None:
        """``example`` is the pair of ``args`` and ``kwargs``."""
        self._recorder, self._module = recorder, module
        self._real = example, dict(module.named_buffers())
        self._known: dict[torch.fx.Node, Any] = {}
        self._spoiled: set[int] = set()
        self._last: torch.fx.Node | None = None

    def around(self, call_top: Callable[..., Any]) -> Callable[..., Any]:
        """Finds the nodes of the inputs and the buffers, before the module is called."""
        import torch
        from torch.utils._pytree import tree_leaves

        def call(forward: Any, args: Any, kwargs: Any) -> Any:
            self._tracer = self._recorder.tracer()
            traced = (args, kwargs), {x: self._module.get_buffer(x) for x in self._real[1]}
            with _untraced():
                for x, real in zip(tree_leaves(traced), tree_leaves(self._real), strict=True):
                    if torch.is_tensor(x) and not (x.is_floating_point() or x.is_complex()):
                        self._known[self._node_of(x)] = real.clone()
            return call_top(forward, args, kwargs)

        return call

    def _node_of(self, tensor: torch.Tensor) -> Any:
        slot = self._tracer.tensor_tracker.get(tensor)
        return slot and slot.proxy.node

    def _peek(self, tensor: torch.Tensor) -> Any:
        with _untraced(), contextlib.suppress(_Unknown):
            self._catch_up()
            return self._value(self._node_of(tensor)).tolist()

    def to_list(self, tensor: torch.Tensor) -> Any:
        """Like ``read``, but a vector of tokens is fixed only as far as the model looks at it."""
        import torch

        is_vector = tensor.ndim == 1 and tensor.dtype in (torch.int32, torch.int64)
        if is_vector and (values := self._peek(tensor)) and holds_tokens(self._node_of(tensor)):
            torch._check(tensor.numel() == len(values))  # type: ignore[no-untyped-call]
            return lazy_tokens(tensor, values, self.read)
        return self.read(tensor)

    def read(self, tensor: torch.Tensor, call: Callable[..., Any] = operator.call) -> Any:
        """What ``tensor.tolist()`` is for the example, or None. ``call`` records its check."""
        import torch

        aten = torch.ops.aten
        values = self._peek(tensor)
        if values is not None and leaves(values):
            if tensor.numel() == 1:
                holds = call(aten.eq.Scalar, tensor, leaves(values)[0])
            else:
                torch._check(tensor.numel() == len(leaves(values)))  # type: ignore[no-untyped-call]
                holds = (tensor == torch.tensor(values, dtype=tensor.dtype)).all()
            message = f"{FIXED}, to {values!s:.200}; convert again with an example of the new one"
            call(aten._assert_async.msg, holds, message)
        return values

    def fixing(self, dispatch: Callable[..., Any]) -> Callable[..., Any]:
        """Wraps the tracer's ``__torch_dispatch__``."""
        import torch

        def call(mode: Any, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if self._recorder.entry is None or mode.tracer is not self._tracer:
                return dispatch(mode, function, types, args, kwargs)

            def record(op: Any, *operands: Any) -> Any:
                return dispatch(mode, op, types, operands, {})

            name = str(function)
            if name in _READS and (found := self.read(args[0], record)) is not None:
                return all(leaves(found)) if "nonzero" in name else leaves(found)[0]
            result = dispatch(mode, function, types, args, kwargs)
            for each in filter(torch.is_tensor, leaves(result)):
                self._fix_shape(each)
            return result

        return call

    def _fix_shape(self, tensor: torch.Tensor) -> None:
        import torch

        if not any(map(is_unknown, tensor.shape)) or not (node := self._node_of(tensor)):
            return
        with _untraced(), contextlib.suppress(_Unknown):
            self._catch_up()
            is_selection = str(node.target).startswith(_SELECTIONS)
            value = self._run(node, node.args[0]) if is_selection else self._value(node)
            for size, count in zip(tensor.shape, value.shape, strict=True):
                if is_unknown(size):
                    torch._check(size == count)  # type: ignore[no-untyped-call]

    def _value(self, node: torch.fx.Node) -> Any:
        import torch

        example = node and node.meta.get("val")
        if isinstance(example, torch.SymInt) and not is_unknown(example):
            return _hint(example)
        if node not in self._known or self._spoiled & _storages(self._known[node]):
            raise _Unknown
        return self._known[node]

    def _catch_up(self) -> None:
        node = self._last.next if self._last else next(iter(self._tracer.graph.nodes))
        while node.op != "root":
            self._follow(node)
            self._last, node = node, node.next

    def _follow(self, node: torch.fx.Node) -> None:
        import torch

        target = str(node.target)
        constant = getattr(self._tracer.root, target, None) if node.op == "get_attr" else None
        if type(constant) is torch.Tensor:
            self._known[node] = constant.clone()
        is_computed = target.startswith(("aten.", "<built-in")) and "assert" not in target
        if node.op != "call_function" or not is_computed:
            return
        with contextlib.suppress(_Unknown):
            if torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
                self._known[node] = self._run(node, template_of(node))
        is_write = getattr(getattr(node.target, "_schema", None), "is_mutable", False)
        if is_write and node not in self._known:
            self._spoiled |= _storages([self._known.get(x) for x in node.all_input_nodes[:1]])

    def _run(self, node: Any, template: Any) -> Any:
        import torch

        def value(each: torch.fx.Node) -> Any:
            if each is not template:
                return self._value(each)
            shape = list(map(_hint, each.meta["val"].shape))
            return torch.empty((), dtype=each.meta["val"].dtype).expand(shape)

        args, kwargs = torch.fx.map_arg((node.args, node.kwargs), value)
        try:
            return node.target(*args, **kwargs)
        except (RuntimeError, IndexError) as error:  # On a path that the example does not take.
            raise _Unknown from error


def _hint(size: Any) -> int:
    """Its value in the example."""
    if is_unknown(size):
        raise _Unknown
    if isinstance(size, int) or size.node.expr.is_number:
        return int(size)
    return int(size.node.hint)


def _storages(values: Any) -> set[int]:
    tensors = (x for x in leaves(values) if hasattr(x, "untyped_storage"))
    return {x.untyped_storage()._cdata for x in tensors}


@contextlib.contextmanager
def _untraced() -> Iterator[None]:
    import torch
    from torch._subclasses.fake_tensor import unset_fake_temporarily
    from torch.utils._python_dispatch import _disable_current_modes

    with unset_fake_temporarily(), _disable_current_modes(), torch._C.DisableTorchFunction():
        yield
