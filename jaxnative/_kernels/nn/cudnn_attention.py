"""cuDNN's fused attention, for the programs in which it is known to work.

JAX's call fails if the sequence is sharded, or the queries unlike the keys, and cannot be exported.
A trace shows none of that. So a primitive chooses when it is lowered, and takes cuDNN only in a
program that runs here, on one device.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.interpreters import batching, mlir

from jaxnative._core.dtypes import DType, compute_dtype, widen
from jaxnative._core.settings import own_settings
from jaxnative._xla.cutting import may_cut

Attend = Callable[[Array, Array, Array], Array]


def _has_cudnn_attention() -> bool:
    """Whether the default device is an NVIDIA GPU of the Ampere generation or later."""
    device = jax.local_devices()[0]
    return "cuda" in device.client.platform_version and float(device.compute_capability) >= 8


def suits(q: Array, k: Array, v: Array, dtype: DType, causal: bool) -> bool:
    """Whether cuDNN has a kernel for these operands, of shape ``[batch, heads, length, size]``."""
    if dtype not in (jnp.float16, jnp.bfloat16) or not q.ndim == k.ndim == 4:
        return False
    if not all(map(may_cut, (q, k, v))) or not jax.sharding.get_abstract_mesh().empty:
        return False
    batch, heads, length, size = q.shape
    keys = length if causal else k.shape[2]
    alike = k.shape == v.shape == (batch, heads, keys, size)
    fits = q.size > 0 and min(length, keys) > 1 and size <= 128 and size % 8 == 0
    return alike and fits and _has_cudnn_attention()


def attend(plain: Attend, q: Array, k: Array, v: Array, dtype: DType, causal: bool) -> Array:
    """``plain(q, k, v)``, from cuDNN where the program allows it."""

    def fused(*operands: Array) -> Array:
        q, k, v = (x.astype(dtype).swapaxes(1, 2) for x in operands)
        attended = jax.nn.dot_product_attention(q, k, v, is_causal=causal, implementation="cudnn")
        return widen(attended.swapaxes(1, 2))

    try:
        # As a parameter, the jaxpr also tells JAX to lower with the devices, which cuDNN needs.
        traced = jax.make_jaxpr(fused)(q, k, v)
    except (NotImplementedError, RuntimeError):  # cuDNN is missing, or too old for the GPU.
        return plain(q, k, v)
    # Transforms and lowering call it after the op's body has returned.
    plain = own_settings()(plain)

    @jax.custom_jvp
    def either(*operands: Array) -> Array:
        attended: Array = _primitive().bind(*operands, fused=traced, plain=plain)
        return attended

    # cuDNN has neither forward mode nor second derivatives.
    either.defjvp(functools.partial(jax.jvp, plain))
    return either(q, k, v)


@functools.cache
def _primitive() -> Any:
    from jax.extend.core import Primitive  # Slow to import, so left until needed.

    primitive = Primitive("jaxnative_attention")
    primitive.def_impl(lambda *operands, fused, plain: plain(*operands))
    primitive.def_abstract_eval(lambda q, k, v, **_: q.update(dtype=compute_dtype(q.dtype)))
    batching.primitive_batchers[primitive] = _batched
    mlir.register_lowering(primitive, _lowered)
    return primitive


def _batched(
    operands: Sequence[Array], axes: Sequence[int | None], *, fused: Any, plain: Attend
) -> tuple[Array, int]:
    """cuDNN's own rule needs all three operands to be mapped, along their first axis."""
    return jax.vmap(plain, tuple(axes))(*operands), 0


def _lowered(context: Any, *operands: Any, fused: Any, plain: Attend) -> Any:
    from jax.extend.core import jaxpr_as_fun

    module = context.module_context
    # Should JAX rename what is read here, the answer is the plain path.
    is_exported = getattr(module.lowering_parameters, "for_export", True)
    is_alone = getattr(module.axis_context, "num_devices", None) == 1
    serves = tuple(module.platforms) == ("cuda",) and is_alone and not is_exported
    if serves:
        return mlir.lower_fun(jaxpr_as_fun(fused))(context, *operands)
    return mlir.lower_fun(plain, multiple_results=False)(context, *operands)
