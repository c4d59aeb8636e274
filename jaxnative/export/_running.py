"""One call of a program: finds the case that its arrays make, and evaluates that case's graph."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxnative._core.dtypes import DType, Kind, canonical, kind_of
from jaxnative.export._emit.evaluator import Evaluator, Watcher
from jaxnative.export._inputs import in_accepted_dtype, keep_digits
from jaxnative.export._ir.graph import Graph, Node, Value
from jaxnative.export._ir.program import Program, Role
from jaxnative.export._ir.sizes import Expr, Sizes
from jaxnative.export._passes.outline import outline, share
from jaxnative.export._passes.pipeline import USUAL_LARGEST_SIZE, Case, functional, lower
from jaxnative.export._passes.precision import casts_to
from jaxnative.export._passes.simplify import without_boundaries
from jaxnative.export._rules.rule import draws

Results = tuple[list[Any], dict[str, Array]]
"""The outputs that are not constants, and the weights that were written."""


def run(
    program: Program,
    sizes: Sizes,
    weights: Mapping[str, Array],
    inputs: Mapping[str, Array],
    key: Array | None,
    watch: Watcher | None = None,
    lowered_at: Sizes | None = None,
    skipped: frozenset[str] = frozenset(),
) -> Results:
    """Evaluates ``program`` on arrays whose shapes give ``sizes``.

    Args:
        watch: With one, each node is evaluated where it stands, and none in a shared body.
        lowered_at: Other sizes than ``sizes``, whose pure graph is to be used.
        skipped: As in a ``Case``.
    """
    require_all(used_weights(program), weights)
    arrays = {}
    for name in used_weights(program):
        value = program.weights[name].value
        arrays[value] = in_accepted_dtype(name, weights[name], value.tensor.dtype)
    for name, value in program.signature.tensors.items():
        arrays[value] = in_accepted_dtype(name, inputs[name], value.tensor.dtype)
    case = case_of(
        program, {value: array.dtype for value, array in arrays.items()}, lowered_at or sizes
    )._replace(skipped=skipped)
    graph = lower(program, case) if watch else outlined(program, case)
    if key is None and graph.inputs[-1] in graph.users:
        raise TypeError(
            f"pass key=, since {first_draw(program).origin.place} draws random numbers; "  # type: ignore[union-attr]
            "for inference, convert module.eval()"
        )
    evaluate = Evaluator(graph, sizes, program.registered, watch)
    results = evaluate(*map(arrays.get, program.graph.inputs), key)
    count = len(program.graph.outputs)
    outputs = [
        x for x, own in zip(results, program.graph.outputs, strict=False) if is_computed(own)
    ]
    return outputs, dict(zip(program.written, lax.stop_gradient(results[count:]), strict=True))


def usual_dtypes(program: Program, held: Mapping[str, DType]) -> dict[Value, DType]:
    """For each input of the graph: its weight's in ``held``, or else what a call would give it."""
    dtypes = {x: x.tensor.dtype for x in program.graph.inputs}
    dtypes |= {x: canonical(dtype) for x, dtype in dtypes.items() if kind_of(dtype) == Kind.INTEGER}
    return dtypes | {program.weights[name].value: dtype for name, dtype in held.items()}


def usual_case(program: Program, held: Mapping[str, DType]) -> Case:
    """That of the example. A float input is taken to have the precision of the weights."""
    dtypes = usual_dtypes(program, held)
    recast = {
        x.value.tensor.dtype: dtypes[x.value]
        for x in program.weights.values()
        if x.role is Role.PARAMETER
    }
    dtypes |= {x: recast.get(dtypes[x], dtypes[x]) for x in program.signature.tensors.values()}
    return case_of(program, dtypes, Sizes(program.signature.example))


def trace(
    program: Program,
    sizes: Sizes,
    lowered_at: Sizes | None = None,
    skipped: frozenset[str] = frozenset(),
) -> Any:
    """The jaxpr of a call with the usual dtypes. The options are as for ``run``."""
    dtypes = usual_dtypes(program, {})

    def shaped(value: Value) -> Any:
        return jax.core.ShapedArray(sizes.shape(value.tensor.shape), dtypes[value])

    def call(weights: Any, inputs: Any) -> Results:
        return run(program, sizes, weights, inputs, jax.random.key(0), None, lowered_at, skipped)

    weights = {name: shaped(weight.value) for name, weight in program.weights.items()}
    return jax.make_jaxpr(call)(
        weights, {n: shaped(x) for n, x in program.signature.tensors.items()}
    )


def is_computed(output: Any) -> bool:
    return isinstance(output, Value | Expr)


def outlined(program: Program, case: Case) -> Graph:
    def compute() -> Graph:
        return share(outline(lower(program, case), lambda scope, nodes: len(nodes) > 1))

    graph: Graph = program.cached(("outlined", case), compute)
    return graph


