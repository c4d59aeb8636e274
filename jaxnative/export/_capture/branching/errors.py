"""Tells an error that a model raises on some path from one that only tracing it causes."""

from collections.abc import Iterator
from types import CodeType, FrameType, TracebackType

from jaxnative.export._capture.branching.frames import bytecode
from jaxnative.export._capture.recorder import author_of

Place = tuple[tuple[CodeType, int], ...]
"""The instruction of each frame of the model's code, the outermost first."""


def place_in(frame: FrameType, offset: int) -> tuple[CodeType, int]:
    return frame.f_code, bytecode.stop_at(frame.f_code, offset).offset


def is_models_own(error: Exception) -> bool:
    *_, last = _entries(error)
    code = last.tb_frame.f_code
    # A module's attribute or item may be missing only because its name has a symbol in it.
    if not author_of(code.co_filename) or code.co_name in ("__getattr__", "__getitem__"):
        return False
    # A path that no input takes may read what only another path assigns.
    is_unassigned = isinstance(error, UnboundLocalError) or "'NoneType'" in str(error)
    return is_unassigned or bytecode.is_raise(code, last.tb_lasti)


def follows_at_once(error: Exception, branch: Place) -> bool:
    """Whether nothing but that branch decides that it is raised, as for a failed ``assert``."""
    own = (x for x in _entries(error) if author_of(x.tb_frame.f_code.co_filename))
    *callers, (code, offset) = (place_in(x.tb_frame, x.tb_lasti) for x in own)
    if tuple(callers) != branch[:-1] or code is not branch[-1][0]:
        return False
    is_straight = bytecode.is_only_test_between(code, branch[-1][1], offset)
    return is_straight and bytecode.is_raise(code, offset)


def _entries(error: Exception) -> Iterator[TracebackType]:
    entry = error.__traceback__
    while entry:
        yield entry
        entry = entry.tb_next
