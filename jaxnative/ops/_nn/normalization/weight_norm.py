"""Weight normalisation: a weight as a direction ``v`` and a length ``g``."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.dims import check_shape
from jaxnative._core.dtypes import Kind, check_kind, check_same_dtype, compute_dtype, widen
from jaxnative._core.op import alias, op
from jaxnative._core.promotion import promote
from jaxnative._core.types import Tensor
from jaxnative._kernels.math.division import divide
from jaxnative.ops._reductions.norms import rescaled, slice_norms


@op
def weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> Array:
    """Scales each slice of ``v`` along ``dim`` to the 2-norm ``g``. -1 means the whole array.

    There is no epsilon: a slice of zeros gives NaN.

    >>> ops.weight_norm(jnp.array([[3.0, 4.0]]), jnp.array([[10.0]]))
    Array([[6., 8.]], dtype=float32)
    """
    if v.ndim and dim in (0, v.ndim - 1):
        return weight_norm_interface(v, g, dim)[0]
    check_kind(Kind.INEXACT, v=v)
    (direction, length), dtype = promote(v=v, g=g)
    return rescaled(direction, slice_norms(direction, 2, None, dim), length).astype(dtype)


@op
def weight_norm_interface(v: Tensor, g: Tensor, dim: int = 0) -> tuple[Array, Array]:
    """``weight_norm`` for the first or last ``dim``, and the norms for the backward ops.

    The norms have the shape of ``g``, at least 32 bits, and no gradient.

    >>> print(*ops.weight_norm_interface(jnp.array([[3.0, 4.0]]), jnp.array([10.0])))
    [[6. 8.]] [5.]
    """
    check_kind(Kind.FLOAT, v=v)
    check_same_dtype(v=v, g=g)
    direction, length = widen(v), _per_slice("g", g, v, dim)
    norms = slice_norms(direction, 2, None, dim)
    return rescaled(direction, norms, length).astype(v.dtype), lax.stop_gradient(norms).reshape(
        g.shape
    )


@op
def weight_norm_interface_backward(
    grad_w: Tensor, saved_v: Tensor, saved_g: Tensor, saved_norms: Tensor, dim: int
) -> tuple[Array, Array]:
    """The gradients of ``weight_norm_interface`` by ``v`` and by ``g``.

    Args:
        grad_w: The gradient by the weight that it returned.
        saved_norms: The norms that it returned.

    >>> v, g, norms = jnp.array([[0.0, 4.0]]), jnp.array([2.0]), jnp.array([4.0])
    >>> print(*ops.weight_norm_interface_backward(jnp.ones((1, 2)), v, g, norms, 0))
    [[0.5 0. ]] [1.]
    """
    check_kind(Kind.FLOAT, saved_v=saved_v, saved_norms=saved_norms)
    check_same_dtype(grad_w=grad_w, saved_v=saved_v, saved_g=saved_g)
    check_shape(saved_v.shape, grad_w=grad_w)
    length = _per_slice("saved_g", saved_g, saved_v, dim)
    norms = _per_slice("saved_norms", saved_norms, saved_v, dim)
    grad, direction = widen(grad_w), divide(widen(saved_v), norms)
    axes = [axis for axis in range(saved_v.ndim) if axis != dim]
    along = jnp.sum(grad * direction, axes, keepdims=True)
    across = rescaled(grad - direction * along, norms, length)
    return across.astype(saved_v.dtype), along.reshape(saved_g.shape).astype(saved_g.dtype)


def _per_slice(name: str, values: Array, v: Array, dim: int) -> Array:
    """``values``, which has one element for each slice of ``v``, shaped to broadcast."""
    if v.ndim == 0 or dim not in (0, v.ndim - 1):
        raise ValueError(f"dim must be the first or the last of shape {v.shape}, got {dim}")
    if values.size != v.shape[dim]:
        raise ValueError(f"{name} must have {v.shape[dim]} elements, got shape {values.shape}")
    shape = [size if axis == dim else 1 for axis, size in enumerate(v.shape)]
    return values.reshape(shape).astype(compute_dtype(v.dtype))


weight_norm_differentiable_backward = alias(
    weight_norm_interface_backward, "weight_norm_differentiable_backward"
)
