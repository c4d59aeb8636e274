"""The rules of ops that make tensors, or move elements to other places."""

from typing import Any

import numpy as np

from jaxnative.export._ir.arithmetic import NO_SIZE_REACHES
from jaxnative.export._ir.graph import Node, Value, values_in
from jaxnative.export._ir.sizes import Size, apply
from jaxnative.export._passes.padding import rows
from jaxnative.export._passes.padding.lengths import add, least, multiply, subtract
from jaxnative.export._passes.padding.limits import reduced_axes
from jaxnative.export._passes.padding.padder import INT64, Padder, Results, refuse, rule
from jaxnative.export._rules.rule import rule_of


def _reads_numbers(node: Node) -> bool:
    return any(x.type is None for x in node.operands)


def _is_fixed(pad: Padder, *numbers: Any) -> bool:
    return not values_in(numbers) and not any(map(pad.lengths.is_open, numbers))


def with_size(shape: tuple[Size, ...], axis: int, size: Any) -> list[Any]:
    return [size if place == axis % len(shape) else n for place, n in enumerate(shape)]


@rule(
    """zeros ones empty full rand randn randint new_zeros new_ones new_empty new_full""",
    also_if=_reads_numbers,
)
def _creation(pad: Padder, node: Node) -> Results:
    return pad.emit(node.with_arguments(size=list(pad.shape(node.results[0]))))


@rule("eye", also_if=_reads_numbers)
def _eye(pad: Padder, node: Node) -> Results:
    return pad.emit(node.with_arguments(**dict(zip("nm", pad.shape(node.results[0]), strict=True))))


def positions(pad: Padder, size: Size, start: Any = 0, step: Any = 1) -> Value:
    """``size`` integers from ``start`` on."""
    found = pad.declare(INT64, [size])
    pad.call("aten.arange.default", found, end=found.tensor.shape[0])
    if step != 1:
        found = pad.compute("mul.Tensor", INT64, [size], self=found, other=step)
    return pad.compute("add.Tensor", INT64, [size], self=found, other=start) if start else found


@rule("arange", also_if=_reads_numbers)
def _arange(pad: Padder, node: Node) -> Results:
    start, step = node.kwargs.get("start", 0), node.kwargs.get("step", 1)
    if isinstance(start, float) or isinstance(step, float):
        raise refuse("with a float start or step, it")
    [size], dtype = pad.shape(node.results[0]), node.results[0].tensor.dtype
    return [pad.cast(positions(pad, size, start, step), dtype)]


@rule("randperm", also_if=_reads_numbers)
def _randperm(pad: Padder, node: Node) -> Results:
    shape, float32 = pad.shape(node.results[0]), np.dtype(np.float32)
    keys = pad.compute("rand", float32, shape, size=list(shape), dtype=float32)
    return [pad.cast(pad.compute("argsort", INT64, shape, self=keys), node.results[0].tensor.dtype)]


@rule(
    """view view_copy view_as unsafe_view reshape reshape_as flatten unflatten ravel squeeze
    squeeze_copy""",
    also_if=_reads_numbers,
)
def _reshape(pad: Padder, node: Node) -> Results:
    x, result = node.kwargs["self"], node.results[0]
    old, new = pad.shape(x), pad.shape(result)
    if "dtype" in node.kwargs:
        if x.tensor.dtype.itemsize != result.tensor.dtype.itemsize:
            raise refuse("to a dtype of another width, it")
        return pad.emit(node)
    if rule_of(node).op.startswith("squeeze"):
        for axis in set(reduced_axes(node, len(old))) & set(pad.open_axes(x)):
            message = "one entry is selected, so squeeze would drop that axis too; give it a dim"
            pad.require(apply("ne", old[axis], 1), message)
    for size in new:
        pad.bound(size, multiply(*x.tensor.shape))
    padded = pad.declare(result.tensor.dtype, new)
    shape = list(padded.tensor.shape)
    if [n for n in old if n != 1] == [n for n in new if n != 1] or _is_fixed(pad, *old, *new):
        return [pad.call("aten.reshape.default", padded, self=x, shape=shape)]
    pad.require(apply("eq", multiply(*old), multiply(*new)))
    counts = {"lengths": pad.counts(x), "shape": shape, "new_lengths": pad.counts(padded)}
    return [pad.call("reshape_padded", padded, x=x, **counts)]


