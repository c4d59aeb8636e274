"""A graph as text, for people who debug a pass and for telling whether two graphs are equal."""

import hashlib
from typing import Any

from jaxnative.export._ir.graph import Graph, Literal, Value


def format_graph(graph: Graph, indent: str = "") -> str:
    """Values are numbered in order, so that graphs which compute alike have the same text."""
    numbers: dict[Value, int] = {}

    def declared(value: Value | None) -> str:
        if value is None:
            return "_"
        name = f"%{numbers.setdefault(value, len(numbers))}"
        return f"{name}: {value.type.dtype}{list(value.type.shape)}" if value.type else name

    def shown(argument: Any) -> str:
        match argument:
            case Value():
                return f"%{numbers[argument]}" if argument in numbers else f"?{argument.name}"
            case Graph():
                return f"{{\n{format_graph(argument, indent + '    ')}\n{indent}  }}"
            case Literal(array):
                return f"literal({hashlib.sha256(array.tobytes()).hexdigest()})"
            case list() | tuple():
                return f"[{', '.join(map(shown, argument))}]"
            case dict():
                return f"{{{', '.join(f'{key}: {shown(x)}' for key, x in argument.items())}}}"
        return repr(argument)

    lines = [f"{indent}graph({', '.join(map(declared, graph.inputs))})"]
    for node in graph.nodes:
        arguments = [*map(shown, node.args), *(f"{k}={shown(x)}" for k, x in node.kwargs.items())]
        flags = " no_grad" * (not node.grad) + " autocast" * node.autocast + " x64" * node.x64
        outputs = ", ".join(map(declared, node.outputs))
        lines.append(f"{indent}  {outputs} = {node.op}({', '.join(arguments)}){flags}")
    return "\n".join([*lines, f"{indent}  return {shown(graph.outputs)}"])
