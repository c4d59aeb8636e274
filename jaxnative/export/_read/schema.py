"""The structure of a .pt2 file's JSON, in version 8 of PyTorch's schema, and a check against it.

The readers rely on the check, so that a fault of theirs is never mistaken for damage to a file.
Only the fields that they read are listed.
"""

from typing import Any, NamedTuple

DEEPEST = 32


class DamageError(ValueError):
    """A file is not as ``torch.export.save`` writes one."""


class Union(NamedTuple):
    """An object with one field, whose name says what it holds. Other names are not checked."""

    choices: dict[str, Any]


class Table(NamedTuple):
    """An object whose fields, of any names, all hold the same."""

    item: Any


class Optional(NamedTuple):
    """A field that may be null, or missing."""

    item: Any


NAMED = {"name": str}
FLOAT = (float, int, str)
SIZE = Union(
    {"as_int": int, "as_expr": {"expr_str": str, "hint": Optional(Union({"as_int": int}))}}
)
TENSOR = {
    "dtype": int,
    "layout": int,
    "sizes": [SIZE],
    "strides": [SIZE],
    "storage_offset": SIZE,
    "requires_grad": bool,
    "device": {"type": str, "index": Optional(int)},
}
ARGUMENT = Union({})
GRAPH: dict[str, Any] = {
    "inputs": [ARGUMENT],
    "outputs": [ARGUMENT],
    "nodes": [
        {
            "target": str,
            "inputs": [{"name": str, "arg": ARGUMENT, "kind": Optional(int)}],
            "outputs": [ARGUMENT],
            "metadata": Table(str),
        }
    ],
    "tensor_values": Table(TENSOR),
    "sym_int_values": Table(SIZE),
}
_SINGLE = {
    "as_tensor": NAMED,
    "as_int": (int, bool),
    "as_bool": bool,
    "as_float": FLOAT,
    "as_string": str,
    **dict.fromkeys(["as_sym_int", "as_sym_float", "as_sym_bool", "as_optional_tensor"], ARGUMENT),
}
ARGUMENT.choices.update(
    _SINGLE,
    **{f"{tag}s": [item] for tag, item in _SINGLE.items()},
    as_name=str,
    as_operator=str,
    as_complex={"real": FLOAT, "imag": FLOAT},
    as_scalar_type=int,
    as_layout=int,
    as_memory_format=int,
    as_device={"type": str},
    as_nested_tensors=[[NAMED]],
    as_int_lists=[[int]],
    as_float_lists=[[FLOAT]],
    as_graph={"graph": GRAPH},
)
VERSION = {"schema_version": {"major": int}}
PROGRAM = {
    "graph_module": {
        "graph": GRAPH,
        "signature": {
            "input_specs": [
                Union(
                    {
                        "parameter": {"parameter_name": str},
                        "buffer": {"buffer_name": str, "persistent": bool},
                        "tensor_constant": {"tensor_constant_name": str},
                        "constant_input": {"value": ARGUMENT},
                    }
                )
            ],
            "output_specs": [
                Union(
                    {
                        "buffer_mutation": {"buffer_name": str},
                        "parameter_mutation": {"parameter_name": str},
                        "user_input_mutation": {"user_input_name": str},
                    }
                )
            ],
        },
        "module_call_graph": [
            {
                "signature": Optional(
                    {"in_spec": str, "out_spec": str, "forward_arg_names": Optional([str])}
                )
            }
        ],
        "treespec_namedtuple_fields": Optional(Table({"field_names": [str]})),
    },
    "range_constraints": Table({"min_val": Optional(int), "max_val": Optional(int)}),
    "guards_code": Optional([str]),
    "verifiers": [str],
}
PAYLOADS = {
    "config": Table({"path_name": str, "use_pickle": bool, "tensor_meta": Optional(TENSOR)})
}
TREE: dict[str, Any] = {"type": Optional(str)}
TREE["children_spec"] = [TREE]


def check(data: Any, schema: Any, place: str, depth: int = 0) -> Any:
    """Returns ``data``, once it is known to be as ``schema`` says."""
    if depth > 8 * DEEPEST:
        raise ValueError(f"graphs, inputs and outputs may be nested {DEEPEST} deep")
    if isinstance(schema, Optional):
        return None if data is None else check(data, schema.item, place, depth)
    items: Any = ()
    if isinstance(schema, list):
        kinds: Any = (list,)
    else:
        is_object = isinstance(schema, dict | Union | Table)
        kinds = (dict,) if is_object else schema if isinstance(schema, tuple) else (schema,)
    if type(data) not in kinds:
        raise DamageError(f"{place[-100:]} must be of type {kinds[0].__name__}, got {data!r:.40}")
    if isinstance(schema, list):
        items = ((index, item, schema[0]) for index, item in enumerate(data))
    elif isinstance(schema, dict):
        items = ((key, data.get(key), item) for key, item in schema.items())
    elif isinstance(schema, Table):
        items = ((key, item, schema.item) for key, item in data.items())
    elif isinstance(schema, Union):
        if len(data) != 1:
            raise DamageError(f"{place[-100:]} must have one field, got {len(data)}")
        items = ((key, x, schema.choices[key]) for key, x in data.items() if key in schema.choices)
    for key, item, wanted in items:
        if type(item) is not wanted:
            check(item, wanted, f"{place}.{key}", depth + 1)
    return data
