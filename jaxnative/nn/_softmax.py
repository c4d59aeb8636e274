"""The softmaxes of ``torch.nn.functional``, which may guess their dimension."""

from __future__ import annotations

from jax import Array
from jax.typing import DTypeLike

from jaxnative import ops
from jaxnative._core.op import op
from jaxnative._core.types import Tensor
from jaxnative.ops._reductions.softmax import implicit_dim


@op(jit=False)
def softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: DTypeLike | None = None
) -> Array:
    """``ops.softmax``. Without a ``dim`` it warns, and takes 0 for 0, 1 or 3 dimensions, else 1.

    >>> F.softmax(jnp.zeros((1, 2)), dim=-1)
    Array([[0.5, 0.5]], dtype=float32)
    """
    return ops.softmax(input, implicit_dim("softmax", input, dim, _stacklevel), dtype)


@op(jit=False)
def log_softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: DTypeLike | None = None
) -> Array:
    """``ops.log_softmax``. Without a ``dim``, it warns and guesses as ``softmax`` does.

    >>> F.log_softmax(jnp.array([0.0, 200.0]), dim=-1)
    Array([-200.,    0.], dtype=float32)
    """
    return ops.log_softmax(input, implicit_dim("log_softmax", input, dim, _stacklevel), dtype)
