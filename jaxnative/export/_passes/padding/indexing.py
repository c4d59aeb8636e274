"""The rules of ops that read or write at an index, whose padding must reach no real entry."""

from typing import Any, NamedTuple

from jaxnative.export._ir.graph import Node, TensorType, Value
from jaxnative.export._ir.sizes import Size, apply
from jaxnative.export._passes.padding.lengths import add, multiply
from jaxnative.export._passes.padding.padder import INT64, Padder, Results, Shape, refuse, rule
from jaxnative.export._passes.padding.selections import coordinates, is_mask
from jaxnative.export._passes.padding.shapes import with_size
from jaxnative.export._rules.rule import rule_of


def _checked(pad: Padder, index: Value, extent: Size, *, wraps: bool, fill: Any = 0) -> Value:
    """The op itself checks an index only against its array, which may be past ``extent``."""
    arguments = {"lengths": pad.counts(index), "extent": pad.lengths.count(extent), "wraps": wraps}
    options = {"fill": fill} if fill != 0 else {}
    return pad.call("positions", pad.like(index), index=index, **arguments, **options)


def _readable(pad: Padder, index: Value, extent: Size, *, wraps: bool = False) -> Value:
    if pad.is_fixed(extent):
        return pad.fill(index)  # type: ignore[no-any-return]
    return _checked(pad, index, extent, wraps=wraps)


class _Indices(NamedTuple):
    """Those of an advanced index, by their axes, with each mask as its coordinates."""

    by_axis: dict[int, Value]

    @classmethod
    def of(cls, pad: Padder, node: Node) -> "_Indices":
        shape, by_axis, axis = pad.shape(node.kwargs["self"]), dict[int, Value](), 0
        for index in node.kwargs["indices"]:
            found = [index]
            if is_mask(index):
                covered = shape[axis : axis + len(index.tensor.shape)]
                found = coordinates(pad, pad.fit(index, covered))
            by_axis |= {axis + place: each for place, each in enumerate(found) if each}
            axis += len(found)
        return cls(by_axis)

    @property
    def place(self) -> int:
        """Where the indices' shape goes among the axes that are not indexed."""
        first, last = min(self.by_axis), max(self.by_axis)
        return first if last - first < len(self.by_axis) else 0

    def as_argument(self, changed: dict[int, Value]) -> list[Value | None]:
        return [changed.get(axis) for axis in range(max(self.by_axis) + 1)]


@rule("index", also_if=lambda node: any(map(is_mask, node.kwargs["indices"])))
def _index(pad: Padder, node: Node) -> Results:
    indices, extents = _Indices.of(pad, node), pad.shape(node.kwargs["self"])
    own = pad.common_shape(indices.by_axis.values())
    shape = pad.shape(node.results[0])[indices.place :][: len(own)]
    for size, found in zip(shape, own, strict=True):
        pad.decide(size, found)
    readable = {
        axis: _readable(pad, pad.fit(index, shape), extents[axis], wraps=True)
        for axis, index in indices.by_axis.items()
    }
    return list(map(pad.fill, pad.emit(node.with_arguments(indices=indices.as_argument(readable)))))


@rule("index_select gather take_along_dim")
def _read_along(pad: Padder, node: Node) -> Results:
    op, x, dim = rule_of(node).op, node.kwargs["self"], node.kwargs["dim"]
    name, shape = "indices" if op == "take_along_dim" else "index", pad.shape(node.results[0])
    index = node.kwargs[name]
    if dim is None or not pad.shape(x):
        raise refuse("without an axis, it")
    if op == "gather":
        x = pad.fit(x, with_size(shape, dim, None), "ge")
    elif op == "take_along_dim":
        x, index = pad.fit(x, with_size(shape, dim, None)), pad.fit(index, shape)
    index = _readable(pad, index, pad.shape(x)[dim], wraps=op == "take_along_dim")
    return list(map(pad.fill, pad.emit(node.with_arguments(self=x, **{name: index}))))


@rule("embedding")
def _embedding(pad: Padder, node: Node) -> Results:
    if node.kwargs["scale_grad_by_freq"]:
        raise refuse("with scale_grad_by_freq, it")
    indices = _readable(pad, node.kwargs["indices"], pad.shape(node.kwargs["weight"])[0])
    return list(map(pad.fill, pad.emit(node.with_arguments(indices=indices))))


def _flat(pad: Padder, x: Value) -> Value:
    return pad.reshape(x, [multiply(*pad.shape(x))])


