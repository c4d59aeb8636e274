"""The rules of ops that treat each row by itself, and so pass the padding on."""

import collections
from typing import Any

from jaxnative import ops
from jaxnative._core.dtypes import Kind, kind_of
from jaxnative.export._ir.graph import Node, Value, values_in
from jaxnative.export._ir.sizes import apply
from jaxnative.export._passes.gradients import is_differentiable
from jaxnative.export._passes.padding.limits import reduced_axes
from jaxnative.export._passes.padding.padder import BOOL, Padder, Results, refuse, rule
from jaxnative.export._rules.rule import rule_of

_OPS = ops._namespace.declared
_POINTWISE_FAMILIES = ("jaxnative.ops._pointwise", "jaxnative.ops._special")
_POINTWISE = {
    name
    for name, op in _OPS.items()
    if _OPS[vars(op)["_declaration"].alias_of or name].__module__.startswith(_POINTWISE_FAMILIES)
} - {"allclose", "glu", "prelu"}
# Their derivatives are finite whatever the operands hold.
_LINEAR = frozenset("add sub subtract rsub where masked_fill copy fill".split())
# These refuse some values, and 1 is not among them.
_CHECKED = frozenset("bernoulli bernoulli_ normal poisson binary_cross_entropy".split())
_CHECKED_IF_INTEGER = frozenset("div divide floor_divide remainder fmod pow".split())


@rule(_POINTWISE)
@rule(
    """alias alias_copy cast clone contiguous copy detach fill fresh masked_fill to_copy
    with_gradient_of dropout alpha_dropout native_dropout rrelu_with_noise_functional bernoulli
    normal normal_functional poisson uniform exponential empty_like full_like ones_like zeros_like
    rand_like randn_like randint_like bernoulli_ normal_ fake_quantize_per_tensor_affine"""
)
def pointwise(pad: Padder, node: Node) -> Results:
    op, result = rule_of(node).op, node.results[0]
    shape = pad.shape(result)
    node = node.map(Value, lambda x: pad.fit(x, shape))
    is_integer = kind_of(result.tensor.dtype) == Kind.INTEGER
    if op in _CHECKED or (op in _CHECKED_IF_INTEGER and is_integer):
        node = node.map(Value, lambda x: pad.fill(x, 1))
    # The gradient of an operand that is broadcast along a padded axis also sums the padding.
    shared = [
        x
        for x in node.operands
        if is_differentiable(x) and is_differentiable(result)
        if len(pad.open_axes(x)) < len(pad.open_axes(result))
    ]
    if shared and op in _LINEAR:
        return list(map(pad.fill, pad.emit(node)))

    def spread(x: Value) -> Value:
        own = (1,) * (len(shape) - len(pad.shape(x))) + pad.shape(x)
        wider = [
            new if pad.lengths.is_open(new) else old for old, new in zip(own, shape, strict=True)
        ]
        # With dimensions, it would have another rank in promotion.
        return pad.expand(x if x.tensor.shape else pad.cast(x, result.tensor.dtype), wider)

    return pad.emit(node.substitute({x: spread(x) for x in dict.fromkeys(shared)}))


@rule(
    """to type_as unsqueeze permute permute_copy transpose t T mT H mH adjoint swapaxes swapdims
    movedim moveaxis view_as_real view_as_complex tril triu atleast_1d atleast_2d atleast_3d
    feature_dropout feature_alpha_dropout refuse_gradient"""
)
def unchanged(pad: Padder, node: Node) -> Results:
    return pad.emit(node)


@rule("glu chunk unsafe_chunk unbind unfold tensor_split roll kthvalue mode aminmax")
@rule(x for x in _OPS if x.startswith("fft_") and not x.endswith("freq"))
def along_fixed_axes(pad: Padder, node: Node) -> Results:
    x = node.kwargs["self"]
    if set(reduced_axes(node, len(pad.shape(x)))) & set(pad.open_axes(x)):
        raise refuse("the axis that it works along")
    if len(node.operands) > 1 or any(map(pad.lengths.is_open, node.arguments)):
        raise refuse("any argument but its first")
    return pad.emit(node)


@rule("one_hot bucketize searchsorted isin")
def _lookup(pad: Padder, node: Node) -> Results:
    name = "elements" if "elements" in node.kwargs else "self"
    if any(pad.open_axes(x) for other, x in node.kwargs.items() if other != name):
        raise refuse("what it looks in")
    return pad.emit(node.map(Value, pad.fill))


def on_zero_padding(pad: Padder, node: Node) -> Results:
    """Right for an op whose derivatives are finite at 0, if zeros add nothing to real entries."""
    return list(map(pad.fill, pad.emit(node.map(Value, pad.fill))))


@rule("layer_norm native_layer_norm rms_norm")
def _trailing_norm(pad: Padder, node: Node) -> Results:
    x = node.kwargs["input"]
    if max(pad.open_axes(x), default=0) >= len(pad.shape(x)) - len(node.kwargs["normalized_shape"]):
        raise refuse("an axis that it normalises")
    if node.kwargs["eps"] == 0:
        raise refuse("with eps=0, it")
    return on_zero_padding(pad, node)


