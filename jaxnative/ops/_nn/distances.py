"""Distances and similarities between vectors."""

from __future__ import annotations

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.compilation import compiled
from jaxnative._core.derivatives import with_derivatives
from jaxnative._core.dims import broadcast_shape, check_min_ndim, check_shape, wrap_dim
from jaxnative._core.dtypes import Kind, check_kind, check_same_dtype, real_dtype, widen
from jaxnative._core.op import op
from jaxnative._core.promotion import Promotion, promote, scalar_as
from jaxnative._core.types import Scalar, Static, Tensor
from jaxnative._kernels.linalg.products import matrix_product
from jaxnative._kernels.math.division import divide
from jaxnative._kernels.math.elementary import safe_sqrt, sign
from jaxnative._kernels.reduce.norms import contract, euclidean_norm, sum_of_squares
from jaxnative._xla.cutting import can_slice, known_at_least
from jaxnative._xla.storage import materialize
from jaxnative.ops._linalg.products import batch_shape
from jaxnative.ops._nn.losses.rules import nan_unless
from jaxnative.ops._reductions.norms import norm_of, split_order

# In the order of ATen's codes.
_COMPUTE_MODES = (
    "use_mm_for_euclid_dist_if_necessary",
    "use_mm_for_euclid_dist",
    "donot_use_mm_for_euclid_dist",
)
_FEWEST_ROWS_MULTIPLIED = 26
_MOST_DIFFERENCES_AT_ONCE = 1 << 20
_FEW_FEATURES = 4

raised_to = with_derivatives(lambda x, least: jnp.maximum(x, least), lambda t, *_: t, None)
"""``maximum(x, least)``, with the gradient of ``x`` as if nothing had been raised."""


@op
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: Scalar = 1e-8) -> Array:
    """The cosine of the angle between the vectors along ``dim``. Each norm is at least ``eps``.

    >>> ops.cosine_similarity(jnp.array([[2.0, 0.0], [0.0, 0.0]]), jnp.array([-4.0, 0.0]))
    Array([-1.,  0.], dtype=float32)
    """
    operands, dtype = promote(x1=x1, x2=x2)
    check_kind(Kind.FLOAT, x1=dtype)
    shape = broadcast_shape(x1=x1, x2=x2) or (1,)
    axis = wrap_dim(dim, len(shape))
    eps = scalar_as("eps", eps, operands[0].dtype)
    eps = nan_unless(eps >= 0, "must not be negative", eps=eps)

    def direction(x: Array) -> Array:
        x = lax.broadcast_to_rank(x, len(shape))
        if x.shape[axis] != shape[axis]:
            x = jnp.broadcast_to(x, (*x.shape[:axis], shape[axis], *x.shape[axis + 1 :]))
        return divide(x, jnp.expand_dims(raised_to(euclidean_norm(lambda: x, (axis,)), eps), axis))

    return jnp.sum(jnp.multiply(*map(direction, operands)), axis).astype(dtype)


@op(jit=False)
def pairwise_distance(
    x1: Tensor, x2: Tensor, p: Scalar = 2.0, eps: Scalar = 1e-6, keepdim: bool = False
) -> Array:
    """The ``p``-norm of ``x1 - x2 + eps`` along the last dimension.

    >>> ops.pairwise_distance(jnp.array([[3.0, 4.0], [0.0, 1.0]]), jnp.zeros(2), eps=0)
    Array([5., 1.], dtype=float32)
    """
    return paired_distances(x1, x2, *split_order("p", p), eps, keepdim)


@compiled(name="pairwise_distance")
def paired_distances(
    x1: Tensor,
    x2: Tensor,
    special: Static[float | None],
    order: Scalar | None,
    eps: Scalar,
    keepdim: bool,
) -> Array:
    """``pairwise_distance`` for an order as ``split_order`` gives it."""
    check_kind(Kind.NUMERIC, x1=x1, x2=x2)
    (a, b), dtype = promote(Promotion.TO_FLOAT, x1=x1, x2=x2)
    eps = scalar_as("eps", eps, a.dtype)
    return norm_of(lambda: a - b + eps, special, order, -1, keepdim).astype(real_dtype(dtype))


@op(jit=False, aten=["_cdist_forward"])
def cdist(
    x1: Tensor,
    x2: Tensor,
    p: Scalar = 2.0,
    compute_mode: str | int | None = "use_mm_for_euclid_dist_if_necessary",
) -> Array:
    """The ``p``-norm distance from each row of ``x1`` to each row of ``x2``. Batches broadcast.

    With ``p=2`` and more than 25 rows a matrix product is used, which is fast but loses the digits
    of a distance that is small beside its vectors. ``compute_mode`` may ask for that always, with
    "use_mm_for_euclid_dist", or never, with "donot_use_mm_for_euclid_dist".

    >>> ops.cdist(jnp.array([[0.0, 0.0], [3.0, 0.0]]), jnp.array([[3.0, 4.0]])).ravel()
    Array([5., 4.], dtype=float32)
    """
    for code, name in enumerate(_COMPUTE_MODES):
        if (0 if compute_mode is None else compute_mode) in (name, code):
            return _cdist(x1, x2, *split_order("p", p), code)
    raise ValueError(f"compute_mode must be one of {_COMPUTE_MODES}, got {compute_mode!r}")


