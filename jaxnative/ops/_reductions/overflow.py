"""Integer sums and products that PyTorch takes in 64 bits, and that have 32 with x64 off.

One that does not fit raises in an eager call, and is marked under a transform.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.export import is_symbolic_dim
from jax.typing import DTypeLike

from jaxnative._core.dtypes import DEFAULT_FLOAT, DType, Kind, canonical, kind_of
from jaxnative._core.marks import mark_unless
from jaxnative._core.reduction import Axes
from jaxnative._core.value_checks import require


def is_narrowed(source: DType, dtype: DTypeLike | None = None) -> bool:
    """Whether a total of ``source`` in ``dtype`` is an integer of fewer bits than PyTorch's."""
    if dtype is None and kind_of(source) in Kind.INEXACT:
        return False
    wanted = np.dtype(np.int64 if dtype is None else dtype)
    return kind_of(wanted) == Kind.INTEGER and canonical(wanted) != wanted


def sum_may_overflow(source: DType, dtype: DTypeLike | None, count: int) -> bool:
    """False if the dtypes and the ``count`` of terms rule it out, as they do for any mask."""
    if not is_narrowed(source, dtype):
        return False
    if kind_of(source) == Kind.BOOL:
        return not is_symbolic_dim(count) and count > np.iinfo(np.int32).max
    target = canonical(np.int64 if dtype is None else dtype)
    if is_symbolic_dim(count) or not np.can_cast(source, target):
        return True
    limits = np.iinfo(source)
    return count * max(limits.max, -limits.min) > np.iinfo(target).max


def product_may_overflow(source: DType, dtype: DTypeLike | None = None) -> bool:
    return is_narrowed(source, dtype) and kind_of(source) != Kind.BOOL


def require_fit(fits: Array, totals: Array) -> Array:
    """``totals``, which must not have overflowed."""
    message = f"the result does not fit {totals.dtype}; turn on jax_enable_x64 to get 64 bits"
    require(fits, message)
    return mark_unless(fits, totals)


def require_near(estimates: Array, totals: Array) -> Array:
    """Like ``require_fit``, given float ``estimates`` of the totals.

    A total that wrapped differs from its estimate by a multiple of 2**32.
    """
    fits = jnp.abs(estimates - totals.astype(DEFAULT_FLOAT)) <= 2.0**30
    return require_fit(fits, totals)


def survives_cast(x: Array, dtype: DType) -> Array:
    """Whether each element of the real ``x`` is in the range of an integer ``dtype`` of 32 bits."""
    if np.can_cast(x.dtype, dtype):
        return jnp.ones_like(x, bool)
    if kind_of(x.dtype) != Kind.FLOAT:
        return (x.astype(dtype) < 0) == (x < 0)
    limits, whole = np.iinfo(dtype), jnp.trunc(x.astype(DEFAULT_FLOAT))
    return (whole >= float(limits.min)) & (whole < float(limits.max + 1))


def checked_sum(x: Array, axes: Axes, dtype: DType) -> Array:
    """The sum of the real ``x`` in ``dtype``. Terms may cancel, so only the whole must fit."""
    terms = x.astype(dtype)
    with jax.enable_x64(True):
        wide = jnp.sum(terms, axes, f"{dtype.kind}8")
        totals = wide.astype(dtype)
        fits = totals.astype(wide.dtype) == wide
    return require_fit(fits & jnp.all(survives_cast(x, dtype), axes), totals)


def check_running_sum(x: Array, totals: Array, axis: int) -> Array:
    """``totals``, the running sum of the real ``x``. A line that wraps anywhere is all marked."""
    terms = x.astype(totals.dtype)
    # Unless it wrapped, a step moves the total in the direction of its term.
    steps_fit = ((totals < totals - terms) == (terms < 0)) & survives_cast(x, totals.dtype)
    return require_fit(jnp.all(steps_fit, axis, keepdims=True), totals)


def as_estimates(x: Array, dtype: DType) -> Array:
    """The real ``x`` cast to the integer ``dtype``, as floats. NaN where it does not survive."""
    return jnp.where(survives_cast(x, dtype), x.astype(dtype).astype(DEFAULT_FLOAT), jnp.nan)
