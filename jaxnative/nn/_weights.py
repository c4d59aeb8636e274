"""The shapes and the patterns of weights, for ``nn.init``."""

from __future__ import annotations

import math

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from jaxnative import ops
from jaxnative._core.compilation import compiled
from jaxnative._core.dtypes import DType, Kind, compute_dtype
from jaxnative._core.types import Scalar
from jaxnative._core.value_checks import require
from jaxnative._kernels.math.rounding import saturate
from jaxnative._kernels.random.bits import Stream
from jaxnative._kernels.random.discrete import permutations
from jaxnative._kernels.random.truncated_normal import truncated_normal
from jaxnative.ops._random.templates import (
    Blank,
    Shape,
    Template,
    read_template,
    real_scalars,
    require_positive,
)


def read_weight(
    tensor: Template,
    dtype: DTypeLike | None,
    accepted: Kind = Kind.INEXACT,
    fewest: int = 0,
    most: float = math.inf,
) -> Blank:
    """Refuses a number of dimensions outside ``[fewest, most]``."""
    blank = read_template(tensor, dtype, accepted, "tensor")
    if not fewest <= len(blank.shape) <= most:
        more = "" if most == fewest else " or more" if most == math.inf else f" to {most}"
        raise ValueError(f"tensor must have {fewest}{more} dimensions, got shape {blank.shape}")
    return blank


def fans(tensor: Template) -> dict[str, int]:
    """Each is at least 1, so that an empty weight has a deviation."""
    outputs, inputs, *window = read_weight(tensor, None, Kind.ANY, 2).shape
    counts = {"fan_in": inputs * math.prod(window), "fan_out": outputs * math.prod(window)}
    return {mode: jax.core.max_dim(fan, 1) for mode, fan in counts.items()}


@compiled
def impulses(shape: Shape, groups: int, dtype: DType) -> Array:
    output, input, *taps = (lax.broadcasted_iota(jnp.int32, shape, i) for i in range(len(shape)))
    chosen = output % jax.core.max_dim(shape[0] // groups, 1) == input
    for tap, size in zip(taps, shape[2:], strict=True):
        chosen &= tap == size // 2
    return chosen.astype(dtype)


def draw_truncated(
    key: Array, shape: Shape, dtype: DType, mean: Scalar, std: Scalar, a: Scalar, b: Scalar
) -> Array:
    mean, std, a, b = real_scalars(dtype, mean=mean, std=std, a=a, b=b)
    require(a <= b, "a must not exceed b, got {a} and {b}", a=a, b=b)
    stream = Stream.of(key, shape, compute_dtype(dtype))
    return saturate(truncated_normal(stream, mean, require_positive("std", std), a, b), dtype)


def draw_orthogonal(key: Array, shape: Shape, dtype: DType, gain: Scalar) -> Array:
    rows, columns = shape[0], math.prod(shape[1:])
    tall = (max(rows, columns), min(rows, columns))
    q, r = jnp.linalg.qr(ops.randn(key, tall, dtype=compute_dtype(dtype)))
    # The factorisation's own choice of signs would favour some matrices.
    diagonal = jnp.diagonal(r)
    q = q * jnp.where(diagonal == 0, 1, jnp.sign(diagonal)) * real_scalars(dtype, gain=gain)[0]
    return (q.T if rows < columns else q).reshape(shape).astype(dtype)


def draw_sparse(key: Array, shape: Shape, dtype: DType, zeros: Scalar, std: Scalar) -> Array:
    for_values, for_places = jax.random.split(key)
    values = ops.normal_(for_values, shape, 0.0, std, dtype=dtype)
    return jnp.where(zeros > permutations(for_places, shape[::-1]).T, 0, values)
