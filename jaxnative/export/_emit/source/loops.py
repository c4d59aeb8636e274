"""Rolls statements that repeat for each of a list of submodules into a ``for`` loop."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from jaxnative.export._emit.source.code import Code, Constant, called, code, literal
from jaxnative.export._emit.source.naming import INDEX

_LONGEST_BODY = 8


@dataclasses.dataclass(frozen=True)
class Index:
    """The first number in a path to a weight, such as the 3 of ``p["layers"][3]``.

    Attributes:
        container: The code for what it indexes.
        length: How many items that has, if they are numbered from 0 with no gaps.
    """

    number: int
    container: str
    length: int | None

    def __str__(self) -> str:
        return str(self.number)


class Statement(NamedTuple):
    """``depth`` counts the blocks that it is in, inside its function."""

    code: Code
    depth: int = 0


def _indices(block: Sequence[Code]) -> list[Index]:
    return [leaf for each in block for leaf in each.leaves() if isinstance(leaf, Index)]


def _relative(block: Sequence[Code]) -> list[Code] | None:
    """The block with each index in terms of the first."""
    if not (indices := _indices(block)):
        return None

    def offset(index: Index) -> str:
        difference = index.number - indices[0].number
        return f"{INDEX} {'-+'[difference > 0]} {abs(difference)}" if difference else INDEX

    return [each.map(Index, offset) for each in block]


def roll(statements: list[Code]) -> list[Statement]:
    rolled, start = [], 0
    while start < len(statements):
        runs = (_run(statements, start, size) for size in range(1, _LONGEST_BODY + 1))
        blocks = max(runs, key=lambda blocks: len(blocks) * len(blocks[0]) * (len(blocks) > 1))
        if len(blocks) == 1:
            rolled.append(Statement(statements[start].map(Index, str)))
        else:
            rolled.append(Statement(_header([_indices(block)[0] for block in blocks])))
            rolled += (Statement(each, 1) for each in _relative(blocks[0]) or ())
        start += len(blocks) * len(blocks[0])
    return rolled


def _run(statements: list[Code], start: int, size: int) -> list[list[Code]]:
    """The blocks of ``size`` statements from ``start`` that differ only in rising indices."""
    blocks = [statements[start : start + size]]
    pattern = _relative(blocks[0]) if _indices(blocks[0][:1]) else None
    while (
        pattern
        and _relative(following := statements[start + size * len(blocks) :][:size]) == pattern
    ):
        first, last, this = (
            _indices(block)[0].number for block in (blocks[0], blocks[-1], following)
        )
        if this <= last or (this - last) * len(blocks) != this - first:
            break
        blocks.append(following)
    return blocks


def _header(indices: list[Index]) -> Code:
    first, step = indices[0], indices[1].number - indices[0].number
    stop = code(Constant(literal(indices[-1].number + 1), "depth"))
    if first.length is not None and indices[-1].number + step >= first.length:
        stop = called("len", [code(first.container)])
    bounds = [literal(first.number), stop, literal(step)][
        not first.number and step == 1 : 2 + (step > 1)
    ]
    return code(f"for {INDEX} in ", called("range", bounds), ":")
