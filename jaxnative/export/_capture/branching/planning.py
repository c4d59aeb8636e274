"""Plans paths through the states that a model's calls have come to."""

import collections
import graphlib
from collections.abc import Callable, Iterator, Mapping, Sequence

Edge = tuple[int, bool]
"""A state and its answer."""
START: Edge = (-1, True)
END = 0
"""The state in which a call has returned."""

Path = tuple[Edge, ...]
Successors = Callable[[Edge], Sequence[Edge]]


def nearest(successors: Successors, is_wanted: Callable[[Edge], bool]) -> Path:
    """The shortest path to such an edge. Empty if there is none."""
    routes: dict[Edge, Path] = {START: ()}
    pending = collections.deque([START])
    while pending:
        edge = pending.popleft()
        for later in (each for each in successors(edge) if each not in routes):
            routes[later] = (*routes[edge], later)
            if is_wanted(later):
                return routes[later]
            pending.append(later)
    return ()


def every_path(successors: Successors) -> Iterator[Path]:
    pending: list[Path] = [(START,)]
    while pending:
        path = pending.pop()
        if not (edges := successors(path[-1])):
            yield path[1:]
        pending += ((*path, edge) for edge in edges)


def with_new_pairs(graph: Mapping[Edge, Sequence[Edge]], taken: Sequence[Path]) -> Path:
    """A path with many pairs of edges that none of those ``taken`` has. Empty if there is none.

    For a run of branches, the count of paths that have all pairs grows as its logarithm.
    """
    later: dict[Edge, set[Edge]] = {}
    for edge in graphlib.TopologicalSorter(graph).static_order():
        later[edge] = set(graph[edge]).union(*(later[each] for each in graph[edge]))
    missing = {edge: set(edges) for edge, edges in later.items()}
    for path in taken:
        for edge in missing.keys() & path:
            missing[edge].difference_update(path)
    del missing[START]
    first = max(missing, key=lambda edge: len(missing[edge]))
    if not missing[first]:
        return ()
    goals, chosen = [first, min(missing[first])], [START]

    def gain(edge: Edge) -> tuple[int, int]:
        return sum(edge in missing[each] for each in chosen[1:]), len(missing[edge])

    while edges := graph[chosen[-1]]:
        useful = [x for x in edges if not goals or x == goals[0] or goals[0] in later[x]]
        chosen.append(max(useful, key=gain))
        goals = [goal for goal in goals if goal != chosen[-1]]
    return tuple(chosen[1:])
