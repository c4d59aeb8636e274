"""Prints one function for all the calls of a kind of submodule that differ only in constants."""

import collections
import dataclasses
from collections.abc import Iterable, Iterator

from jaxnative.export._emit.source.code import Constant, code, lines
from jaxnative.export._emit.source.functions import Function
from jaxnative.export._emit.source.naming import Names


def _walk(function: Function) -> Iterator[Function]:
    for callee in function.callees.values():
        yield from _walk(callee)
        yield callee


def define_callees(top: Function, taken: Iterable[str]) -> list[str]:
    """The definitions of all that ``top`` calls, in that order, under names not ``taken``."""
    functions, names = list(_walk(top)), Names(taken)
    definitions: dict[Function, str] = {}
    for height in range(1, top.height):
        alike = collections.defaultdict(list)
        for function in (each for each in functions if each.height == height):
            function.write()
            alike[_skeleton(function)].append(function)
        for group in alike.values():
            definitions[group[0]] = _definition(names.take(group[0].stem), group)
    return [definitions[each] for each in functions if each in definitions]


def _skeleton(function: Function) -> tuple[object, ...]:
    body = ((x.depth, str(x.code.map(Constant, lambda _: "?"))) for x in function.statements)
    return function.stem, str(function.header([])), *body


def _constants(function: Function) -> list[Constant]:
    return [
        leaf for x in function.statements for leaf in x.code.leaves() if isinstance(leaf, Constant)
    ]


def _definition(name: str, group: list[Function]) -> str:
    """A constant that differs becomes a parameter, whose default is its most common value."""
    first = group[0]
    taken = Names([*first.variables.values(), *first.sizes.names_in_use], first.context.stems)
    lifted: dict[tuple[str, ...], str] = {}
    parameters, replacements = [], list[object]()
    # A size that goes with a weight's is read from that, and needs no parameter.
    every = [function.dimensions() for function in group]
    dimensions = {tuple(str(each.get(text)) for each in every): text for text in every[0]}
    for column in zip(*map(_constants, group), strict=True):
        texts = tuple(str(each.code) for each in column)
        if len(set(texts)) > 1 and column[0].name == "size" and texts in dimensions:
            replacements.append(dimensions[texts])
            continue
        if len(set(texts)) > 1 and texts not in lifted:
            own = lifted[texts] = taken.take(column[0].name)
            usual = collections.Counter(texts).most_common(1)[0][0]
            usual = "" if "[" in usual else usual  # A list is no safe default.
            parameters.append(code(f"{own}={usual}" if usual else own))
            for function, constant, text in zip(group, column, texts, strict=True):
                argument = dataclasses.replace(constant, name=own, is_default=text == usual)
                function.arguments.append(code(f"{own}=", argument))
        replacements.append(lifted.get(texts) or column[0])
    for function in group:
        function.name = name
    remaining = iter(replacements)
    found = lines(code(f"def {name}", first.header(parameters)), 0)
    for statement, depth in first.statements:
        found += lines(statement.map(Constant, lambda _: next(remaining)), 1 + depth)
    return "\n".join(found if first.statements else [*found, "    pass"])
