"""Lets a graph, which says nothing of sharding, run on a mesh with explicit axes."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from jaxnative._core.types import Tree
from jaxnative.export._ir.program import Program
from jaxnative.export._ir.sizes import Expr, Size
from jaxnative.export._running import Results, is_computed


def with_automatic_axes(
    program: Program, call: Callable[..., Results], weights: Tree, inputs: Tree, key: Array | None
) -> Results:
    """``call(weights, inputs, key)``, with the compiler choosing how all between is sharded.

    An output is sharded along the dimensions that it has from a sharded input, and a buffer as
    it was.
    """
    shardings = [jax.typeof(x).sharding for x in jax.tree.leaves((weights, inputs))]
    explicit = next((each for each in shardings if each.mesh.explicit_axes), None)
    if explicit is None:
        return call(weights, inputs, key)

    axes: dict[Size, Any] = {}
    for name, value in program.signature.tensors.items():
        pairs = zip(value.tensor.shape, jax.typeof(inputs[name]).sharding.spec, strict=False)
        axes |= {size: axis for size, axis in pairs if axis is not None}

    def placed(output: Any) -> Any:
        type, chosen = getattr(output, "type", None), []
        for position, size in enumerate(type.shape if type else ()):
            # A fixed size may be equal by chance, unless it comes first.
            axis = axes.get(size) if isinstance(size, Expr) or position == 0 else None
            chosen.append(None if axis in chosen else axis)
        return explicit.update(spec=jax.P(*chosen))

    wanted = (
        [placed(output) for output in program.graph.outputs if is_computed(output)],
        {n: explicit.update(spec=jax.typeof(weights[n]).sharding.spec) for n in program.written},
    )
    results: Results = jax.sharding.auto_axes(call, out_sharding=wanted)(weights, inputs, key)
    return results