@rule("expand expand_copy expand_as broadcast_to", also_if=_reads_numbers)
def _expand(pad: Padder, node: Node) -> Results:
    shape = pad.shape(node.results[0])
    x, result = (
        pad.fit(node.kwargs["self"], shape),
        pad.declare(node.results[0].tensor.dtype, shape),
    )
    pad.call("aten.expand.default", result, self=x, size=list(result.tensor.shape))
    return [pad.fill(result) if len(pad.open_axes(x)) < len(pad.open_axes(result)) else result]


@rule("broadcast_tensors")
def _broadcast(pad: Padder, node: Node) -> Results:
    return [pad.expand(x, pad.shape(node.results[0])) for x in node.kwargs["tensors"]]


def take(pad: Padder, x: Value, axis: int, index: Value) -> Value:
    """The entries of ``x`` along ``axis`` at a vector of positions that are known to be real."""
    result = pad.declare(x.tensor.dtype, with_size(pad.shape(x), axis, pad.shape(index)[0]))
    pad.call("aten.index_select.default", result, self=x, dim=axis, index=pad.fill(index))
    return pad.fill(result)  # type: ignore[no-any-return]


@rule("repeat tile", also_if=_reads_numbers)
def _repeat(pad: Padder, node: Node) -> Results:
    x, shape = node.kwargs["self"], pad.shape(node.results[0])
    x = pad.reshape(x, (1,) * (len(shape) - len(pad.shape(x))) + pad.shape(x))
    for axis, (old, new) in enumerate(zip(pad.shape(x), shape, strict=True)):
        if old != new:
            period = {"self": positions(pad, new), "other": apply("max", old, 1)}
            x = take(pad, x, axis, pad.compute("remainder.Scalar", INT64, [new], **period))
    return [x]


@rule("flip")
def _flip(pad: Padder, node: Node) -> Results:
    x = node.kwargs["self"]
    for axis in node.kwargs["dims"]:
        size = pad.shape(x)[axis]
        x = _part(pad, x, axis, size, subtract(size, 1), -1)
    return [x]


@rule("diff")
def _diff(pad: Padder, node: Node) -> Results:
    x, dim, shape = node.kwargs["self"], node.kwargs["dim"], pad.shape(node.results[0])
    if node.kwargs["n"] != 1 or len(node.operands) > 1:
        return rows.along_fixed_axes(pad, node)
    later, earlier = (_part(pad, x, dim, shape[dim], start) for start in (1, 0))
    op = "ne.Tensor" if x.tensor.dtype == np.bool_ else "sub.Tensor"
    return [pad.compute(op, x.tensor.dtype, shape, self=later, other=earlier)]


@rule("diagonal")
def _diagonal(pad: Padder, node: Node) -> Results:
    x, [*_, size] = node.kwargs["self"], pad.shape(node.results[0])
    if node.kwargs["offset"]:
        raise refuse("with an offset, it")
    shape = with_size(
        tuple(with_size(pad.shape(x), node.kwargs["dim1"], size)), node.kwargs["dim2"], size
    )
    return pad.emit(node.with_arguments(self=pad.resize(x, shape)))


