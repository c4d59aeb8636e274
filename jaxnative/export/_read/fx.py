"""Reads an ``ExportedProgram`` that is in memory."""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Container
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxnative._core.dtypes import DType
from jaxnative.export._ir.graph import (
    BOUNDARY,
    Frame,
    Graph,
    Node,
    Origin,
    TensorType,
    Value,
    leaves,
)
from jaxnative.export._ir.layout import Layout
from jaxnative.export._ir.nesting import LEAF, Nest, nest_of
from jaxnative.export._ir.program import Input, Role
from jaxnative.export._ir.sizes import Expr, Size
from jaxnative.export._passes.flatten import DECOMPOSED, is_flattened
from jaxnative.export._read import provenance
from jaxnative.export._read.expressions import parse_size
from jaxnative.export._read.recording import (
    Recording,
    Stored,
    make_signature,
    with_writes,
    without_tokens,
)
from jaxnative.export._rules.rule import is_operator
from jaxnative.interop._tensors import array_from_tensor

if TYPE_CHECKING:
    import torch

STAND_INS = "jaxnative_aten"
"""The namespace of operators that stand in for ATen's during a capture, under the same names."""
STAMP, LABELS = "jaxnative_stamp", "jaxnative_labels"
"""The keys under which the capture leaves a node's ``Stamp``, and its ``Value.labels``."""
SIDE = "jaxnative_side"
"""The key that makes a node a ``BOUNDARY``: which side, its pytree, and the leaves or ``...``."""
_ON_NUMBERS = ("aten._assert_scalar", "_operator.", "math.", "torch.sym_")


class Stamp(NamedTuple):
    """What the capture saw when a node was recorded, which ``torch.export`` does not keep.

    Attributes:
        autocast: The device types for which it was on.
    """

    scope: tuple[Frame, ...]
    line: str
    grad: bool
    autocast: frozenset[str]


def read_exported(
    exported: torch.export.ExportedProgram, registered: Container[str], *, is_captured: bool = False
) -> Recording:
    """``is_captured`` says that this library made the export, so that its nodes have stamps."""
    reader = _Reader(registered)
    graph = reader.graph(exported.graph_module)
    placeholders = [node for node in exported.graph.nodes if node.op == "placeholder"]
    stored, inputs, tokens, state_dict = [], [], [], {}
    for spec, node, value in zip(
        exported.graph_signature.input_specs, placeholders, graph.inputs, strict=True
    ):
        if spec.kind.name == "USER_INPUT":
            inputs.append(reader.input(node, value))
        elif spec.kind.name == "TOKEN":
            tokens.append(value)
        else:
            stored.append(_stored(exported, spec, value, has_identity=is_captured))
            if spec.kind.name == "PARAMETER" or (spec.kind.name == "BUFFER" and spec.persistent):
                state_dict[spec.target] = spec.target

    by_name = {each.name: each.value for each in stored}
    targets: list[Value | None] = []
    places = []
    for place, output in enumerate(exported.graph_signature.output_specs):
        kind = output.kind.name
        if kind == "TOKEN":
            places.append(place)
        elif kind == "USER_OUTPUT":
            targets.append(None)
        elif kind == "USER_INPUT_MUTATION":
            targets.append(next(x for x in graph.inputs if x.name == output.target))
        elif kind.endswith("_MUTATION"):
            targets.append(by_name[str(output.target)])
        else:
            raise ValueError(f"the program has an output of kind {kind}; export forward alone")

    call = exported.module_call_graph[0].signature
    assert call is not None
    ranges = {
        parse_size(str(size)): (_bound(limits.lower), _bound(limits.upper))
        for size, limits in exported.range_constraints.items()
        if size.is_Symbol
    }
    signature = make_signature(
        call.forward_arg_names,
        _nest(call.in_spec),
        inputs,
        reader.example,
        ranges,  # type: ignore[arg-type]
        [*exported._guards_code, *reader.guards],
    )
    dialects = [each.dialect for each in exported.verifiers]
    return Recording(
        with_writes(without_tokens(graph, tokens, places), targets),
        signature,
        _nest(call.out_spec),
        stored,
        state_dict,
        "" if is_captured else provenance.lost_gradient(dialects, reader.lost),
        has_modes=is_captured,
    )


def _bound(bound: Any) -> int | None:
    return int(bound) if bound.is_Integer else None


