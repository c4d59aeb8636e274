"""Cross-entropy and negative log-likelihood over several classes."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from jaxnative._core.compilation import compiled
from jaxnative._core.dims import check_min_ndim, check_shape
from jaxnative._core.dtypes import (
    DType,
    Kind,
    check_kind,
    check_same_dtype,
    compute_dtype,
    index_dtype,
    widen,
)
from jaxnative._core.op import op
from jaxnative._core.promotion import result_type, scalar_as
from jaxnative._core.types import Scalar, Tensor
from jaxnative._core.value_checks import require
from jaxnative._kernels.nn.chunked_head import total_loss
from jaxnative._kernels.nn.classes import cross_entropy_at_labels, lookup, pick
from jaxnative._kernels.nn.layers import product_in
from jaxnative._kernels.reduce.softmax import log_softmax
from jaxnative._xla.cutting import can_slice
from jaxnative.ops._nn.losses.rules import nan_unless, reduced, reduction_name

# Fewer rows than this make a poor matrix product.
_SMALLEST_CHUNK = 128


class Targets(NamedTuple):
    """Class indices, and the weight of each: 0 if it is ignored, and NaN if it is out of range."""

    labels: Array
    counted: Array
    weights: Array

    def weigh(self, losses: Array) -> Array:
        return jnp.where(self.counted, self.weights * losses, 0)


def class_weights(weight: Array | None, count: int, dtype: DType) -> Array | None:
    """A vector in the dtype that ``dtype`` computes in."""
    if weight is None:
        return None
    check_kind(Kind.FLOAT, weight=weight)
    check_shape((count,), weight=jnp.atleast_1d(weight))
    return jnp.atleast_1d(weight).astype(compute_dtype(dtype))


def read_targets(
    target: Array, shape: tuple[int, ...], dtype: DType, weight: Array | None, ignored: int | None
) -> Targets:
    """Checks the class indices for scores of ``shape`` and ``dtype``."""
    check_kind(Kind.INTEGER, target=target)
    count = shape[:2][-1]
    if len(shape) == 1 and target.shape == (1,):
        target = target[0]
    check_shape(shape[:1] + shape[2:] if len(shape) > 1 else (), target=target)
    if weight is not None and weight.dtype != dtype:
        raise TypeError(f"weight must be {dtype}, as input is, got {weight.dtype}")
    labels = target.astype(index_dtype())
    counted = jnp.ones_like(labels, bool) if ignored is None else labels != ignored
    valid = (labels >= 0) & (labels < count)
    message = f"target must be a class in [0, {count}), got {{target}}"
    require(valid | ~counted, message, IndexError, target=target)
    by_class = class_weights(weight, count, dtype)
    own = jnp.ones((), compute_dtype(dtype)) if by_class is None else lookup(by_class, labels)
    return Targets(labels, counted, jnp.where(counted, jnp.where(valid, own, jnp.nan), 0))


def _class_axis(input: Array) -> int:
    check_kind(Kind.FLOAT, input=input)
    check_min_ndim(1, input)
    return min(input.ndim - 1, 1)


@op(aten=["nll_loss_nd", "nll_loss2d"])
def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str | int = "mean",
) -> Array:
    """Minus the log-probability in ``input`` of each class in ``target``.

    Shapes and options are those of ``cross_entropy`` with class indices.

    >>> F.nll_loss(jnp.array([[-1.0, -2.0], [-3.0, -4.0]]), jnp.array([1, 0]))
    Array(2.5, dtype=float32)
    """
    axis = _class_axis(input)
    targets = read_targets(target, input.shape, input.dtype, weight, ignore_index)
    # A label out of range must pick some class, for its weight of NaN to reach the gradient.
    labels = jnp.clip(targets.labels, 0, input.shape[axis] - 1)
    labels = jnp.where(targets.counted, labels, targets.labels)
    losses = targets.weigh(-widen(pick(input, labels, axis)))
    name = reduction_name(reduction, size_average, reduce)
    return reduced(losses, name, input.dtype, targets.weights)


def _smoothing(label_smoothing: Scalar, dtype: DType) -> Array:
    share = scalar_as("label_smoothing", label_smoothing, compute_dtype(dtype))
    return nan_unless((share >= 0) & (share <= 1), "must be in [0, 1]", label_smoothing=share)


def _soft_cross_entropy(logits: Array, shares: Array, weight: Array | None, axis: int) -> Array:
    """The cross-entropy with target probabilities ``shares``, which may be one scalar."""
    terms = log_softmax(logits, (axis,)) * shares
    if weight is not None:
        terms *= jnp.expand_dims(weight, range(1, logits.ndim - axis))
    return -jnp.sum(terms, axis)


def _label_losses(
    logits: Array, targets: Targets, weight: Array | None, smoothing: Array | None, axis: int
) -> Array:
    losses = targets.weigh(cross_entropy_at_labels(logits, targets.labels, axis))
    if smoothing is None:
        return losses
    # Without smoothing a logit may be -inf. The select also lets XLA drop the uniform part.
    others = jnp.where(smoothing == 0, 0, logits)
    uniform = _soft_cross_entropy(others, smoothing / logits.shape[axis], weight, axis)
    return jnp.where((smoothing != 0) & targets.counted, (1 - smoothing) * losses + uniform, losses)


@op(aten=["cross_entropy_loss"])
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str | int = "mean",
    label_smoothing: Scalar = 0.0,
) -> Array:
    """The cross-entropy between ``softmax(input)`` and ``target``.

    Args:
        input: Logits of shape ``[N, C, ...]`` or ``[C]``. The classes are in dimension 1.
        target: Class indices of shape ``[N, ...]``, or probabilities in the shape of ``input``.
        weight: A factor for each class. A mean over indices divides by the sum of their factors.
        size_average: With ``reduce``, PyTorch's older spelling of ``reduction``, which it replaces.
        ignore_index: An index that adds nothing to the loss, nor to the divisor of its mean.
        reduction: "none", "mean" or "sum", or ATen's 0, 1 or 2 for them.
        label_smoothing: The share of the uniform distribution that is mixed into the target.

    >>> F.cross_entropy(jnp.array([[0.0, -50.0], [1.0, 2.0]]), jnp.array([1, -100]))
    Array(50., dtype=float32)
    """
    axis, name = _class_axis(input), reduction_name(reduction, size_average, reduce)
    if target.shape != input.shape:
        targets = read_targets(target, input.shape, input.dtype, weight, ignore_index)
        weight = class_weights(weight, input.shape[axis], input.dtype)
        smoothing = _smoothing(label_smoothing, input.dtype)
        losses = _label_losses(widen(input), targets, weight, smoothing, axis)
        return reduced(losses, name, input.dtype, targets.weights)

    check_kind(Kind.FLOAT, target=target)
    if ignore_index >= 0:
        raise ValueError(f"ignore_index must be negative with probabilities, got {ignore_index}")
    dtype = result_type(input, target, input if weight is None else weight)
    count, smoothing = input.shape[axis], _smoothing(label_smoothing, dtype)
    logits, shares = (x.astype(smoothing.dtype) for x in (input, target))
    shares = shares * (1 - smoothing) + smoothing / count
    losses = _soft_cross_entropy(logits, shares, class_weights(weight, count, dtype), axis)
    return reduced(losses, name, dtype, jnp.zeros(()) if count == 0 else None)


@op(jit=False)
def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: Scalar = 0.0,
    options: Any = None,
    dtype: DTypeLike | None = None,
) -> Array:
    """``cross_entropy`` of the logits that a linear layer makes of ``input``.

    Args:
        input: Of shape ``[N, features]`` or ``[features]``.
        linear_weight: Of shape ``[C, ..., features]``, for logits of shape ``[N, C, ...]``.
        options: Saves memory for class indices: the logits are made a chunk of rows at a time. With
            ``reduction="none"`` or float16 they are made again for the gradient. Give the number
            of rows, or PyTorch's ``LinearCrossEntropyOptions``, of which only
            ``batch_chunk_size`` is read.
        dtype: That of the loss, such as float32 for a model in bfloat16. PyTorch lacks it.

    >>> head = jnp.array([[0.0], [-25.0]])
    >>> F.linear_cross_entropy(jnp.array([[2.0], [4.0]]), head, jnp.array([1, 1]), options=1)
    Array(75., dtype=float32)
    """
    rows = getattr(options, "batch_chunk_size", options)
    if rows is not None and (type(rows) is not int or rows < 1):
        raise ValueError(f"options must give a positive number of rows, got {options!r}")
    # Inside a loop over chunks, XLA would not see that the smoothing is 0, and would compute it.
    smoothing = (
        None if type(label_smoothing) in (int, float) and not label_smoothing else label_smoothing
    )
    layer, loss = (input, linear_weight, linear_bias), (weight, ignore_index, smoothing)
    return _linear_cross_entropy(*layer, target, *loss, reduction, options is not None, rows, dtype)


def _logits_shape(input: Array, linear_weight: Array, linear_bias: Array | None) -> tuple[int, ...]:
    check_kind(Kind.FLOAT, input=input)
    check_same_dtype(input=input, linear_weight=linear_weight)
    check_min_ndim(2, linear_weight, "linear_weight")
    *outputs, features = linear_weight.shape
    is_single = input.ndim == len(outputs) == 1
    check_shape((features,) if is_single else ("N", features), input=input)
    if linear_bias is not None:
        check_same_dtype(input=input, linear_bias=linear_bias)
        check_shape(outputs, linear_bias=linear_bias)
    return (*input.shape[:-1], *outputs)


@compiled(name="linear_cross_entropy")
def _linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    linear_bias: Tensor | None,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int | None,
    label_smoothing: Scalar | None,
    reduction: str,
    chunked: bool,
    rows: int | None,
    dtype: DTypeLike | None,
) -> Array:
    shape = _logits_shape(input, linear_weight, linear_bias)
    result = input.dtype if dtype is None else jnp.dtype(dtype)
    if not jnp.issubdtype(result, jnp.floating):
        raise TypeError(f"dtype must be a floating dtype, got {result}")

    def logits_of(x: Array, linear_weight: Array, linear_bias: Array | None) -> Array:
        logits = product_in(
            x.dtype, functools.partial(jnp.tensordot, axes=(-1, -1)), x, linear_weight
        )
        return logits if linear_bias is None else logits + linear_bias

    if target.shape == shape:
        if ignore_index is not None:
            raise ValueError(f"ignore_index must be None with probabilities, got {ignore_index}")
        share = 0.0 if label_smoothing is None else label_smoothing
        options: dict[str, Any] = {"reduction": reduction, "label_smoothing": share}
        logits = logits_of(input, linear_weight, linear_bias)
        if dtype is not None:
            return cross_entropy(logits.astype(result), target, weight, **options).astype(result)
        loss = cross_entropy(logits, target, weight, **options)
        return loss.astype(result_type(input, target, input if weight is None else weight))

    ignored = -100 if ignore_index is None else ignore_index
    targets = read_targets(target, shape, input.dtype, weight, ignored)
    by_class = class_weights(weight, linear_weight.shape[0], input.dtype)
    smoothing = None if label_smoothing is None else _smoothing(label_smoothing, input.dtype)

    def losses_of(layer: Any, operands: tuple[Array, Targets]) -> Array:
        x, targets = operands
        return _label_losses(logits_of(x, *layer), targets, by_class, smoothing, x.ndim - 1)

    if not (chunked and input.ndim == 2 and can_slice(input) and can_slice(linear_weight)):
        losses = losses_of((linear_weight, linear_bias), (input, targets))
        return reduced(losses, reduction, result, targets.weights)
    # By default a chunk's logits take as much memory as the input.
    rows = rows or max(input.size // max(math.prod(shape[1:]), 1), _SMALLEST_CHUNK)
    # In float16 a gradient must be scaled before it is rounded, so it must wait for its scale.
    if reduction_name(reduction) == "none" or input.dtype == jnp.float16 or 0 in shape:
        # A gradient that each chunk adds to must not be rounded each time.
        layer = jax.tree.map(widen, (linear_weight, linear_bias))
        again = jax.checkpoint(functools.partial(losses_of, layer))
        losses = lax.map(again, (input, targets), batch_size=rows)
    else:
        term, matrix = functools.partial(_chunk_loss, shape[1:]), lax.collapse(linear_weight, 0, -1)
        losses = total_loss(term, input, matrix, targets, (linear_bias, by_class, smoothing), rows)
    return reduced(losses, reduction, result, targets.weights)


def _chunk_loss(shape: tuple[int, ...], logits: Array, targets: Targets, shared: Any) -> Array:
    bias, by_class, smoothing = shared
    logits = logits.reshape(len(logits), *shape)
    logits = logits if bias is None else logits + bias
    return jnp.sum(_label_losses(logits, targets, by_class, smoothing, 1))
