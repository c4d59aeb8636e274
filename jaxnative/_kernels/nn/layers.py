"""The products inside a layer, whose intermediate results may be wider than the layer's dtype."""

import functools
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.dtypes import DType, compute_dtype, widen
from jaxnative._kernels.linalg.products import accumulating
from jaxnative._xla.cutting import CUTTABLE, can_slice
from jaxnative._xla.dispatch import Kernel, Variant
from jaxnative._xla.storage import is_large, with_materialized_gradients
from jaxnative._xla.transforms import unless_transformed

_FEW_ROWS = 64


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
    dtype = weight.dtype if dtype is None else dtype
    if bias is not None and bias.ndim > 1:
        return _plus(_project(x, weight, None, dtype=dtype), bias)
    return _project(x, weight, bias, dtype=dtype)


def _plus(product: Array, bias: Array | None) -> Array:
    return product if bias is None else product + bias.astype(product.dtype)


def _by_last_axes(x: Array, weight: Array, dtype: DType) -> Array:
    last_axes = (((x.ndim - 1,), (weight.ndim - 1,)), ((), ()))
    product = functools.partial(lax.dot_general, dimension_numbers=last_axes)
    return product_in(dtype, product, x, weight)


def _by_rows(x: Array, weight: Array, bias: Array | None, dtype: DType) -> Array:
    """With more axes, XLA would transpose the result's gradient to get the weight's."""
    rows, weight = with_materialized_gradients(lax.collapse(x, 0, -1), weight)
    plain = functools.partial(_by_last_axes, dtype=dtype)
    if not 0 < len(rows) <= _FEW_ROWS:
        product = plain(rows, weight)
    elif rows.dtype == weight.dtype == dtype == jnp.bfloat16:
        product = unless_transformed(_without_widening, plain, rows, weight)
    else:
        # XLA rearranges the right factor in each call, which for few rows takes longer than the
        # product. Without the barrier it would swap the factors back.
        product = lax.optimization_barrier(plain(weight, rows)).T
    # With a reshape before it, the bias would not be added in place.
    return _plus(product, bias).reshape(*x.shape[:-1], *weight.shape[:-1])


def _without_widening(rows: Array, weight: Array) -> Array:
    """Saves writing a float32 copy of the weight, which XLA would still make for a single row."""
    several = lax.optimization_barrier(rows.repeat(2, 0)) if len(rows) == 1 else rows
    return jnp.inner(several, weight, preferred_element_type=jnp.float32)[: len(rows)]


_project = Kernel(
    "linear",
    lambda x, weight, bias, dtype: _plus(_by_last_axes(x, weight, dtype), bias),
    cpu=Variant(
        _by_rows,
        {
            "a large weight and a batch": lambda x, weight, *_, **__: (
                is_large(weight) and x.ndim > 1
            ),
            CUTTABLE: lambda x, *_, **__: can_slice(x),
        },
    ),
)
