"""The rules of ops that combine entries along an axis, and so must leave the padding out."""

import math
from typing import Any

from jaxnative._core.dtypes import Kind, compute_dtype, kind_of
from jaxnative.export._ir.graph import Node, TensorType, Value
from jaxnative.export._ir.sizes import Size, apply
from jaxnative.export._passes.padding import rows
from jaxnative.export._passes.padding.lengths import multiply, subtract
from jaxnative.export._passes.padding.limits import reduced_axes
from jaxnative.export._passes.padding.padder import (
    BOOL,
    INT64,
    Padder,
    PaddingRule,
    Results,
    refuse,
    rule,
)
from jaxnative.export._rules.rule import rule_of

_NONE, _MEAN = 0, 1
"""ATen's numbers for the reductions of a loss."""

# The padding that changes no real entry of the result.
_NEUTRAL = {
    **dict.fromkeys("sum nansum any count_nonzero cumsum cummax cummin logcumsumexp".split(), 0),
    **dict.fromkeys("prod all cumprod".split(), 1),
    **dict.fromkeys("logsumexp softmax _softmax safe_softmax".split(), -math.inf),
    **dict.fromkeys("log_softmax _log_softmax max amax argmax".split(), -math.inf),
    **dict.fromkeys("min amin argmin".split(), math.inf),
    **dict.fromkeys("nanmean nanmedian nanquantile".split(), math.nan),
}
_NEEDS_AN_ENTRY = frozenset("max amax argmax min amin argmin nanquantile".split())


def _padded_axes(pad: Padder, node: Node) -> list[int]:
    """Those that the node works along."""
    x = node.kwargs["self"]
    return [axis for axis in reduced_axes(node, len(pad.shape(x))) if axis in pad.open_axes(x)]


def _count(pad: Padder, node: Node) -> Size:
    """How many entries go into each of the result's."""
    shape = pad.shape(node.kwargs["self"])
    count: Size = multiply(*(shape[axis] for axis in reduced_axes(node, len(shape))))
    return count


def _with_padding(pad: Padder, node: Node, fill: float) -> Results:
    axes = _padded_axes(pad, node)
    results = pad.emit(node.with_arguments(self=pad.fill(node.kwargs["self"], fill, axes)))
    # A result that keeps those axes sends the gradient of its padding to the real entries.
    return [pad.fill(x, 0, axes) for x in results]


@rule(_NEUTRAL)
def _reduction(pad: Padder, node: Node) -> Results:
    op = rule_of(node).op
    if "other" in node.kwargs:
        return rows.pointwise(pad, node)
    if _padded_axes(pad, node) and op in _NEEDS_AN_ENTRY:
        pad.require(apply("gt", _count(pad, node), 0), "it needs an element, and none is selected")
    if math.isnan(_NEUTRAL[op]) and kind_of(node.kwargs["self"].tensor.dtype) != Kind.FLOAT:
        raise refuse("for integers, it")
    return _with_padding(pad, node, _NEUTRAL[op])


@rule("norm linalg_norm linalg_vector_norm frobenius_norm")
def _norm(pad: Padder, node: Node) -> Results:
    order = node.kwargs.get("ord", node.kwargs.get("p"))
    if isinstance(order, int | float) and order < 0 and _padded_axes(pad, node):
        raise refuse("a norm of negative order")
    return _with_padding(pad, node, 0)


@rule("median quantile")
def _quantile(pad: Padder, node: Node) -> Results:
    """Its variant that skips NaN skips the padding. A real NaN is put back."""
    x, result, axes = node.kwargs["self"], node.results[0], _padded_axes(pad, node)
    if not axes:
        return pad.emit(node)
    values, *indices = pad.visit(node.replace(op=node.op.replace("aten.", "aten.nan")))
    is_nan = pad.compute("isnan", BOOL, pad.shape(x), self=x)
    has_nan = _reduced(pad, "any.dims", is_nan, node, node.kwargs.get("keepdim", False))
    dtype, shape = result.tensor.dtype, pad.shape(result)
    arguments = {"self": values, "mask": has_nan, "value": math.nan}
    if indices:
        dim = {"dim": node.kwargs["dim"], "keepdim": node.kwargs["keepdim"]}
        first = pad.compute("argmax", INT64, shape, self=pad.cast(is_nan, INT64), **dim)
        choice = {"condition": has_nan, "self": first, "other": indices[0]}
        indices = [pad.compute("where.self", INT64, shape, **choice)]
    return [pad.compute("masked_fill.Scalar", dtype, shape, **arguments), *indices]


def _reduced(pad: Padder, op: str, x: Value, like: Node, keepdim: bool) -> Value:
    """``op`` of ``x``, along the axes that ``like`` reduces."""
    axes = reduced_axes(like, len(pad.shape(x)))
    sizes = enumerate(pad.shape(x))
    shape = [1 if axis in axes else n for axis, n in sizes if keepdim or axis not in axes]
    return pad.compute(op, x.tensor.dtype, shape, self=x, dim=axes, keepdim=keepdim)


