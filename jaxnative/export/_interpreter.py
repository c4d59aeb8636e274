"""Runs a graph on JAX arrays, and holds each result to what PyTorch recorded."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
from jax import Array, lax

from jaxnative._core.dtypes import DType, Kind, canonical, kind_of
from jaxnative._core.errors import BAD_INPUT, locate_error
from jaxnative.export import _precision, _views
from jaxnative.export._cells import Cell
from jaxnative.export._control import REGIONS
from jaxnative.export._expressions import Scope, evaluate
from jaxnative.export._graph import Graph, Node, Ref, Spec, leaves, mapped
from jaxnative.export._numbers import function_for
from jaxnative.export._operators import Operator, operator_for
from jaxnative.ops._shape.conversions import converted


@dataclasses.dataclass(frozen=True)
class Interpreter:
    """One call of a model. A region of the graph runs on a copy with other settings.

    Attributes:
        is_recast: Whether some weight or input has another precision than at export.
        watch: Sees each node of the outermost graph, with its results.
    """

    symbols: Scope
    registered: Mapping[str, Callable[..., Any]]
    key: Array | None
    is_recast: bool = False
    grad_enabled: bool = True
    autocast: bool = False
    watch: Callable[[Node, list[Any]], None] | None = None
    draws: Iterator[int] = dataclasses.field(default_factory=itertools.count)

    def within(self, **settings: Any) -> "Interpreter":
        return dataclasses.replace(self, watch=None, **settings)

    def next_key(self) -> Array | None:
        return None if self.key is None else jax.random.fold_in(self.key, next(self.draws))

    def read(self, cell: Cell) -> Array:
        return cell.read() if self.grad_enabled else lax.stop_gradient(cell.read())

    def run(self, graph: Graph, inputs: Sequence[Any]) -> list[Any]:
        """Tensors come out as cells, and may go in as cells or as arrays."""
        values: dict[str | None, Any] = {}
        for name, value in zip(graph.inputs, inputs, strict=True):
            is_array = name in graph.specs and not isinstance(value, Cell)
            values[name] = Cell(value, graph.specs[str(name)]) if is_array else value
        for node in graph.nodes:
            try:
                results = self._call(graph, node, values)
            except BAD_INPUT as error:
                locate_error(error, node.place)
                raise
            except (ArithmeticError, AttributeError, KeyError, StopIteration) as error:
                if node.target in self.registered:  # The user's own code failed.
                    raise
                raise ValueError(
                    f"{node.target} cannot take its arguments, as in a damaged file ({error!r})"
                ) from error
            values.update(zip(node.outputs, results, strict=False))
            if self.watch:
                self.watch(node, results)
        return list(mapped(lambda ref: values[ref.name], Ref, graph.outputs))

    def _call(self, graph: Graph, node: Node, values: dict[str | None, Any]) -> list[Any]:
        args, kwargs = mapped(lambda ref: values[ref.name], Ref, (node.args, dict(node.kwargs)))
        specs = [graph.specs.get(str(name)) for name in node.outputs]
        if function := self.registered.get(node.target):
            arguments = {"args": args, "kwargs": kwargs}
            arrays = self._arrays(node.target, arguments, specs, may_widen=False)
            results = leaves(function(*arrays["args"], **arrays["kwargs"]))
        elif operator := operator_for(node.target):
            results = self._apply(operator, operator.bind(args, kwargs), specs)
            if operator.changes_layout:
                [target, *_] = node.arguments_of(Ref)
                values[target.name] = results[0]
        elif region := REGIONS.get(node.target):
            results = region(self, *args, **kwargs)
        else:
            arithmetic = function_for(node.target)
            assert arithmetic, "conversion refuses an unknown operator"
            results = [arithmetic(*args)]
        if len(results) < len(specs) and graph.used.intersection(node.outputs[len(results) :]):
            raise ValueError(f"gave {len(results)} results, where PyTorch has {len(specs)}")
        return [
            self._checked(result, spec) if spec and name in graph.used else result
            for name, spec, result in zip(node.outputs, specs, results, strict=False)
        ]

    def _checked(self, result: Any, spec: Spec) -> Cell:
        value = result.read() if isinstance(result, Cell) else result
        if not isinstance(value, Array):
            raise TypeError(f"gave {value!r}, where PyTorch has a tensor")
        shape, dtype = (
            tuple(evaluate(size, self.symbols) for size in spec.shape),
            canonical(spec.dtype),
        )
        may_differ = self.is_recast and kind_of(dtype) == kind_of(value.dtype) in Kind.INEXACT
        if value.shape != shape or not (value.dtype == dtype or may_differ):
            advice = ""
            if value.ndim < len(shape) and 1 in shape:
                advice = "; a size of 1 changes what the model does, so export it with that size"
            raise ValueError(
                f"gave {value.dtype}{list(value.shape)}, where PyTorch recorded "
                f"{dtype}{list(shape)}{advice}"
            )
        return result if isinstance(result, Cell) else Cell(value, spec)

    def _arrays(
        self, op: str, arguments: dict[str, Any], specs: list[Spec | None], *, may_widen: bool
    ) -> dict[str, Any]:
        """``arguments`` with arrays for the cells, in the dtypes that the op is to get."""
        casts: dict[Cell, DType] = {}
        if self.is_recast:
            casts = _precision.reconciled(op, arguments)
            if any(map(_precision.is_recast, casts)):
                arguments = mapped(lambda x: _precision.within_range(x, casts), float, arguments)
        if self.autocast and may_widen and specs and specs[0]:
            casts |= _precision.autocasts(op, arguments, specs[0])

        def array(cell: Cell) -> Array:
            return self.read(cell).astype(casts[cell]) if cell in casts else self.read(cell)

        arrays: dict[str, Any] = mapped(array, Cell, arguments)
        return arrays

    def _apply(
        self, operator: Operator, arguments: dict[str, Any], specs: list[Spec | None]
    ) -> list[Any]:
        op, draws = operator.op, operator.draws(arguments)
        if self.is_recast and _precision.only_moves(op, arguments):
            arguments = arguments | {"dtype": arguments["self"].read().dtype}
        written = [] if operator.changes_layout else operator.written(arguments)
        is_marked = bool(operator.parameters) and operator.parameters[0].is_viewed
        may_be_view = not written and not draws and _views.may_be_view(op, is_marked)
        if op in _views.STRIDED:
            results = self._strided(operator, arguments, specs)
        else:
            arrays = self._arrays(op, arguments, specs, may_widen=not written and not may_be_view)
            results = operator.compute(arrays, self.next_key() if draws else None)
            if may_be_view and op not in ("resize", "resize_as"):
                return self._views(operator, arguments, arrays, results, specs)
        if len(results) < len(written):
            raise ValueError(f"gave {len(results)} results, to write {len(written)} tensors")
        fresh = results[: len(results) - len(written)]
        for index, (cell, value) in enumerate(zip(written, results[len(fresh) :], strict=True)):
            old = cell.read()
            value = converted(value, old.dtype)
            if value.shape == old.shape:
                cell.write(value, with_gradient=self.grad_enabled)
            else:  # PyTorch gives an out of the wrong shape new storage.
                written[index] = value
        return fresh or written

    def _views(
        self,
        operator: Operator,
        arguments: dict[str, Any],
        arrays: dict[str, Any],
        results: list[Any],
        specs: list[Spec | None],
    ) -> list[Any]:
        """Links each result to the tensor that it is a view of, if it is one."""
        name = next(name for name, x in arguments.items() if isinstance(leaves(x)[0], Cell))
        is_list = isinstance(arguments[name], list)

        def view(index: int, result: Array, spec: Spec | None) -> Any:
            source = arguments[name][index] if is_list else arguments[name]
            if not spec or not _views.is_view(
                operator.op, arguments, source.spec, spec, self.symbols
            ):
                return result

            def read(parent: Array) -> Array:
                given: Any = parent
                if is_list:
                    given = [parent if i == index else x for i, x in enumerate(arrays[name])]
                value: Array = operator.compute(arrays | {name: given})[index]
                return value

            parent = source if self.grad_enabled else source.detached()
            linked = parent.view(_views.window(operator.op, arrays, read), result, spec)
            _views.note_doubts(operator.op, arguments, source, linked, self.symbols)
            return linked

        return [view(index, *pair) for index, pair in enumerate(zip(results, specs, strict=False))]

    def _strided(
        self, operator: Operator, arguments: dict[str, Any], specs: list[Spec | None]
    ) -> list[Any]:
        """These address the storage, whose layout the library's ops know nothing of."""
        cell, spec = arguments["self"], specs[0] if specs else None
        cell = cell if self.grad_enabled else cell.detached()
        own = _views.Layout.of(cell.spec, self.symbols)
        offset = arguments.get("storage_offset")
        layout = _views.Layout(
            tuple(arguments["size"]),
            tuple(arguments["stride"]),
            own.offset if offset is None else offset,
        )
        if operator.op == "as_strided_scatter":
            base = _views.storage_of(cell, layout, self.symbols)
            copy = Cell(base.read(), base.spec)
            source = self.read(arguments["src"]).astype(cell.read().dtype)
            _views.strided(copy, layout, cell.spec, self.symbols).write(source)
            return [_views.strided(copy, own, cell.spec, self.symbols).read()]
        view = _views.strided(cell, layout, spec or cell.spec, self.symbols)
        return [view if operator.op == "as_strided" else view.read()]
