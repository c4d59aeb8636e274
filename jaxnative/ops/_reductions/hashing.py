"""A checksum of an array's elements."""

from __future__ import annotations

import numpy as np
from jax import Array, lax

from jaxnative._core.dtypes import Kind, canonical, check_kind, kind_of
from jaxnative._core.op import op
from jaxnative._core.reduction import reduce
from jaxnative._core.types import Dims, Tensor
from jaxnative._kernels.math.float_bits import to_bits


@op
def hash_tensor(input: Tensor, dim: Dims = (), *, keepdim: bool = False, mode: int = 0) -> Array:
    """The xor over ``dim`` of the elements' bits, as int64 or float64. The result is uint64.

    With x64 off it is the low half of that for integers. Floats then have all their bits in the
    high half, and are refused.

    Args:
        mode: 0, for xor, is the only one.

    >>> ops.hash_tensor(jnp.array([5, 3]))
    Array(6, dtype=uint32)
    """
    check_kind(Kind.ORDERED, input=input)
    if mode != 0:
        raise ValueError(f"mode must be 0, got {mode}")
    wide = canonical(np.float64 if kind_of(input.dtype) == Kind.FLOAT else np.int64)
    if wide == np.float32:
        raise TypeError(f"the hash of {input.dtype} has 64 bits; turn on jax_enable_x64")
    bits = to_bits(input.astype(wide)).astype(canonical(np.uint64))
    return reduce(lax.reduce_xor, bits, dim, keepdim, needs_elements=True)
