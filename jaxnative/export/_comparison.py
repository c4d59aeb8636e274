"""Runs a model beside PyTorch, to find where the two part."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxnative._core.errors import entry_point
from jaxnative.export._cells import Cell
from jaxnative.export._graph import Node, leaves
from jaxnative.export._inputs import bind
from jaxnative.export._model import Model
from jaxnative.export._running import run
from jaxnative.export._support import draws, first_draw
from jaxnative.export._tracing import Example, convert, example_for, trace
from jaxnative.interop import from_torch as arrays_from_torch

if TYPE_CHECKING:
    import torch


@dataclasses.dataclass(frozen=True)
class Comparison:
    """What ``compare`` found. Printing it gives a table.

    An error is the largest difference in a tensor, over PyTorch's largest value there.

    Attributes:
        errors: The worst in each submodule's own calls, in the order in which they first run.
            The top module is "".
        gradient_errors: By parameter. Empty if the model draws random numbers.
        first_off: The first place whose error is over the tolerance, or None if all agree.
    """

    errors: dict[str, float]
    gradient_errors: dict[str, float]
    first_off: str | None
    tolerance: float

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
        verdict = f"First off: {self.first_off}." if self.first_off else "All agree."
        return "\n".join([*lines, f"{verdict} The tolerance is {self.tolerance:g}."])


@entry_point
def compare(
    module: torch.nn.Module,
    args: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    tolerance: float = 1e-4,
) -> Comparison:
    """Converts ``module``, and compares every call in it with PyTorch's on these inputs.

    Then it compares the outputs and the gradients with those of the module itself, which shows
    what the export has lost. A random call takes PyTorch's result, so that the rest can agree.

    >>> import torch
    >>> net = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.GELU())
    >>> print(export.compare(net, (torch.ones(4, 3),)))
    submodule      values  gradients
    0 ...
    1 ...
    (top module) ...
    All agree. The tolerance is 0.0001.
    """
    import torch

    example = example_for(module, args, kwargs)
    exported = trace(module, example, {})
    model = convert(module, exported, example)
    with torch.random.fork_rng():
        findings = _calls(model, exported, example)
        gradients: dict[str, float] = {}
        if not first_draw(model._program):
            error, gradients = _whole(model, copy.deepcopy(module), example)
            findings.append(("", "the outputs, so the export differs from the module", error))
    errors: dict[str, float] = {}
    for name, _, error in findings:
        errors[name] = max(errors.get(name, 0.0), error)
    places = [(place, error) for _, place, error in findings]
    # A gradient flows backwards, so it first goes wrong at the last parameter that is off.
    places += [(f"the gradient of {name}", gradients[name]) for name in reversed(gradients)]
    first_off = next((place for place, error in places if error > tolerance), None)
    return Comparison(errors, gradients, first_off, tolerance)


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


def _array(tensor: torch.Tensor) -> Any:
    import torch

    if tensor.dtype == torch.int64 and not jax.config.jax_enable_x64:  # type: ignore[attr-defined]
        tensor = tensor.clamp(-(2**31), 2**31 - 1)
    return arrays_from_torch(tensor)


def _calls(model: Model, exported: Any, example: Example) -> list[tuple[str, str, float]]:
    """For each call its submodule, its place and its error."""
    import torch

    theirs: dict[str | None, Any] = {}

    def keep(name: str, value: Any) -> None:
        if isinstance(value, list | tuple):
            for index, item in enumerate(value):
                keep(f"{name}[{index}]", item)
        elif isinstance(value, torch.Tensor):
            theirs[name] = _array(value)

    class Recorder(torch.fx.Interpreter):
        def run_node(self, node: torch.fx.Node) -> Any:
            result = super().run_node(node)
            keep(node.name, result if node.op == "call_function" else None)
            return result

    stored = copy.deepcopy({**exported.constants, **exported.state_dict})
    tensors = [stored[weight.name] for weight in model._program.weights]
    with torch.no_grad():
        inputs = torch.utils._pytree.tree_leaves(copy.deepcopy(example[:2]))
        Recorder(exported.graph_module).run(*tensors, *inputs)

    findings = []

    def watch(node: Node, results: list[Any]) -> None:
        for name, result in zip(node.outputs, results, strict=False):
            if isinstance(result, Cell) and name in theirs:
                if draws(node) or "empty" in node.target:
                    result.write(theirs[name])
                findings.append((node.module, node.place, _error(result.read(), theirs[name])))

    arrays, sizes = bind(model._program.signature, *arrays_from_torch(example[:2]))
    weights = model._weights(model.params, model.buffers)
    run(model._program, weights, arrays | dict(sizes), jax.random.key(0), watch)
    return findings


def _whole(
    model: Model, module: torch.nn.Module, example: Example
) -> tuple[float, dict[str, float]]:
    """The errors of the outputs, and of the gradients of a random mix of them."""
    import torch

    args, kwargs = arrays_from_torch(example[:2])
    with torch.enable_grad():
        given = copy.deepcopy(example)
        outputs = torch.utils._pytree.tree_leaves(module(*given.args, **given.kwargs))
    ours = leaves(model(*args, **kwargs))
    pairs = [(x, _array(y)) for x, y in zip(ours, outputs, strict=True) if torch.is_tensor(y)]
    error = max((_error(*pair) for pair in pairs), default=0.0)

    generator = torch.Generator().manual_seed(0)
    mixes = {
        index: torch.randn(y.shape, generator=generator).to(y)
        for index, y in enumerate(outputs)
        if torch.is_tensor(y) and y.requires_grad and y.is_floating_point()
    }
    # JAX cannot differentiate such a loop in reverse.
    has_loop = any(node.target.endswith("while_loop") for _, node in model._program.graph.walk())
    if not mixes or not model.params or has_loop:
        return error, {}

    def mixed(params: Any) -> Any:
        results = leaves(model.apply(params, model.buffers, *args, **kwargs)[0])
        return sum(jnp.sum(results[index] * _array(mix)) for index, mix in mixes.items())

    gradients = jax.jit(jax.grad(mixed))(model.params)
    parameters = [module.get_parameter(name) for name in model.params]
    wanted = torch.autograd.grad(
        [outputs[index] for index in mixes],
        parameters,
        list(mixes.values()),
        materialize_grads=True,
    )
    # A gradient that is 0 but for rounding, as of a bias before a norm, has no scale of its own.
    least = 1e-2 * max(float(each.abs().max()) for each in wanted if each.numel())
    return error, {
        name: _error(jnp.conj(gradients[name]), _array(each), least)
        for name, each in zip(model.params, wanted, strict=True)
    }