def _nest(spec: Any) -> Nest:
    if spec.is_leaf():
        return LEAF
    children = tuple(map(_nest, spec.children()))
    if spec.type.__module__ == "torch.return_types":
        return nest_of("namedtuple", spec.type.__match_args__, children)
    context = spec.context._fields if spec.type.__name__ == "namedtuple" else spec.context
    return nest_of(spec.type.__name__, context, children)


def _stored(exported: Any, spec: Any, value: Value, *, has_identity: bool) -> Stored:
    kind, name = spec.kind.name, spec.target
    if kind not in ("PARAMETER", "BUFFER", "CONSTANT_TENSOR"):
        raise ValueError(f"the model holds {name}, of kind {kind}, which is no tensor")
    tensor = exported.state_dict[name] if name in exported.state_dict else exported.constants[name]
    if tensor.is_meta:
        raise ValueError(f"{name} is on the meta device, and has no values")
    role = Role.CONSTANT if kind == "CONSTANT_TENSOR" else Role.BUFFER
    if kind == "PARAMETER":
        role = Role.PARAMETER if tensor.requires_grad else Role.FROZEN_PARAMETER
    layout = Layout(tuple(tensor.shape), tensor.stride(), tensor.storage_offset())
    storage = (tensor.device, tensor.untyped_storage().data_ptr())
    identity = id(tensor) if has_identity else None
    return Stored(
        value, name, role, identity, storage, layout, functools.partial(_load, name, tensor)
    )


def _load(name: str, tensor: torch.Tensor) -> Array:
    with jax.enable_x64(True), jax.ensure_compile_time_eval():
        return array_from_tensor(name, tensor)


def _dtype(dtype: torch.dtype) -> DType:
    own: type[np.generic] | None = getattr(jnp, str(dtype).removeprefix("torch."), None)
    if own is None:
        raise ValueError(f"the model uses {dtype}, which JAX lacks")
    return np.dtype(own)


@functools.lru_cache(maxsize=4096)
def size_of(expression: Any) -> Size:
    """From one of sympy's."""
    import sympy  # type: ignore[import-untyped]

    return parse_size(sympy.srepr(expression))