@compiled(name="cdist")
def _cdist(
    x1: Tensor, x2: Tensor, special: Static[float | None], order: Scalar | None, mode: int
) -> Array:
    check_kind(Kind.FLOAT, x1=x1)
    check_same_dtype(x1=x1, x2=x2)
    check_min_ndim(2, x1, "x1")
    check_min_ndim(2, x2, "x2")
    if x1.shape[-1] != x2.shape[-1]:
        raise ValueError(f"x1 {x1.shape} and x2 {x2.shape} must have rows of the same length")
    batch_shape(x1=x1, x2=x2)
    is_large = any(known_at_least(x.shape[-2], _FEWEST_ROWS_MULTIPLIED) for x in (x1, x2))
    if special == 2 and (mode == 1 or (mode == 0 and is_large)):
        of_x1, of_x2 = (sum_of_squares(widen(x), (-1,)) for x in (x1, x2))
        squares = of_x1[..., :, None] + of_x2[..., None, :] - 2 * matrix_product(x1, x2.mT)
        return safe_sqrt(jnp.maximum(squares, 0)).astype(x1.dtype)
    return _all_distances(widen(x1), widen(x2), special, order).astype(x1.dtype)


# Unlike a norm, which shares the gradient, PyTorch's distances give it whole to each tie.
_largest_size = with_derivatives(
    lambda x: norm_of(lambda: x, math.inf, None, -1, False),
    lambda t, y, x: contract(t, jnp.where(jnp.abs(x) == y[..., None], sign(x), 0), (-1,)),
)


def _all_distances(x1: Array, x2: Array, special: float | None, order: Scalar | None) -> Array:
    if special == -math.inf:
        raise ValueError(f"p must not be negative, got {special}")
    if order is not None:
        order = scalar_as("p", order, x1.dtype)
        order = nan_unless(order >= 0, "must not be negative", p=order)
    if x1.shape[-1] == 0:
        return matrix_product(x1, x2.mT)
    if special in (1, 2) and known_at_least(_FEW_FEATURES - x1.shape[-1], 0):
        # Each feature is a term in one loop, which runs along the rows of x2.
        columns = materialize(x2.mT)[..., None, :, :]
        return norm_of(lambda: x1[..., None] - columns, special, None, -2, False)

    def to_all(rows: Array) -> Array:
        def differences() -> Array:
            return rows[..., None, :] - x2

        if special == math.inf:
            return _largest_size(differences())
        return norm_of(differences, special, order, -1, False)

    batch = batch_shape(x1=x1, x2=x2)
    rows = jnp.moveaxis(lax.broadcast_to_rank(x1, len(batch) + 2), -2, 0)
    per_row = math.prod(batch + x2.shape[-2:])
    if not (can_slice(x1) and can_slice(x2)) or per_row * len(rows) <= _MOST_DIFFERENCES_AT_ONCE:
        return jnp.moveaxis(to_all(rows), 0, -2)
    # XLA may store the differences, and the gradient does, so they are taken a few at a time.
    chunk = max(_MOST_DIFFERENCES_AT_ONCE // per_row, 1)
    return jnp.moveaxis(lax.map(jax.checkpoint(to_all), rows, batch_size=chunk), 0, -2)


@op(jit=False, aten=["_pdist_forward"])
def pdist(input: Tensor, p: Scalar = 2) -> Array:
    """The ``p``-norm distance between each pair of rows: the upper triangle of ``cdist``.

    >>> ops.pdist(jnp.array([[0.0, 0.0], [3.0, 0.0], [3.0, 4.0]]))
    Array([3., 5., 4.], dtype=float32)
    """
    return _pdist(input, *split_order("p", p))


@compiled(name="pdist")
def _pdist(input: Tensor, special: Static[float | None], order: Scalar | None) -> Array:
    check_kind(Kind.FLOAT, input=input)
    check_shape(("N", "M"), input=input)
    count = input.shape[0]
    square = _all_distances(widen(input), widen(input), special, order)
    total = jax.core.max_dim(count * (count - 1) // 2, 0)
    # Each row starts where those before it end. The other triangle goes to one spare place.
    index, ends = jnp.arange(count), jnp.cumsum(jnp.arange(count)[::-1])
    places = jnp.where(index > index[:, None], ends[:, None] - count + index, total)
    return jnp.zeros(total + 1, square.dtype).at[places].add(square)[:total].astype(input.dtype)
