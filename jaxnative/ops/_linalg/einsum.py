"""Einstein's notation, by PyTorch's rules."""

from __future__ import annotations

import collections
import re
import string
from collections.abc import Sequence
from typing import Any

from jax import Array

from jaxnative._core.arguments import admit_static
from jaxnative._core.compilation import compiled
from jaxnative._core.dtypes import Kind, check_kind, check_same_dtype
from jaxnative._core.op import op
from jaxnative._core.promotion import result_type
from jaxnative._core.reduction import total_dtype
from jaxnative._core.types import Tensor
from jaxnative._kernels.linalg.contraction import contract
from jaxnative.ops._reductions import overflow

# A letter's label is its place here. The dimensions of an ellipsis follow, from the last.
_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")


@op(jit=False)
def einsum(*args: Any) -> Array:
    """Sums products of elements, as ``einsum(equation, *operands)`` describes.

    The operands may come in one list. In the form ``einsum(a, [0, 1], b, [1, 2], [0, 2])`` each is
    followed by its subscripts, which are ints below 52 or ``...``, and the result's are optional.
    Sizes of 1 broadcast, and an ellipsis that the result lacks is summed over. Three or more
    operands are multiplied in a cheap order.

    >>> ops.einsum("ij,j->i", jnp.array([[1, 2], [3, 4]]), jnp.array([10, 1]))
    Array([12, 34], dtype=int32)
    """
    if len(args) < 2:
        raise ValueError(f"needs subscripts and an operand, got {len(args)} arguments")
    if isinstance(args[0], str):
        equation, *operands = args
        is_listed = len(operands) == 1 and isinstance(operands[0], list | tuple)
        return _einsum(equation, operands[0] if is_listed else operands)
    equation = ",".join(map(_spelled, args[1::2]))
    if len(args) % 2:
        equation += "->" + _spelled(args[-1])
    return _einsum(equation, args[:-1:2])


def _spelled(sublist: Any) -> str:
    items = admit_static("a sublist", sublist)
    if not isinstance(items, tuple) or any(i not in (..., *range(len(_LETTERS))) for i in items):
        raise ValueError(f"a sublist must hold ints in [0, 51] or an ellipsis, got {sublist!r}")
    return "".join("..." if item is ... else _LETTERS[item] for item in items)


def _labels(term: str, unnamed: int) -> list[int]:
    """The labels of a term whose ellipsis, if it has one, stands for ``unnamed`` dimensions."""
    if not (match := _TERM.fullmatch(term)):
        raise ValueError(f"subscripts must be letters and at most one ellipsis, got {term!r}")
    before, dots, after = match.groups()
    hidden = [len(_LETTERS) + place for place in reversed(range(unnamed if dots else 0))]
    return [*map(_LETTERS.index, before), *hidden, *map(_LETTERS.index, after)]


def _operand_labels(terms: list[str], operands: Sequence[Array]) -> list[list[int]]:
    if len(terms) != len(operands):
        raise ValueError(f"the equation has {len(terms)} operands, but {len(operands)} were given")
    labels: list[list[int]] = []
    sizes: dict[int, int] = {}
    for index, (term, x) in enumerate(zip(terms, operands, strict=True)):
        own = _labels(term, x.ndim - len(_labels(term, 0)))
        described = f"operand {index} of shape {x.shape}"
        if len(own) != x.ndim:
            raise ValueError(f"the subscripts {term!r} do not fit {described}")
        for label, size in zip(own, x.shape, strict=True):
            if size != x.shape[own.index(label)]:
                raise ValueError(f"a subscript that {term!r} repeats has two sizes in {described}")
            if size != 1 and sizes.setdefault(label, size) != size:
                name = _LETTERS[label : label + 1] or "..."
                raise ValueError(f"{name!r} has size {sizes[label]}, but {size} in {described}")
        labels.append(own)
    return labels


def _result_labels(term: str | None, labels: list[list[int]]) -> list[int]:
    counts = collections.Counter(label for own in labels for label in own)
    if term is None:
        term = "..." + "".join(letter for i, letter in enumerate(_LETTERS) if counts[i] == 1)
    kept = _labels(term, sum(label >= len(_LETTERS) for label in counts))
    if len(counts.keys() & kept) < len(kept):
        raise ValueError(f"the result's subscripts must be distinct ones of operands, got {term!r}")
    return kept


@compiled(name="einsum")
def _einsum(equation: str, operands: Sequence[Tensor]) -> Array:
    named = {f"operand {index}": x for index, x in enumerate(operands)}
    for name, x in named.items():
        if not isinstance(x, Array):
            raise TypeError(f"{name} must be an array, got a {type(x).__name__}")
    left, arrow, right = equation.replace(" ", "").partition("->")
    labels = _operand_labels(left.split(","), operands)
    kept = _result_labels(right if arrow else None, labels)
    # PyTorch's dtypes are those of the matmul, mul and sum that it takes the equation apart into.
    holders = collections.Counter(label for own in labels for label in {*own} - {*kept})
    if max(holders.values(), default=0) > 1:
        check_kind(Kind.NUMERIC, **named)
        check_same_dtype(**named)
    dtype = result_type(*operands)
    operands = [x.astype(dtype) for x in operands]
    if not holders or max(holders.values()) > 1:
        return contract(operands, labels, kept)
    totals = contract([x.astype(total_dtype(x)) for x in operands], labels, kept)
    if not overflow.is_narrowed(dtype):
        return totals
    estimates = [overflow.as_estimates(x, totals.dtype) for x in operands]
    return overflow.require_near(contract(estimates, labels, kept), totals)
