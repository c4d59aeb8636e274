"""The products inside a layer, whose intermediate results may be wider than the layer's dtype."""

import functools
from collections.abc import Callable

from jax import Array, lax

from jaxnative._core.dtypes import DType, compute_dtype, widen
from jaxnative._kernels.linalg.products import accumulating
from jaxnative._xla.cutting import CUTTABLE, may_cut
from jaxnative._xla.dispatch import Kernel, Variant
from jaxnative._xla.storage import is_large, with_stored_gradients


def product_in(dtype: DType, product: Callable[..., Array], a: Array, b: Array) -> Array:
    """``accumulating`` for a layer of ``dtype``. Only GPU and TPU gain by rounding an operand."""
    if a.dtype == b.dtype == dtype:
        return accumulating(product, a, b)
    return _mixed_product(a, b, dtype=dtype, product=product)


_mixed_product: Kernel[Array] = Kernel(
    "mixed_product",
    lambda a, b, dtype, product: accumulating(product, widen(a), widen(b)),
    accelerator=Variant(
        lambda a, b, dtype, product: accumulating(product, a.astype(dtype), b.astype(dtype)),
        {"a layer in half precision": lambda a, b, dtype, product: compute_dtype(dtype) != dtype},
    ),
)


def project(
    x: Array, weight: Array, bias: Array | None = None, dtype: DType | None = None
) -> Array:
    """``x @ weight.T + bias`` in the compute dtype, for a layer of ``dtype`` or the weight's."""
    result = _project(x, weight, dtype=weight.dtype if dtype is None else dtype)
    return result if bias is None else result + bias.astype(result.dtype)


def _by_last_axes(x: Array, weight: Array, dtype: DType) -> Array:
    last_axes = (((x.ndim - 1,), (weight.ndim - 1,)), ((), ()))
    product = functools.partial(lax.dot_general, dimension_numbers=last_axes)
    return product_in(dtype, product, x, weight)


def _by_rows(x: Array, weight: Array, dtype: DType) -> Array:
    """With more axes, XLA would transpose the result's gradient to get the weight's."""
    rows, weight = with_stored_gradients(lax.collapse(x, 0, -1), weight)
    return _by_last_axes(rows, weight, dtype).reshape(*x.shape[:-1], *weight.shape[:-1])


_project = Kernel(
    "linear",
    _by_last_axes,
    cpu=Variant(
        _by_rows,
        {
            "a large weight and a batch": lambda x, weight, dtype: is_large(weight) and x.ndim > 1,
            CUTTABLE: lambda x, weight, dtype: may_cut(x),
        },
    ),
)
