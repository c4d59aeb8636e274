"""Chooses the answers to a model's branches, call after call, until every way has been seen.

A state is a branch with Python's variables there. Paths that come to the same state share all that
follows. Not all of Python's state can be seen, so further calls test each join: on every path if
there are few, and else with each edge after each answer of every earlier branch.
"""

import collections
import graphlib
import itertools
from collections.abc import Hashable

from jaxnative.export._capture.branching import planning
from jaxnative.export._capture.branching.planning import END, START, Edge, Path
from jaxnative.export._capture.recorder import Refusal

MOST_PATHS = 32
_MOST_CALLS = 8 * MOST_PATHS

_Choice = tuple[Hashable, bool]
"""A place in the code and its answer."""


class PathsDiffer(Exception):
    """Two calls that seemed to be in the same state went on differently."""


def refuse_paths(line: str) -> Refusal:
    return Refusal(
        f"the model's Python code branches on a tensor's values, at {line}, and has over "
        f"{MOST_PATHS} paths that do not rejoin; write a loop that ends on a value with "
        "torch.while_loop, and a branch with torch.where or torch.cond"
    )


class Search:
    """What the calls so far have shown.

    Attributes:
        following: The state that each edge leads to.
        errors: What the model raises after each of the other edges.
        lines: Where each state's branch is.
        last: The latest edge of the call that is under way.
    """

    def __init__(self) -> None:
        self.following: dict[Edge, int] = {}
        self.errors: dict[Edge, str] = {}
        self.lines: dict[int, str] = {}
        self.last = START
        self._states: dict[Hashable, int] = {}
        self._planned = collections.deque[bool]()
        self._path: list[Edge] = []
        self._taken: list[Path] = []
        self._explored = 0
        self._certain: set[Edge] = set()
        self._always_raising: dict[_Choice, str] = {}
        # To tell a loop that ends on a value: this call's answers at each place, how many calls
        # had each as their last there, and after which the same place has been come to again.
        self._answers: dict[Hashable, list[bool]] = {}
        self._final = collections.Counter[_Choice]()
        self._looping: set[_Choice] = set()
        self._after_many_turns: dict[_Choice, str] = {}

    def begin(self) -> bool:
        """Plans a call that comes to something untried. False if there is nothing."""
        self.last, self._answers, self._path = START, {}, []
        if START not in self.following:
            return True
        for choice, line in self._after_many_turns.items():
            if self._ends_loop(choice) and self._final[choice] > 1:
                raise refuse_paths(line)  # The way out of each turn is a path of its own.
        is_exploring = bool(path := planning.nearest(self._successors, self._is_new))
        if not (path := path or self._untested()):
            return False
        if (is_exploring and self._explored >= MOST_PATHS) or len(self._taken) >= _MOST_CALLS:
            raise refuse_paths(self.lines[path[-1][0]])
        self._planned = collections.deque(answer for _, answer in path)
        return True

    def _is_new(self, edge: Edge) -> bool:
        return edge not in self.following and edge not in self.errors

    def _successors(self, edge: Edge) -> list[Edge]:
        """Without those that raise whatever came before."""
        state = self.following.get(edge, END)
        edges = [(state, True), (state, False)] if state != END else []
        return [each for each in edges if each not in self._certain]

    def _untested(self) -> Path:
        graph = {x: self._successors(x) for x in (*self.following, *self.errors)}
        try:
            graphlib.TopologicalSorter(graph).prepare()
        except graphlib.CycleError:
            raise PathsDiffer from None
        paths = list(itertools.islice(planning.every_path(self._successors), MOST_PATHS + 1))
        if len(paths) <= MOST_PATHS:
            taken = {path[:stop] for path in self._taken for stop in range(len(path) + 1)}
            return next((path for path in paths if path not in taken), ())
        returning = {x: [y for y in graph[x] if y in self.following] for x in self.following}
        return planning.with_new_pairs(returning, self._taken)

    def answer(self, key: Hashable, place: Hashable, line: str) -> Edge:
        """``key`` describes the state, and ``place`` only where in the code its branch is."""
        state = self._states.setdefault(key, len(self._states) + 1)
        self._arrive(state)
        self.lines[state] = line
        if earlier := self._answers.setdefault(place, []):
            self._looping.add((place, earlier[-1]))
        for each in (True, False):
            if (place, each) in self._always_raising:
                self.errors[state, each] = self._always_raising[place, each]
                self._certain.add((state, each))
        answer = self._planned.popleft() if self._planned else self._choose(state, place)
        earlier.append(answer)
        self.last = state, answer
        self._path.append(self.last)
        return self.last

    def returned(self) -> None:
        self._explored += not set(self._path) <= set(itertools.chain(*self._taken))
        self._arrive(END)
        self._taken.append(tuple(self._path))
        self._final.update((place, answers[-1]) for place, answers in self._answers.items())

    def raised(self, error: str, place: Hashable | None) -> None:
        """With a ``place``, the last answer raises whenever it is given there."""
        if self.last in self.following:
            raise PathsDiffer
        self.errors[self.last] = error
        self._taken.append(tuple(self._path))
        if place is not None:
            self._always_raising[place, self.last[1]] = error
            self._certain.add(self.last)

    def _arrive(self, state: int) -> None:
        if self.last in self.errors or self.following.setdefault(self.last, state) != state:
            raise PathsDiffer

    def _choices(self, state: int) -> list[bool]:
        return [each for each in (True, False) if (state, each) not in self.errors]

    def _ends_loop(self, choice: _Choice) -> bool:
        return choice in self._final and choice not in self._looping

    def _choose(self, state: int, place: Hashable) -> bool:
        def is_known(answer: bool) -> tuple[bool, bool]:
            return (state, answer) in self.following, self._ends_loop((place, answer))

        choices = self._choices(state)
        answer = min(choices, key=is_known, default=True)
        if len(choices) == 2 and self._answers[place][-MOST_PATHS:] == [answer] * MOST_PATHS:
            answer = not answer  # So that the call ends, if this is a while loop.
            self._after_many_turns[place, answer] = self.lines[state]
        return answer