@rule("pad constant_pad_nd")
def _pad(pad: Padder, node: Node) -> Results:
    x, widths = node.kwargs["self"], node.kwargs["pad"]
    if node.kwargs.get("mode", "constant") != "constant":
        return rows.by_sample(pad, node)
    shape, value = pad.shape(node.results[0]), node.kwargs["value"] or 0
    if not _is_fixed(pad, *widths[::2]):
        raise refuse("the width before an axis")
    sizes = list(pad.shape(x))
    fixed = [n if _is_fixed(pad, n) else 0 for n in widths]
    for axis, before, after in zip(
        range(-1, -len(sizes) - 1, -1), fixed[::2], fixed[1::2], strict=False
    ):
        sizes[axis] = add(sizes[axis], before, after)
    wider = pad.declare(x.tensor.dtype, sizes)
    pad.call("aten.constant_pad_nd.default", wider, self=pad.fill(x, value), pad=fixed, value=value)
    if fixed == widths:
        return [pad.resize(pad.fill(wider), shape, keeps_entries=True)]
    # What lies between the two sizes is padding of the one, and real in the other.
    result = pad.resize(wider, shape, keeps_entries=True)
    counts = {axis: pad.lengths.count(n) for axis, n in enumerate(sizes) if n != shape[axis]}
    return [
        pad.fill(pad.call("fill_padding", pad.like(result), x=result, lengths=counts, fill=value))
    ]


def _part(pad: Padder, x: Value, axis: int, size: Size, start: Any, step: Any = 1) -> Value:
    pad.bound(size, x.tensor.shape[axis], is_certain=True)
    if start == 0 and step == 1:
        return pad.resize(x, with_size(pad.shape(x), axis, size))
    result = pad.declare(x.tensor.dtype, with_size(pad.shape(x), axis, size))
    first, length = map(pad.lengths.count, (start, size))
    arguments = {"first": first, "length": length, "size": result.tensor.shape[axis], "step": step}
    pad.call("slice_padded", result, x=x, dim=axis, **arguments)
    if pad.open_axes(result) == [axis % len(pad.shape(x))]:
        pad.note_zero_padded(result)
    return result


def _from_start(pad: Padder, place: Any, extent: Size) -> Any:
    """A bound of a slice as Python takes it, between 0 and ``extent``."""
    place = pad.lengths.define(place)
    if isinstance(place, int) and (place == 0 or place >= NO_SIZE_REACHES):
        return place and extent
    from_end = apply("max", apply("add", extent, place), 0)
    if isinstance(place, int):
        return from_end if place < 0 else least(place, extent)
    return apply("ite", apply("lt", place, 0), from_end, least(place, extent))


def _span(pad: Padder, node: Node) -> tuple[Any, Any] | None:
    """The start and the size of a slice. None if neither depends on values."""
    start, end, step = (node.kwargs[name] for name in ("start", "end", "step"))
    extent = pad.shape(node.kwargs["self"])[node.kwargs["dim"]]
    if _is_fixed(pad, start, end, step, extent):
        return None
    if not _is_fixed(pad, step):
        raise refuse("its step")
    start = _from_start(pad, start or 0, extent)
    end = _from_start(pad, NO_SIZE_REACHES if end is None else end, extent)
    size = apply("max", subtract(end, start), 0) if start != 0 else end
    return start, size if step == 1 else apply("floordiv", add(size, subtract(step, 1)), step)


@rule("slice slice_copy", also_if=_reads_numbers)
def _slice(pad: Padder, node: Node) -> Results:
    x, dim = node.kwargs["self"], node.kwargs["dim"]
    if not (span := _span(pad, node)):
        return pad.emit(node)
    start, own = span
    size = pad.shape(node.results[0])[dim]
    if pad.lengths.is_new(size):
        pad.decide(size, pad.lengths.define(pad.lengths.count(own), x.tensor.shape[dim]))
    return [_part(pad, x, dim, size, start, node.kwargs["step"])]


@rule("slice_scatter", also_if=_reads_numbers)
def _slice_scatter(pad: Padder, node: Node) -> Results:
    x, source, dim = (node.kwargs[name] for name in ("self", "src", "dim"))
    shape = pad.shape(x)
    source = pad.fit(source, with_size(shape, dim, None))
    if not (span := _span(pad, node)):
        return pad.emit(node.with_arguments(src=source))
    if span == (0, shape[dim]):
        return [pad.fit(source, shape)]
    size = pad.shape(source)[dim]
    pad.require(apply("eq", size, span[1]))
    index = positions(pad, size, span[0], node.kwargs["step"])
    arguments = {"self": x, "dim": dim, "index": index, "source": source}
    return [pad.compute("index_copy", x.tensor.dtype, shape, **arguments)]


