"""Removes aliasing and writes, so that each node is a pure function of its operands."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxnative._core.dtypes import kind_of
from jaxnative.export._ir.graph import Builder, Graph, Node, Value, leaves, mapped
from jaxnative.export._ir.layout import Layout
from jaxnative.export._ir.sizes import Sizes, symbols_of
from jaxnative.export._passes.functionalize import views
from jaxnative.export._passes.functionalize.branches import Branches, without_doubt
from jaxnative.export._passes.functionalize.tensors import MutableTensor, Storage
from jaxnative.export._rules.facts import Copies, View
from jaxnative.export._rules.rule import Rule, rule_of

REBIND = "jaxnative.rebind.default"
"""``(buffer, value)``: the module now has ``value`` under that buffer's name."""
REQUIRES_GRAD = "jaxnative.set_requires_grad.default"
"""``(tensor, flag)``, for a tensor that has no history."""
_STAND_IN_COUNT = 5040
"""It has many divisors, since the model may regroup that many entries."""
DERIVATIVE = "derivative"
"""Of ``outputs`` by ``inputs``, times ``vectors``: on the right if ``is_forward``, or the left."""


class Functional(NamedTuple):
    """A pure graph, and what the impure one did besides.

    Attributes:
        updates: The last value of each input that was written.
        writers: The first node that wrote to each of them.
        returned: The inputs that are themselves outputs.
        depends_on_sizes: Whether a write may reach other tensors at other sizes.
    """

    graph: Graph
    updates: dict[Value, Value]
    writers: dict[Value, Node]
    returned: set[Value]
    depends_on_sizes: bool


def functionalize(graph: Graph, at: Sizes) -> Functional:
    """Whether a reshape copies follows from strides, which are worked out ``at`` these sizes."""
    return without_doubt(graph, lambda each: _Functionalizer(at).run(each), [REBIND])


