"""The activations whose signature in ``torch.nn.functional`` is not ATen's."""

from __future__ import annotations

from jax import Array

from jaxnative import ops
from jaxnative._core.op import op
from jaxnative._core.types import Scalar, Tensor


@op(jit=False)
def elu(input: Tensor, alpha: Scalar = 1.0, inplace: bool = False) -> Array:
    """``input`` where it is positive, and ``alpha * expm1(input)`` elsewhere.

    >>> F.elu(jnp.array([-jnp.inf, 3.0]), 0.5)
    Array([-0.5,  3. ], dtype=float32)
    """
    return ops.elu(input, alpha)
