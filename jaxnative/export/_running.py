"""One call of a program: weights and inputs in, outputs and new buffers out."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.compilation import compiled
from jaxnative._core.dtypes import Kind, canonical, kind_of
from jaxnative._core.types import Static, Tree
from jaxnative.export import _precision
from jaxnative.export._cells import Cell
from jaxnative.export._graph import Node, Ref, mapped
from jaxnative.export._inputs import in_recorded_dtype, solve
from jaxnative.export._interpreter import Interpreter
from jaxnative.export._program import Group, Program
from jaxnative.export._sharding import with_automatic_axes
from jaxnative.export._support import first_draw

Results = tuple[list[Any], dict[str, Array]]
"""The outputs that are not constants, and the buffers that were written."""


@compiled(name="Model")
def run_compiled(
    program: Static[Program],
    sizes: Static[tuple[tuple[str, int], ...]],
    weights: Tree,
    inputs: Tree,
    key: Array | None,
) -> Results:
    def call(weights: Tree, inputs: Tree, key: Array | None) -> Results:
        return run(program, weights, inputs | dict(sizes), key)

    results: Results = with_automatic_axes(program, call, weights, inputs, key)
    return results


def run(
    program: Program,
    weights: Mapping[Group, Mapping[str, Array]],
    inputs: Mapping[str, Any],
    key: Array | None,
    watch: Callable[[Node, list[Any]], None] | None = None,
) -> Results:
    if key is None and (node := first_draw(program)):
        raise TypeError(
            f"pass key=, since {node.place} draws random numbers; "
            "for inference, convert module.eval()"
        )
    graph, inputs = program.graph, {name: inputs[name] for name in _given(program)}
    cells = {group: _cells(program, group, tree) for group, tree in weights.items()}
    values: dict[str | None, Any] = {
        weight.placeholder: cells[weight.group][weight.leaf] for weight in program.weights
    }
    for name, value in inputs.items():
        placeholder = str(program.signature.leaves[name].placeholder)
        spec = graph.specs.get(placeholder)
        values[placeholder] = Cell(in_recorded_dtype(name, value, spec), spec) if spec else value
    is_recast = any(_precision.is_recast(x) for x in values.values() if isinstance(x, Cell))
    interpreter = Interpreter(
        solve(program, inputs), program.registered, key, is_recast, watch=watch
    )
    outputs = interpreter.run(graph, [values.get(name) for name in graph.inputs])

    written = {
        group: {
            name: lax.stop_gradient(cell.read()) for name, cell in own.items() if cell.was_written
        }
        for group, own in cells.items()
    }
    if lost := [*written["params"], *written["constants"]]:
        warnings.warn(
            f"the model writes to {', '.join(lost)}, which holds only within each call; "
            "only buffers are returned",
            stacklevel=1,
        )
    kept = [x for x, output in zip(outputs, graph.outputs, strict=True) if isinstance(output, Ref)]
    return mapped(Cell.read, Cell, kept), written["buffers"]


def _given(program: Program) -> list[str]:
    """The inputs in their own order, which ``jit`` does not keep."""
    return [name for name, leaf in program.signature.leaves.items() if leaf.placeholder]


def _cells(program: Program, group: Group, tree: Mapping[str, Array]) -> dict[str, Cell]:
    cells = {}
    for weight in program.leaves(group):
        array, spec = tree[weight.leaf], program.graph.specs[weight.placeholder]
        place, dtype = f"{group}[{weight.leaf!r}]", canonical(spec.dtype)
        if not isinstance(array, Array):
            raise TypeError(f"{place} must be an array, got {array!r}")
        if array.shape != spec.shape:
            raise ValueError(f"{place} must have shape {spec.shape}, got {array.shape}")
        if kind_of(dtype) not in Kind.INEXACT or kind_of(dtype) != kind_of(array.dtype):
            array = in_recorded_dtype(place, array, spec)
        cells[weight.leaf] = Cell(array if group == "params" else lax.stop_gradient(array), spec)
    return cells


def check_tree(program: Program, group: Group, tree: Any) -> dict[str, Any]:
    """Refuses all but a flat mapping with the model's names."""
    if not isinstance(tree, Mapping):
        raise TypeError(f"{group} must be a dict like model.{group}, got a {type(tree).__name__}")
    names = {weight.leaf: None for weight in program.leaves(group)}
    if tree.keys() != names.keys():
        absent, extra = [n for n in names if n not in tree], [n for n in tree if n not in names]
        problems = [f"lacks {absent[:5]}"] * bool(absent) + [f"also has {extra[:5]}"] * bool(extra)
        raise ValueError(
            f"{group} must have the names of model.{group}, but {' and '.join(problems)}"
        )
    return dict(tree)


def is_key(value: Any) -> bool:
    dtype = getattr(value, "dtype", None)
    is_typed = dtype is not None and jnp.issubdtype(dtype, jax.dtypes.prng_key)
    return is_typed or (dtype == "uint32" and value.ndim == 1)
