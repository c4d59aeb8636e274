"""Follows the views and writes on each side of a ``cond``, and joins what they leave.

A result may be a view of a tensor on only one side, as when a layer is skipped. It is taken for a
copy, which is right unless one of the two is then written and the other read. In that case what
follows the ``cond`` moves into both its sides, where nothing is in doubt.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from jaxnative.export._ir import regions
from jaxnative.export._ir.graph import Builder, Graph, Node, Value
from jaxnative.export._ir.regions import Block
from jaxnative.export._passes.functionalize.tensors import MutableTensor, Storage

T = TypeVar("T")

_MOST_CONTINUED = 32


class InDoubt(Exception):
    """What a write reaches depends on the side that ``node`` took."""

    def __init__(self, node: Node) -> None:
        self.node = node


class _Link(NamedTuple):
    """Another storage that a storage may be, after ``node``, and how often it had been written."""

    other: Storage
    writes: int
    node: Node


def without_doubt(graph: Graph, run: Callable[[Graph], T], last_ops: Iterable[str]) -> T:
    """``run`` of ``graph``, or of one like it for which that raises no ``InDoubt``.

    Args:
        last_ops: Those that stay at the end of the graph.
    """
    for _ in range(_MOST_CONTINUED):
        try:
            return run(graph)
        except InDoubt as doubt:
            node = doubt.node
        graph = _continued(graph, node, frozenset(last_ops))
    raise ValueError(
        f"{node.origin} gives a tensor from before it on one side, and which side was taken "
        "decides what a later write or hook reaches; clone that tensor"
    )


def _continued(graph: Graph, branch: Node, last_ops: frozenset[str]) -> Graph:
    if branch not in graph.nodes:
        inner = (
            node.map(Graph, lambda x: _continued(x, branch, last_ops))
            if any(branch in region.walk() for region in node.regions)
            else node
            for node in graph.nodes
        )
        return Graph(graph.inputs, tuple(inner), graph.outputs)
    index = graph.nodes.index(branch)
    moved = [node for node in graph.nodes[index + 1 :] if node.op not in last_ops]
    kept = [node for node in graph.nodes[index + 1 :] if node.op in last_ops]
    read = [*graph.outputs, *(value for node in kept for value in node.operands)]
    nodes, outputs = regions.continued(branch, Block(moved, read))
    replaced = dict(zip(read, outputs, strict=True))
    every = (*graph.nodes[:index], *nodes, *(node.substitute(replaced) for node in kept))
    return Graph(graph.inputs, every, tuple(outputs[: len(graph.outputs)]))


class Branches:
    """For one run of the functionalizer."""

    def __init__(self, builder: Builder, fresh: Callable[[Value], MutableTensor]) -> None:
        self._builder, self._fresh = builder, fresh
        self._joined: dict[MutableTensor, Node] = {}
        self._links: dict[int, list[_Link]] = {}
        self._of_unknown_layout: dict[int, tuple[Storage, Node]] = {}

    def check_read(self, tensor: MutableTensor) -> None:
        for other, writes, node in self._links.get(id(tensor.storage), ()):
            if other.writes != writes:
                raise InDoubt(node)

    def check_identity(self, tensor: MutableTensor) -> None:
        """For a hook or a derivative, which must see every use of its tensor."""
        if node := self._joined.get(tensor.identity()):
            raise InDoubt(node)

    def check_layout(self, tensor: MutableTensor) -> None:
        """For a tensor whose strides matter, as when a reshape of it is written."""
        storage: Storage | None = tensor.storage
        while storage:
            if found := self._of_unknown_layout.get(id(storage)):
                raise InDoubt(found[1])
            storage = storage.copied_from

    def follow(
        self,
        node: Node,
        holds: Any,
        operands: Sequence[MutableTensor],
        run: Callable[[Graph], list[Any]],
    ) -> list[MutableTensor]:
        """Adds the pure ``cond``. ``run`` follows a side, and gives its tensors and constants."""
        outer = list(dict.fromkeys(each for tensor in operands for each in tensor.lineage()))
        before = [(x, x.read(), x.storage.writes, x.is_frozen) for x in outer]
        # Any other view follows from these. A detached one has a gradient of its own.
        owners = [x for x in outer if x.parent is None or x.is_detached]
        sides, results, states, written = [], [], [], dict[int, Storage]()
        for region in node.regions:
            start = len(self._builder.nodes)
            results.append(run(region))
            outputs = [x.read() if isinstance(x, MutableTensor) else x for x in results[-1]]
            states.append([x.read() for x in owners])
            sides.append(Block(self._builder.nodes[start:], outputs))
            del self._builder.nodes[start:]
            written |= {id(x.storage): x.storage for x, _, n, _ in before if x.storage.writes != n}
            for tensor, value, writes, is_frozen in before:
                if tensor.is_frozen != is_frozen:
                    raise InDoubt(node)
                tensor.storage.writes = writes
                tensor.assume(value)
        same = [_same_tensor(x, y, outer) for x, y in zip(*results, strict=True)]
        places = [index for index, tensor in enumerate(same) if tensor is None]
        then, otherwise = (
            Block(side.nodes, [*(side.outputs[index] for index in places), *state])
            for side, state in zip(sides, states, strict=True)
        )
        nodes, values = regions.cond(holds, then, otherwise, node.origin)
        self._builder.nodes += (each.replace(grad=node.grad) for each in nodes)
        for storage in written.values():
            storage.writes += 1
        for tensor, value in zip(owners, values[len(places) :], strict=True):
            tensor.assume(value)
        joined = [self._fresh(x) if isinstance(x, Value) else x for x in values[: len(places)]]
        self._joined |= {x: node for x in joined if isinstance(x, MutableTensor)}
        for found in results:
            self._link(node, joined, [found[index] for index in places], outer)
        remaining = iter(joined)
        return [tensor or next(remaining) for tensor in same]

    def _link(
        self, node: Node, joined: list[Any], found: list[Any], outer: list[MutableTensor]
    ) -> None:
        """Notes with what each result shares memory on the side that gave ``found``."""
        storages = {id(x.storage): x.storage for x in outer}
        visible = {key: [storage] for key, storage in storages.items()}
        for result, tensor in zip(joined, found, strict=True):
            if not isinstance(tensor, MutableTensor) or not tensor.layout:
                continue
            own = result.storage
            if tensor.layout != result.layout or id(tensor.storage) in self._of_unknown_layout:
                self._of_unknown_layout[id(own)] = own, node
            linked = [link.other for link in self._links.get(id(tensor.storage), ())]
            others = [x for each in (tensor.storage, *linked) for x in visible.get(id(each), ())]
            for other in {id(x): x for x in (*others, *linked)}.values():
                self._links.setdefault(id(own), []).append(_Link(other, other.writes, node))
                self._links.setdefault(id(other), []).append(_Link(own, own.writes, node))
            visible.setdefault(id(tensor.storage), []).append(own)


def _same_tensor(first: Any, second: Any, outer: list[MutableTensor]) -> MutableTensor | None:
    """The tensor from before the branch that both sides give, as after a write in place."""
    if not (isinstance(first, MutableTensor) and isinstance(second, MutableTensor)):
        return None
    tensor = first.identity()
    return tensor if tensor is second.identity() and tensor in outer else None
