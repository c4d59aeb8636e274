"""Norms over the last dimensions."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.dims import check_shape, int_list
from jaxnative._core.dtypes import Kind, check_kind, check_same_dtype, compute_dtype, widen
from jaxnative._core.op import op
from jaxnative._core.promotion import scalar_as
from jaxnative._core.reduction import Axes, float_count
from jaxnative._core.types import Dims, Scalar, Tensor
from jaxnative._kernels.nn.normalization import (
    affine,
    average,
    input_gradient,
    scaled_elementwise,
    standardize,
)
from jaxnative.ops._nn.layer_checks import check_norm, given, wanted


def _last_axes(input: Array, normalized_shape: Dims) -> tuple[tuple[int, ...], Axes]:
    shape = int_list(normalized_shape, "normalized_shape")
    if not shape or input.shape[-len(shape) :] != shape:
        raise ValueError(
            f"normalized_shape must be one or more of the last sizes of input {input.shape}, "
            f"got {shape}"
        )
    return shape, tuple(range(input.ndim - len(shape), input.ndim))


@op
def layer_norm(
    input: Tensor,
    normalized_shape: Dims,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: Scalar = 1e-5,
    cudnn_enable: bool = True,
) -> Array:
    """``(input - mean) / sqrt(var + eps) * weight + bias``, with the biased variance.

    Args:
        normalized_shape: The last sizes of ``input``, over which the statistics are taken. It is
            the shape of ``weight`` and ``bias``, which may be float32 for a half-precision input.
        cudnn_enable: Has no effect.

    >>> F.layer_norm(jnp.array([[1.0, 3.0], [8.0, 0.0]]), (2,), eps=0.0)
    Array([[-1.,  1.],
           [ 1., -1.]], dtype=float32)
    """
    return native_layer_norm(input, normalized_shape, weight, bias, eps)[0]


@op
def native_layer_norm(
    input: Tensor, normalized_shape: Dims, weight: Tensor | None, bias: Tensor | None, eps: Scalar
) -> tuple[Array, Array, Array]:
    """``layer_norm``, the mean and ``1 / sqrt(var + eps)``. Only the first has a gradient.

    >>> ops.native_layer_norm(jnp.array([0.0, 4.0]), (2,), None, None, 0.0)[1:]
    (Array([2.], dtype=float32), Array([0.5], dtype=float32))
    """
    shape, axes = _last_axes(input, normalized_shape)
    saved = check_norm(input, shape, weight=weight, bias=bias)
    result = standardize(input, scalar_as("eps", eps, compute_dtype(input.dtype)), axes)
    mean, rstd = (lax.stop_gradient(x).astype(saved) for x in (result.mean, result.rstd))
    return scaled_elementwise(result, weight, bias).astype(input.dtype), mean, rstd


@op
def native_layer_norm_backward(
    grad_out: Tensor,
    input: Tensor,
    normalized_shape: Dims,
    mean: Tensor,
    rstd: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    output_mask: tuple[bool, ...] | list[bool],
) -> tuple[Array | None, ...]:
    """The gradients of the input, weight and bias of ``native_layer_norm``.

    Args:
        mean: With ``rstd``, the statistics that it returned.
        output_mask: Three bools. A gradient that is not asked for is None.

    >>> x, mean, rstd, w = jnp.array([0.0, 4.0]), jnp.array([2.0]), jnp.array([0.5]), jnp.ones(2)
    >>> ops.native_layer_norm_backward(w, x, (2,), mean, rstd, w, w, (False, True, False))
    (None, Array([-1.,  1.], dtype=float32), None)
    """
    shape, axes = _last_axes(input, normalized_shape)
    saved = check_norm(input, shape, weight=weight, bias=bias)
    check_norm(input, input.shape[: axes[0]] + (1,) * len(axes), mean=mean, rstd=rstd)
    check_same_dtype(input=input, grad_out=grad_out)
    check_shape(input.shape, grad_out=grad_out)
    grad, rstd, rows = widen(grad_out), widen(rstd), tuple(range(axes[0]))
    centred, factors = widen(input) - widen(mean), affine(jnp.ones(shape, grad.dtype), weight, None)
    products = grad * centred

    # On CPU, XLA takes a weighted sum much faster as a matrix product.
    def weighted_average(x: Array) -> Array:
        total = jnp.tensordot(x, factors, len(axes), precision="highest")
        return jnp.expand_dims(total, axes) / float_count(x, axes)

    shift, along = weighted_average(grad), weighted_average(products) * rstd
    grad_weight = jnp.tensordot(rstd.squeeze(axes), products, len(rows), precision="highest")
    return wanted(
        output_mask,
        input_gradient(grad * factors, centred, rstd, shift, along).astype(input.dtype),
        grad_weight.astype(saved),
        jnp.sum(grad, rows).astype(saved),
    )


@op
def rms_norm(
    input: Tensor, normalized_shape: Dims, weight: Tensor | None = None, eps: Scalar | None = None
) -> Array:
    """``input / sqrt(mean(input**2) + eps) * weight``.

    Args:
        normalized_shape: The last sizes of ``input``, over which the mean is taken, and the shape
            of ``weight``.
        eps: By default the machine epsilon of float32, or of float64 for a 64-bit input.

    >>> F.rms_norm(jnp.array([2.0, -2.0]), (2,), jnp.array([1.0, 3.0]), eps=0.0)
    Array([ 1., -3.], dtype=float32)
    """
    check_kind(Kind.INEXACT, input=input)
    shape, axes = _last_axes(input, normalized_shape)
    check_shape(shape, **given(weight=weight))
    check_kind(Kind.ANY if jnp.iscomplexobj(input) else Kind.ORDERED, **given(weight=weight))
    x = widen(input)
    eps = scalar_as("eps", jnp.finfo(x.dtype).eps if eps is None else eps, x.dtype)
    if jnp.iscomplexobj(x):
        values = x / jnp.sqrt(average(x * x, axes) + eps)
    else:
        values = standardize(x, eps, axes, centre=False).values
    return affine(values, weight, None).astype(input.dtype)
