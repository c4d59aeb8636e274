"""Lets an operator take a selection, though it asks whether that is empty or has one row.

Many ask only to take a shortcut. Their node is the same either way, and so is its shape.
"""

from __future__ import annotations

import sys
from typing import Any

from jaxnative.export._capture.recorder import author_of

# Whatever these ask of a size only chooses their algorithm.
_CHOOSING = ("aten.cdist.default",)


def _operator_under_way() -> str:
    """The one whose shapes the tracer is inferring. It records its node whatever happens there."""
    frame: Any = sys._getframe(2)
    while frame and not author_of(frame.f_code.co_filename):
        if frame.f_code.co_name == "proxy_call":
            return str(frame.f_locals.get("func"))
        frame = frame.f_back
    return ""


def _answer(condition: Any, operator: str) -> bool | None:
    """For a comparison of a count with 0 or 1, the one that every count from 2 up gives."""
    from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

    few, many = (condition.subs(dict.fromkeys(condition.free_symbols, n)) for n in (2, 2**20))
    is_edge_case = condition.is_Relational and any(side in (0, 1) for side in condition.args)
    is_edge_case &= few == many and len(free_unbacked_symbols(condition)) == 1
    return bool(few) if is_edge_case or operator in _CHOOSING else None


def for_shortcuts() -> list[tuple[Any, str, Any]]:
    from torch.fx.experimental.sym_node import SymNode
    from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

    guard_bool = SymNode.guard_bool

    def guard(node: Any, *place: Any) -> Any:
        try:
            return guard_bool(node, *place)
        except GuardOnDataDependentSymNode:
            operator = _operator_under_way()
            if not operator or (answer := _answer(node.expr, operator)) is None:
                raise
            return answer

    return [(SymNode, "guard_bool", guard)]
