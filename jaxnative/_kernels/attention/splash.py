"""Pallas's splash attention, for TPUs. It skips the blocks that a causal mask or a window hides."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxnative._core.dtypes import widen
from jaxnative._core.settings import own_settings
from jaxnative._kernels.attention.heads import Heads, sees_keys
from jaxnative._kernels.attention.options import Attention, Needs
from jaxnative._xla.dispatch import Fused

LANES = 128
"""The kernel's lengths are multiples of this."""
_BLOCKS = (512, 256, LANES)
_LARGEST_HEAD = 256


def _attend(q: Array, k: Array, v: Array, how: Attention, interpret: bool) -> Array:
    # Slow to import, so left until needed.
    from jax.experimental.pallas.ops.tpu import splash_attention as splash

    heads, length, keys = Heads.of(q, k, v, how), q.shape[-2], k.shape[-2]
    # The kernel has no scale of its own.
    operands = heads.operands(widen(q) * how.scale_for(q), k, v)
    q, k, v = (_padded(x.astype(how.dtype), 2) for x in operands)
    real = jnp.ones((len(k), keys), bool) if how.key_mask is None else heads.key_mask(how.key_mask)
    segments = None
    if how.key_mask is not None or k.shape[2] != keys:  # A query sees the keys of its own segment.
        ones = jnp.ones((len(q), q.shape[2]), jnp.int32)
        segments = splash.SegmentIds(ones, _padded(real.astype(jnp.int32), 1))
    attended = jax.vmap(_kernel(splash, how, q, k, interpret))(q, k, v, segments)[:, :, :length]
    if how.key_mask is not None:
        attended = how.fill_blocked(attended, sees_keys(how, real, length))
    return widen(heads.restore(attended))


def _padded(x: Array, axis: int) -> Array:
    return jnp.pad(x, [(0, -size % LANES if i == axis else 0) for i, size in enumerate(x.shape)])


def _kernel(splash: Any, how: Attention, q: Array, k: Array, interpret: bool) -> Any:
    shape = q.shape[2], k.shape[2]
    if how.window is not None:
        reach = how.window - 1
        mask = splash.LocalMask(shape, (reach, 0 if how.causal else reach), offset=0)
    else:
        mask = splash.CausalMask(shape) if how.causal else splash.FullMask(shape)
    rows, columns = (next(size for size in _BLOCKS if side % size == 0) for side in shape)
    sizes = splash.BlockSizes(
        block_q=rows,
        block_kv=columns,
        block_q_dkv=rows,
        block_kv_dkv=columns,
        block_q_dq=rows,
        block_kv_dq=columns,
    )
    return splash.make_splash_mha_single_device(
        splash.MultiHeadMask([mask] * q.shape[1]), block_sizes=sizes, interpret=interpret
    )


@contextlib.contextmanager
def _settings() -> Iterator[None]:
    """A TPU kernel has no 64-bit types, and multiplies bfloat16 only at the default precision."""
    with own_settings(), jax.enable_x64(False), jax.default_matmul_precision(None):
        yield


def _tracks_varying_axes() -> bool:
    """Whether this is inside a ``shard_map`` with ``check_vma``, which the kernel cannot serve."""
    axes = jax.sharding.get_abstract_mesh().manual_axes
    return bool(axes and jax.typeof(jax.lax.axis_index(axes[0])).manual_axis_type.varying)


_NEEDS: Needs = {
    "bfloat16": lambda q, k, v, how: how.dtype == jnp.bfloat16,
    "no dropout": lambda q, k, v, how: how.dropout is None,
    "no dense mask": lambda q, k, v, how: not how.masks,
    "fixed sizes": lambda q, k, v, how: not jax.export.is_symbolic_dim(q.size * v.size),
    f"{LANES} queries and keys": lambda q, k, v, how: min(q.shape[-2], k.shape[-2]) >= LANES,
    f"heads of size 1 to {_LARGEST_HEAD}": lambda q, k, v, how: all(
        x.size and x.shape[-1] <= _LARGEST_HEAD for x in (q, v)
    ),
    "as many queries as keys, if causal or windowed": lambda q, k, v, how: (
        q.shape[-2] == k.shape[-2] or not (how.causal or how.window)
    ),
    "check_vma=False, inside shard_map": lambda *_: not _tracks_varying_axes(),
}
VARIANT = Fused(
    functools.partial(_attend, interpret=False),
    _NEEDS,
    "splash",
    stand_in=functools.partial(_attend, interpret=True),
    settings=_settings,
    stacks=True,
)