@rule("narrow", also_if=_reads_numbers)
def _narrow(pad: Padder, node: Node) -> Results:
    x, dim, start = (node.kwargs[name] for name in ("self", "dim", "start"))
    extent, size = pad.shape(x)[dim], pad.shape(node.results[0])[dim]
    if _is_fixed(pad, start, node.kwargs["length"], extent):
        return pad.emit(node)
    if isinstance(start, Value) and start.type:
        raise refuse("with a tensor as its start, it")
    start = _from_start(pad, start, extent)
    pad.require(apply("le", add(start, size), extent), "it goes past the end of the axis")
    return [_part(pad, x, dim, size, start)]


@rule("split split_with_sizes split_with_sizes_copy", also_if=_reads_numbers)
def _split(pad: Padder, node: Node) -> Results:
    x, dim = node.kwargs["self"], node.kwargs["dim"]
    extent, sizes = pad.shape(x)[dim], [pad.shape(each)[dim] for each in node.results]
    if _is_fixed(pad, extent, *sizes) and not _reads_numbers(node):
        return pad.emit(node)
    pad.require(apply("eq", add(*sizes), extent), "the sizes do not add up to that of the axis")
    parts = [_part(pad, x, dim, size, add(*sizes[:place])) for place, size in enumerate(sizes)]
    pad.lengths.note_sum(sizes, extent)
    return parts


@rule("select select_copy select_scatter")
def _select(pad: Padder, node: Node) -> Results:
    x, dim, source = node.kwargs["self"], node.kwargs["dim"], node.kwargs.get("src")
    shape = pad.shape(x)
    axis = dim % len(shape)
    source = pad.fit(source, shape[:axis] + shape[axis + 1 :])
    if _is_fixed(pad, shape[axis]):
        return pad.emit(node.with_arguments(src=source) if source else node)
    index = pad.compute("scalar_tensor", INT64, (), s=node.kwargs["index"], dtype=INT64)
    arguments = {"self": x, "indices": [*[None] * axis, index]}
    op, extra = ("index_put", {"values": source}) if source else ("index.Tensor", {})
    return [pad.compute(op, x.tensor.dtype, pad.shape(node.results[0]), **arguments, **extra)]


@rule("stack")
def _stack(pad: Padder, node: Node) -> Results:
    shape = list(pad.shape(node.results[0]))
    del shape[node.kwargs["dim"]]
    return pad.emit(node.map(Value, lambda x: pad.fit(x, shape)))


@rule("cat concat concatenate hstack vstack")
def _cat(pad: Padder, node: Node) -> Results:
    dtype, shape = node.results[0].tensor.dtype, pad.shape(node.results[0])
    default = min(1, len(shape) - 1) if rule_of(node).op == "hstack" else 0
    axis = node.kwargs.get("dim", default) % len(shape)
    parts = [x for x in node.kwargs["tensors"] if pad.shape(x) != (0,)]
    parts = [pad.reshape(x, (1,) * (len(shape) - len(pad.shape(x))) + pad.shape(x)) for x in parts]
    parts = [pad.cast(pad.fit(x, with_size(shape, axis, None)), dtype) for x in parts]
    sizes, result = [pad.shape(x)[axis] for x in parts], pad.declare(dtype, shape)
    if _is_fixed(pad, *sizes):
        return [pad.call("aten.cat.default", result, tensors=parts, dim=axis)]
    counts, size = list(map(pad.lengths.count, sizes)), result.tensor.shape[axis]
    return [pad.call("cat_padded", result, arrays=parts, lengths=counts, dim=axis, size=size)]