@dataclasses.dataclass
class _Reader:
    """Turns FX graphs into ``Graph``s.

    Attributes:
        guards: The conditions that decompositions have added.
        lost: For each node, what shows that its backward is lost, if anything does.
    """

    registered: Container[str]
    example: dict[Expr, int] = dataclasses.field(default_factory=dict)
    guards: list[str] = dataclasses.field(default_factory=list)
    lost: list[str] = dataclasses.field(default_factory=list)

    def _size(self, size: Any) -> Size:
        if isinstance(size, int):
            return size
        if size.node.expr.is_Symbol and size.node.hint is not None:
            self.example[size_of(size.node.expr)] = int(size.node.hint)  # type: ignore[index]
        return size_of(size.node.expr)

    def _type(self, tensor: torch.Tensor) -> TensorType:
        import torch

        if tensor.layout != torch.strided or tensor.is_nested:
            raise ValueError(f"the model uses a {tensor.layout} tensor; only dense ones convert")
        return TensorType(
            _dtype(tensor.dtype),
            tuple(map(self._size, tensor.shape)),
            tuple(map(self._size, tensor.stride())),
            self._size(tensor.storage_offset()),
            str(tensor.device),
        )

    def input(self, node: torch.fx.Node, value: Value) -> Input:
        import torch

        example = node.meta.get("val")
        if isinstance(example, torch.SymInt):
            return Input(size=self._size(example), number=value)
        return Input(value) if value.type else Input(constant=example, number=value)

    def _declared(self, name: str, example: Any) -> Any:
        import torch

        if isinstance(example, list | tuple):
            return [self._declared(f"{name}[{index}]", item) for index, item in enumerate(example)]
        if example is None:
            return None
        if isinstance(example, torch.SymInt):
            return Value(name, size=size_of(example.node.expr))
        return Value(name, self._type(example) if isinstance(example, torch.Tensor) else None)

    def graph(self, owner: torch.fx.GraphModule, caller: torch.fx.Node | None = None) -> Graph:
        """``caller`` is the node that the graph is a decomposition of."""
        import torch

        values: dict[torch.fx.Node, Any] = {}
        inputs, nodes = [], []
        stamped = None

        def argument(given: Any) -> Any:
            if isinstance(given, torch.fx.Node):
                return values[given]
            if isinstance(given, list | tuple):
                return [argument(item) for item in given]
            if isinstance(given, torch.dtype):
                return _dtype(given)
            if isinstance(given, torch._ops.OpOverload):
                return _target(given)
            is_option = isinstance(given, torch.device | torch.layout | torch.memory_format)
            return str(given).removeprefix("torch.") if is_option else given

        for node in owner.graph.nodes:
            example = node.meta.get("val", node.meta.get("example_value"))
            if node.op == "placeholder":
                values[node] = self._declared(node.name, example) or Value(node.name)
                inputs.append(values[node])
            elif node.op == "get_attr":
                values[node] = self.graph(operator.attrgetter(node.target)(owner), caller)
            elif node.op == "output":
                outputs = tuple(leaves(argument(node.args[0])))
            elif node.target is operator.getitem:
                values[node] = values[node.args[0]][node.args[1]]
            elif SIDE in node.meta:
                nodes.append(self._boundary(node, argument(node.args[0])))
            elif node.op == "call_function":
                values[node] = self._declared(node.name, example)
                # The export adds its assertions afterwards, next to the node that they are about.
                is_added = STAMP not in node.meta and _target(node.target).startswith(_ON_NUMBERS)
                stamped = node if STAMP in node.meta else stamped
                source = caller or (stamped if is_added else None) or node
                args, kwargs = argument(node.args), {k: argument(x) for k, x in node.kwargs.items()}
                read = self._stamped(Node(_target(node.target), tuple(args), kwargs), source)
                if inner := self._decomposed(node, read.op, caller or node):
                    operands = [values[each] for each in node.all_input_nodes]
                    read = read.replace(op=DECOMPOSED, args=(inner, *operands), kwargs={})
                read = read.replace(outputs=tuple(leaves(values[node])))
                nodes.append(provenance.inherit_origin(read))
            if isinstance(values.get(node), Value):
                values[node].labels |= node.meta.get(LABELS, {})
        return Graph(tuple(inputs), tuple(nodes), outputs)

    def _boundary(self, node: torch.fx.Node, tensors: list[Any]) -> Node:
        side, spec, constants = node.meta[SIDE]
        remaining = iter(tensors)
        given = [next(remaining) if each is ... else each for each in constants]
        arguments = {"side": side, "nest": _nest(spec), "leaves": given}
        return self._stamped(Node("a call", (), arguments), node).replace(op=BOUNDARY)

    def _stamped(self, node: Node, source: torch.fx.Node) -> Node:
        if stamp := source.meta.get(STAMP):
            devices = {each.type.device.partition(":")[0] for each in node.operands if each.type}
            origin = Origin(node.op, stamp.scope, stamp.line)
            return node.replace(
                origin=origin, grad=stamp.grad, autocast=bool(devices & stamp.autocast)
            )
        trace, stack = source.meta.get("stack_trace") or "", source.meta.get("nn_module_stack", {})
        scope = provenance.scope_of((key, path, str(kind)) for key, (path, kind) in stack.items())
        origin = Origin(node.op, scope, provenance.line_of(trace))
        self.lost.append(provenance.lost_backward(origin, trace, node.args))
        return node.replace(origin=origin)

    def _is_known(self, target: str) -> bool:
        return is_operator(target) or is_flattened(target) or target in self.registered

    def _decomposed(self, node: torch.fx.Node, target: str, caller: torch.fx.Node) -> Graph | None:
        """An operator that has no op, in terms of those that have. None if that is not possible."""
        import sympy
        import torch
        from torch._decomp import decomposition_table
        from torch._guards import detect_fake_mode
        from torch.fx.experimental.proxy_tensor import make_fx

        overload = node.target
        if not isinstance(overload, torch._ops.OpOverload) or self._is_known(target):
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
        self.guards += [sympy.srepr(guard.expr) for guard in guards[count:]]
        graph = self.graph(traced, caller)
        return graph if all(self._is_known(each.op) for each in graph.walk()) else None


def _target(function: Any) -> str:
    if function.__module__.startswith(("torch._ops", "torch.ops")):
        namespace = "aten" if function.namespace == STAND_INS else function.namespace
        return f"{namespace}.{function.__name__}"
    return f"{function.__module__}.{function.__name__}"
