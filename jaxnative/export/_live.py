"""Reads an ``ExportedProgram`` that is in memory."""

from __future__ import annotations

import functools
import operator
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np

from jaxnative._core.dtypes import DType
from jaxnative.export._control import DECOMPOSED
from jaxnative.export._graph import Graph, Node, Ref, Size, Spec, leaves
from jaxnative.export._nesting import LEAF, Nest, nest_of
from jaxnative.export._program import (
    Group,
    Input,
    Program,
    Signature,
    Stored,
    name_inputs,
    tie,
    with_writes,
    without_tokens,
)
from jaxnative.export._recurrent import STAND_INS
from jaxnative.export._registry import REGISTERED
from jaxnative.export._support import is_known
from jaxnative.interop._tensors import array_from_tensor

if TYPE_CHECKING:
    import torch


def read_exported(
    exported: torch.export.ExportedProgram, module: torch.nn.Module | None, positional: int
) -> tuple[Program, list[Stored]]:
    """``module`` is the one that was exported, if it is at hand."""
    reader = _Reader()
    graph = reader.graph(exported.graph_module)
    specs = exported.graph_signature.input_specs
    placeholders = [node for node in exported.graph.nodes if node.op == "placeholder"]
    stored, inputs = [], []
    for spec, node in zip(specs, placeholders, strict=True):
        if spec.kind.name == "USER_INPUT":
            inputs.append(reader.input(node))
        elif spec.kind.name != "TOKEN":
            stored.append(_stored(exported, spec, module))

    by_name = {each.name: each.placeholder for each in stored}
    targets: list[str | None] = []
    tokens = []
    for place, output in enumerate(exported.graph_signature.output_specs):
        if output.kind.name == "TOKEN":
            tokens.append(place)
            continue
        if output.kind.name != "USER_OUTPUT" and not output.kind.name.endswith("_MUTATION"):
            raise ValueError(
                f"the program has an output of kind {output.kind.name}; export forward alone"
            )
        is_stored = output.kind.name in ("BUFFER_MUTATION", "PARAMETER_MUTATION")
        targets.append(by_name[str(output.target)] if is_stored else output.target)

    call = exported.module_call_graph[0].signature
    assert call is not None
    args, kwargs = _nest(call.in_spec).children
    signature = Signature(
        *name_inputs(call.forward_arg_names, args, kwargs, inputs),
        max(positional, len(args.children)),
        {
            str(size): (_bound(r.lower), _bound(r.upper))
            for size, r in exported.range_constraints.items()
        },
        (*exported._guards_code, *reader.guards),
    )
    program = Program(
        with_writes(without_tokens(graph, tokens), targets),
        signature,
        _nest(call.out_spec),
        tie(stored),
        None if module is None else module.training,
        dict(REGISTERED),
    )
    return program, stored


def _bound(bound: Any) -> int | None:
    return int(bound) if bound.is_Integer else None


def _nest(spec: Any) -> Nest:
    if spec.is_leaf():
        return LEAF
    context = spec.context._fields if spec.type.__name__ == "namedtuple" else spec.context
    return nest_of(spec.type.__name__, context, tuple(map(_nest, spec.children())))


def _stored(exported: Any, spec: Any, module: torch.nn.Module | None) -> Stored:
    kind, name = spec.kind.name, spec.target
    if kind not in ("PARAMETER", "BUFFER", "CONSTANT_TENSOR"):
        raise ValueError(f"the model holds {name}, of kind {kind}, which is no tensor")
    tensor = exported.state_dict[name] if name in exported.state_dict else exported.constants[name]
    if tensor.is_meta:
        raise ValueError(f"{name} is on the meta device, and has no values")
    group: Group = "constants" if kind == "CONSTANT_TENSOR" else "buffers"
    if kind == "PARAMETER" and tensor.requires_grad:
        group = "params"
    # A program that was loaded from a file has an object for each name of a tied weight.
    is_located = module is None and tensor.numel()
    place = (tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride())
    return Stored(
        spec.arg.name,
        name,
        group,
        in_state_dict=kind == "PARAMETER" or bool(kind == "BUFFER" and spec.persistent),
        identity=place if is_located else id(tensor),
        load=functools.partial(array_from_tensor, name, tensor),
    )


def _dtype(dtype: torch.dtype) -> DType:
    own: type[np.generic] | None = getattr(jnp, str(dtype).removeprefix("torch."), None)
    if own is None:
        raise ValueError(f"the model uses {dtype}, which JAX lacks")
    return np.dtype(own)


