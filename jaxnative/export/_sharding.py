"""Lets a graph, which says nothing of sharding, run on a mesh with explicit axes."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from jaxnative._core.types import Tree
from jaxnative.export._graph import Ref, Size
from jaxnative.export._program import Program


def with_automatic_axes(
    program: Program, call: Callable[..., Any], weights: Tree, inputs: Tree, key: Array | None
) -> Any:
    """``call(weights, inputs, key)``, with the compiler choosing how all between is sharded.

    An output is sharded along the dimensions that it has from a sharded input, and a buffer as
    it was.
    """
    shardings = [jax.typeof(x).sharding for x in jax.tree.leaves((weights, inputs))]
    explicit = next((each for each in shardings if each.mesh.explicit_axes), None)
    if explicit is None:
        return call(weights, inputs, key)

    axes: dict[Size, Any] = {}
    for name, array in inputs.items():
        spec = program.graph.specs[str(program.signature.leaves[name].placeholder)]
        pairs = zip(spec.shape, jax.typeof(array).sharding.spec, strict=False)
        axes |= {size: axis for size, axis in pairs if axis is not None}

    def placed(ref: Ref) -> Any:
        spec, chosen = program.graph.specs.get(ref.name), []
        for position, size in enumerate(spec.shape if spec else ()):
            # A fixed size may be equal by chance, unless it comes first.
            axis = axes.get(size) if isinstance(size, str) or position == 0 else None
            chosen.append(None if axis in chosen else axis)
        return explicit.update(spec=jax.P(*chosen))

    written: list[str] = []

    def with_every_buffer(*operands: Any) -> Any:
        outputs, buffers = call(*operands)
        written.extend(buffers)
        return outputs, operands[0]["buffers"] | buffers

    wanted = (
        [placed(output) for output in program.graph.outputs if isinstance(output, Ref)],
        {
            n: explicit.update(spec=jax.typeof(x).sharding.spec)
            for n, x in weights["buffers"].items()
        },
    )
    outputs, buffers = jax.sharding.auto_axes(with_every_buffer, out_sharding=wanted)(
        weights, inputs, key
    )
    return outputs, {name: buffers[name] for name in written}