@rule("take")
def _take(pad: Padder, node: Node) -> Results:
    arguments = {"self": _flat(pad, node.kwargs["self"]), "indices": [node.kwargs["index"]]}
    return pad.visit(node.replace(op="aten.index.Tensor", kwargs=arguments))


@rule("put")
def _put(pad: Padder, node: Node) -> Results:
    x, index, source = (_flat(pad, node.kwargs[name]) for name in ("self", "index", "source"))
    accumulate = node.kwargs.get("accumulate", False)
    arguments = {"indices": [index], "values": source, "accumulate": accumulate}
    written = pad.compute("index_put", x.tensor.dtype, pad.shape(x), self=x, **arguments)
    return [pad.reshape(written, pad.shape(node.results[0]))]


def _with_spare_entry(pad: Padder, node: Node, axis: int) -> Results:
    """Writes to a copy with one more entry along ``axis``, where the padded indices point."""
    x = node.kwargs["self"]
    shape = with_size(x.tensor.shape, axis, add(x.tensor.shape[axis], 1))
    longer, written = (Value("longer", TensorType(x.tensor.dtype, tuple(shape))) for _ in range(2))
    pad.call("resize_padding", longer, x=x, shape=shape)
    written.awaits_cast = node.results[0].awaits_cast
    [written] = pad.emit(node.with_arguments(self=longer).replace(outputs=(written,)))
    written = pad.cast(written, x.tensor.dtype)
    result = pad.call("resize_padding", pad.like(x), x=written, shape=list(x.tensor.shape))
    return [pad.fill(result)]


@rule("index_put")
def _index_put(pad: Padder, node: Node) -> Results:
    x, values, indices = node.kwargs["self"], node.kwargs["values"], _Indices.of(pad, node)
    extents, first = pad.shape(x), min(indices.by_axis)
    shape = pad.common_shape(indices.by_axis.values())
    others = [size for axis, size in enumerate(extents) if axis not in indices.by_axis]
    values = pad.fit(values, [*others[: indices.place], *shape, *others[indices.place :]])
    changed = {
        axis: _readable(pad, pad.fit(index, shape), extents[axis], wraps=True)
        for axis, index in indices.by_axis.items()
        if axis != first
    }
    index = pad.expand(indices.by_axis[first], shape)
    changed[first] = _checked(pad, index, extents[first], wraps=True, fill=x.tensor.shape[first])
    node = node.with_arguments(indices=indices.as_argument(changed), values=values)
    return _with_spare_entry(pad, node, first)


@rule("index_add index_copy index_fill index_reduce scatter scatter_add scatter_reduce")
def _write_along(pad: Padder, node: Node) -> Results:
    op, x, dim, index = rule_of(node).op, *(node.kwargs[name] for name in ("self", "dim", "index"))
    extents: Shape = pad.shape(x)
    if not extents:
        raise refuse("without an axis, it")
    if op.startswith("scatter"):
        index = pad.fit(index, with_size(extents, dim, None))
        sources = {"src": pad.fit(node.kwargs.get("src"), pad.shape(index), "ge")}
    else:
        shape = with_size(extents, dim, multiply(*pad.shape(index)))
        sources = {"source": pad.fit(node.kwargs.get("source"), shape)}
    sources = {name: source for name, source in sources.items() if source}
    if op in ("index_add", "scatter_add"):  # Adding zeros needs no copy.
        sources = {name: pad.fill(source) for name, source in sources.items()}
        return pad.emit(node.with_arguments(index=_readable(pad, index, extents[dim]), **sources))
    spare = x.tensor.shape[dim]
    index = _checked(pad, index, extents[dim], wraps=op == "index_fill", fill=spare)
    return _with_spare_entry(pad, node.with_arguments(index=index, **sources), dim)


@rule("masked_scatter")
def _masked_scatter(pad: Padder, node: Node) -> Results:
    shape = pad.shape(node.results[0])
    x, mask = (pad.expand(node.kwargs[name], shape) for name in ("self", "mask"))
    source, mask = _flat(pad, node.kwargs["source"]), pad.fill(mask)
    if pad.open_axes(source):
        total = pad.compute("count_nonzero", INT64, (), self=mask)
        needed = pad.read_number(total)
        message = "source has fewer elements than the mask selects"
        pad.require(apply("le", needed, pad.shape(source)[0]), message)
    return pad.emit(node.with_arguments(self=x, mask=mask, source=source))
