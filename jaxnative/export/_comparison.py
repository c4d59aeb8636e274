"""Runs a model beside PyTorch, to find where the two part."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxnative._core.errors import entry_point
from jaxnative.export import runtime
from jaxnative.export._capture import reference
from jaxnative.export._capture.example import Example, example_for
from jaxnative.export._capture.top_call import held_tensors
from jaxnative.export._convert import check_torch_version, from_torch, make_model, program_of
from jaxnative.export._emit.evaluator import Watcher
from jaxnative.export._inputs import shapes_at
from jaxnative.export._ir.graph import Node, leaves
from jaxnative.export._ir.sizes import Sizes
from jaxnative.export._model import Model, watched
from jaxnative.export._prepare import checked_losses
from jaxnative.export._rules.rule import draws
from jaxnative.interop._tensors import array_from_tensor

if TYPE_CHECKING:
    import torch

_CALLS = 3
_OTHER_DRAWS = "the outputs and gradients, since the model's draws cannot be made PyTorch's"


@dataclasses.dataclass(frozen=True)
class Comparison:
    """What ``compare`` found. Printing it gives a table.

    An error is the largest difference in a tensor, over PyTorch's largest value there.

    Attributes:
        errors: The worst in each submodule's own calls, in the order in which they first run.
            The top module is "".
        gradient_errors: By parameter.
        first_off: The first place whose error is over the tolerance, or None if there is none.
        skipped: What could not be compared, and why.
    """

    errors: dict[str, float]
    gradient_errors: dict[str, float]
    first_off: str | None
    tolerance: float
    skipped: tuple[str, ...] = ()

    def __str__(self) -> str:
        worst: dict[str, float] = {}
        for name, error in self.gradient_errors.items():
            owner = name.rpartition(".")[0]
            worst[owner] = max(worst.get(owner, 0.0), error)
        names = {name: name or "(top module)" for name in (*self.errors, *worst)}
        width = max(map(len, ["submodule", *names.values()]))
        lines = [f"{'submodule':{width}}   values  gradients"]
        for name, label in names.items():
            cells = [
                f"{table[name]:7.1e}" if name in table else " " * 7
                for table in (self.errors, worst)
            ]
            lines.append(f"{label:{width}}  {cells[0]}    {cells[1]}".rstrip())
        lines += [f"Not compared: {each}." for each in self.skipped]
        verdict = "The rest agrees." if self.skipped else "All agree."
        verdict = f"First off: {self.first_off}." if self.first_off else verdict
        return "\n".join([*lines, f"{verdict} The tolerance is {self.tolerance:g}."])


@entry_point
def compare(
    module: torch.nn.Module,
    args: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    tolerance: float = 1e-4,
    allow: str | Iterable[str] = (),
) -> Comparison:
    """Converts ``module``, compares the model with it on these inputs, and leaves it unchanged.

    It compares each operator's result; the outputs and buffers of three calls in a row; the
    gradients of the parameters and of the inputs; and the same with each free size at 1. Dropout is
    off on both sides, and any other draw takes PyTorch's result.

    Args:
        tolerance: The largest error that counts as agreement.
        allow: As for ``from_torch``.

    >>> import torch
    >>> net = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.GELU())
    >>> print(export.compare(net, (torch.ones(4, 3),)))
    submodule      values  gradients
    0 ...
    1 ...
    (top module) ...
    All agree. The tolerance is 0.0001.
    """
    check_torch_version()
    callee, (module, example) = module, example_for(module, args, kwargs)
    dropouts, findings = reference.Dropouts(), _Findings()
    with dropouts.off():
        findings.of_nodes(module, example, checked_losses(allow))
        model = from_torch(callee, args, kwargs, allow=allow)
        findings.of_calls(model, module, example, "", _CALLS)
        for where, smaller in _with_sizes_of_one(model, example):
            findings.of_calls(model, module, smaller, where, 1)
    if dropouts.were_on:
        findings.skipped.append("dropout, which was off on both sides")
    errors: dict[str, float] = {}
    for name, _, error in findings.found:
        errors |= {} if name is None else {name: max(errors.get(name, 0.0), error)}
    first_off = next((place for _, place, error in findings.found if error > tolerance), None)
    return Comparison(
        errors, findings.gradients, first_off, tolerance, tuple(dict.fromkeys(findings.skipped))
    )


def _weighed(result: Any, mix: Any) -> Any:
    if isinstance(result, runtime.Padded):  # Its real entries come first.
        result = runtime.resize_padding(result.array, mix.shape)
    return jnp.vdot(mix, result).real


def _error(ours: Any, theirs: Any, least_scale: float = 0.0) -> float:
    ours, theirs = (np.asarray(x).astype(np.complex128) for x in (ours, theirs))
    if ours.shape != theirs.shape:
        return np.inf
    differs = (ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs))
    if not differs.any():
        return 0.0
    if not (np.isfinite(ours[differs]) & np.isfinite(theirs[differs])).all():
        return np.inf
    # A mask's lowest float would hide every difference beside it.
    sizes = np.abs(theirs[np.abs(theirs) < 1e30])
    scale = max(sizes.max(initial=0), least_scale) or 1.0
    return float(np.abs(ours[differs] - theirs[differs]).max() / scale)


def _host(tensor: Any) -> Any:
    """A tensor's elements in their full width. Anything else is left as it is."""
    if not hasattr(tensor, "requires_grad"):
        return tensor
    with jax.enable_x64(True), jax.ensure_compile_time_eval():
        return np.asarray(array_from_tensor("a tensor", tensor))


