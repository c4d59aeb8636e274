"""The casts that a graph does not record.

An autocast region holds none, but records each result's dtype, from which they follow. And if
weights or inputs come in another precision than at export, operands that were alike may not be.
"""

import collections
import re
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp

from jaxnative._core.dtypes import DType, Kind, canonical, compute_dtype, kind_of
from jaxnative.export._cells import Cell
from jaxnative.export._graph import Spec, leaves

_PRODUCT = re.compile(
    r"_?conv(olution|[123]d|_tbc|_transpose[123]d)|(b|add|addb|badd|baddb|grouped_)?mm|(add)?mv|addr"
    r"|(chain_)?matmul|(bi)?linear|einsum|tensordot|linalg_(matmul|vecdot|multi_dot)|prelu"
    r"|.*attention|lstm|gru|rnn_(tanh|relu)|.*_cell|transformers\..*"
)
_HAS_NO_HALF = re.compile(r"(linalg|fft)_.*|i?stft|polar|complex|view_as_complex|[cp]dist|ctc_loss")


def is_recast(cell: Cell) -> bool:
    return cell.read().dtype != canonical(cell.spec.dtype)


def only_moves(op: str, arguments: Mapping[str, Any]) -> bool:
    """Whether it is ``x.to(device)``, which is recorded with the dtype that ``x`` had."""
    return (
        op == "to" and "layout" in arguments and arguments["dtype"] == arguments["self"].spec.dtype
    )


def _floats(arguments: Any) -> list[Cell]:
    cells = (each for each in leaves(arguments) if isinstance(each, Cell))
    return [cell for cell in cells if kind_of(cell.spec.dtype) == Kind.FLOAT]


def autocasts(op: str, arguments: Mapping[str, Any], result: Spec) -> dict[Cell, DType]:
    """Products take the result's dtype. Others widen if their result is wide."""
    dtype = canonical(result.dtype)
    if _PRODUCT.fullmatch(op):
        return dict.fromkeys(_floats(arguments), dtype)
    if kind_of(dtype) in Kind.INEXACT and compute_dtype(dtype) == dtype:
        return {cell: compute_dtype(cell.read().dtype) for cell in _floats(arguments)}
    return {}


def reconciled(op: str, arguments: Mapping[str, Any]) -> dict[Cell, DType]:
    """Of operands that were alike, products take the narrowest dtype and others the widest."""
    cells = _floats(arguments)
    is_product = _PRODUCT.fullmatch(op)
    if not is_product and _HAS_NO_HALF.fullmatch(op):
        return {cell: canonical(cell.spec.dtype) for cell in cells}
    alike = collections.defaultdict(list)
    for cell in cells:
        if cell is not arguments.get("attn_mask"):
            alike[cell.spec.dtype].append(cell.read().dtype)
    choose = min if is_product else max
    common = {old: choose(new, key=lambda dtype: dtype.itemsize) for old, new in alike.items()}
    casts = {cell: common[cell.spec.dtype] for cell in cells if cell.spec.dtype in common}
    # A mask's lowest float32 would round to -inf.
    return casts | {
        mask: compute_dtype(mask.read().dtype) for mask in _floats(arguments.get("attn_mask"))
    }


def within_range(number: float, casts: Mapping[Cell, DType]) -> float:
    """Keeps finite a number that stood for the limit of a wider dtype."""
    limit = min((float(jnp.finfo(dtype).max) for dtype in casts.values()), default=abs(number))
    return (
        number
        if abs(number) == float("inf") or number != number
        else max(-limit, min(number, limit))
    )
