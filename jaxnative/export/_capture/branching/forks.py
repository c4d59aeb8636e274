"""Answers each branch that a traced call takes on a value, and marks it in the graph."""

from __future__ import annotations

import collections
import contextlib
import traceback
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

from jaxnative.export._capture.branching import errors, symbols
from jaxnative.export._capture.branching.frames import bytecode
from jaxnative.export._capture.branching.frames.operands import Operands
from jaxnative.export._capture.branching.frames.variables import Variables
from jaxnative.export._capture.branching.planning import END, START, Edge
from jaxnative.export._capture.branching.search import Search
from jaxnative.export._capture.patching.markers import markers
from jaxnative.export._capture.recorder import Recorder, Refusal, author_of, autocast_dtypes
from jaxnative.export._capture.state import Snapshot

if TYPE_CHECKING:
    import torch

HOLDS = "the condition"


class Point(NamedTuple):
    """What goes with one ``fork`` marker, at a branch or at the end of a call.

    Attributes:
        edge: Its state and answer. None where the call raised, or is not to be used.
        position: Equal for states that differ only in their variables.
        names: One for each value that the marker lists.
        constants: The outputs that are Python's numbers, by name.
    """

    edge: Edge | None
    position: int = 0
    names: Sequence[str] = ()
    constants: Mapping[str, Any] = {}


class _Answered(NamedTuple):
    condition: Any
    version: int
    answer: bool


class UnequalPaths(Refusal):
    """Two calls took one path and recorded different graphs, as sizes read from tensors can."""


