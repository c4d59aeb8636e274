"""Attention from all of its scores at once, which defines the result."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.dtypes import DType, compute_dtype, matmul_precision, widen
from jaxnative._core.settings import own_settings
from jaxnative._kernels.attention.options import Attention
from jaxnative._kernels.nn.layers import product_in
from jaxnative._xla.dispatch import Kernel, Variant
from jaxnative._xla.storage import materialize


def attend_with_weights(how: Attention, q: Array, k: Array, v: Array) -> tuple[Array, Array]:
    """The attended values and the weights."""
    return attend_at_once(how, q, beside(q, k), beside(q, v))


def beside(q: Array, x: Array) -> Array:
    """On a mesh with explicit axes, gives each shard of the queries all of its keys or values."""
    sharding = jax.typeof(q).sharding
    if not sharding.mesh.explicit_axes:
        return x
    leading = zip(tuple(sharding.spec)[q.ndim - x.ndim :], x.shape[:-2], strict=False)
    spec = jax.P(*(None if size == 1 else axis for axis, size in leading))
    placed: Array = jax.sharding.reshard(x, sharding.update(spec=spec))
    return placed


def _headroom(keys: int, dtype: DType) -> float:
    """A power of two so small that no sum of that many values times it overflows."""
    if dtype == jnp.float16:  # Its sums fit float32.
        return 1.0
    return 2.0 ** -(24 if jax.export.is_symbolic_dim(keys) else keys.bit_length())


# The gradients of the scores and of the weights are divided by the number of keys, and would
# underflow float16. An accelerator's middle precision has its digits, and the range of float32.
_float16_product: Kernel[Array] = Kernel(
    "float16_attention_product",
    lambda a, b: jnp.matmul(widen(a), widen(b), precision=matmul_precision()),
    accelerator=Variant(lambda a, b: jnp.matmul(widen(a), widen(b), precision=lax.Precision.HIGH)),
)


def _product(dtype: DType, a: Array, b: Array) -> Array:
    return _float16_product(a, b) if dtype == jnp.float16 else product_in(dtype, jnp.matmul, a, b)


def _scores(how: Attention, q: Array, k: Array) -> Array:
    # The queries are fewer to scale, but in half precision that would round them.
    if q.dtype == compute_dtype(q.dtype):
        return _product(how.dtype, q * how.scale_for(q), k.mT)
    return _product(how.dtype, q, k.mT) * how.scale_for(q)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _shares(scores: Array, headroom: float) -> Array:
    return jnp.exp(scores) * headroom


@_shares.defjvp
@own_settings()
def _shares_jvp(headroom: float, primals: Sequence[Array], tangents: Sequence[Array]) -> Any:
    """Only the shares are kept for the gradient, and not the powers too."""
    shares = materialize(_shares(primals[0], headroom))
    return shares, tangents[0] * shares


def attend_at_once(
    how: Attention, q: Array, k: Array, v: Array, positions: Array | None = None
) -> tuple[Array, Array]:
    """The attended values and the weights, for queries at ``positions`` from the first key."""
    scores = how.masked(_scores(how, q, k), positions)
    # If the maximum loses a NaN, as XLA's may, the sum still has it.
    lowest = jnp.finfo(scores.dtype).min
    peak = jnp.max(lax.stop_gradient(scores), -1, keepdims=True, initial=lowest)
    headroom = _headroom(k.shape[-2], how.dtype)
    shares = _shares(scores - peak, headroom)
    total = jnp.sum(shares, -1, keepdims=True)
    if how.zero_if_blocked or k.shape[-2] == 0:
        total = jnp.where(total == 0, 1, total)
    if how.dropout is not None:
        shares, total = how.dropout.drop(shares), total * how.dropout.divisor
    # Dividing after the product saves a pass over the scores, forward and backward.
    return _product(how.dtype, shares, v) / total, shares / total
