"""cuDNN's fused attention, for NVIDIA GPUs.

It takes a causal flag, a causal window, and the lengths of rows that are padded on the right. Any
other mask becomes a bias, whose least value is finite.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.dtypes import widen
from jaxnative._core.settings import own_settings
from jaxnative._kernels.attention.heads import Heads, sees_keys
from jaxnative._kernels.attention.options import Attention, Needs
from jaxnative._xla.dispatch import Fused, host_platform

# A row of a bias that needs no rounding is shifted to 0 only if its peak is further off than this.
_FARTHEST_UNSHIFTED = 2.0**13
# Added to a bias of this size in float32, a score is rounded away.
_ABSORBING = 2.0**26
# cuDNN's arithmetic overflows on a bias near the end of float32's range.
_LEAST_BIAS = -(2.0**41)


def _on_any_device(*operands: Array, **options: Any) -> Array:
    """The same request, from XLA. A CPU has no product in float16, so this one is in float32."""
    attended: Array = jax.nn.dot_product_attention(
        *map(widen, operands), **options, implementation="xla"
    )
    return attended.astype(operands[0].dtype)


def _attend(q: Array, k: Array, v: Array, how: Attention, call: Callable[..., Array]) -> Array:
    length, keys = q.shape[-2], k.shape[-2]

    def kernel(*operands: Array, **masks: Any) -> Array:
        # The gradient needs even lengths. A causal mask, a bias or lengths hide the extra key.
        if keys % 2 and not (how.causal or masks.keys() & {"bias", "key_value_seq_lengths"}):
            masks["key_value_seq_lengths"] = jnp.full(len(operands[0]), keys, jnp.int32)
        by_position = (_even(x.astype(how.dtype), -2).swapaxes(1, 2) for x in operands)
        attended = call(*by_position, scale=how.constant_scale, is_causal=how.causal, **masks)
        return attended.swapaxes(1, 2)[:, :, :length]

    heads = Heads.of(q, k, v, how)
    operands = heads.operands(q, k, v)
    with_bias = functools.partial(_with_bias, kernel, how, heads)
    window = None if how.window is None else (how.window - 1, 0)
    with_flags = functools.partial(kernel, local_window_size=window)
    if how.masks or (window and not how.causal):
        attended = with_bias(*operands)
    elif how.key_mask is None:
        attended = with_flags(*operands)
    else:
        real = heads.key_mask(how.key_mask)
        attended = lax.cond(
            jnp.all(real[:, :-1] >= real[:, 1:]),
            functools.partial(_with_lengths, with_flags, how, real),
            # Otherwise both branches would keep a bias for the gradient.
            jax.checkpoint(with_bias),
            *operands,
        )
    return widen(heads.restore(attended))


def _with_lengths(
    kernel: Callable[..., Array], how: Attention, real: Array, q: Array, k: Array, v: Array
) -> Array:
    """In each row of ``real`` the keys that are seen come first."""
    length = q.shape[-2]
    # The kernel is given no empty row, and no query whose window holds only padding.
    keys = jnp.maximum(jnp.sum(real, 1, jnp.int32), 1)
    queries = jnp.minimum(keys + (how.window or length) - 1, length)
    sees = sees_keys(how, real, length)
    # These choices make the padding's gradients 0, whatever the kernel leaves there.
    k, v = (jnp.where(real[:, None, :, None], x, 0) for x in (k, v))
    lengths = {"query_seq_lengths": queries, "key_value_seq_lengths": keys}
    return how.fill_blocked(kernel(jnp.where(sees, q, 0), k, v, **lengths), sees)


def _with_bias(
    kernel: Callable[..., Array], how: Attention, heads: Heads, q: Array, k: Array, v: Array
) -> Array:
    length, keys = q.shape[-2], k.shape[-2]
    ones = (1,) * len(heads.batch + heads.queries)
    bias = heads.bias(how.masked(jnp.zeros((*ones, length, keys), jnp.float32)))
    peak = jnp.max(lax.stop_gradient(bias), -1, keepdims=True)
    sees = peak != -jnp.inf
    # Shifting a row changes no weight. It rounds a bias least where the weights are largest.
    is_exact = all(mask.values.dtype in (jnp.bool_, how.dtype) for mask in how.masks)
    shift = jnp.where(sees & (jnp.abs(peak) > _FARTHEST_UNSHIFTED * is_exact), peak, 0)
    least = max(_LEAST_BIAS, float(jnp.finfo(how.dtype).min))
    bias = jnp.where(sees, jnp.maximum(bias - shift, least), 0)
    # A row that is masked all along by the dtype's minimum has equal weights in PyTorch.
    q = jnp.where(jnp.abs(shift) >= _ABSORBING, q - lax.stop_gradient(q), q)
    bias = _even(_even(bias, -1, least), -2).astype(how.dtype)
    return how.fill_blocked(kernel(q, k, v, bias=bias), sees)


def _even(x: Array, axis: int, fill: float = 0) -> Array:
    edges = [(0, 0)] * x.ndim
    edges[axis] = 0, x.shape[axis] % 2
    return jnp.pad(x, edges, constant_values=fill)


def _generation() -> int:
    """The major compute capability of the GPU. Without one, that of a Hopper is assumed."""
    if host_platform() != "cuda":
        return 9
    return math.floor(float(jax.local_devices()[0].compute_capability))


def _heads_fit(q: Array, k: Array, v: Array, how: Attention) -> bool:
    size = q.shape[-1]
    return size == v.shape[-1] and size % 8 == 0 and size <= (256 if _generation() == 9 else 128)


_NEEDS: Needs = {
    "float16 or bfloat16": lambda q, k, v, how: how.dtype in (jnp.float16, jnp.bfloat16),
    "no dropout": lambda q, k, v, how: how.dropout is None,
    "fixed sizes": lambda q, k, v, how: not jax.export.is_symbolic_dim(q.size * v.size),
    "several queries and keys": lambda q, k, v, how: q.size and min(q.shape[-2], k.shape[-2]) > 1,
    "heads of one size, a multiple of 8 up to 128, or 256 on Hopper": _heads_fit,
    "as many queries as keys, if causal": lambda q, k, v, how: (
        not how.causal or q.shape[-2] == k.shape[-2]
    ),
    "a scale that is a positive Python number": lambda q, k, v, how: (
        how.scale is None or how.constant_scale is not None
    ),
    "an Ampere GPU or a later one": lambda *_: _generation() >= 8,
}
VARIANT = Fused(
    functools.partial(
        _attend, call=functools.partial(jax.nn.dot_product_attention, implementation="cudnn")
    ),
    _NEEDS,
    "cudnn",
    stand_in=functools.partial(_attend, call=_on_any_device),
    settings=own_settings,
    stacks=True,
)