class _Functionalizer:
    def __init__(self, at: Sizes) -> None:
        self._at, self._builder = at, Builder()
        self._branches = Branches(self._builder, self._fresh)
        self._tensors: dict[Value, MutableTensor] = {}
        self._inputs: dict[Value, MutableTensor] = {}
        self._writers: dict[MutableTensor, Node] = {}
        self._rebound: dict[MutableTensor, Value] = {}
        self._last_flags: dict[Value, Any] = {}
        self._depends_on_sizes = self._has_hooks = False

    def run(self, graph: Graph) -> Functional:
        self._at = _with_stand_ins(graph, self._at)
        for value in graph.inputs:
            self._tensors[value] = self._fresh(value)
        inputs = self._inputs = dict(self._tensors)
        self._freeze_for_good(graph)
        self._has_hooks = any(node.op == "hook" for node in graph.walk())
        self._follow(graph)
        for tensor in inputs.values():
            self._branches.check_read(tensor)
        for tensor in filter(_is_in_doubt, self._tensors.values()):
            self._branches.check_layout(tensor)
        self._builder.origin = self._builder.origin._replace(scope=())
        outputs = mapped(self._read, Value, graph.outputs)
        written = {x: tensor for x, tensor in inputs.items() if tensor in self._writers}
        updates = {x: self._rebound.get(t) or t.read() for x, t in written.items()}
        given = {self._tensors[x].identity() for x in graph.outputs if isinstance(x, Value)}
        return Functional(
            self._builder.graph(graph.inputs, outputs),
            updates,
            {x: self._writers[tensor] for x, tensor in written.items()},
            {x for x, tensor in inputs.items() if tensor in given},
            self._depends_on_sizes or any(map(_is_in_doubt, self._tensors.values())),
        )

    def _follow(self, graph: Graph) -> None:
        for node in graph.nodes:
            self._builder.origin = node.origin
            try:
                results = self._visit(node)
            except ValueError as error:
                raise ValueError(f"{node.origin}: {error}") from None
            self._tensors |= {x: t for x, t in zip(node.outputs, results, strict=False) if x and t}

    def _cond(self, node: Node) -> list[MutableTensor]:
        holds = mapped(self._read, Value, node.kwargs["holds"])
        operands = [self._tensors[each] for each in node.kwargs["operands"]]

        def follow(side: Graph) -> list[Any]:
            self._tensors |= zip(side.inputs, operands, strict=True)
            self._follow(side)
            self._builder.origin = node.origin
            return [self._current(x) if isinstance(x, Value) else x for x in side.outputs]

        return self._branches.follow(node, holds, operands, follow)

    def _freeze_for_good(self, graph: Graph) -> None:
        """A tensor that is left without ``requires_grad`` gets no gradient from any earlier use."""
        flags = {node.args[0]: node.args[1] for node in graph.nodes if node.op == REQUIRES_GRAD}
        self._last_flags = {x: flag for x, flag in flags.items() if x in self._tensors}
        for value, flag in self._last_flags.items():
            self._tensors[value].is_frozen = not flag

    def _fresh(self, value: Value) -> MutableTensor:
        return MutableTensor(self._builder, value, value.type and Layout.of(value.type, self._at))

    def _current(self, value: Value) -> MutableTensor:
        tensor = self._tensors[value]
        self._branches.check_read(tensor)
        return tensor.detached() if tensor.identity().is_frozen else tensor

    def _read(self, value: Value) -> Value:
        return self._current(value).read()

    def _watched(self, node: Node) -> list[Value]:
        """The tensors whose gradient a hook or a derivative is about, by their first names."""
        tensors = [self._tensors[each].identity() for each in node.kwargs["inputs"]]
        for tensor in tensors:
            self._branches.check_identity(tensor)
        return [tensor.read() for tensor in tensors]

    def _visit(self, node: Node) -> Sequence[MutableTensor | None]:
        rule = rule_of(node)
        if node.op in (REBIND, REQUIRES_GRAD, "hook"):
            self._marker(node)
            return []
        if rule.facts.reads_storage:
            return [self._strided(node, rule)]
        if node.op == "cond":
            return self._cond(node)
        pure = node.map(Value, self._read)
        if node.op == DERIVATIVE:
            pure = pure.with_arguments(inputs=self._watched(node))
        if node.regions:
            pure = self._with_pure_regions(pure, node)
        if written := rule.written(node.kwargs):
            return self._write(pure, rule, [self._tensors[each] for each in written])
        if rule.facts.view and not rule.draws(node.kwargs):
            return self._view(pure, node, rule)
        if rule.changes_layout:
            self._writers.setdefault(self._tensors[node.operands[0]].identity(), node)
        return [self._fresh(each) if each else None for each in self._builder.add(pure)]

    def _marker(self, node: Node) -> None:
        if node.op == "hook":
            targets = self._watched(node)
            pure = self._with_pure_regions(node.map(Value, self._read), node)
            self._builder.add(pure.with_arguments(inputs=targets, outputs=targets))
            return
        tensor = self._tensors[node.args[0]].identity()
        if node.op == REBIND:
            self._rebound[tensor] = self._read(node.args[1])
            self._writers.setdefault(tensor, node)
        elif self._last_flags.get(node.args[0], True):
            tensor.is_frozen = not node.args[1]

    def _with_pure_regions(self, pure: Node, node: Node) -> Node:
        def functional(region: Graph) -> Graph:
            inner = functionalize(region, self._at)
            self._depends_on_sizes |= inner.depends_on_sizes
            # A backward may overwrite its gradients and what was saved for it, but not a weight.
            is_backward = "backward" in node.kwargs
            for value in inner.updates:
                base = self._tensors[value].lineage()[-1] if value in self._tensors else None
                if not is_backward or base in self._inputs.values():
                    raise ValueError(
                        f"{inner.writers[value].origin.target} in its body writes to a tensor "
                        "from outside; return the new value instead"
                    )
            return inner.graph

        return pure.map(Graph, functional)

    def _write(self, pure: Node, rule: Rule, targets: list[MutableTensor]) -> list[Any]:
        updates_statistics = not rule.is_in_place and not rule.outs
        fresh = list(pure.outputs) if updates_statistics else []
        returned = [None] * len(targets) if fresh else [*pure.outputs, *[None] * len(targets)]
        new = [
            (x if x and x.type else t.read()).like()
            for x, t in zip(returned, targets, strict=False)
        ]
        for value in new:
            value.awaits_cast = not updates_statistics and not _keeps_dtype(pure, rule, value)
        if rule.takes_dtype_of_out(pure.kwargs):
            pure = pure.with_arguments(dtype=new[0].tensor.dtype)
        pure = pure.with_arguments(**dict.fromkeys(rule.outs))
        self._builder.add(
            pure.replace(outputs=(*fresh, *new), autocast=pure.autocast and bool(fresh))
        )
        results = []
        for target, value in zip(targets, new, strict=True):
            value = self._builder.cast(value, target.type.dtype)
            if value.tensor.shape != target.type.shape:  # PyTorch gives such an out new storage.
                results.append(self._fresh(value))
                continue
            with_gradient = pure.grad and not updates_statistics
            target.write(value, with_gradient=with_gradient, rereads=self._has_hooks)
            self._writers.setdefault(target.lineage()[-1], pure)
            results.append(target)
        return [each and self._fresh(each) for each in fresh] or results

    def _view(self, pure: Node, node: Node, rule: Rule) -> list[MutableTensor]:
        viewed = leaves(node.kwargs[views.viewed_argument(node)])
        if not viewed or not all(isinstance(x, Value) for x in [*viewed, *node.outputs]):
            raise ValueError("it must be given tensors, and give tensors")
        sources = [self._tensors[each] for each in viewed]
        if rule.changes_layout and rule.facts.view is not View.DETACHED:
            self._writers.setdefault(sources[0].identity(), node)
        if rule.facts.view is View.DETACHED:
            return [sources[0].detached(each) for each in node.results]
        results, passes_gradient = [], True
        for index, result in enumerate(node.results):
            source = sources[min(index, len(sources) - 1)]
            layout = views.layout_of_view(node, source, result, self._at)
            if layout is None:
                results.append(self._copy(source, result, node))
                passes_gradient &= node.grad
                continue
            view_rule = views.view_rule(self._builder, pure, index, source.type)
            is_cut = source.identity().is_frozen or not node.grad
            if is_cut and not view_rule.is_parent and not rule.changes_layout:
                source, passes_gradient = source.detached(), False
            results.append(source.view(view_rule, result, layout))
        self._builder.add(pure.replace(grad=passes_gradient))
        return results

    def _copy(self, source: MutableTensor, result: Value, node: Node) -> MutableTensor:
        copy = self._fresh(result)
        copy.storage.copied_from = source.storage
        if rule_of(node).facts.copies is Copies.UNLESS_STRIDES_FIT and copy.layout:
            copy.layout = Layout.contiguous(copy.layout.shape)
        return copy

    def _strided(self, node: Node, rule: Rule) -> MutableTensor:
        """These address the storage, whose layout the library's ops know nothing of."""
        if not isinstance(node.kwargs["self"], Value) or len(node.results) != 1:
            raise ValueError("it must be given a tensor, and give one")
        self._depends_on_sizes = True
        tensor, [result] = self._tensors[node.kwargs["self"]], node.results
        self._branches.check_read(tensor)
        self._branches.check_layout(tensor)
        if tensor.identity().is_frozen or not node.grad:
            tensor = tensor.detached()
        own, memory = views.placement(tensor, self._at), views.memory_of(tensor, self._at)
        wanted: dict[str, Any] = {name: node.kwargs.get(name) for name in own}
        if wanted["storage_offset"] is None:
            wanted["storage_offset"] = own["storage_offset"]
        vector = memory.read()
        if rule.op == "as_strided_scatter":
            source = self._builder.cast(self._read(node.kwargs["src"]), result.tensor.dtype)
            arguments = {"self": vector, "src": source, **wanted}
            vector = vector.like()
            self._builder.add(
                node.replace(
                    op="aten.as_strided_scatter.default", kwargs=arguments, outputs=(vector,)
                )
            )
            wanted = own
        view = Node(
            "aten.as_strided.default", (), {"self": vector, **wanted}, (result,), node.origin
        )
        self._builder.add(view)
        if rule.op != "as_strided":
            return self._fresh(result)
        size, stride, offset = wanted.values()
        layout = Layout(self._at.shape(size), self._at.shape(stride), self._at.of(offset))
        return memory.view(views.view_rule(self._builder, view, 0, memory.type), result, layout)


