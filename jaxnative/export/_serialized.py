"""Reads the graph of a .pt2 file from its JSON, in version 8 of PyTorch's schema."""

import json
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxnative._core.dtypes import DType
from jaxnative.export._expressions import parse
from jaxnative.export._graph import Graph, Node, Ref, Size, Spec, leaves
from jaxnative.export._nesting import LEAF, Nest, nest_of
from jaxnative.export._program import Input, Signature, name_inputs

MOST_NODES = 200_000
DEEPEST = 32
MOST_DIMENSIONS = 64

_DTYPES = {
    **dict(enumerate("uint8 int8 int16 int32 int64 float16 float32 float64".split(), 1)),
    **dict(enumerate("complex64 complex128 bool bfloat16".split(), 10)),
    **dict(
        enumerate("uint16 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz".split(), 28)
    ),
    **dict(enumerate("float8_e8m0fnu uint32 uint64".split(), 33)),
}
_STRIDED = 7
_POSITIONAL = 1
_NOT_FINITE = {"Infinity": math.inf, "-Infinity": -math.inf, "NaN": math.nan}


class Refusal(ValueError):
    """A cause that is known. Any other error in reading means that the file is damaged."""


def typed(value: Any, *kinds: type) -> Any:
    if type(value) not in kinds:
        raise TypeError(f"expected {kinds[0].__name__}, got {type(value).__name__}")
    return value


def choice(union: Any) -> tuple[str, Any]:
    """The tag and the value of one of the schema's unions."""
    [(tag, value)] = union.items()
    return tag, value


def _dtype(code: int) -> DType:
    if code not in _DTYPES:
        raise Refusal(f"the model uses dtype number {code!r}, which JAX lacks")
    dtype: DType = np.dtype(getattr(jnp, _DTYPES[code]))
    return dtype


def _size(size: Any) -> Size:
    tag, value = choice(size)
    if tag == "as_int":
        return int(typed(value, int))
    parse(text := typed(value["expr_str"], str))
    return str(text)


def read_spec(meta: Any) -> Spec:
    if meta["layout"] != _STRIDED:
        raise Refusal("the model uses a sparse tensor; only dense ones convert")
    shape, strides = (tuple(map(_size, meta[field])) for field in ("sizes", "strides"))
    if not len(shape) == len(strides) <= MOST_DIMENSIONS:
        raise ValueError(f"a tensor has {len(shape)} sizes and {len(strides)} strides")
    device = f"{meta['device']['type']}:{meta['device'].get('index')}"
    return Spec(_dtype(meta["dtype"]), shape, strides, _size(meta["storage_offset"]), device)


def _float(value: Any) -> float:
    return _NOT_FINITE[value] if isinstance(value, str) else float(typed(value, float, int))


class GraphReader:
    """Counts nodes over all of a file's graphs."""

    def __init__(self) -> None:
        self._count = 0

    def graph(self, data: Any, depth: int = 0) -> Graph:
        self._count += len(data["nodes"])
        if self._count > MOST_NODES or depth > DEEPEST:
            raise Refusal(f"a model may have {MOST_NODES:,} nodes, in graphs nested {DEEPEST} deep")
        specs = {name: read_spec(meta) for name, meta in data["tensor_values"].items()}
        inputs = tuple(_name(self.argument(each, depth)) for each in data["inputs"])
        nodes = tuple(self._node(node, depth) for node in data["nodes"])
        outputs = tuple(leaves([self.argument(each, depth) for each in data["outputs"]]))
        defined = set(inputs)
        for node in (*nodes, Node("the output", outputs, {}, ())):
            for ref in node.arguments_of(Ref):
                if ref.name not in defined:
                    raise ValueError(f"{node.target} reads {ref.name}, which nothing gives")
            defined.update(node.outputs)
        return Graph(inputs, nodes, outputs, specs)

    def _node(self, data: Any, depth: int) -> Node:
        args, kwargs = [], {}
        for each in data["inputs"]:
            value = self.argument(each["arg"], depth)
            if each.get("kind") == _POSITIONAL or not each["name"]:
                args.append(value)
            else:
                kwargs[typed(each["name"], str)] = value
        outputs = leaves([self.argument(each, depth) for each in data["outputs"]])
        # Each entry is "key,path,class", and the innermost is last.
        innermost = data["metadata"].get("nn_module_stack", "").rpartition(";")[2].split(",")
        module = innermost[1] if len(innermost) == 3 else ""
        target = data["target"].removeprefix("torch.ops.")
        return Node(target, tuple(args), kwargs, tuple(map(_name, outputs)), module)

    def argument(self, union: Any, depth: int = 0) -> Any:
        tag, value = choice(union)
        if tag == "as_graph":
            return self.graph(value["graph"], depth + 1)
        if tag not in _ARGUMENTS:
            raise Refusal(f"the graph has an argument of the kind {tag!r}, which is not supported")
        return _ARGUMENTS[tag](value)


