"""Softmax, its logarithm, and ``logsumexp``."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxnative._core.compilation import compiled
from jaxnative._core.dims import check_shape, reduction_axes
from jaxnative._core.dtypes import DEFAULT_FLOAT, Kind, check_kind, check_same_dtype, widen
from jaxnative._core.op import op
from jaxnative._core.options import dtype_or
from jaxnative._core.reduction import Axes, float_dtype, reduce
from jaxnative._core.types import Dims, Tensor
from jaxnative._kernels.reduce import softmax as kernels


def _along(
    kernel: Callable[[Array, Axes], Array], input: Array, dim: int, dtype: DTypeLike | None
) -> Array:
    target = dtype_or(input.dtype, dtype)
    check_kind(Kind.FLOAT, **{"input" if dtype is None else "dtype": target})
    x = widen(input.real.astype(target))
    return kernel(x, reduction_axes(dim, x.ndim)).astype(target)


@op
def softmax(input: Tensor, dim: int, dtype: DTypeLike | None = None) -> Array:
    """``exp(input)``, scaled to sum to 1 along ``dim``, after a cast to ``dtype``.

    A slice that holds NaN or ``inf``, or only ``-inf``, is all NaN.

    >>> ops.softmax(jnp.array([1000.0, 1000.0, -jnp.inf]), 0)
    Array([0.5, 0.5, 0. ], dtype=float32)
    """
    return _along(kernels.softmax, input, dim, dtype)


@op
def log_softmax(input: Tensor, dim: int, dtype: DTypeLike | None = None) -> Array:
    """The logarithm of ``softmax``, even where that underflows.

    >>> ops.log_softmax(jnp.array([0.0, 200.0]), 0)
    Array([-200.,    0.], dtype=float32)
    """
    return _along(kernels.log_softmax, input, dim, dtype)


@op
def safe_softmax(input: Tensor, dim: int, dtype: DTypeLike | None = None) -> Array:
    """Like ``softmax``, but a slice that is all ``-inf`` gives zeros, and has no gradient.

    >>> ops.safe_softmax(jnp.full(2, -jnp.inf), 0)
    Array([0., 0.], dtype=float32)
    """
    return _along(functools.partial(kernels.softmax, safe=True), input, dim, dtype)


def implicit_dim(name: str, input: Tensor, dim: int | None, stacklevel: int) -> int:
    """``dim``, or with a warning the one that ``torch.nn.functional`` guesses."""
    if dim is not None:
        return dim
    guess = 0 if jnp.ndim(input) in (0, 1, 3) else 1
    message = f"{name} without a dim is deprecated; pass dim={guess} for the same result"
    warnings.warn(message, stacklevel=stacklevel + 1)  # An op adds a frame.
    return guess


@op(jit=False)
def softmin(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: DTypeLike | None = None
) -> Array:
    """``softmax`` of ``-input``. Without a ``dim``, it warns and guesses as ``F.softmax`` does.

    >>> F.softmin(jnp.array([1.0, 1.0, jnp.inf]), 0)
    Array([0.5, 0.5, 0. ], dtype=float32)
    """
    return _softmin(input, implicit_dim("softmin", input, dim, _stacklevel), dtype)


@compiled(name="softmin")
def _softmin(input: Tensor, dim: int, dtype: DTypeLike | None) -> Array:
    check_kind(Kind.NUMERIC, input=input)
    return softmax(-input, dim, dtype)


def _result_dtype(input: Array, half_to_float: bool) -> DTypeLike | None:
    if half_to_float and input.dtype not in (jnp.float16, jnp.bfloat16):
        raise TypeError(f"input must have half precision for half_to_float, got {input.dtype}")
    return DEFAULT_FLOAT if half_to_float else None


@op
def _softmax(input: Tensor, dim: int, half_to_float: bool) -> Array:
    """``softmax`` as ATen has it. With ``half_to_float``, half precision gives float32.

    >>> ops._softmax(jnp.zeros(2, jnp.float16), 0, True)
    Array([0.5, 0.5], dtype=float32)
    """
    return softmax(input, dim, _result_dtype(input, half_to_float))


@op
def _log_softmax(input: Tensor, dim: int, half_to_float: bool) -> Array:
    """``log_softmax`` as ATen has it. With ``half_to_float``, half precision gives float32.

    >>> ops._log_softmax(jnp.array([0.0, 200.0], jnp.float16), 0, True)
    Array([-200.,    0.], dtype=float32)
    """
    return log_softmax(input, dim, _result_dtype(input, half_to_float))


def _backward(
    rule: Callable[[Array, Array, Axes], Array],
    grad: Array,
    output: Array,
    dim: int,
    input_dtype: DTypeLike,
) -> Array:
    check_kind(Kind.FLOAT, grad_output=grad)
    check_same_dtype(grad_output=grad, output=output)
    check_shape(grad.shape, output=output)
    undoes_widening = (grad.dtype, dtype_or(grad.dtype, input_dtype)) == (jnp.float32, jnp.float16)
    result = rule(widen(grad), widen(output), reduction_axes(dim, grad.ndim))
    return result.astype(jnp.float16 if undoes_widening else grad.dtype)


@op
def softmax_backward_data(
    grad_output: Tensor, output: Tensor, dim: int, input_dtype: DTypeLike
) -> Array:
    """The gradient of ``softmax`` by its input, given its ``output`` and that one's gradient.

    It has their dtype, unless that is float32 and ``input_dtype`` is float16.

    >>> ops.softmax_backward_data(jnp.array([1.0, 0.0]), jnp.full(2, 0.5), 0, jnp.float32)
    Array([ 0.25, -0.25], dtype=float32)
    """
    return _backward(kernels.softmax_change, grad_output, output, dim, input_dtype)


@op
def log_softmax_backward_data(
    grad_output: Tensor, output: Tensor, dim: int, input_dtype: DTypeLike
) -> Array:
    """Like ``softmax_backward_data``, for ``log_softmax``.

    >>> ops.log_softmax_backward_data(jnp.ones(2), jnp.array([0.0, -jnp.inf]), 0, jnp.float32)
    Array([-1.,  1.], dtype=float32)
    """

    def rule(grad: Array, output: Array, axes: Axes) -> Array:
        return grad - jnp.exp(output) * jnp.sum(grad, axes, keepdims=True)

    return _backward(rule, grad_output, output, dim, input_dtype)


@op
def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Array:
    """``log(sum(exp(input)))`` over ``dim``, without overflow. It is ``-inf`` over no elements.

    >>> ops.logsumexp(jnp.array([1000.0, 0.0]), 0)
    Array(1000., dtype=float32)
    """
    return reduce(kernels.logsumexp, input, dim, keepdim, dtype=float_dtype(input.dtype))