@rule(
    [
        *"""group_norm native_group_norm prelu pixel_shuffle pixel_unshuffle channel_shuffle im2col
        col2im grid_sampler grid_sampler_2d grid_sampler_3d lstm_cell gru_cell rnn_tanh_cell
        rnn_relu_cell bilinear""".split(),
        *(x for x in _OPS if x.startswith(("upsample_", "reflection_", "replication_"))),
        *(x for x in _OPS if "_pool" in x and "fractional" not in x),
    ]
)
def by_sample(pad: Padder, node: Node) -> Results:
    """Only the batch may be padded."""
    values = [x for x in (*node.operands, *node.results) if pad.open_axes(x)]
    if any(pad.open_axes(x) != [0] for x in values) or not pad.open_axes(node.results[0]):
        raise refuse("any axis but its batch")
    batch = pad.shape(node.results[0])[0]

    def fitted(x: Value) -> Any:
        return pad.fit(x, [batch, *[None] * (len(pad.shape(x)) - 1)]) if x in values else x

    return on_zero_padding(pad, node.map(Value, fitted))


@rule("conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d convolution")
def _convolution(pad: Padder, node: Node) -> Results:
    if any(map(pad.open_axes, node.operands[1:])):
        raise refuse("its weight")
    return on_zero_padding(pad, node)


@rule("lstm gru rnn_tanh rnn_relu")
def _recurrence(pad: Padder, node: Node) -> Results:
    if "batch_sizes" not in node.kwargs or any(map(pad.open_axes, values_in(node.kwargs["hx"]))):
        raise refuse("unless its input is a packed sequence, it")
    return on_zero_padding(pad, node.with_arguments(padded=True))


# As for einsum. An operand with a * broadcasts to the result.
_SUBSCRIPTS = {
    **dict.fromkeys(["dot", "vdot"], "j,j"),
    **dict.fromkeys(["outer", "ger"], "i,k"),
    **dict.fromkeys(["mm", "bmm", "mv", "matmul", "linalg_matmul"], "...ij,...jk"),
    **dict.fromkeys(["addmm", "addmv", "baddbmm"], "*,...ij,...jk"),
    "linear": "...j,kj,*",
    "cdist": "...ij,...kj",
    "cosine_embedding_loss": "ij,ij,i",
}


def _labels(subscript: str, rank: int) -> list[Any]:
    """A letter for each axis, or for one under the ellipsis its place from the last of those."""
    before, dots, after = subscript.partition("...")
    if not dots:
        return list(before[len(before) - rank :])
    if rank < len(after):  # A vector in the place of a matrix.
        return ["j"]
    return [*before, *range(len(before) + len(after) - rank, 0), *after]


@rule([*_SUBSCRIPTS, "einsum"])
def product(pad: Padder, node: Node) -> Results:
    equation = node.kwargs.get("equation") or _SUBSCRIPTS[rule_of(node).op]
    subscripts = equation.replace(" ", "").partition("->")[0].split(",")
    result, tensors = pad.shape(node.results[0]), [x for x in node.operands if x.type]
    labels = [
        [] if subscript == "*" else _labels(subscript, len(pad.shape(x)))
        for subscript, x in zip(subscripts, tensors, strict=False)
    ]
    sizes = collections.defaultdict(list)
    for own, x in zip(labels, tensors, strict=True):
        for label, size in zip(own, pad.shape(x), strict=False):
            sizes[label].append(size)
    shapes = ([pad.common_size(sizes[label], result) for label in own] or result for own in labels)
    return on_zero_padding(
        pad, node.map(Value, lambda x: pad.fit(x, next(shapes)) if x.type else x)
    )


@rule("cosine_similarity pairwise_distance linalg_cross linalg_vecdot")
def pairs_of_vectors(pad: Padder, node: Node) -> Results:
    shape = pad.common_shape(node.operands, pad.shape(node.results[0]))
    if "p" in node.kwargs and pad.lengths.is_open(shape[-1]):  # It adds eps to each difference.
        raise refuse("its last axis")
    return on_zero_padding(pad, node.map(Value, lambda x: pad.expand(x, shape)))


@rule("scaled_dot_product_attention")
def _attention(pad: Padder, node: Node) -> Results:
    query, key, value, mask = (node.kwargs[x] for x in ("query", "key", "value", "attn_mask"))
    *outer, rows, _ = pad.shape(node.results[0])
    columns = pad.shape(key)[-2]
    if pad.lengths.is_open(pad.shape(query)[-1]):
        raise refuse("its last axis")
    query = pad.fit(query, [*outer, rows, None])
    key, value = (pad.fit(x, [*outer, columns, None]) for x in (key, value))
    mask = pad.fit(mask, [*outer, rows, columns])
    if pad.lengths.is_open(columns) and node.kwargs["is_causal"]:
        # Then no real query sees a padded key.
        pad.require(apply("le", rows, columns))
    elif pad.lengths.is_open(columns):
        mask = mask or pad.compute("ones", BOOL, (1, columns), size=[1, columns], dtype=BOOL)
        mask = pad.expand(mask, (*pad.shape(mask)[:-1], columns))
    query, key, value, mask = map(pad.fill, (query, key, value, mask))
    if mask and mask.tensor.dtype != BOOL:
        mask = pad.fill(mask, float("-inf"), [len(pad.shape(mask)) - 1])
    filled = node.with_arguments(query=query, key=key, value=value, attn_mask=mask)
    return list(map(pad.fill, pad.emit(filled)))