def _combined(pad: Padder, op: str, x: Value, other: Any) -> Value:
    """Arithmetic whose result has the type of ``x``."""
    return pad.compute(f"{op}.Tensor", x.tensor.dtype, pad.shape(x), self=x, other=other)


@rule("mean")
def _mean(pad: Padder, node: Node) -> Results:
    if not _padded_axes(pad, node):
        return pad.emit(node)
    dtype = node.results[0].tensor.dtype
    x = pad.cast(node.kwargs["self"], compute_dtype(dtype))
    total = _reduced(pad, "sum.dim_IntList", x, node, node.kwargs.get("keepdim", False))
    return [pad.cast(_combined(pad, "div", total, _count(pad, node)), dtype)]


@rule("var std var_mean std_mean")
def _variance(pad: Padder, node: Node) -> Results:
    if not _padded_axes(pad, node):
        return pad.emit(node)
    arguments, dtype = node.kwargs, node.results[0].tensor.dtype
    if kind_of(arguments["self"].tensor.dtype) != Kind.FLOAT:
        raise refuse("for complex numbers, it")
    keepdim, correction = arguments.get("keepdim", False), arguments.get("correction")
    correction = int(arguments.get("unbiased", True)) if correction is None else correction
    freedom = apply("max", subtract(_count(pad, node), correction), 0)
    x = pad.cast(arguments["self"], compute_dtype(dtype))
    mean = _reduced(pad, "mean.dim", x, node, keepdim=True)
    deviation = _combined(pad, "sub", x, mean)
    if rule_of(node).op.startswith("std"):  # A norm has PyTorch's gradient of 0 where std is 0.
        spread = _reduced(pad, "linalg_vector_norm", deviation, node, keepdim)
        freedom = apply("sqrt", freedom)
    else:
        squares = _combined(pad, "mul", deviation, deviation)
        spread = _reduced(pad, "sum.dim_IntList", squares, node, keepdim)
    results = _combined(pad, "div", spread, freedom), pad.reshape(mean, pad.shape(spread))
    return [pad.cast(each, dtype) for each in results[: len(node.outputs)]]


@rule("sort argsort")
def _sort(pad: Padder, node: Node) -> Results:
    """A stable sort leaves the padding after the real entries that are equal to it."""
    last = -math.inf if node.kwargs["descending"] else math.nan
    return _with_padding(pad, node.with_arguments(stable=True), last)


@rule("topk", also_if=lambda node: isinstance(node.kwargs["k"], Value))
def _topk(pad: Padder, node: Node) -> Results:
    x, dim, wanted = node.kwargs["self"], node.kwargs["dim"], pad.shape(node.results[0])
    if not _padded_axes(pad, node) and pad.is_fixed(node.kwargs["k"]):
        return pad.emit(node)
    shape = pad.shape(x)
    pad.require(apply("le", wanted[dim], shape[dim]), "k is larger than the axis")
    pad.bound(wanted[dim], pad.lengths.capacity(shape[dim]), is_certain=True)
    types = [(x.tensor.dtype, shape), (INT64, shape)]
    ordered = pad.compute_all("sort", types, self=x, dim=dim, descending=node.kwargs["largest"])
    return [pad.resize(each, wanted) for each in ordered]


@rule("multinomial")
def _multinomial(pad: Padder, node: Node) -> Results:
    x, samples = node.kwargs["self"], node.kwargs["num_samples"]
    last, needed = len(pad.shape(x)) - 1, 1 if node.kwargs["replacement"] else samples
    if not pad.is_fixed(samples):
        raise refuse("num_samples")
    if last in pad.open_axes(x):
        pad.require(apply("ge", pad.shape(x)[last], needed), "too few entries are selected")
    return pad.emit(node.with_arguments(self=pad.fill(pad.fill(x, 0, [last]), 1, range(last))))


@rule(
    """mse_loss l1_loss smooth_l1_loss huber_loss soft_margin_loss kl_div poisson_nll_loss
    binary_cross_entropy binary_cross_entropy_with_logits margin_ranking_loss hinge_embedding_loss
    cosine_embedding_loss triplet_margin_loss"""
)
def _loss(pad: Padder, node: Node) -> Results:
    by_row = {"cosine_embedding_loss": rows.product, "triplet_margin_loss": rows.pairs_of_vectors}
    if unreduced := by_row.get(rule_of(node).op):
        return _reduced_loss(pad, node, pad.common_shape(node.operands[:2])[:-1], unreduced)
    return _reduced_loss(pad, node, pad.common_shape(node.operands), rows.pointwise)


def _reduced_loss(
    pad: Padder, node: Node, shape: tuple[Size, ...], unreduced: PaddingRule
) -> Results:
    if node.kwargs["reduction"] == _NONE:
        return unreduced(pad, node)
    dtype = node.results[0].tensor.dtype
    each = Value("losses", TensorType(dtype, shape), awaits_cast=node.results[0].awaits_cast)
    [losses] = unreduced(pad, node.with_arguments(reduction=_NONE).replace(outputs=(each,)))
    op = "mean" if node.kwargs["reduction"] == _MEAN else "sum"
    return [pad.compute(op, dtype, (), self=pad.cast(losses, dtype))]


