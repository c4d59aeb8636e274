"""Records a module again, at sizes of 1, from a copy that has no weights."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any

from jaxnative.export._capture.example import Example
from jaxnative.export._capture.recorder import autocast_dtypes
from jaxnative.export._capture.state import Snapshot
from jaxnative.export._capture.top_call import held_tensors
from jaxnative.export._capture.tracing import capture
from jaxnative.export._inputs import EXPORT_AGAIN, shapes_at
from jaxnative.export._ir.printer import format_graph
from jaxnative.export._ir.program import Program
from jaxnative.export._ir.sizes import Expr, Sizes
from jaxnative.export._prepare import prepare

if TYPE_CHECKING:
    import torch


def _copied(
    module: torch.nn.Module, blank: Callable[[torch.Tensor], torch.Tensor]
) -> torch.nn.Module:
    """A deep copy, with ``blank`` of each parameter and buffer in its place."""
    import torch

    memo: dict[int, Any] = {}
    for tensor in filter(torch.is_tensor, Snapshot(module).leaves.values()):
        if not tensor.is_leaf:  # Such as the weight that weight_norm computes. deepcopy refuses it.
            memo[id(tensor)] = tensor.detach().clone()
    for tensor in held_tensors(module).values():
        empty = blank(tensor)
        if isinstance(tensor, torch.nn.Parameter):
            empty = torch.nn.Parameter(empty, tensor.requires_grad)
        for name in ("_backward_hooks", "_post_accumulate_grad_hooks"):
            if hooks := getattr(tensor, name):
                setattr(empty, name, hooks.copy())
        memo[id(tensor)] = empty
    return copy.deepcopy(module, memo)


def _empty(shape: Any, like: torch.Tensor, device: Any) -> torch.Tensor:
    import torch

    if tuple(shape) == like.shape:
        return torch.empty_strided(shape, like.stride(), dtype=like.dtype, device=device)
    return torch.empty(shape, dtype=like.dtype, device=device)


class Recapture:
    """Holds what another trace of the module needs, and none of its weights."""

    def __init__(
        self, module: torch.nn.Module, example: Example, dynamic_shapes: Any, allow: Collection[str]
    ) -> None:
        from torch.utils._pytree import tree_flatten

        self._dynamic_shapes, self._allow, self._autocast = dynamic_shapes, allow, autocast_dtypes()
        self._devices = {name: x.device for name, x in held_tensors(module).items()}
        leaves, self._nesting = tree_flatten((example.args, example.kwargs))
        self._leaves = [
            (_empty(x.shape, x, "meta"), x.device) if hasattr(x, "device") else (x, None)
            for x in leaves
        ]
        self._example, self._is_verified = example._replace(args=(), kwargs={}), False
        self._module: torch.nn.Module | str
        try:
            self._module = _copied(module, lambda x: _empty(x.shape, x, "meta"))
        except (
            Exception
        ) as error:  # Any object may be an attribute. Only a size of 1 needs the copy.
            self._module = f"the module cannot be copied ({type(error).__name__}: {error!s:.200})"

    def __call__(self, program: Program, shapes: Mapping[str, Any]) -> Program:
        got = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
        try:
            self._verify(program)
            return self._record(program, shapes, is_example=False)
        except ValueError as error:
            raise ValueError(
                f"a size of 1 changes what the model does, for {got}: {error}"
            ) from None

    def _verify(self, program: Program) -> None:
        """A closure or a global that the model reads is not copied, and may have changed."""
        if not self._is_verified:
            signature = program.signature
            again = self._record(
                program, shapes_at(signature, Sizes(signature.example)), is_example=True
            )
            if format_graph(again.graph) != format_graph(program.graph):
                raise ValueError(
                    f"a copy of the module no longer gives the same graph; {EXPORT_AGAIN}"
                )
            self._is_verified = True

    def _record(self, program: Program, shapes: Mapping[str, Any], *, is_example: bool) -> Program:
        import torch
        from torch.utils._pytree import tree_unflatten

        if isinstance(self._module, str):
            raise ValueError(f"{self._module}; {EXPORT_AGAIN}")
        devices = {id(x): self._devices[name] for name, x in held_tensors(self._module).items()}
        free, leaves = torch.export.ShapesCollection(), []  # type: ignore[no-untyped-call]
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.inference_mode(False))
            for (name, leaf), (like, device) in zip(
                program.signature.leaves.items(), self._leaves, strict=True
            ):
                leaves.append(
                    _empty(shapes[name], like, device) if leaf.value else shapes.get(name, like)
                )
                if leaf.value:
                    pairs = enumerate(zip(leaf.value.tensor.shape, shapes[name], strict=True))
                    axes = [axis for axis, (size, n) in pairs if isinstance(size, Expr) and n > 1]
                    free[leaves[-1]] = dict.fromkeys(axes, torch.export.Dim.AUTO)
            args, kwargs = tree_unflatten(leaves, self._nesting)
            for device in self._autocast.keys() | autocast_dtypes().keys():
                stack.enter_context(
                    torch.autocast(device, self._autocast.get(device), device in self._autocast)
                )
            # Nothing writes to this memory, so on a CPU it takes none.
            module = _copied(self._module, lambda x: _empty(x.shape, x, devices[id(x)]))
            example = self._example._replace(args=args, kwargs=kwargs)
            dynamic_shapes = self._dynamic_shapes if is_example else free
            recording = capture(
                module, example, dynamic_shapes, self._allow, program.registered
            ).recording
        return prepare(recording, program.registered, self._allow, like=program)
