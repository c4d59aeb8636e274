"""Reads the graph of a .pt2 file from its JSON, which has passed ``schema.check``."""

import json
import math
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxnative._core.dtypes import DType
from jaxnative.export._ir.arithmetic import bounded
from jaxnative.export._ir.graph import Graph, Node, Origin, TensorType, Value, leaves
from jaxnative.export._ir.nesting import LEAF, Nest, nest_of
from jaxnative.export._ir.program import Input, Signature
from jaxnative.export._ir.sizes import SYMBOL, Expr, Size
from jaxnative.export._read import provenance, schema
from jaxnative.export._read.expressions import parse_size
from jaxnative.export._read.recording import make_signature
from jaxnative.export._read.schema import DEEPEST, DamageError

MOST_NODES = 200_000
MOST_DIMENSIONS = 64

_DTYPES = {
    **dict(enumerate("uint8 int8 int16 int32 int64 float16 float32 float64".split(), 1)),
    **dict(enumerate("complex64 complex128 bool bfloat16".split(), 10)),
    **dict(
        enumerate("uint16 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz".split(), 28)
    ),
    **dict(enumerate("float8_e8m0fnu uint32 uint64".split(), 33)),
}
_MEMORY_FORMATS = dict(
    enumerate(["contiguous_format", "channels_last", "channels_last_3d", "preserve_format"], 1)
)
_STRIDED = 7
_POSITIONAL = 1
_NOT_FINITE = {"Infinity": math.inf, "-Infinity": -math.inf, "NaN": math.nan}


def parse_json(text: str | bytes, wanted: Any, place: str) -> Any:
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise DamageError(f"{place} is no JSON: {type(error).__name__}: {error!s:.200}") from None
    return data if wanted is None else schema.check(data, wanted, place)


def choice(union: Mapping[str, Any]) -> tuple[str, Any]:
    """The tag and the value of one of the schema's unions."""
    [(tag, value)] = union.items()
    return tag, value


def lookup(table: Mapping[Any, Any], key: Any, what: str) -> Any:
    if key not in table:
        raise DamageError(f"it has no {what} {key!r:.80}")
    return table[key]


def _dtype(code: int) -> DType:
    if code not in _DTYPES:
        raise ValueError(f"the model uses dtype number {code!r}, which JAX lacks")
    dtype: DType = np.dtype(getattr(jnp, _DTYPES[code]))
    return dtype


def _float(value: Any) -> float:
    return float(lookup(_NOT_FINITE, value, "float") if isinstance(value, str) else bounded(value))


