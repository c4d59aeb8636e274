"""What the samplers that fill a shape have in common.

An invalid parameter raises in an eager call, and gives NaN under a transform. As in PyTorch, these
draws have a zero gradient.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from jaxnative._core.compilation import compiled
from jaxnative._core.containers import refuse_container
from jaxnative._core.dtypes import (
    DEFAULT_FLOAT,
    DType,
    Kind,
    check_kind,
    compute_dtype,
    kind_of,
    real_dtype,
)
from jaxnative._core.options import as_size, dtype_or
from jaxnative._core.promotion import scalar_as
from jaxnative._core.types import Static, Tensor, Tree
from jaxnative._core.value_checks import require
from jaxnative._kernels.random.bits import Stream
from jaxnative._xla.opacity import opaque_constants

Template: TypeAlias = Tensor | jax.ShapeDtypeStruct | tuple[int, ...] | list[int]
"""What gives a result its shape and dtype: an array, a ``ShapeDtypeStruct`` or a shape."""

Shape: TypeAlias = tuple[int, ...]

Sampler: TypeAlias = Callable[..., Array]
"""Is called as ``sampler(key, shape, dtype, **parameters)``."""


class Blank(NamedTuple):
    """The array to fill."""

    shape: Shape
    dtype: DType
    like: Array | None
    """The array whose devices and sharding it takes."""


def read_template(
    template: Template, dtype: DTypeLike | None, accepted: Kind, name: str = "input"
) -> Blank:
    """``dtype``, if there is one, overrides the template's own, which for a shape is float32."""
    refuse_container(name, template)
    if isinstance(template, tuple | list):
        shape, own = as_size(template, name), DEFAULT_FLOAT
    elif hasattr(template, "shape") and hasattr(template, "dtype"):
        shape, own = tuple(template.shape), template.dtype
    else:
        raise TypeError(f"{name} must be an array, a ShapeDtypeStruct or a shape, got {template!r}")
    target = dtype_or(own, dtype)
    check_kind(accepted, **{name if dtype is None else "dtype": target})
    return Blank(shape, target, template if isinstance(template, jax.Array) else None)


def fill(key: Array, blank: Blank, sampler: Sampler, **parameters: Tree) -> Array:
    """Runs ``sampler`` compiled, with its ``parameters`` traced."""
    return _fill(key, blank.like, parameters, blank.shape, blank.dtype, sampler)


@compiled
def _fill(
    key: Tensor,
    like: Tensor | None,
    parameters: Tree,
    shape: Shape,
    dtype: DType,
    sampler: Static[Sampler],
) -> Array:
    draws = sampler(key, shape, dtype, **parameters)
    if like is None:
        return draws
    # Nothing is read from `like`, but the draws are made on its devices and sharded as it is.
    if (sharding := jax.typeof(like).sharding).mesh.explicit_axes:
        draws = jax.sharding.reshard(draws, sharding)
    return jnp.where(True, draws, jnp.real(lax.stop_gradient(like)).astype(dtype))


def real_scalars(dtype: DType, **scalars: Any) -> tuple[Array, ...]:
    """The named scalars, in the real dtype that draws of ``dtype`` are computed in."""
    for name, value in scalars.items():
        if not isinstance(value, jax.Array) or value.ndim:
            got = f"an array of shape {value.shape}" if isinstance(value, jax.Array) else value
            raise TypeError(f"{name} must be a number or a 0-dim array, got {got}")
    wide = compute_dtype(real_dtype(dtype))
    return opaque_constants(*(scalar_as(*item, wide) for item in scalars.items()))


def require_positive(name: str, value: Array) -> Array:
    """``value``, or NaN if it is not positive."""
    require(value > 0, f"{name} must be positive, got {{value}}", value=value)
    return jnp.where(value > 0, value, jnp.nan)


def words(key: Array, shape: Shape, dtype: DType) -> Array:
    """One random word for each element of a float array."""
    return Stream.of(key, shape, compute_dtype(dtype)).word()


def by_parts(draw: Callable[[Array], Array], key: Array, shape: Shape, dtype: DType) -> Array:
    """Applies ``draw`` to one word for each real number, of which a complex element has two."""
    if kind_of(dtype) != Kind.COMPLEX:
        return draw(words(key, shape, dtype))
    return lax.complex(*map(draw, Stream.of(key, shape, real_dtype(dtype)).pair()))