def first_draw(program: Program) -> Node | None:
    return next((node for node in program.graph.walk() if draws(node) and not node.regions), None)


def used_weights(program: Program) -> list[str]:
    def compute() -> list[str]:
        users = without_boundaries(program.graph).users
        return [name for name, weight in program.weights.items() if weight.value in users]

    names: list[str] = program.cached("used weights", compute)
    return names


def case_of(program: Program, dtypes: Mapping[Value, DType], sizes: Sizes) -> Case:
    changed = {x: dtype for x, dtype in dtypes.items() if dtype != x.tensor.dtype}
    changed = {
        x: changed[x] for x in program.graph.inputs if x in changed and x in program.graph.users
    }
    _check_precisions(program, changed)
    known = {x: size for x, size in sizes.symbols.items() if isinstance(size, int)}
    return Case(
        tuple(changed.items()),
        bool(jax.config.jax_enable_x64),  # type: ignore[attr-defined]
        tuple(known.items()) if functional(program).depends_on_sizes else (),
        USUAL_LARGEST_SIZE if max(known.values(), default=0) <= USUAL_LARGEST_SIZE else 2**31 - 1,
    )


def _check_precisions(program: Program, changed: Mapping[Value, DType]) -> None:
    """The graph has the casts that the example's dtypes gave, so not every other precision fits."""
    floats = {x: dtype for x, dtype in changed.items() if kind_of(dtype) in Kind.INEXACT}
    inputs = {value: name for name, value in program.signature.tensors.items()}
    recast = {(x.tensor.dtype, dtype) for x, dtype in floats.items() if x not in inputs}
    for value, dtype in floats.items():
        recorded = value.tensor.dtype
        if value in inputs and (recorded, dtype) not in recast:
            advice = "convert the model again with an example of this dtype"
            if jax.dtypes.canonicalize_dtype(recorded) == dtype:
                advice = "pass a NumPy array, outside jit, or turn on jax_enable_x64"
            raise TypeError(
                f"{inputs[value]} must be {recorded}, as the example was, got {dtype}; {advice}"
            )
    for recorded, dtype in recast:
        if dtype.itemsize >= recorded.itemsize and (node := casts_to(program.graph, recorded)):
            raise TypeError(
                f"weights of {recorded} cannot be given as {dtype}, since {node.origin} was "
                f"recorded with dtype={recorded}; convert the module in {dtype}"
            )


def gather(
    program: Program, params: Any, buffers: Any, held: Mapping[str, Array]
) -> dict[str, Any]:
    """Each weight, from whichever dict has it. The model's own constants need not be given.

    Args:
        held: The model's own buffers.
    """
    found = {
        name: x
        for name, x in held.items()
        if name in program.weights and program.weights[name].role is Role.CONSTANT
    }
    for group, tree in (("buffers", buffers), ("params", params)):
        if not isinstance(tree, Mapping):
            raise TypeError(
                f"{group} must be a dict like model.{group}, got a {type(tree).__name__}"
            )
        if extra := [
            name for name in tree if name not in program.aliases and name not in program.weights
        ]:
            raise ValueError(f"{group} must have the model's names, but also has {extra[:5]}")
        for name, array in tree.items():
            if name in program.weights:
                found[name] = _checked(f"{group}[{name!r}]", array, program.weights[name].value)
            elif program.aliases[name].row is not None:
                raise ValueError(
                    f"{group} has {name!r}, which is a row of {program.aliases[name].weight!r}; "
                    "model.stack converts the dict"
                )
            elif not program.aliases[name].layouts:
                raise ValueError(
                    f"{group} has {name!r}, which is tied to {program.aliases[name].weight!r}; "
                    "give a tied weight only under its first name"
                )
    return found


def _checked(place: str, array: Any, value: Value) -> Any:
    if getattr(array, "__jax_array__", None):  # Such as a variable of Flax NNX.
        array = array.__jax_array__()
    if not isinstance(array, Array | np.ndarray):
        raise TypeError(f"{place} must be an array, got {array!r}")
    dtype, shape, *_ = value.tensor
    if array.shape != shape:
        raise ValueError(f"{place} must have shape {shape}, got {array.shape}")
    if array.dtype != dtype and kind_of(array.dtype) != kind_of(dtype):
        raise TypeError(
            f"{place} must be {jax.dtypes.canonicalize_dtype(dtype)}, got {array.dtype}"
        )
    return keep_digits(array, dtype)


def require_all(names: Any, weights: Mapping[str, Any]) -> None:
    if absent := [name for name in names if name not in weights]:
        raise ValueError(
            f"params and buffers must have the model's weights, but each lacks {absent[:5]}"
        )


def is_key(value: Any) -> bool:
    dtype = getattr(value, "dtype", None)
    is_typed = dtype is not None and jnp.issubdtype(dtype, jax.dtypes.prng_key)
    return is_typed or (dtype == "uint32" and value.ndim == 1)
