"""``unfold``, whose name in ``ops`` is the Tensor method's."""

from __future__ import annotations

from jax import Array

from jaxnative import ops
from jaxnative._core.op import op
from jaxnative._core.types import Dims, Tensor


@op(jit=False)
def unfold(
    input: Tensor, kernel_size: Dims, dilation: Dims = 1, padding: Dims = 0, stride: Dims = 1
) -> Array:
    """Makes a column of each window that ``conv2d`` would see in ``[N, C, H, W]`` or ``[C, H, W]``.

    The result is ``[N, C * prod(kernel_size), windows]``, with the windows in row-major order.

    >>> F.unfold(jnp.array([[[1.0, 2.0, 3.0]]]), (1, 2))
    Array([[1., 2.],
           [2., 3.]], dtype=float32)
    """
    return ops.im2col(input, kernel_size, dilation, padding, stride)
