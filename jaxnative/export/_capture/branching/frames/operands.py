"""Stands in for the operands of an unfinished statement, which Python does not show.

In ``(2 if a else 5) * f(x)``, the first factor is on the interpreter's stack while ``f`` runs. It
follows from the answers that the statement was given, and from the calls that it has finished.
"""

import dataclasses
import inspect
from collections.abc import Callable, Hashable, Sequence
from types import FrameType


@dataclasses.dataclass
class _Statement:
    """``events`` has the answer of each branch, and the frame of each call that branched."""

    key: Hashable
    events: list[bool | FrameType] = dataclasses.field(default_factory=list)


class Operands:
    """The branches that each frame of one call has passed in its current statement."""

    def __init__(
        self, locate: Callable[[FrameType], Hashable], describe: Callable[[FrameType], Hashable]
    ) -> None:
        """``locate`` gives a frame's statement, and ``describe`` its variables."""
        self._locate, self._describe = locate, describe
        self._statements: dict[FrameType, _Statement] = {}

    def of(self, frames: Sequence[FrameType]) -> Hashable:
        """Equal where these running frames have equal operands."""

        def within(frame: FrameType) -> Hashable:
            # A frame that has returned keeps its variables, and its result follows from them.
            return tuple(
                event if isinstance(event, bool) else (self._describe(event), within(event))
                for event in self._events(frame)
                if event not in frames
            )

        return tuple(map(within, frames))

    def record(self, frames: Sequence[FrameType], answer: bool) -> None:
        """The last of the ``frames``, which is the innermost, has had this answer."""
        for frame, callee in zip(frames, (*frames[1:], None), strict=True):
            events = self._events(frame)
            if callee not in events:
                events.append(callee or answer)

    def _events(self, frame: FrameType) -> list[bool | FrameType]:
        # C code such as ``sum`` may hold all that a generator has yielded, in any statement.
        key = None if frame.f_code.co_flags & inspect.CO_GENERATOR else self._locate(frame)
        if frame not in self._statements or self._statements[frame].key != key:
            self._statements[frame] = _Statement(key)
        return self._statements[frame].events
