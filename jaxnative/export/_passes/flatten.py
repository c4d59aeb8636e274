"""Inlines the regions that only set a mode, and turns arithmetic on sizes into expressions."""

import re
from collections.abc import Collection
from typing import Any, NamedTuple

from jaxnative.export._ir import sizes
from jaxnative.export._ir.arithmetic import ROUNDINGS, function_named
from jaxnative.export._ir.graph import Builder, Graph, Node, Value, leaves, mapped, values_in
from jaxnative.export._ir.sizes import Size

DECOMPOSED = "higher_order.decomposed"
"""Stands for an operator that a live program had no op for."""
NUMBER = "number."
"""The prefix of arithmetic on numbers that are read from tensors."""

# For each, the types of the arguments that come before its region.
_INLINED: dict[str, tuple[Any, ...]] = {
    DECOMPOSED: (),
    "higher_order.invoke_subgraph": (),
    "higher_order.wrap_with_autocast": (str, object, bool, object),
    "higher_order.wrap_with_set_grad_enabled": (bool,),
}
# The name of each in a flat graph, and of its arguments.
_CONTROL_FLOW = {
    "higher_order.cond": ("cond", ("holds", "then", "otherwise", "operands")),
    "higher_order.map_impl": ("scan", ("body", "sliced", "fixed")),
    "higher_order.scan": ("scan", ("body", "carried", "sliced", "fixed")),
    "higher_order.while_loop": ("while_loop", ("holds", "body", "carried", "fixed")),
}
_ASSERTIONS = frozenset(
    {"aten._assert_async.default", "aten._assert_async.msg", "aten._assert_scalar.default"}
)
_SIZES = frozenset(
    f"aten.sym_{name}"
    for name in "size.int stride.int numel.default storage_offset.default".split()
)
# What these say of sizes and dtypes is checked at every node, or is a constant where it is used.
_DROPPED = frozenset(
    {
        "aten._assert_tensor_metadata.default",
        "aten.can_cast.default",
        "aten.promote_types.default",
        *(f"aten.result_type.{x}" for x in "Scalar Scalar_Scalar Scalar_Tensor Tensor".split()),
        "aten.sym_constrain_range.default",
        "aten.sym_constrain_range_for_size.default",
    }
)


class _Mode(NamedTuple):
    grad: bool = True
    autocast: frozenset[str] = frozenset()
    """The device types for which it is on."""


def _function_of(target: str) -> str | None:
    module, _, name = target.rpartition(".")
    return function_named(name) if module in ("_operator", "math", "builtins", "torch") else None


def is_flattened(target: str) -> bool:
    """Whether this pass knows the operator, which then needs no rule."""
    tables = (_INLINED, _CONTROL_FLOW, _ASSERTIONS, _SIZES, _DROPPED)
    return any(target in table for table in tables) or bool(_function_of(target))


def flatten(
    graph: Graph, known: dict[Value, Size], free: Collection[sizes.Expr], *, has_modes: bool
) -> tuple[Graph, list[Size]]:
    """The flat graph, and what it asserts of the ``free`` sizes, which are those of its inputs.

    Args:
        known: The inputs that are free ints, with their sizes. The result lacks them.
        has_modes: Whether each node already has its modes, so that those of regions are not needed.
    """
    flattener = _Flattener(frozenset(free), has_modes)
    return flattener.closed(graph, known, _Mode()), flattener.guards