class _Reader:
    """Turns FX graphs into ``Graph``s.

    Attributes:
        guards: The conditions that decompositions have added.
    """

    def __init__(self) -> None:
        import sympy  # type: ignore[import-untyped]

        self.guards: list[str] = []
        self._text = functools.cache(sympy.srepr)

    def _size(self, size: Any) -> Size:
        if isinstance(size, int):
            return size
        expression = size.node.expr
        return int(expression) if expression.is_Integer else str(self._text(expression))

    def _spec(self, tensor: torch.Tensor) -> Spec:
        import torch

        if tensor.layout != torch.strided or tensor.is_nested:
            raise ValueError(f"the model uses a {tensor.layout} tensor; only dense ones convert")
        return Spec(
            _dtype(tensor.dtype),
            tuple(map(self._size, tensor.shape)),
            tuple(map(self._size, tensor.stride())),
            self._size(tensor.storage_offset()),
            str(tensor.device),
        )

    def input(self, node: torch.fx.Node) -> Input:
        import torch

        value = node.meta.get("val")
        if isinstance(value, torch.SymInt):
            return Input(node.name, self._size(value))
        return Input(node.name) if isinstance(value, torch.Tensor) else Input(None, constant=value)

    def graph(self, owner: torch.fx.GraphModule, module: str | None = None) -> Graph:
        """``module`` is where a decomposition was called."""
        import torch

        values: dict[torch.fx.Node, Any] = {}
        specs: dict[str, Spec] = {}
        inputs, nodes = [], []

        def declare(name: str, example: Any) -> Any:
            if isinstance(example, list | tuple):
                return [declare(f"{name}[{index}]", item) for index, item in enumerate(example)]
            if isinstance(example, torch.Tensor):
                specs[name] = self._spec(example)
            return None if example is None else Ref(name)

        def argument(value: Any) -> Any:
            if isinstance(value, torch.fx.Node):
                return values[value]
            if isinstance(value, list | tuple):
                return [argument(item) for item in value]
            if isinstance(value, torch.dtype):
                return _dtype(value)
            if isinstance(value, torch._ops.OpOverload):
                return _target(value)
            is_option = isinstance(value, torch.device | torch.layout | torch.memory_format)
            return str(value).removeprefix("torch.") if is_option else value

        for node in owner.graph.nodes:
            example = node.meta.get("val", node.meta.get("example_value"))
            if node.op == "placeholder":
                inputs.append(node.name)
                values[node] = declare(node.name, example) or Ref(node.name)
            elif node.op == "get_attr":
                values[node] = self.graph(operator.attrgetter(node.target)(owner), module)
            elif node.op == "output":
                outputs = tuple(leaves(argument(node.args[0])))
            elif node.target is operator.getitem:
                values[node] = values[node.args[0]][node.args[1]]
            elif node.op == "call_function":
                values[node] = declare(node.name, example)
                target, place = _target(node.target), _module_of(node) if module is None else module
                args, kwargs = argument(node.args), {k: argument(x) for k, x in node.kwargs.items()}
                if inner := self._decomposed(node, target, place):
                    operands = [values[each] for each in node.all_input_nodes]
                    target, args, kwargs = DECOMPOSED, [inner, *operands], {}
                names = tuple(ref and ref.name for ref in leaves(values[node]))
                nodes.append(Node(target, tuple(args), kwargs, names, place))
        return Graph(tuple(inputs), tuple(nodes), outputs, specs)

    def _decomposed(self, node: torch.fx.Node, target: str, module: str) -> Graph | None:
        """An operator that has no op, in terms of those that have. None if that is not possible."""
        import torch
        from torch._decomp import decomposition_table
        from torch._guards import detect_fake_mode
        from torch.fx.experimental.proxy_tensor import make_fx

        overload = node.target
        if not isinstance(overload, torch._ops.OpOverload):
            return None
        if target in REGISTERED and overload._schema.is_mutable:
            raise ValueError(
                f"{target} writes to its arguments, which a registered function cannot"
            )
        if is_known(target, REGISTERED):
            return None
        function = (
            overload.decompose if overload._can_decompose() else decomposition_table.get(overload)
        )
        examples = [each.meta.get("val") for each in node.all_input_nodes]
        mode = detect_fake_mode([*examples, node.meta.get("val")])
        if function is None or mode is None:
            return None

        def call(*operands: Any) -> Any:
            given = dict(zip(node.all_input_nodes, operands, strict=True))
            args, kwargs = torch.fx.map_arg((node.args, node.kwargs), given.__getitem__)
            return leaves(function(*args, **kwargs))

        guards = mode.shape_env.guards if mode.shape_env else []
        count = len(guards)
        try:
            with mode:
                traced = make_fx(call, pre_dispatch=True)(*examples)
        except Exception:  # The operator is then reported by its name, with the way out.
            return None
        if any(each.op == "get_attr" or each.target is overload for each in traced.graph.nodes):
            return None
        self.guards += [self._text(guard.expr) for guard in guards[count:]]
        graph = self.graph(traced, module)
        return graph if all(is_known(each.target, REGISTERED) for _, each in graph.walk()) else None


def _target(function: Any) -> str:
    if function.__module__.startswith(("torch._ops", "torch.ops")):
        namespace = "aten" if function.namespace == STAND_INS else function.namespace
        return f"{namespace}.{function.__name__}"
    return f"{function.__module__}.{function.__name__}"


def _module_of(node: torch.fx.Node) -> str:
    paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
    return str(paths[-1]) if paths else ""
