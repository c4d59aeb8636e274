"""Puts a JAX function, with parameters of its own, in the place of a submodule."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import jax

from jaxnative._core.dtypes import canonical
from jaxnative.export._control.calls import Call, calls_of, frame_of, known
from jaxnative.export._control.derivation import derive, no_such, submodules
from jaxnative.export._ir.graph import (
    BOUNDARY,
    Builder,
    Graph,
    Node,
    TensorType,
    Value,
    leaves,
    mapped,
    values_in,
)
from jaxnative.export._ir.program import Alias, Program, Role, Weight
from jaxnative.export._ir.sizes import Expr, Sizes
from jaxnative.export._passes.bind import REGISTERED
from jaxnative.export._passes.functionalize import Functional
from jaxnative.export._passes.simplify import simplify, without_dead_code

Function = Callable[..., Any]
_NAMESPACE = "replacements"


def functions_of(program: Program) -> dict[str, Function]:
    """By the names under which printed source asks for them."""
    return {name: x for name, x in program.registered.items() if name.startswith(f"{_NAMESPACE}.")}


def named_leaves(path: str, params: Any) -> dict[str, Any]:
    """Nested dicts and lists of arrays, by dotted names under ``path``."""
    if type(params) in (dict, list, tuple):
        items = params.items() if isinstance(params, dict) else enumerate(params)
        return {
            name: x
            for key, item in items
            for name, x in named_leaves(f"{path}.{key}", item).items()
        }
    if params is not None and not (hasattr(params, "dtype") and hasattr(params, "shape")):
        raise TypeError(
            f"params must be arrays in dicts and lists, got a {type(params).__name__} at {path}"
        )
    return {} if params is None else {path: params}


def replace(
    program: Program, path: str, function: Function, params: Any
) -> tuple[Program, dict[str, str]]:
    """The new program, and the new names of the submodule's weights that are tied to others."""
    if path not in (names := submodules(program.graph)):
        raise no_such(str(path), names, "submodule that the model calls")
    if not callable(function):
        raise TypeError(f"function must be callable, got {function!r}")
    if not isinstance(params, dict | list | tuple | None):
        raise TypeError(f"params must be a dict of arrays, got a {type(params).__name__}")
    if any(path.startswith(f"{each}.") or not each for each in program.scanned):
        raise ValueError(f"{path} is in a scanned layer, which would then differ from the others")
    kinds = tuple({type(x) for x in named_leaves(path, params).values()})
    types = mapped(lambda x: jax.ShapeDtypeStruct(x.shape, canonical(x.dtype)), kinds, params)
    return _replace(program, path, function, types), _new_names(program, path)


def _new_names(program: Program, path: str) -> dict[str, str]:
    outside = (
        (name, x)
        for name, x in reversed(list(program.aliases.items()))
        if not name.startswith(f"{path}.")
    )
    return {
        x.weight: name for name, x in outside if x.weight.startswith(f"{path}.") and not x.layouts
    }


def _replace(program: Program, path: str, function: Function, types: Any) -> Program:
    params = mapped(lambda x: Value("", TensorType(x.dtype, x.shape)), jax.ShapeDtypeStruct, types)
    new = dict(zip(named_leaves(path, types), values_in(params), strict=True))
    for name, value in new.items():
        value.name = name
    renamed = _new_names(program, path)
    kept = {
        renamed.get(name, name): x
        for name, x in program.weights.items()
        if name in renamed or not name.startswith(f"{path}.")
    }
    weights = kept | {name: Weight(value, Role.PARAMETER) for name, value in new.items()}
    aliases = {
        name: x._replace(weight=renamed.get(x.weight, x.weight))
        for name, x in program.aliases.items()
        if not name.startswith(f"{path}.")
    }
    aliases |= {name: Alias(name) for name in new}
    state_dict = {
        key: name for key, name in program.state_dict.items() if not key.startswith(f"{path}.")
    }
    state_dict = {key: renamed.get(name, name) for key, name in state_dict.items()} | {
        name: name for name in new
    }
    # Each function has a name of its own, by which printed source finds it.
    target = f"{_NAMESPACE}.function.at_{id(function):x}"
    rewrite = functools.partial(
        _rewrite,
        path=path,
        call=functools.partial(
            _call,
            target=target,
            function=function,
            params=params,
            at=Sizes(program.signature.example),
        ),
        old_weights=tuple(weight.value for weight in program.weights.values()),
        inputs=(
            *(weight.value for weight in weights.values()),
            *program.signature.tensors.values(),
        ),
    )
    return derive(
        program,
        rewrite,
        functools.partial(_replace, path=path, function=function, types=types),
        weights=weights,
        aliases=aliases,
        state_dict=state_dict,
        registered={**program.registered, target: function},
        scanned=tuple(each for each in program.scanned if not f"{each}.".startswith(f"{path}.")),
        stacks={name: rows for name, rows in program.stacks.items() if name in weights},
    )