class _Flattener:
    def __init__(self, free: frozenset[sizes.Expr], has_modes: bool) -> None:
        self.guards: list[Size] = []
        self._free, self._has_modes = free, has_modes

    def closed(self, graph: Graph, known: dict[Value, Any], mode: _Mode) -> Graph:
        builder = Builder()
        outputs = self._inline(builder, graph, [known.get(x, x) for x in graph.inputs], mode)
        return builder.graph([x for x in graph.inputs if x not in known], outputs)

    def _inline(self, builder: Builder, graph: Graph, inputs: list[Any], mode: _Mode) -> list[Any]:
        if len(inputs) != len(graph.inputs):
            raise ValueError(f"a region takes {len(graph.inputs)} operands, got {len(inputs)}")
        replaced = dict(zip(graph.inputs, inputs, strict=True))
        for node in graph.nodes:
            builder.origin = node.origin
            try:
                results = self._visit(builder, node.substitute(replaced), mode)
            except ValueError as error:
                raise ValueError(f"{node.origin}: {error}") from None
            if len(results) < len(node.results):
                raise ValueError(f"{node.origin} gives {len(results)} results, and has more")
            pairs = zip(node.outputs, results, strict=False)
            replaced |= {old: new for old, new in pairs if old and old is not new}
        return list(mapped(lambda x: replaced.get(x, x), Value, graph.outputs))

    def _visit(self, builder: Builder, node: Node, mode: _Mode) -> Any:
        arguments = [*node.args, *node.kwargs.values()]
        if node.op in _INLINED:
            return self._region(builder, node.op, arguments, mode)
        if node.op in _DROPPED:
            return [None] * len(node.outputs)
        if node.op in _SIZES:
            return [_size(node.op, *arguments[:2])]
        if function := _function_of(node.op):
            return [arithmetic(builder, function, leaves(arguments))]
        if node.op in _ASSERTIONS:
            holds, message, *_ = *arguments, "an assertion of the model failed", None
            if isinstance(holds, Value) or not sizes.symbols_of(holds) <= self._free:
                check = {"holds": holds, "message": _in_plain_words(str(message))}
                builder.add(Node("check", (), check, (), node.origin))
            else:
                self.guards.append(_guard(holds))
            return ()
        if not self._has_modes:
            devices = {each.type.device.partition(":")[0] for each in node.operands if each.type}
            node = node.replace(grad=mode.grad, autocast=bool(devices & mode.autocast))
        if node.op in _CONTROL_FLOW:
            node = self._control_flow(node, mode)
        return builder.add(node)

    def _region(self, builder: Builder, op: str, arguments: list[Any], mode: _Mode) -> list[Any]:
        kinds = (*_INLINED[op], Graph)
        if len(arguments) < len(kinds) or not all(map(isinstance, arguments, kinds)):
            raise ValueError("its arguments are not those of a region")
        *settings, graph = arguments[: len(kinds)]
        operands = arguments[len(kinds) + op.endswith("invoke_subgraph") :]
        if op.endswith("grad_enabled"):
            mode = mode._replace(grad=settings[0])
        elif op.endswith("autocast"):
            device, _, is_on, _ = settings
            mode = mode._replace(autocast=mode.autocast - {device} | ({device} if is_on else set()))
        return self._inline(builder, graph, operands, mode)

    def _control_flow(self, node: Node, mode: _Mode) -> Node:
        """Its last argument is what the regions read unchanged. Sizes there are put in place."""
        op, names = _CONTROL_FLOW[node.op]
        if node.kwargs.get("mutated_arg_indices"):
            raise ValueError("its body writes to a tensor from outside; carry that tensor instead")
        arguments = dict(zip(names, node.args, strict=False))
        regions = {name: x for name, x in arguments.items() if isinstance(x, Graph)}
        lists = [x for x in arguments.values() if isinstance(x, list | tuple)]
        count = 1 if op == "scan" else 2
        if len(regions) != count or len(lists) != len(names) - count - (op == "cond"):
            raise ValueError(f"its arguments must be {names}")
        fixed = lists[-1]
        for name, region in regions.items():
            if len(region.inputs) != sum(map(len, lists)):
                raise ValueError(f"{name} takes {len(region.inputs)} operands, and gets others")
            pairs = zip(reversed(region.inputs), reversed(fixed), strict=False)
            known = {inner: outer for inner, outer in pairs if not isinstance(outer, Value)}
            arguments[name] = self.closed(region, known, mode)
        arguments[names[-1]] = values_in(fixed)
        if op == "scan":
            arguments = {"body": arguments["body"], "carried": []} | arguments
        return node.replace(op=op, args=(), kwargs=arguments)


def _in_plain_words(message: str) -> str:
    """Without PyTorch's names for symbols and nodes, which differ between equal layers."""
    found = re.fullmatch(r"Runtime assertion failed for expression (.*) on node '\w+'", message)
    return describe_misfit(found[1]) if found else message


def describe_misfit(condition: str) -> str:
    """The message of a check on sizes. Their symbols become letters."""
    letters: dict[str, str] = {}

    def letter(name: re.Match[str]) -> str:
        return letters.setdefault(name[0], chr(ord("a") + len(letters) % 26))

    text = re.sub(r"\b(?:[su]|zuf|count)\d+\b", letter, condition)
    return f"a check on values failed, or a size that depends on them does not fit ({text})"


def _guard(holds: Any) -> Size:
    if not isinstance(holds, int | sizes.Expr):
        raise ValueError(f"it must be given a condition, got {holds!r:.80}")
    return holds


def _size(op: str, tensor: Any = None, dim: Any = None) -> Size:
    if not isinstance(tensor, Value):
        raise ValueError(f"it must be given a tensor, got {tensor!r:.80}")
    type = tensor.tensor
    if "offset" in op:
        return type.offset
    if "numel" in op:
        count: Size = sizes.apply("mul", *type.shape or (1,))
        return count
    if not isinstance(dim, int) or not -len(type.shape) <= dim < len(type.shape):
        raise ValueError(f"dim must be one of {len(type.shape)} dimensions, got {dim!r:.80}")
    return (type.strides if "stride" in op else type.shape)[dim]


def arithmetic(builder: Builder, function: str, operands: list[Any]) -> Any:
    """An expression, or the result of a node if an operand is a number read from a tensor."""
    if not values_in(operands):
        return sizes.apply(function, *operands)

    def emit(function: str, *operands: Any) -> Value:
        result = Value("number")
        builder.add(Node(NUMBER + function, operands, {}, (result,), builder.origin))
        return result

    first, *others = (each for each in operands if each is not None)
    if function in ROUNDINGS and not others:
        return emit("integer", emit(function, first))
    if function == "add":  # sym_sum has any number of terms.
        while len(others) > 1:
            first = emit(function, first, others.pop())
    return emit(function, first, *others)