def _arrays(example: Example) -> Any:
    from torch.utils._pytree import tree_map

    return tree_map(_host, (example.args, example.kwargs))


def _with_sizes_of_one(model: Model, example: Example) -> Iterator[tuple[str, Example]]:
    from torch.utils._pytree import tree_flatten, tree_unflatten

    signature = model._program.signature
    given, nesting = tree_flatten((example.args, example.kwargs))
    for symbol in signature.example:
        shapes = shapes_at(signature, Sizes({**signature.example, symbol: 1}))
        pairs = list(zip(signature.leaves, given, strict=True))
        cut = {
            name: x[tuple(map(slice, shapes[name]))].clone()
            for name, x in pairs
            if name in signature.tensors
        }
        changed = [
            f"{name} {shapes[name]}"
            for name, x in pairs
            if name in cut and cut[name].shape != x.shape
        ]
        args, kwargs = tree_unflatten([cut.get(name, x) for name, x in pairs], nesting)
        yield f" for {', '.join(changed)}", example._replace(args=args, kwargs=kwargs)


class _Findings:
    """Collects the errors.

    Attributes:
        found: For each comparison in turn its submodule, if it has one, its place and its error.
    """

    def __init__(self) -> None:
        self.found: list[tuple[str | None, str, float]] = []
        self.gradients: dict[str, float] = {}
        self.skipped: list[str] = []

    def of_nodes(self, module: torch.nn.Module, example: Example, allow: frozenset[str]) -> None:
        program, (recording, exported) = program_of(module, example, {}, allow)
        if exported is None:
            self.skipped.append("each operator, since the model has branches or transforms")
            return
        model = make_model(program, recording.stored)
        with reference.restoring(module):
            theirs = reference.results_of_nodes(exported, example)
        operators = {
            x: node.origin.target for node in model._program.graph.nodes for x in node.results
        }
        targets = {x.name: target for x, target in operators.items()}

        def watch(node: Node, result: Any) -> Any:
            for value, ours in zip(node.outputs, leaves(result), strict=False):
                # A pass may give a value's name to a later version of it, or to a cast of it.
                if (
                    value
                    and targets.get(value.name) == node.origin.target
                    and not value.awaits_cast
                ):
                    if (tensor := theirs.pop(value.name, None)) is None:
                        continue
                    if _is_draw(node) or "empty" in node.op:
                        return _as_like(tensor, result)
                    self.found.append(
                        (node.origin.module, node.origin.place, _error(ours, _host(tensor)))
                    )
            return result

        args, kwargs = _arrays(example)
        try:
            watched(model, model.params, model.buffers, args, kwargs, watch)
        except _OtherDraws:
            self.skipped.append("the operators after a draw that has several results")

    def of_calls(
        self, model: Model, module: torch.nn.Module, example: Example, where: str, count: int
    ) -> None:
        if any(node.regions and draws(node) for node in model._program.graph.nodes):
            return self.skipped.append(_OTHER_DRAWS)
        buffers = model.buffers
        with reference.restoring(module):
            for number in range(count):
                call = where + f" in call {number + 1}" * bool(number)
                try:
                    theirs = _TorchCall(module, example)
                except Exception:
                    if not where:
                        raise
                    return self._of_refusal(model, example, where)
                try:
                    buffers = self._of_call(
                        model, module, buffers, theirs, call, has_gradients=not number
                    )
                except _OtherDraws:
                    return self.skipped.append(_OTHER_DRAWS)
                except (ValueError, IndexError) as error:
                    if not where:
                        raise
                    return self.skipped.append(f"the call{where}, which is refused ({error})")
        return None

    def _of_refusal(self, model: Model, example: Example, where: str) -> None:
        """PyTorch has raised, so the model must."""
        args, kwargs = _arrays(example)
        try:
            watched(model, model.params, model.buffers, args, kwargs, lambda node, x: x)
        except (ValueError, IndexError):
            return
        self.found.append(("", f"the call{where}, which PyTorch refuses", np.inf))

    def _of_call(
        self,
        model: Model,
        module: torch.nn.Module,
        buffers: Any,
        theirs: _TorchCall,
        where: str,
        *,
        has_gradients: bool,
    ) -> Any:
        args, kwargs = _arrays(theirs.example)
        outputs, new = watched(model, model.params, buffers, args, kwargs, theirs.replay())
        pairs = zip(leaves(outputs), theirs.outputs, strict=True)
        errors = (_error(ours, _host(y)) for ours, y in pairs if hasattr(y, "requires_grad"))
        self.found.append(("", f"the outputs{where}", max(errors, default=0.0)))
        held = model._program.weights.keys() & (tensors := held_tensors(module)).keys()
        for name, array in (model.params | new).items():
            if name in held:
                self.found.append(
                    (None, f"the new value of {name}{where}", _error(array, _host(tensors[name])))
                )
        for name, changed in theirs.changed_inputs(model):
            self.found.append((None, f"the write to the input {name}", np.inf if changed else 0.0))
        if has_gradients:
            self._of_gradients(model, module, buffers, theirs, where)
        return new

    def _of_gradients(
        self, model: Model, module: torch.nn.Module, buffers: Any, theirs: _TorchCall, where: str
    ) -> None:
        from torch.utils._pytree import tree_flatten, tree_unflatten

        if not theirs.mixes:
            return
        given, nesting = tree_flatten(_arrays(theirs.example))
        names = list(model._program.signature.leaves)

        def mixed(params: Any, inputs: Any) -> Any:
            args, kwargs = tree_unflatten(
                [inputs.get(place, x) for place, x in enumerate(given)], nesting
            )
            results = leaves(watched(model, params, buffers, args, kwargs, theirs.replay())[0])
            return sum(_weighed(results[place], _host(mix)) for place, mix in theirs.mixes.items())

        try:
            ours = jax.jit(jax.grad(mixed, (0, 1)))(
                model.params, {place: given[place] for place in theirs.inputs}
            )
        except ValueError as error:  # It is refused, or JAX has none, as of a while loop.
            self.skipped.append(f"the gradients ({str(error).partition(chr(10))[0]})")
            return
        wanted = {name: x.grad for name, x in module.named_parameters() if x.requires_grad}
        # A gradient flows backwards, so it first goes wrong at the last parameter that is off.
        pairs = {name: (ours[0].get(name), wanted[name]) for name in reversed(wanted)}
        pairs |= {
            f"the input {names[place]}": (ours[1][place], x.grad)
            for place, x in theirs.inputs.items()
        }
        # A gradient that is 0 but for rounding, as of a bias before a norm, has no scale.
        least = 1e-2 * max(
            (float(y.abs().max()) for _, y in pairs.values() if y is not None and y.numel()),
            default=0,
        )
        for name, (x, y) in pairs.items():
            if x is not None or y is not None:
                zeros = np.zeros(np.shape(y if x is None else x))  # type: ignore[arg-type]
                off = _error(
                    zeros if x is None else np.conj(x), zeros if y is None else _host(y), least
                )
                self.found.append((None, f"the gradient of {name}{where}", off))
                self.gradients |= {name: off} if name in wanted and not where else {}