@rule("cross_entropy nll_loss")
def _class_loss(pad: Padder, node: Node) -> Results:
    x, target, result = node.kwargs["self"], node.kwargs["target"], node.results[0]
    sizes = list(pad.shape(x))
    classes = sizes.pop(min(1, len(sizes) - 1))
    if pad.lengths.is_open(classes):
        return _over_padded_classes(pad, node)
    shape = pad.shape(result) if node.kwargs["reduction"] == _NONE else tuple(sizes)
    x = pad.fill(pad.fit(x, [*shape[:1], None, *shape[1:]]))
    if kind_of(target.tensor.dtype) == Kind.FLOAT:
        node = node.with_arguments(self=x, target=pad.fit(target, pad.shape(x)))
        return _reduced_loss(pad, node, shape, rows.on_zero_padding)
    target = pad.fill(pad.fit(pad.cast(target, INT64), shape), node.kwargs["ignore_index"])
    return list(map(pad.fill, pad.emit(node.with_arguments(self=x, target=target))))


def _over_padded_classes(pad: Padder, node: Node) -> Results:
    """As in a contrastive loss, where the selected rows are each other's classes."""
    x, target, ignored = (node.kwargs[name] for name in ("self", "target", "ignore_index"))
    is_plain = not node.kwargs["weight"] and not node.kwargs.get("label_smoothing")
    if not is_plain or kind_of(target.tensor.dtype) == Kind.FLOAT or len(pad.shape(x)) != 2:
        raise refuse("with weights, smoothing or probabilities, its axis of classes")
    batch = pad.shape(node.results[0] if node.kwargs["reduction"] == _NONE else target)[0]
    x, target = pad.fit(x, [batch, None]), pad.fit(target, [batch])
    is_inside = pad.compute("lt.Scalar", BOOL, [batch], self=target, other=pad.shape(x)[1])
    is_ignored = pad.compute("eq.Scalar", BOOL, [batch], self=target, other=ignored)
    is_valid = pad.compute("logical_or", BOOL, [batch], self=is_inside, other=is_ignored)
    message = "a target is not among the selected classes"
    pad.visit(Node("check", (), {"holds": is_valid, "message": message}, (), node.origin))
    x, target = pad.fill(pad.fill(x, -math.inf, [1]), 0, [0]), pad.fill(target, ignored)
    return list(map(pad.fill, pad.emit(node.with_arguments(self=x, target=target))))


@rule("batch_norm native_batch_norm native_batch_norm_legit native_batch_norm_legit_no_training")
def _batch_norm(pad: Padder, node: Node) -> Results:
    """In training it is spelled out, so that its statistics are those of the real rows."""
    arguments = node.kwargs
    if not arguments.get("training"):
        return rows.on_zero_padding(pad, node)
    shape = pad.shape(arguments["input"])
    x = pad.cast(arguments["input"], compute_dtype(arguments["input"].tensor.dtype))
    axes, channels = [0, *range(2, len(shape))], [shape[1]]
    count, kept = multiply(*(shape[axis] for axis in axes)), [1, shape[1], *[1] * len(axes[1:])]
    pad.require(apply("ne", count, 1), "in training it needs more than 1 value for each channel")
    # An empty batch leaves the running statistics as they are.
    is_empty = pad.compute("scalar_tensor", BOOL, (), s=apply("eq", count, 0), dtype=BOOL)
    options = {"self": x, "dim": axes, "correction": 0, "keepdim": True}
    variance, mean = pad.compute_all("var_mean.correction", [(x.tensor.dtype, kept)] * 2, **options)

    def channel(name: str) -> Value:
        return pad.reshape(pad.cast(arguments[name], x.tensor.dtype), kept)

    shifted = _combined(pad, "add", variance, arguments["eps"])
    scale = pad.compute("rsqrt", x.tensor.dtype, kept, self=shifted)
    y = _combined(pad, "mul", _combined(pad, "sub", x, mean), scale)
    y = _combined(pad, "mul", y, channel("weight")) if arguments["weight"] else y
    y = _combined(pad, "add", y, channel("bias")) if arguments["bias"] else y
    results = [y] if rule_of(node).op == "batch_norm" else [y, mean, scale]
    correction = apply("truediv", count, apply("max", subtract(count, 1), 1))
    unbiased = _combined(pad, "mul", variance, correction)
    for name, new in (("running_mean", mean), ("running_var", unbiased)):
        if arguments.get(name):
            old, type = channel(name), (x.tensor.dtype, kept)
            new = pad.compute("lerp.Scalar", *type, self=old, end=new, weight=arguments["momentum"])
            new = pad.compute("where.self", *type, condition=is_empty, self=old, other=new)
            results.append(new)
    results[1:] = [pad.reshape(each, channels) for each in results[1:]]
    pairs = zip(results, node.outputs, strict=True)
    return [own and pad.cast(each, own.tensor.dtype) for each, own in pairs]