def _name(argument: Any) -> str | None:
    return argument.name if isinstance(argument, Ref) else None


def _each(read: Callable[[Any], Any]) -> Callable[[Any], list[Any]]:
    return lambda items: [read(item) for item in typed(items, list)]


def _nested(union: Any) -> Any:
    tag, value = choice(union)
    return _ARGUMENTS[tag](value)


_SINGLE: dict[str, Callable[[Any], Any]] = {
    "as_tensor": lambda value: Ref(typed(value["name"], str)),
    "as_int": lambda value: typed(value, int, bool),
    "as_bool": lambda value: typed(value, bool),
    "as_float": _float,
    "as_string": lambda value: typed(value, str),
    **dict.fromkeys(["as_sym_int", "as_sym_float", "as_sym_bool", "as_optional_tensor"], _nested),
}
_ARGUMENTS: dict[str, Callable[[Any], Any]] = {
    **_SINGLE,
    **{f"{tag}s": _each(read) for tag, read in _SINGLE.items()},
    "as_none": lambda _: None,
    "as_name": lambda value: Ref(typed(value, str)),
    "as_complex": lambda value: complex(_float(value["real"]), _float(value["imag"])),
    "as_operator": lambda value: typed(value, str).removeprefix("torch.ops."),
    "as_scalar_type": _dtype,
    "as_nested_tensors": _each(_each(_SINGLE["as_tensor"])),
    "as_int_lists": _each(_each(_SINGLE["as_int"])),
    "as_float_lists": _each(_each(_float)),
    "as_device": lambda value: typed(value["type"], str),
    "as_layout": lambda code: {_STRIDED: "strided"}[code],
    "as_memory_format": dict(
        enumerate(["contiguous_format", "channels_last", "channels_last_3d", "preserve_format"], 1)
    ).__getitem__,
}


def read_nest(text: str, named_tuples: Mapping[str, Any]) -> Nest:
    def read(node: Any, depth: int) -> Nest:
        if depth > DEEPEST:
            raise Refusal(f"inputs and outputs may be nested {DEEPEST} deep")
        if node["type"] is None:
            return LEAF
        name, context = node["type"].rpartition(".")[2], node["context"]
        if name == "namedtuple":
            context = [typed(field, str) for field in named_tuples[context]["field_names"]]
        elif isinstance(context, str):
            context = json.loads(context)
        nest = nest_of(
            name, context, tuple(read(child, depth + 1) for child in node["children_spec"])
        )
        if len({typed(key, str, int, float, bool) for key in nest.keys}) < len(nest.keys):
            raise ValueError("a dict of inputs or outputs has a key twice")
        return nest

    _, root = json.loads(text)
    return read(root, 0)


def read_signature(program: Any, graph: Graph) -> Signature:
    module = program["graph_module"]
    call = module["module_call_graph"][0]["signature"]
    args, kwargs = read_nest(call["in_spec"], module.get("treespec_namedtuple_fields", {})).children
    inputs = []
    for name, spec in zip(graph.inputs, module["signature"]["input_specs"], strict=True):
        kind, value = choice(spec)
        if kind == "constant_input":
            inputs.append(Input(None, constant=_nested(value["value"])))
        elif kind == "user_input":
            is_tensor = name in graph.specs
            size = None if is_tensor else _size(module["graph"]["sym_int_values"][name])
            inputs.append(Input(name, size))
    ranges = {
        size: (typed(limits["min_val"], int, type(None)), typed(limits["max_val"], int, type(None)))
        for size, limits in program["range_constraints"].items()
    }
    guards = tuple(typed(guard, str) for guard in program.get("guards_code", ()))
    names = [typed(name, str) for name in call.get("forward_arg_names") or ()]
    return Signature(*name_inputs(names, args, kwargs, inputs), len(args.children), ranges, guards)