class _OtherDraws(Exception):
    """The model's draws are not PyTorch's one for one."""


def _is_draw(node: Node) -> bool:
    return any(
        each.name == "key" and each.type is None for each in node.operands
    ) and node.op.startswith("ops.")


def _as_like(tensor: Any, result: Any) -> Any:
    if not isinstance(result, jax.Array) or tuple(tensor.shape) != result.shape:
        raise _OtherDraws
    return jnp.asarray(_host(tensor), result.dtype)


class _TorchCall:
    """One call of the module, and the backward pass of a random mix of its outputs.

    Attributes:
        inputs: The tensors that got a gradient, by their places among the leaves of the arguments.
    """

    def __init__(self, module: torch.nn.Module, example: Example) -> None:
        import torch
        from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

        self.example = example
        self._before, nesting = tree_flatten(copy.deepcopy(example[:2]))
        floats = (
            i
            for i, x in enumerate(self._before)
            if torch.is_tensor(x) and x.is_floating_point() and x.itemsize < 8
        )
        self.inputs = {place: self._before[place].requires_grad_() for place in floats}
        with torch.enable_grad():
            self._given = [x.clone() if torch.is_tensor(x) else x for x in self._before]
            args, kwargs = tree_unflatten(self._given, nesting)
            with reference.recording_draws() as self._draws:
                outputs = tree_leaves(example.plain(example.callee(module))(*args, **kwargs))
        generator = torch.Generator().manual_seed(0)
        self.mixes = {
            place: torch.randn(y.shape, generator=generator).to(y)
            for place, y in enumerate(outputs)
            if torch.is_tensor(y) and y.requires_grad
        }
        self.outputs = [y.detach().clone() if torch.is_tensor(y) else y for y in outputs]
        self._returned = {id(y) for y in outputs}
        if self.mixes:
            torch.autograd.backward(
                [outputs[place] for place in self.mixes], list(self.mixes.values())
            )

    def changed_inputs(self, model: Model) -> Iterator[tuple[str, bool]]:
        """For each input tensor that is not also an output, whether the call wrote to it."""
        for name, old, new in zip(
            model._program.signature.leaves, self._before, self._given, strict=True
        ):
            if name in model._program.signature.tensors and id(new) not in self._returned:
                yield name, _error(_host(new), _host(old)) > 0

    def replay(self) -> Watcher:
        """Gives each draw of the model what the same one gave in this call."""
        remaining = list(reversed(self._draws))

        def watch(node: Node, result: Any) -> Any:
            if not _is_draw(node):
                return result
            if not remaining or "rrelu" in node.op:
                raise _OtherDraws
            return _as_like(remaining.pop(), result)

        return watch