def _rewrite(
    pure: Functional,
    path: str,
    call: Callable[..., Any],
    old_weights: tuple[Value, ...],
    inputs: tuple[Value, ...],
) -> Functional:
    calls = {each.last: each for each in calls_of(pure.graph, path, old_weights)}
    builder, replaced = Builder(), dict[Value, Value]()
    for old in pure.graph.nodes:
        node = old.substitute(replaced)
        _check_shapes_are_kept(old, node, replaced, path)
        # The old nodes stay until nothing reads them. Those that only check something go at once.
        if (
            node.results
            or not frame_of(node, path)
            or (node.op == BOUNDARY and node.origin.module == path and old not in calls)
        ):
            builder.add(node)
        if old in calls:
            replaced |= call(builder, calls[old], path, replaced)
            builder.nodes += [old.substitute(replaced)] if old.op == BOUNDARY else []
    outputs, new = mapped(
        lambda x: replaced.get(x, x),
        Value,
        (pure.graph.outputs, [pure.updates.get(x) for x in inputs]),
    )
    updates = {x: value for x, value in zip(inputs, new, strict=True) if value}
    graph = without_dead_code(builder.graph(inputs, (*outputs, *updates.values())))
    if leaked := (set(old_weights) - set(inputs)) & graph.users.keys():
        raise ValueError(f"{leaked.pop().name} is also used outside the calls of {path}")
    return pure._replace(graph=Graph(inputs, graph.nodes, outputs), updates=updates)


def _check_shapes_are_kept(old: Node, node: Node, replaced: dict[Value, Value], path: str) -> None:
    """A result of another shape or dtype may go only to the outputs, for the rest was recorded."""
    changed = [x for x in old.operands if x in replaced and replaced[x].tensor[:2] != x.tensor[:2]]
    if not changed or old.op == BOUNDARY:
        return
    if not simplify(Graph(tuple(changed), (old,), old.outputs)).nodes:  # Such as an idle cast.
        replaced[old.results[0]] = replaced[changed[0]]
        return
    was, now = (
        f"{x.tensor.dtype}{list(x.tensor.shape)}" for x in (changed[0], replaced[changed[0]])
    )
    raise ValueError(f"the function gives {now} where {path} gave {was}, which {old.origin} needs")


def _call(
    builder: Builder,
    call: Call,
    path: str,
    replaced: Mapping[Value, Value],
    *,
    target: str,
    function: Function,
    params: Any,
    at: Sizes,
) -> dict[Value, Value]:
    """Adds the function's node, and gives the new value for each of the submodule's results."""
    given, result = known(call.arguments, path, "arguments"), known(call.result, path, "result")
    olds = values_in(list(result.leaves))
    if set(olds) & set(values_in(list(given.leaves))):
        raise ValueError(
            f"{path} returns its input itself, so the graph does not show where its result goes"
        )
    args, kwargs = given.nest.build(
        replaced.get(x, x) if isinstance(x, Value) else x for x in given.leaves
    )
    accepted = inspect.signature(function).parameters
    takes_any = any(each.kind == each.VAR_KEYWORD for each in accepted.values())
    kwargs = {name: x for name, x in kwargs.items() if takes_any or name in accepted}
    scope = call.last.origin.scope
    scope = scope[: 1 + max(index for index, frame in enumerate(scope) if frame.path == path)]
    origin = call.last.origin._replace(target=target, scope=scope, line="")
    node = Node(REGISTERED + target, (params, *args), kwargs, (), origin, call.last.grad)
    shapes = _result_shapes(node, function, at)
    if len(shapes) != len(result.leaves) or any(
        (x is None) == isinstance(old, Value) for x, old in zip(shapes, result.leaves, strict=True)
    ):
        wanted = result.nest.build("array" if isinstance(x, Value) else None for x in result.leaves)
        raise ValueError(f"the function must return what {path} does, which is {wanted}")
    outputs = tuple(
        shape and _typed(old, shape, at) for old, shape in zip(result.leaves, shapes, strict=True)
    )
    builder.origin = origin
    builder.add(node.replace(outputs=outputs))
    return {
        old: builder.cast(new, new.tensor.dtype)
        for old, new in zip(result.leaves, outputs, strict=True)
        if new
    }


def _result_shapes(node: Node, function: Function, at: Sizes) -> list[Any]:
    def traced(*arrays: Any) -> Any:
        given = dict(zip(node.operands, arrays, strict=True))
        args, kwargs = mapped(
            lambda x: at.of(x) if isinstance(x, Expr) else given[x],
            (Value, Expr),
            (node.args, node.kwargs),
        )
        return leaves(function(*args, **kwargs))

    examples = [
        jax.ShapeDtypeStruct(at.shape(x.tensor.shape), canonical(x.tensor.dtype))
        for x in node.operands
    ]
    shapes: list[Any] = jax.eval_shape(traced, *examples)
    return shapes


def _typed(old: Value, new: Any, at: Sizes) -> Value:
    """A size stays free where the function gives what the submodule did for the example."""
    pairs = zip(new.shape, (*old.tensor.shape, *[None] * len(new.shape)), strict=False)
    shape = tuple(
        size if size is not None and at.of(size) == count else count for count, size in pairs
    )
    dtype = old.tensor.dtype if canonical(old.tensor.dtype) == new.dtype else new.dtype
    return Value(old.name, TensorType(dtype, shape), old.labels, awaits_cast=True)
