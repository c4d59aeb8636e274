"""Decides which of a module's tensors are one weight, and has the graph read each from that."""

import collections
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from jaxnative.export._ir.graph import Builder, Graph, Literal, Origin, Value, mapped
from jaxnative.export._ir.program import Alias, Role
from jaxnative.export._read.recording import Stored
from jaxnative.interop._ties import addresses

_ANY_ADDRESS = 4096


def find_ties(stored: Sequence[Stored]) -> dict[str, Alias]:
    """The names of one tensor all lead to the first of them. Any other name leads to itself.

    A program does not show which tensors are one object. There, two of one role are taken for
    tied if they are the same elements of memory.
    """
    owners: dict[object, str] = {}
    aliases = {}
    for each in sorted(stored, key=lambda each: each.role is Role.CONSTANT):
        place = (each.storage, each.layout, each.value.tensor.dtype, each.role)
        identity = each.identity or (each.name if 0 in each.layout.shape else place)
        aliases[each.name] = Alias(owners.setdefault(identity, each.name))
    return {each.name: aliases[each.name] for each in stored}


def find_views(stored: Sequence[Stored], written: Collection[str]) -> dict[str, Alias]:
    """Of distinct tensors, those that have to follow another, with which they share memory.

    That matters only where one of them changes, by training or by a write. The others are then
    views of the trained one, or of one that spans them all.
    """
    by_storage = collections.defaultdict(list)
    for each in stored:
        if 0 not in each.layout.shape:
            by_storage[each.storage].append(each)
    views = {}
    for group in (group for tensors in by_storage.values() for group in _overlapping(tensors)):
        trained = [each for each in group if each.role is Role.PARAMETER]
        if not trained and all(each.name not in written for each in group):
            continue
        owner = (
            trained[0] if trained else max(group, key=lambda x: x.layout.end() - x.layout.offset)
        )
        for each in (each for each in group if each is not owner):
            is_inside = owner.layout == each.layout or owner.layout.covers(each.layout)
            if (
                each in trained
                or not is_inside
                or each.value.tensor.dtype != owner.value.tensor.dtype
            ):
                raise ValueError(
                    f"{owner.name} and {each.name} share memory, but are not one tied tensor; "
                    "assign the same parameter to both, or clone one"
                )
            start = owner.layout.offset
            layouts = (x.layout._replace(offset=x.layout.offset - start) for x in (owner, each))
            views[each.name] = Alias(owner.name, (next(layouts), next(layouts)))
    return views


def _overlapping(tensors: list[Stored]) -> list[list[Stored]]:
    """The groups of two or more that have an element in common."""
    groups = {each.name: [each] for each in tensors}
    reaching: list[Stored] = []
    for each in sorted(tensors, key=_span):
        reaching = [other for other in reaching if _span(other)[1] > _span(each)[0]]
        for other in reaching:
            if groups[other.name] is not groups[each.name] and _share(each, other):
                merged = groups[other.name] + groups[each.name]
                groups |= {member.name: merged for member in merged}
        reaching.append(each)
    return [group for group in {id(x): x for x in groups.values()}.values() if len(group) > 1]


def _span(tensor: Stored) -> tuple[int, int]:
    """In bytes."""
    size = tensor.value.tensor.dtype.itemsize
    return tensor.layout.offset * size, tensor.layout.end() * size


def _share(first: Stored, second: Stored) -> bool:
    """The columns of one matrix interleave and share nothing, so the spans alone do not tell."""
    one, other = (
        addresses(
            _ANY_ADDRESS + _span(x)[0],
            x.layout.shape,
            x.layout.strides,
            x.value.tensor.dtype.itemsize,
        )
        for x in (first, second)
    )
    try:
        return np.shares_memory(one, other, max_work=100_000)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def with_aliases(graph: Graph, stored: Sequence[Stored], aliases: Mapping[str, Alias]) -> Graph:
    """``graph`` without the inputs for names that lead to another weight."""
    values = {each.name: each.value for each in stored}
    builder, replaced = Builder(), {}
    for name, value in values.items():
        weight, layouts, _ = aliases.get(name, Alias(name))
        if weight == name:
            continue
        replaced[value] = source = values[weight]
        if layouts and value in graph.users:
            builder.origin = Origin(f"{name}, a view of {weight}")
            shape, strides, offset = layouts[1]
            offset += source.tensor.offset
            type = value.tensor._replace(strides=strides, offset=offset)
            detached = builder.call("aten.detach.default", source.like(), self=source)
            place = {"size": list(shape), "stride": list(strides), "storage_offset": offset}
            replaced[value] = builder.call(
                "aten.as_strided.default", Value(name, type), self=detached, **place
            )
    builder.nodes += (node.substitute(replaced) for node in graph.nodes)
    inputs = [value for value in graph.inputs if value not in replaced]
    return builder.graph(inputs, mapped(lambda x: replaced.get(x, x), Value, graph.outputs))


def with_literals(graph: Graph, constants: Sequence[Stored]) -> Graph:
    """``graph`` with a node for each of these inputs, just before the first that reads it."""
    pending = {each.value: each for each in constants}
    builder = Builder()

    def define(value: Value) -> None:
        if tensor := pending.pop(value, None):
            literal = Literal(np.asarray(tensor.load()))
            builder.call("constant", value, literal=literal, dtype=value.tensor.dtype)

    for node in graph.nodes:
        builder.origin = node.origin
        for value in node.operands:
            define(value)
        builder.add(node)
    builder.origin = Origin("a constant")
    mapped(define, Value, graph.outputs)
    values = {each.value for each in constants}
    return builder.graph([x for x in graph.inputs if x not in values], graph.outputs)
