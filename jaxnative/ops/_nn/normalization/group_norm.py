"""Norms over groups of channels, of an input of shape ``[N, C, ...]``."""

from __future__ import annotations

import math

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.dims import check_min_ndim, check_shape
from jaxnative._core.dtypes import (
    DEFAULT_FLOAT,
    Kind,
    check_kind,
    check_same_dtype,
    compute_dtype,
    kind_of,
    widen,
)
from jaxnative._core.op import op
from jaxnative._core.promotion import scalar_as
from jaxnative._core.types import Scalar, Tensor
from jaxnative._kernels.math.power import power
from jaxnative._kernels.nn.normalization import affine, average, input_gradient, standardize
from jaxnative.ops._nn.layer_checks import check_divides, check_norm, wanted

# A grouped array has the shape [N, groups, channels in a group, positions].
_WITHIN_GROUP = (2, 3)


def _grouped(x: Array, batch: int, channels: int, positions: int, groups: int) -> Array:
    check_divides("the number of groups", groups, "the number of channels", channels)
    if x.size != batch * channels * positions:
        raise ValueError(
            f"N * C * HxW must be the size of input {x.shape}, "
            f"got {batch} * {channels} * {positions}"
        )
    return x.reshape(batch, groups, channels // groups, positions)


def _like_groups(parameter: Array | None, grouped: Array) -> Array | None:
    return None if parameter is None else parameter.reshape(*grouped.shape[1:3], 1)


@op
def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: Scalar = 1e-5,
    cudnn_enabled: bool = True,
) -> Array:
    """Standardises each sample's groups of adjacent channels, then scales and shifts each channel.

    Args:
        input: ``[N, C, ...]``, where ``num_groups`` divides C.
        weight: ``[C]``, like ``bias``. Both may be float32 for a half-precision input.
        cudnn_enabled: Has no effect.

    >>> F.group_norm(jnp.array([[1.0, 3.0, 8.0, 0.0]]), 2, eps=0.0)
    Array([[-1.,  1.,  1., -1.]], dtype=float32)
    """
    check_min_ndim(2, input)
    if input.size == num_groups:
        raise ValueError(f"input must have more than 1 value in a group, got shape {input.shape}")
    batch, channels, *sizes = input.shape
    positions = math.prod(sizes)
    return native_group_norm(input, weight, bias, batch, channels, positions, num_groups, eps)[0]


@op
def native_group_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    N: int,
    C: int,
    HxW: int,
    group: int,
    eps: Scalar,
) -> tuple[Array, Array, Array]:
    """``group_norm``, and the mean and ``1 / sqrt(var + eps)``, each ``[N, group]``.

    Args:
        HxW: The number of positions: ``input`` is read as ``[N, C, HxW]``.

    >>> ops.native_group_norm(jnp.array([[0.0, 4.0]]), None, None, 1, 2, 1, 1, 0.0)[1:]
    (Array([[2.]], dtype=float32), Array([[0.5]], dtype=float32))
    """
    saved = check_norm(input, (C,), weight=weight, bias=bias)
    x = _grouped(input, N, C, HxW, group)
    eps, scale = scalar_as("eps", eps, compute_dtype(x.dtype)), _like_groups(weight, x)
    result = standardize(x, eps, _WITHIN_GROUP, scale=scale, shift=_like_groups(bias, x))
    mean, rstd = (each.squeeze(_WITHIN_GROUP).astype(saved) for each in (result.mean, result.rstd))
    return result.values.reshape(input.shape).astype(input.dtype), mean, rstd


@op
def native_group_norm_backward(
    grad_out: Tensor,
    input: Tensor,
    mean: Tensor,
    rstd: Tensor,
    weight: Tensor | None,
    N: int,
    C: int,
    HxW: int,
    group: int,
    output_mask: tuple[bool, ...] | list[bool],
) -> tuple[Array | None, ...]:
    """The gradients of the input, weight and bias of ``native_group_norm``.

    Args:
        mean: With ``rstd``, the statistics that it returned.
        output_mask: Three bools. A gradient that is not asked for is None.

    >>> x, mean, rstd = jnp.array([[0.0, 4.0]]), jnp.array([[2.0]]), jnp.array([[0.5]])
    >>> ops.native_group_norm_backward(x, x, mean, rstd, x[0], 1, 2, 1, 1, (False, False, True))
    (None, None, Array([0., 4.], dtype=float32))
    """
    saved = check_norm(input, (C,), weight=weight)
    check_norm(input, (N, group), mean=mean, rstd=rstd)
    check_same_dtype(input=input, grad_out=grad_out)
    check_shape(input.shape, grad_out=grad_out)
    x, grad = (_grouped(widen(each), N, C, HxW, group) for each in (input, grad_out))
    mean, rstd = (jnp.expand_dims(widen(each), _WITHIN_GROUP) for each in (mean, rstd))
    weight = _like_groups(weight, x)
    # Every other sum follows from those of each sample's channels.
    sums = jnp.sum(grad, -1, keepdims=True), jnp.sum(grad * (x - mean), -1, keepdims=True) * rstd
    shift, along = (average(affine(each, weight, None), _WITHIN_GROUP) / HxW for each in sums)
    grad_input = input_gradient(affine(grad, weight, None), x - mean, rstd, shift, along)
    grad_bias, grad_weight = (jnp.sum(each, 0).ravel().astype(saved) for each in sums)
    return wanted(
        output_mask, grad_input.reshape(input.shape).astype(input.dtype), grad_weight, grad_bias
    )


@op
def local_response_norm(
    input: Tensor, size: int, alpha: Scalar = 1e-4, beta: Scalar = 0.75, k: Scalar = 1.0
) -> Array:
    """``input / (k + alpha * mean)**beta``, of the mean square of ``size`` channels around each.

    Args:
        input: ``[N, C, L, ...]``. Channels beyond its ends count as zeros.

    >>> F.local_response_norm(jnp.array([[[2.0], [2.0]]]), 2, alpha=1.0, beta=1.0, k=0.0).ravel()
    Array([1. , 0.5], dtype=float32)
    """
    check_min_ndim(3, input)
    if input.size == 0:
        return input
    check_kind(Kind.REAL, input=input)
    if size < 1:
        raise ValueError(f"size must be positive, got {size}")
    x = widen(input)
    margins = [(0, 0), (size // 2, (size - 1) // 2), *[(0, 0)] * (x.ndim - 2)]
    window = (1, size, *[1] * (x.ndim - 2))
    total = lax.reduce_window(x * x, x.dtype.type(0), lax.add, window, padding=margins)
    is_float = kind_of(x.dtype) == Kind.FLOAT
    # As in PyTorch, the mean of integers is an integer.
    mean = total / size if is_float else (total // size).astype(DEFAULT_FLOAT)
    scalars = {"alpha": alpha, "beta": beta, "k": k}
    alpha, beta, k = (scalar_as(name, value, mean.dtype) for name, value in scalars.items())
    result = x.astype(mean.dtype) / power(k + alpha * mean, beta)
    return result.astype(input.dtype) if is_float else result
