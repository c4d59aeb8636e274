"""Where the printed code finds each weight: in a tree of dicts, one for each submodule."""

import re

from jaxnative.export._emit.source.code import Code, code, quoted
from jaxnative.export._emit.source.loops import Index
from jaxnative.export._emit.source.naming import WEIGHTS
from jaxnative.export._ir.graph import Graph, Value
from jaxnative.export._ir.program import Program
from jaxnative.export.runtime._state import nest, path_of


def is_under(name: str, path: str | None) -> bool:
    """Whether a dotted name belongs to the submodule at ``path``. None is no submodule."""
    return path is not None and (not path or name.startswith(f"{path}."))


class Weights:
    """For one pure graph.

    Attributes:
        homes: The name that a value is read by. That is each weight, and the new value of one if
            it can take the old one's place at once.
        late: The new values that take their place only at the end, by name.
    """

    def __init__(self, program: Program, graph: Graph) -> None:
        inputs = dict(zip(program.weights, graph.inputs, strict=False))
        self.homes: dict[Value, str] = {value: name for name, value in inputs.items()}
        self.late: dict[str, Value] = {}
        self.written = frozenset(program.written)
        for name in inputs:
            if any(name[:end] in inputs for end, letter in enumerate(name) if letter == "."):
                raise ValueError(f"the weight {name} lies under another weight's name")
        self._tree = nest(inputs)
        for value in (x for node in graph.nodes if node.regions for x in node.operands):
            if home := self.homes.get(value):  # For the parameter of the region's function.
                value.labels.setdefault("a region", re.split(r"\.\d+\.", home)[-1])
        position = {x: index for index, node in enumerate(graph.nodes) for x in node.results}
        last_use = {x: index for index, node in enumerate(graph.nodes) for x in node.operands}
        count = len(graph.outputs) - len(program.written)
        for name, new in zip(program.written, graph.outputs[count:], strict=True):
            old, index = inputs[name], position.get(new)
            if (
                index is not None
                and new not in self.homes
                and last_use.get(old, 0) <= index
                and old not in graph.outputs
                and all(is_under(name, frame.path) for frame in graph.nodes[index].origin.scope)
            ):
                self.homes[new] = name
            elif new is not old:
                self.late[name] = new

    def is_local(self, value: Value, path: str | None) -> bool:
        return value in self.homes and is_under(self.homes[value], path)

    def item(self, name: str, path: str) -> Code:
        """A weight or a submodule's dict, as seen from the submodule at ``path``."""
        depth = len(path_of(path)) if path else 0
        parts: list[object] = [WEIGHTS]
        branch = self._tree
        for level, key in enumerate(path_of(name) if name else ()):
            if level >= depth:
                shown: object = quoted(key) if isinstance(key, str) else str(key)
                if isinstance(key, int) and not any(isinstance(part, Index) for part in parts):
                    length = len(branch) if set(branch) == set(range(len(branch))) else None
                    shown = Index(key, "".join(map(str, parts)), length)
                parts += ["[", shown, "]"]
            branch = branch[key]
        return code(*parts)
