"""Norms with running statistics, of an input of shape ``[N, C, ...]``.

Where PyTorch would update the statistics, their new values follow the other results.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.dims import check_min_ndim, check_shape
from jaxnative._core.dtypes import check_same_dtype, compute_dtype, widen
from jaxnative._core.op import op
from jaxnative._core.promotion import scalar_as
from jaxnative._core.reduction import Axes, count, float_count
from jaxnative._core.types import Scalar, Tensor
from jaxnative._kernels.nn.normalization import affine, input_gradient, standardize
from jaxnative._xla.arithmetic import reciprocal_root
from jaxnative.ops._nn.layer_checks import check_norm, given, wanted


class _Normalized(NamedTuple):
    output: Array
    saved: tuple[Array, ...]
    """The mean and ``1 / sqrt(var + eps)`` of the input, or empty arrays if they were not used."""
    updated: tuple[Array, ...]
    """The new running statistics, if there are any."""

    def public(self) -> Any:
        return (self.output, *self.updated) if self.updated else self.output


def _along_channels(input: Array, *vectors: Array | None) -> list[Any]:
    """Widens each vector, and lines it up with the channels of ``input``."""
    positions = range(1, input.ndim - 1)
    return [None if x is None else jnp.expand_dims(widen(x), positions) for x in vectors]


def _all_but_channels(input: Array) -> Axes:
    return (0, *range(2, input.ndim))


def _normalize(
    input: Array,
    weight: Array | None,
    bias: Array | None,
    running_mean: Array | None,
    running_var: Array | None,
    training: bool,
    momentum: Scalar,
    eps: Scalar,
    axes: Axes,
) -> _Normalized:
    check_min_ndim(2, input)
    running = given(running_mean=running_mean, running_var=running_var)
    dtype = check_norm(input, input.shape[1:2], weight=weight, bias=bias, **running)
    if len(running) == 1 or not (running or training):
        raise ValueError(
            "running_mean and running_var must both be arrays, or if the input's statistics are "
            f"used both None; got {' '.join(running) or 'neither'}"
        )
    eps = scalar_as("eps", eps, compute_dtype(input.dtype))
    weight, bias = _along_channels(input, weight, bias)
    if not training:
        mean, variance = _along_channels(input, *lax.stop_gradient(list(running.values())))
        factor = affine(reciprocal_root(variance + eps), weight, None)
        output = affine(widen(input) - mean, factor, bias)
        return _Normalized(output.astype(input.dtype), (jnp.zeros(0, dtype),) * 2, ())

    result = standardize(input, eps, axes, scale=weight, shift=bias)
    mean, variance, rstd = (lax.stop_gradient(x).squeeze(axes) for x in result[1:4])
    momentum = scalar_as("momentum", momentum, eps.dtype)

    def update(old: Array, new: Array) -> Array:
        if input.size == 0:
            return old
        new = jnp.mean(new, range(new.ndim - 1))  # An instance norm has a row for each sample.
        return lax.stop_gradient(momentum * new + (1 - momentum) * widen(old)).astype(old.dtype)

    unbiased = variance * (float_count(input, axes) / jnp.asarray(count(input, axes) - 1.0))
    return _Normalized(
        result.values.astype(input.dtype),
        (mean.astype(dtype), rstd.astype(dtype)),
        tuple(map(update, running.values(), (mean, unbiased))),
    )


@op
def batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: Scalar,
    eps: Scalar,
    cudnn_enabled: bool = True,
) -> Any:
    """``nn.functional.batch_norm`` with ATen's order of arguments. It also takes a batch of one.

    >>> x, mean, var = jnp.array([[0.0], [4.0]]), jnp.zeros(1), jnp.ones(1)
    >>> _, mean, var = ops.batch_norm(x, None, None, mean, var, True, 0.5, 1e-5)
    >>> mean, var
    (Array([1.], dtype=float32), Array([4.5], dtype=float32))
    """
    statistics = (running_mean, running_var)
    if input.shape == (0,):  # PyTorch does not look for the channels of an empty input.
        return (input, *statistics) if training and running_mean is not None else input
    axes = _all_but_channels(input)
    return _normalize(input, weight, bias, *statistics, training, momentum, eps, axes).public()


@op
def instance_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    use_input_stats: bool,
    momentum: Scalar,
    eps: Scalar,
    cudnn_enabled: bool = True,
) -> Any:
    """``nn.functional.instance_norm`` with ATen's order of arguments.

    >>> ops.instance_norm(jnp.array([[[0.0, 4.0]]]), None, None, None, None, True, 0.1, 0.0)
    Array([[[-1.,  1.]]], dtype=float32)
    """
    parameters, axes = (weight, bias, running_mean, running_var), tuple(range(2, input.ndim))
    return _normalize(input, *parameters, use_input_stats, momentum, eps, axes).public()


@op
def native_batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: Scalar,
    eps: Scalar,
) -> tuple[Array, ...]:
    """``batch_norm``, the batch's mean and ``1 / sqrt(var + eps)``, and any new running statistics.

    Out of training the second and third results are empty, as on PyTorch's CPU.

    >>> ops.native_batch_norm(jnp.array([[0.0], [4.0]]), None, None, None, None, True, 0.1, 0.0)[1:]
    (Array([2.], dtype=float32), Array([0.5], dtype=float32))
    """
    if training and input.size == 0:
        raise ValueError(f"input must not be empty in training, got shape {input.shape}")
    parameters, axes = (weight, bias, running_mean, running_var), _all_but_channels(input)
    output, saved, updated = _normalize(input, *parameters, training, momentum, eps, axes)
    return (output, *saved, *updated)


@op(jit=False)
def native_batch_norm_legit(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, *args: Any, **kwargs: Any
) -> tuple[Array, ...]:
    """``native_batch_norm``, from whose arguments both running statistics may be left out.

    >>> ops.native_batch_norm_legit(jnp.array([[0.0], [4.0]]), None, None, True, 0.1, 0.0)[1]
    Array([2.], dtype=float32)
    """
    absent = (None, None) if len(args) + len(kwargs) == 3 else ()
    return native_batch_norm(input, weight, bias, *absent, *args, **kwargs)


@op
def native_batch_norm_legit_no_training(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor,
    running_var: Tensor,
    momentum: Scalar,
    eps: Scalar,
) -> tuple[Array, ...]:
    """``native_batch_norm`` out of training, where ``momentum`` has no effect.

    >>> x, mean, var = jnp.array([[7.0]]), jnp.array([1.0]), jnp.array([4.0])
    >>> ops.native_batch_norm_legit_no_training(x, None, None, mean, var, 0.1, 0.0)[0]
    Array([[3.]], dtype=float32)
    """
    return native_batch_norm(input, weight, bias, running_mean, running_var, False, momentum, eps)


@op
def batch_norm_with_update(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor,
    running_var: Tensor,
    momentum: Scalar,
    eps: Scalar,
) -> tuple[Array, ...]:
    """``native_batch_norm`` in training, with an empty fourth result in place of cuDNN's scratch.

    >>> x, mean, var = jnp.array([[0.0], [4.0]]), jnp.zeros(1), jnp.ones(1)
    >>> ops.batch_norm_with_update(x, None, None, mean, var, 0.5, 1e-5)[4:]
    (Array([1.], dtype=float32), Array([4.5], dtype=float32))
    """
    results = native_batch_norm(input, weight, bias, running_mean, running_var, True, momentum, eps)
    return (*results[:3], jnp.zeros(0, jnp.uint8), *results[3:])


@op
def native_batch_norm_backward(
    grad_out: Tensor,
    input: Tensor,
    weight: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    save_mean: Tensor | None,
    save_invstd: Tensor | None,
    train: bool,
    eps: Scalar,
    output_mask: tuple[bool, ...] | list[bool],
) -> tuple[Array | None, ...]:
    """The gradients of the input, weight and bias of ``native_batch_norm``.

    Args:
        train: Whether to read the statistics that it returned, or the running ones.
        output_mask: Three bools. A gradient that is not asked for is None.

    >>> x, var, mask = jnp.array([[6.0]]), jnp.array([4.0]), (True, False, False)
    >>> ops.native_batch_norm_backward(x, x, None, var, var, None, None, False, 0.0, mask)
    (Array([[3.]], dtype=float32), None, None)
    """
    check_min_ndim(2, input)
    check_same_dtype(input=input, grad_out=grad_out)
    check_shape(input.shape, grad_out=grad_out)
    running = {"running_mean": running_mean, "running_var": running_var}
    read = {"save_mean": save_mean, "save_invstd": save_invstd} if train else running
    if len(given(**read)) < 2:
        raise ValueError(f"{' and '.join(read)} must be arrays if train is {train}, got None")
    dtype = check_norm(input, input.shape[1:2], weight=weight, **read)
    weight, mean, spread = _along_channels(input, weight, *read.values())
    rstd = spread if train else reciprocal_root(spread + scalar_as("eps", eps, spread.dtype))
    grad, centred, axes = widen(grad_out), widen(input) - mean, _all_but_channels(input)
    sums = jnp.sum(grad, axes, keepdims=True), jnp.sum(grad * centred, axes, keepdims=True) * rstd
    shift, along = (each / float_count(input, axes) for each in sums)
    grad_input = input_gradient(grad, centred, rstd, shift, along) if train else grad * rstd
    grad_bias, grad_weight = (each.squeeze(axes).astype(dtype) for each in sums)
    return wanted(
        output_mask, affine(grad_input, weight, None).astype(input.dtype), grad_weight, grad_bias
    )