class Forks:
    """The branches of all calls in one trace.

    Attributes:
        may_join: Whether paths may come to the same state. If not, they form a tree.
        answers: All that the call under way was given, in order.
    """

    def __init__(self, recorder: Recorder, *, may_join: bool) -> None:
        self.search, self.may_join = Search(), may_join
        self.points: list[Point] = []
        self.symbols = symbols.Symbols()
        self.answers: list[bool] = []
        self._recorder = recorder
        self._replayed: Iterator[bool] | None = None
        self._positions: dict[Hashable, int] = {}
        self._visits = collections.Counter[Hashable]()
        self._operands = Operands(self._statement, self._describe_returned)
        self._known: dict[int, _Answered] = {}
        self._opaque: dict[int, tuple[Any, Hashable]] = {}
        self._fixed_sizes: set[int] = set()
        self._first_result: Any = None
        self._place: errors.Place = ()

    def begin(
        self,
        snapshot: Snapshot,
        buffers: Callable[[], dict[str, Any]],
        given: Sequence[torch.Tensor],
    ) -> None:
        """Before the first call.

        Args:
            buffers: Gives the tensor that the module now has for each buffer, by its name.
            given: The weights and the inputs.
        """
        self._snapshot, self._buffers = snapshot, buffers
        self._tracer = self._recorder.tracer()
        self._modules = dict(self._tracer.module_stack)
        self._slots = [(x, self._tracer.tensor_tracker.get(x), x.requires_grad) for x in given]

    def calls(self) -> Iterator[None]:
        """Yields before each call that is needed."""
        while self.search.begin():
            if self.points:
                self._start_anew()
            yield
            if self._fixed_sizes - {symbols.count_of_fixed_sizes()}:
                # The states had sizes that have since been fixed, and would not be found again.
                self.search, self._fixed_sizes, self._first_result = Search(), set(), None
                self.points = [point._replace(edge=None) for point in self.points]

    @contextlib.contextmanager
    def replaying(self, answers: Sequence[bool]) -> Iterator[None]:
        """For a call that takes the path of an earlier one, and is not to be kept."""
        self._start_anew()
        self._replayed = iter(answers)
        try:
            yield
        finally:
            self._replayed = None

    def _start_anew(self) -> None:
        import torch

        self.answers = []
        self._known.clear()
        self._opaque.clear()
        self._visits.clear()
        self._operands = Operands(self._statement, self._describe_returned)
        self._recorder.start_anew()
        self._name_given_by_inputs()
        self.symbols.start_anew()
        with torch._C.DisableTorchFunction():
            for tensor, _, requires_grad in self._slots:
                if tensor.is_leaf:
                    tensor.requires_grad_(requires_grad)

    def _name_given_by_inputs(self) -> None:
        """The tracer names a tensor by the last op that returned it, which one path may lack."""
        for tensor, slot, _ in self._slots:
            if slot:
                self._tracer.tensor_tracker[tensor] = slot

    def decide(self, condition: Any, turn: int | None = None) -> bool:
        """Stands in for ``bool`` of a tensor, or of a condition on numbers read from tensors.

        Args:
            turn: For a branch that an iterator takes, which of its turns this is.
        """
        import torch

        if self._recorder.indivisible:
            raise Refusal(
                f"the model's Python code branches on a tensor's values in "
                f"{self._recorder.indivisible}, at {self._recorder.line()}; use torch.where"
            )
        holds = condition
        if not torch.is_tensor(holds):
            holds = torch.scalar_tensor(holds, dtype=torch.bool)
        holds = self._with_node(holds)
        if self._replayed:
            return next(self._replayed)
        known, version = self._known.get(id(condition)), _version(condition)
        if not known or known.version != version or version < 0:
            answer = self._fork(holds, turn)
            known = self._known[id(condition)] = _Answered(condition, version, answer)
        self.answers.append(known.answer)
        return known.answer

    def _fork(self, holds: torch.Tensor, turn: int | None) -> bool:
        frames = [x for x in self._recorder.frames() if author_of(x.f_code.co_filename)][::-1]
        self._place = tuple(errors.place_in(frame, frame.f_lasti) for frame in frames)
        statement = (*map(self._statement, frames), turn)
        visit = self._visits[statement]
        self._visits[statement] += 1
        position = self._arrive((statement, visit))
        variables = Variables(self._identify, self._describe_traced, self._first_sight)
        state = [variables.of_frame(f"frame {n}", frame) for n, frame in enumerate(frames)]
        state += (variables.describe(path, x) for path, x in self._changed_attributes())
        modes = self._recorder.records_gradients, repr(autocast_dtypes())
        history = None if self.may_join else self.search.last
        self._fixed_sizes.add(fixed := symbols.count_of_fixed_sizes())
        key = position, tuple(state), self._operands.of(frames), modes, history, fixed
        edge = self.search.answer(key, self._place, self._recorder.line())
        self._operands.record(frames, edge[1])
        alive = set(map(id, variables.traced.values()))
        self._known = {key: x for key, x in self._known.items() if key in alive}
        self._mark(Point(edge, position), {HOLDS: holds, **variables.traced, **self._buffers()})
        return edge[1]

    def _statement(self, frame: FrameType) -> Hashable:
        """Where a frame is, with the turn of each loop around it."""
        stop = bytecode.stop_at(frame.f_code, frame.f_lasti)
        variables = Variables(self._identify, self._describe_counter, self._first_sight)
        counters = (variables.describe(name, frame.f_locals.get(name)) for name in stop.counters)
        return frame.f_code, stop.statement, tuple(counters)

    def _describe_returned(self, frame: FrameType) -> Hashable:
        variables = Variables(self._identify, self._describe_traced, self._first_sight)
        return variables.of_frame("a finished call", frame)

    def _arrive(self, where: Hashable) -> int:
        """Ends an edge, and numbers the position that it has come to."""
        position = self._positions.setdefault(where, len(self._positions))
        self.symbols.record_assertions()
        self.symbols.name_new(position)
        return position

    def _identify(self, value: Any) -> Hashable | None:
        import torch

        path = self._recorder.path_of(value) if isinstance(value, torch.nn.Module) else None
        if path is not None:
            return "module", path
        return id(value) if self._snapshot.holds(value) else None

    def _first_sight(self, path: str, value: Any) -> Hashable:
        """An object that cannot be looked into is like another only if the same edge made both."""
        return self._opaque.setdefault(id(value), (value, (self.search.last, path)))[1]

    def _describe_counter(self, value: Any) -> str:
        """The rows of a tensor differ in their offsets."""
        is_tensor = hasattr(value, "storage_offset")
        return self.symbols.spell(value.storage_offset() if is_tensor else value)

    def _describe_traced(self, value: Any) -> Hashable:
        import torch

        known = self._known.get(id(value))
        answer = known.answer if known and known.version == _version(value) else None
        if not torch.is_tensor(value):
            return self.symbols.spell(value), answer
        constant = None if value in self._tracer.tensor_tracker else id(value)
        return value.dtype, self.symbols.spell(value.shape), constant, answer

    def _changed_attributes(self) -> Iterator[tuple[str, Any]]:
        buffers = set(map(id, self._buffers().values()))
        return ((path, x) for path, x in self._snapshot.changed_items() if id(x) not in buffers)

    def returned(self, result: Any) -> None:
        """Ends a call."""
        import torch
        from torch.utils._pytree import tree_flatten

        if self._replayed:
            return
        if self.search.last == START:
            return self.search.returned()
        position, line = self._arrive("the end"), self.search.lines[self.search.last[0]]
        self.search.returned()
        leaves, nesting = tree_flatten(result)
        numbers = (int, float, torch.SymInt, torch.SymFloat, torch.SymBool)
        kinds = [
            "a tensor" if torch.is_tensor(x) else "a number" if isinstance(x, numbers) else x
            for x in leaves
        ]
        first = self._first_result = self._first_result or (nesting, kinds)
        if (nesting, kinds) != first:
            raise Refusal(
                f"the model's Python code branches on a tensor's values, at {line} or before, and "
                f"gives {first[0].unflatten(first[1])!s:.200} on one path and "
                f"{nesting.unflatten(kinds)!s:.200} on another; return the same on both"
            )
        named = {output_name(index): self._with_node(x) for index, x in enumerate(leaves)}
        constants = {name: x for name, x in named.items() if isinstance(x, int | float)}
        self._mark(Point((END, True), position, constants=constants), named | self._buffers())

    def _with_node(self, value: Any) -> Any:
        """A constant tensor has none until an op reads it."""
        import torch

        is_constant = torch.is_tensor(value) and value not in self._tracer.tensor_tracker
        return value.clone() if is_constant else value

    def raised(self, error: Exception) -> bool:
        """Ends a call, if the model itself would raise ``error`` on this path."""
        if self.search.last == START or not errors.is_models_own(error):
            return False
        is_direct = errors.follows_at_once(error, self._place)
        text = "".join(traceback.format_exception_only(error)).strip()
        self.search.raised(f"{text:.300}", self._place if is_direct else None)
        self._tracer.module_stack = collections.OrderedDict(self._modules)  # An error pops none.
        self._arrive("an error")
        self._mark(Point(None), {})
        return True

    def has_read_values(self) -> bool:
        return bool(self.points or symbols.read())

    def refuse_difference(self) -> Refusal:
        return UnequalPaths(
            f"the model's Python code branches on a tensor's values, at {self.search.lines[1]}, "
            "and two calls that took the same path recorded different graphs; write the branch "
            "with torch.where or torch.cond"
        )

    def _mark(self, point: Point, values: Mapping[str, Any]) -> None:
        import torch
        from torch.fx.experimental.proxy_tensor import get_proxy_slot
        from torch.types import py_sym_types

        self._name_given_by_inputs()
        nodes = {}
        for name, x in values.items():
            is_symbolic = isinstance(x, py_sym_types) and not x.node.expr.is_number
            if torch.is_tensor(x):
                if slot := self._tracer.tensor_tracker.get(x):
                    nodes[name] = slot.proxy.node
            elif is_symbolic and (thunk := get_proxy_slot(x, self._tracer, None)):
                nodes[name] = thunk.force().node
        self._tracer.create_node("call_function", markers().fork.default, ([*nodes.values()],), {})
        self.points.append(point._replace(names=tuple(nodes)))


def output_name(index: int) -> str:
    return f"output {index}"


def _version(condition: Any) -> int:
    """How often it has been written. Negative for a tensor that does not count that."""
    if not hasattr(condition, "is_inference"):
        return 0
    return -1 if condition.is_inference() else int(condition._version)
