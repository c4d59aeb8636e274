"""Iterates over a selection, with a branch before each row that it may have."""

from __future__ import annotations

import dis
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from jaxnative.export._capture.branching.forks import Forks
from jaxnative.export._capture.branching.frames import bytecode
from jaxnative.export._capture.patching.numbers import is_unknown
from jaxnative.export._capture.recorder import Recorder, Refusal, author_of

_MOST_ROWS = 1024


def iterating(
    original: Callable[[Any], Iterator[Any]], recorder: Recorder, forks: Forks
) -> Callable[[Any], Iterator[Any]]:
    """Wraps ``Tensor.__iter__``, as for the experts that a mixture has chosen."""

    def rows(x: Any, most: int, *, goes_on: bool) -> Iterator[Any]:
        for turn in range(most):
            if forks.decide(x.shape[0] > turn, turn=turn or None):
                yield x.select(0, turn)
            elif not goes_on:
                return

    def call(x: Any) -> Iterator[Any]:
        caller = sys._getframe(1)
        is_selection = x.ndim and is_unknown(x.shape[0])
        if not is_selection or recorder.entry is None or not author_of(caller.f_code.co_filename):
            return original(x)
        size = x.shape[0].node
        most = size.shape_env.bound_sympy(size.expr).upper
        if most > _MOST_ROWS:
            raise Refusal(
                f"the model iterates over a selection, at {recorder.line()}, which must have a "
                f"fixed bound of at most {_MOST_ROWS} rows; work on all its rows at once"
            )
        # Going on past the last row lets the paths rejoin after each turn.
        return rows(x, int(most), goes_on=_starts_plain_loop(caller))

    return call


def _starts_plain_loop(frame: FrameType) -> bool:
    """Whether a ``for`` statement asks for the iterator, so that nothing counts its turns."""
    code = frame.f_code
    later = [
        x
        for x in dis.get_instructions(code)
        if x.offset >= frame.f_lasti and x.opname != "EXTENDED_ARG"
    ]
    if [x.opname for x in later[:2]] != ["GET_ITER", "FOR_ITER"]:
        return False
    outside, inside = (bytecode.stop_at(code, later[n].offset).counters for n in (0, 2))
    return len(inside) > len(outside)
