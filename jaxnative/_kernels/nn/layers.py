"""The products inside a layer, whose intermediate results may be wider than the layer's dtype."""

import functools
from collections.abc import Callable

from jax import Array, lax

from jaxnative._core.dtypes import DType, widen
from jaxnative._kernels.linalg.products import accumulating
from jaxnative._xla.cutting import may_cut
from jaxnative._xla.platforms import on_cpu
from jaxnative._xla.storage import is_large, with_stored_gradients


def product_in(dtype: DType, product: Callable[..., Array], a: Array, b: Array) -> Array:
    """``accumulating`` for a layer of ``dtype``. Only GPU and TPU gain by rounding an operand."""
    if a.dtype == b.dtype == dtype:
        return accumulating(product, a, b)
    return on_cpu(
        lambda a, b: accumulating(product, widen(a), widen(b)),
        lambda a, b: accumulating(product, a.astype(dtype), b.astype(dtype)),
        a,
        b,
    )


def project(
    x: Array, weight: Array, bias: Array | None = None, dtype: DType | None = None
) -> Array:
    """``x @ weight.T + bias`` in the compute dtype, for a layer of ``dtype`` or the weight's."""

    def plain(x: Array, weight: Array) -> Array:
        last_axes = (((x.ndim - 1,), (weight.ndim - 1,)), ((), ()))
        product = functools.partial(lax.dot_general, dimension_numbers=last_axes)
        return product_in(weight.dtype if dtype is None else dtype, product, x, weight)

    def by_rows(x: Array, weight: Array) -> Array:
        """With more axes, XLA would transpose the result's gradient to get the weight's."""
        rows = plain(*with_stored_gradients(lax.collapse(x, 0, -1), weight))
        return rows.reshape(*x.shape[:-1], *weight.shape[:-1])

    is_tuned = is_large(weight) and x.ndim > 1 and may_cut(x)
    result = on_cpu(by_rows, plain, x, weight) if is_tuned else plain(x, weight)
    return result if bias is None else result + bias.astype(result.dtype)
