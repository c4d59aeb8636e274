"""The table from ATen's overloads to ops, from which each op's forms follow."""

import collections
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from jaxnative import ops
from jaxnative._aten.table import Overload

PATH = Path(__file__).parents[2] / "jaxnative" / "_aten" / "overloads.tsv"
_HEADER = "# Written by `make generate`. Columns: overload, op, out parameters, schema.\n"


def _schemas() -> dict[str, list[Any]]:
    """By operator. TorchScript's built-ins, such as ``add.int``, never reach the dispatcher."""
    dispatched = set(torch._C._dispatch_get_all_op_names())
    found = collections.defaultdict(list)
    for schema in torch._C._jit_get_all_schemas():
        if schema.name.startswith("aten::") and _full_name(schema) in dispatched:
            found[schema.name.removeprefix("aten::")].append(schema)
    return dict(found)


def _full_name(schema: Any) -> str:
    return f"{schema.name}.{schema.overload_name}".removesuffix(".")


def _overloads(operator: str, op: str, schemas: dict[str, list[Any]]) -> Iterator[Overload]:
    for suffix in ("", "_"):
        # In place, ``__and__`` is ``__iand__``.
        spelling = f"__i{operator[2:]}" if suffix and operator.endswith("__") else operator + suffix
        for schema in schemas.get(spelling, []):
            outs = tuple(a.name for a in schema.arguments if a.kwarg_only and a.is_write)
            name = f"{spelling}.{schema.overload_name or 'default'}"
            text = str(schema).removeprefix(_full_name(schema))
            yield Overload(name, op + suffix + "_out" * bool(outs), outs, text)


def _table() -> dict[str, Overload]:
    schemas, declared = _schemas(), ops._namespace.declared
    table: dict[str, Overload] = {}
    for name, function in declared.items():
        own = list(_overloads(name, name, schemas))
        if not own and f"_{name}" not in declared:
            own = list(_overloads(f"_{name}", name, schemas))
        table |= {overload.name: overload for overload in own}
        for operator in vars(function)["_declaration"].aten:
            # The bindings keep a few operators that PyTorch has since renamed.
            rows = list(_overloads(operator, name, schemas)) or [
                row._replace(name=operator + row.name.removeprefix(name), schema="") for row in own
            ]
            table |= {overload.name: overload for overload in rows}
    return table


def render() -> str:
    rows = sorted(_table().values(), key=lambda row: (row.name.lstrip("_"), row.name))
    lines = (f"{name}\t{op}\t{' '.join(outs)}\t{schema}\n" for name, op, outs, schema in rows)
    return _HEADER + "".join(lines)