def _with_stand_ins(graph: Graph, at: Sizes) -> Sizes:
    """With a value for each size that depends on values, which is enough to tell views apart."""
    values = (*graph.inputs, *(x for node in graph.walk() for x in node.results))
    symbols = symbols_of(*(n for x in values if x.type for n in (*x.type.shape, *x.type.strides)))
    unknown = symbols - at.symbols.keys()
    return Sizes(dict.fromkeys(unknown, _STAND_IN_COUNT) | at.symbols) if unknown else at


def _keeps_dtype(node: Node, rule: Rule, result: Value) -> bool:
    """Whether the plain op is known to give the dtype of the tensor that its form writes."""
    dtype = result.tensor.dtype
    others = [each.type.dtype for each in node.operands if each.type]
    is_alike = all(each == dtype or kind_of(each) < kind_of(dtype) for each in others)
    is_cast = rule.op in ("copy", "fill", "masked_fill", "index_put")
    return rule.is_in_place and (is_cast or (is_alike and not rule.facts.widens))


def _is_in_doubt(tensor: MutableTensor) -> bool:
    """Whether it is written, and at other sizes may share its storage with other tensors."""
    storage: Storage | None = tensor.storage
    is_written = is_uncertain = False
    while storage:
        is_written, is_uncertain = (
            is_written or storage.writes > 0,
            is_uncertain or storage.depends_on_sizes,
        )
        storage = storage.copied_from
    return is_written and is_uncertain
