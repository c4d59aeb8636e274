"""Runs a pure graph on JAX arrays, and holds each result to what PyTorch recorded."""

import collections
import contextlib
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax

from jaxnative._core.errors import BAD_INPUT, locate_error
from jaxnative._core.value_checks import Verdict, collect_verdicts, raise_or_defer
from jaxnative.export import runtime
from jaxnative.export._ir.graph import CHECKPOINT, Graph, Literal, Node, Value, leaves, mapped
from jaxnative.export._ir.sizes import Expr, Sizes
from jaxnative.export._passes.bind import REGISTERED
from jaxnative.export._passes.outline import CALL
from jaxnative.export._rules.calls import resolve

Watcher = Callable[[Node, Any], Any]
"""Sees each node with what its function returned, and gives what to go on with."""


class ShapeMismatchError(ValueError):
    """A result has another shape than the graph expects at these sizes."""


class Evaluator:
    """Evaluates one graph at one set of sizes."""

    def __init__(
        self,
        graph: Graph,
        sizes: Sizes,
        registered: Mapping[str, Callable[..., Any]],
        watch: Watcher | None = None,
    ) -> None:
        self._graph, self._sizes, self._registered, self._watch = graph, sizes, registered, watch
        self._calls = collections.Counter(x.args[0] for x in graph.walk() if x.op == CALL)
        self._traced: dict[Graph, tuple[Callable[..., Any], str]] = {}

    def __call__(self, *inputs: Any) -> list[Any]:
        return self._run(self._graph, "", *inputs)

    def _run(self, graph: Graph, path: str, *inputs: Any) -> list[Any]:
        results, verdicts = self._checked_run(graph, path, *inputs)
        raise_or_defer(verdicts, "Model")
        return results

    def _checked_run(
        self, graph: Graph, path: str, *inputs: Any
    ) -> tuple[list[Any], list[Verdict]]:
        """The outputs, and the checks on values, each with the place of its node."""
        values = dict(zip(graph.inputs, inputs, strict=True))
        with collect_verdicts() as verdicts:
            for node in graph.nodes:
                checked = len(verdicts)
                with _scope(node, path):
                    results = self._call(node, values)
                if not node.regions:
                    verdicts[checked:] = [_located(each, node) for each in verdicts[checked:]]
                values.update(zip(node.results, results, strict=True))
        return list(self._given(graph.outputs, values, path)), verdicts

    def _given(self, arguments: Any, values: Mapping[Value, Any], path: str) -> Any:
        def given(argument: Value | Expr | Literal | Graph) -> Any:
            if isinstance(argument, Value):
                return values[argument]
            if isinstance(argument, Graph):
                return lambda *inputs: self._run(argument, path, *inputs)
            return argument.array if isinstance(argument, Literal) else self._sizes.of(argument)

        return mapped(given, (Value, Expr, Literal, Graph), arguments)

    def _call(self, node: Node, values: Mapping[Value, Any]) -> Sequence[Any]:
        if node.op == CALL:
            return self._submodule(node, [values[each] for each in node.args[1:]])
        is_users = node.op.startswith(REGISTERED)
        function = self._registered[node.origin.target] if is_users else resolve(node.op)
        try:
            args, kwargs = self._given((node.args, node.kwargs), values, node.origin.module)
            result = (
                runtime.x64(function, *args, **kwargs) if node.x64 else function(*args, **kwargs)
            )
            results = leaves(self._watch(node, result) if self._watch else result)
            results += [None] * (len(node.outputs) - len(results))
            return [self._as_recorded(x, results[i]) for i, x in enumerate(node.outputs) if x]
        except BAD_INPUT as error:
            if not node.regions or "_unnamed" not in vars(error):
                locate_error(error, str(node.origin))
            raise

    def _submodule(self, node: Node, inputs: list[Any]) -> Sequence[Any]:
        """A body that is called again is jitted, so that JAX traces and differentiates it once."""
        body, path = node.args[0], node.origin.module
        if body not in self._traced:
            run = functools.partial(self._checked_run, body, path)
            vars(run)["__name__"] = node.origin.target
            self._traced[body] = jax.jit(run) if self._calls[body] > 1 else run, path
        function, first_path = self._traced[body]
        if node.origin.target == CHECKPOINT:
            function = jax.checkpoint(function, policy=node.origin.scope[-1].policy)
        results, verdicts = function(*inputs)
        raise_or_defer([_renamed(each, first_path, path) for each in verdicts], "Model")
        return results  # type: ignore[no-any-return]

    def _as_recorded(self, value: Value, result: Any) -> Any:
        if value.type is None:
            return result
        if not hasattr(result, "dtype"):  # JAX hands a constant residual on as a NumPy array.
            raise TypeError(f"gave {result!r}, where PyTorch has a tensor")
        shape, dtype = self._sizes.shape(value.type.shape), value.type.dtype
        if result.shape != shape or not (result.dtype == dtype or value.awaits_cast):
            raise (ValueError if result.shape == shape else ShapeMismatchError)(
                f"gave {result.dtype}{list(result.shape)}, where PyTorch recorded "
                f"{dtype}{list(shape)}"
                + "; a size of 1 changes what the model does, so export it with that size"
                * (1 in self._sizes.symbols.values())
            )
        return result


def _scope(node: Node, path: str) -> contextlib.AbstractContextManager[Any]:
    """Names a node's operations in profiles, by its submodule's path below the enclosing one."""
    module = node.origin.module
    if module == path:
        return contextlib.nullcontext()
    return jax.named_scope(module.removeprefix(f"{path}."))


def _located(verdict: Verdict, node: Node) -> Verdict:
    place = str(node.origin).replace("{", "{{").replace("}", "}}")
    return dataclasses.replace(verdict, message=f"{place}: {verdict.message}")


def _renamed(verdict: Verdict, old: str, new: str) -> Verdict:
    return dataclasses.replace(
        verdict, message=verdict.message.replace(f" in {old}", f" in {new}", 1)
    )