class GraphReader:
    """Reads all of a file's graphs, and counts their nodes.

    Attributes:
        example: The value that each symbol had in the example.
        lost: For each node, what shows that its backward is lost, if anything does.
    """

    def __init__(self) -> None:
        self.example: dict[Expr, int] = {}
        self.lost: list[str] = []
        self._count = 0

    def size(self, union: Any) -> Size:
        tag, value = choice(union)
        if tag == "as_int":
            return int(bounded(value))
        size = parse_size(lookup(union, "as_expr", "size of the kind")["expr_str"])
        hint = (value.get("hint") or {}).get("as_int")
        if isinstance(size, Expr) and size.function == SYMBOL and hint is not None:
            self.example[size] = bounded(hint)
        return size

    def type(self, meta: Any) -> TensorType:
        if meta["layout"] != _STRIDED:
            raise ValueError("the model uses a sparse tensor; only dense ones convert")
        shape, strides = (tuple(map(self.size, meta[field])) for field in ("sizes", "strides"))
        if not len(shape) == len(strides) <= MOST_DIMENSIONS:
            raise DamageError(f"a tensor has {len(shape)} sizes and {len(strides)} strides")
        offset = self.size(meta["storage_offset"])
        if any(
            isinstance(n, float) or (isinstance(n, int) and n < 0)
            for n in (*shape, *strides, offset)
        ):
            raise DamageError("a tensor has a negative size, stride or offset")
        device = f"{meta['device']['type']}:{meta['device'].get('index')}"
        return TensorType(_dtype(meta["dtype"]), shape, strides, offset, device)

    def graph(self, data: Any, depth: int = 0) -> Graph:
        self._count += len(data["nodes"])
        if self._count > MOST_NODES or depth > DEEPEST:
            raise ValueError(
                f"a model may have {MOST_NODES:,} nodes, in graphs nested {DEEPEST} deep"
            )
        types = {name: self.type(meta) for name, meta in data["tensor_values"].items()}
        values: dict[str, Value] = {}

        def define(name: str) -> Value:
            if name in values:
                raise DamageError(f"two of its values are called {name!r:.80}")
            number = data.get("sym_int_values", {}).get(name)
            size = number and self.size(number)
            return values.setdefault(name, Value(name, types.get(name), size=size))

        def read(name: str) -> Value:
            value: Value = lookup(values, name, "earlier value")
            return value

        inputs = [self._argument(each, define, depth) for each in data["inputs"]]
        nodes = []
        for each in data["nodes"]:
            node = self._node(each, read, depth)
            results = leaves([self._argument(x, define, depth) for x in each["outputs"]])
            nodes.append(
                node.replace(outputs=tuple(x if isinstance(x, Value) else None for x in results))
            )
        outputs = leaves([self._argument(each, read, depth) for each in data["outputs"]])
        if any(isinstance(each, Graph) for each in outputs):
            raise DamageError("one of its outputs is a graph")
        # An input that is a constant has no name.
        named = (x if isinstance(x, Value) else Value("constant") for x in inputs)
        return Graph(tuple(named), tuple(nodes), tuple(outputs))

    def _node(self, data: Any, read: Any, depth: int) -> Node:
        args, kwargs = [], {}
        for each in data["inputs"]:
            value = self._argument(each["arg"], read, depth)
            if each.get("kind") == _POSITIONAL or not each["name"]:
                args.append(value)
            else:
                kwargs[each["name"]] = value
        # Each entry is "key,path,class", of which the first two may hold commas in parentheses.
        entries = map(provenance.fields_of, data["metadata"].get("nn_module_stack", "").split(";"))
        scope = provenance.scope_of((x[0], x[1], x[2]) for x in entries if len(x) == 3)[:DEEPEST]
        target, trace = (
            data["target"].removeprefix("torch.ops."),
            data["metadata"].get("stack_trace", ""),
        )
        origin = Origin(target, scope, provenance.line_of(trace))
        self.lost.append(provenance.lost_backward(origin, trace, tuple(args)))
        return provenance.inherit_origin(Node(target, tuple(args), kwargs, (), origin))

    def _argument(self, union: Any, value_of: Any, depth: int) -> Any:
        return self._tagged(*choice(union), value_of, depth)

    def _tagged(self, tag: str, data: Any, value_of: Any, depth: int) -> Any:
        if tag not in schema.ARGUMENT.choices and tag != "as_none":
            raise ValueError(
                f"the graph has an argument of the kind {tag!r:.80}, which is not supported"
            )
        if isinstance(data, list) and tag != "as_none":
            item = {"as_nested_tensors": "as_tensors"}.get(tag) or tag.replace("_list", "")[:-1]
            item += "s" * tag.endswith("_lists")
            return [self._tagged(item, each, value_of, depth) for each in data]
        match tag:
            case "as_none":
                return None
            case "as_tensor":
                return value_of(data["name"])
            case "as_name":
                return value_of(data)
            case "as_sym_int" | "as_sym_float" | "as_sym_bool" | "as_optional_tensor":
                return self._argument(data, value_of, depth)
            case "as_float":
                return _float(data)
            case "as_complex":
                return complex(_float(data["real"]), _float(data["imag"]))
            case "as_operator":
                return data.removeprefix("torch.ops.")
            case "as_scalar_type":
                return _dtype(data)
            case "as_device":
                return data["type"]
            case "as_layout":
                return lookup({_STRIDED: "strided"}, data, "dense layout")
            case "as_memory_format":
                return lookup(_MEMORY_FORMATS, data, "memory format")
            case "as_graph":
                return self.graph(data["graph"], depth + 1)
        return bounded(data)

    def signature(self, program: Any, graph: Graph) -> tuple[Signature, Nest]:
        """With how the outputs nest."""
        module = program["graph_module"]
        calls = [each.get("signature") for each in module["module_call_graph"]]
        if not calls or not (call := calls[0]):
            raise DamageError("it has no signature")
        inputs = []
        for value, spec in zip(graph.inputs, module["signature"]["input_specs"], strict=True):
            kind, entry = choice(spec)
            if kind == "constant_input":
                constant = self._argument(
                    entry["value"], lambda name: lookup({}, name, "constant"), DEEPEST
                )
                inputs.append(Input(constant=constant, number=value))
            elif kind == "user_input" and value.type:
                inputs.append(Input(value))
            elif kind == "user_input":
                size = self.size(lookup(module["graph"]["sym_int_values"], value.name, "input"))
                inputs.append(Input(size=size, number=value))
        ranges = {
            size: (limits.get("min_val"), limits.get("max_val"))
            for text, limits in program["range_constraints"].items()
            if isinstance(size := parse_size(text), Expr) and size.function == SYMBOL
        }
        fields = module.get("treespec_namedtuple_fields") or {}
        nests = [_read_nest(call[name], fields) for name in ("in_spec", "out_spec")]
        guards = program.get("guards_code") or ()
        names = call.get("forward_arg_names")
        return make_signature(names, nests[0], inputs, self.example, ranges, guards), nests[1]


def _read_nest(text: str, named_tuples: Mapping[str, Any]) -> Nest:
    def read(node: Any) -> Nest:
        if node.get("type") is None:
            return LEAF
        name, context = node["type"].rpartition(".")[2], node.get("context")
        if name == "namedtuple":
            context = lookup(named_tuples, str(context), "named tuple")["field_names"]
        elif isinstance(context, str):
            context = parse_json(context, None, "the keys of a dict")
        nest = nest_of(name, context, tuple(map(read, node["children_spec"])))
        schema.check(
            list(nest.keys), [schema.Optional((str, int, float, bool))], "the keys of a dict"
        )
        if len(set(nest.keys)) < len(nest.keys):
            raise DamageError("a dict of inputs or outputs has a key twice")
        return nest

    versioned = parse_json(text, None, "a nesting")
    if not isinstance(versioned, list) or len(versioned) != 2:
        raise DamageError("the nesting of its inputs or outputs has no version")
    return read(schema.check(versioned[1], schema.TREE, "a nesting"))
