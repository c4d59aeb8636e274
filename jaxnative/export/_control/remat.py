"""Has submodules computed again in the backward pass, so that their activations are not kept."""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

from jaxnative.export._control.derivation import derive, matching, submodules
from jaxnative.export._ir.graph import Graph, Node
from jaxnative.export._ir.program import Program
from jaxnative.export._passes.functionalize import Functional

Policy = Callable[..., Any] | None


def remat(program: Program, patterns: Sequence[str], policy: Policy) -> Program:
    if policy is not None and not callable(policy):
        raise TypeError(f"policy must be one of jax.checkpoint_policies, got {policy!r}")
    return _remat(program, frozenset(matching(patterns, submodules(program.graph))), policy)


def _remat(program: Program, paths: Collection[str], policy: Policy) -> Program:
    options: dict[str, Any] = {"paths": paths, "policy": policy}
    return derive(
        program, functools.partial(_rewrite, **options), functools.partial(_remat, **options)
    )


def _rewrite(pure: Functional, paths: Collection[str], policy: Policy) -> Functional:
    def marked(node: Node) -> Node:
        node = node.replace(origin=node.origin.checkpointed(paths, policy))
        return node.map(Graph, within) if node.regions else node

    def within(graph: Graph) -> Graph:
        return Graph(graph.inputs, tuple(map(marked, graph.nodes)), graph.outputs)

    return pure._replace(graph=within(pure.graph))
