"""The vector kernels that TH, PyTorch's first tensor library, had for 64-bit integers.

Each takes the destination first, and returns a new one whose first ``n`` elements are written.
``n`` may be traced. Results wrap on overflow, at 32 bits if x64 is off. An ``n`` beyond the end of
a vector raises in an eager call, and under a transform marks the whole result.

A kernel has three names: ``c_cadd_`` and ``p_cadd`` are the function, and ``c_cadd`` takes an
unused ``state`` before the other arguments.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxnative import ops
from jaxnative._core.compilation import compiled
from jaxnative._core.dtypes import Kind, canonical, check_kind, index_dtype, kind_of
from jaxnative._core.errors import entry_point
from jaxnative._core.types import Scalar, Tensor
from jaxnative._core.value_checks import require_or_mark

__all__ = [
    "c_abs",
    "c_abs_",
    "c_adds",
    "c_adds_",
    "c_cadd",
    "c_cadd_",
    "c_cdiv",
    "c_cdiv_",
    "c_cmul",
    "c_cmul_",
    "c_copy",
    "c_copy_",
    "c_divs",
    "c_divs_",
    "c_fill",
    "c_fill_",
    "c_muls",
    "c_muls_",
    "c_neg",
    "c_neg_",
    "c_normal_fill",
    "c_normal_fill_",
    "p_abs",
    "p_adds",
    "p_cadd",
    "p_cdiv",
    "p_cmul",
    "p_copy",
    "p_divs",
    "p_fill",
    "p_muls",
    "p_neg",
    "p_normal_fill",
]


def _as_long(name: str, value: Array) -> Array:
    check_kind(Kind.INTEGER, **{name: value})
    if not np.can_cast(value.dtype, index_dtype()):
        raise TypeError(f"{name} must be of a dtype that {index_dtype()} holds, got {value.dtype}")
    return value.astype(index_dtype())


def _operands(n: Array, name: str = "n", /, **vectors: Array) -> list[Array]:
    """Which elements are written, and the vectors, all cut to the length of the shortest."""
    n = _as_long(name, n)
    for key, vector in vectors.items():
        if vector.ndim != 1:
            raise ValueError(f"{key} must have 1 dimension, got shape {vector.shape}")
    shortest = min(vectors, key=lambda key: vectors[key].size)
    length = vectors[shortest].size
    message = f"{name} must be at most {length}, the length of {shortest}, got {{n}}"
    require_or_mark(n <= length, message, n=n)
    return [jnp.arange(length) < n, *(_as_long(*item)[:length] for item in vectors.items())]


def _write(destination: Array, written: Array, values: Array) -> Array:
    head = jnp.where(written, values.astype(destination.dtype), destination[: written.size])
    return destination.at[: written.size].set(head)


def _quotient(written: Array, dividend: Array, name: str, divisor: Array) -> Array:
    divisor = jnp.where(written, divisor, 1)
    require_or_mark(divisor != 0, f"{name} must not be 0 in an integer division")
    return ops.div(dividend, divisor, rounding_mode="trunc")


@compiled
def c_fill_(x: Tensor, c: Scalar, n: Scalar) -> Array:
    """``x[i] = c`` for ``i < n``."""
    written, _ = _operands(n, x=x)
    return _write(x, written, _as_long("c", c))


@compiled
def c_cadd_(z: Tensor, x: Tensor, y: Tensor, c: Scalar, n: Scalar) -> Array:
    """``z[i] = x[i] + c * y[i]`` for ``i < n``.

    >>> x = jnp.array([1, 2, 3])
    >>> bindings.th_long.c_cadd_(-x, x, x, 10, 2)
    Array([11, 22, -3], dtype=int32)
    """
    written, _, a, b = _operands(n, z=z, x=x, y=y)
    return _write(z, written, a + _as_long("c", c) * b)


@compiled
def c_adds_(y: Tensor, x: Tensor, c: Scalar, n: Scalar) -> Array:
    """``y[i] = x[i] + c`` for ``i < n``."""
    written, _, a = _operands(n, y=y, x=x)
    return _write(y, written, a + _as_long("c", c))


@compiled
def c_cmul_(z: Tensor, x: Tensor, y: Tensor, n: Scalar) -> Array:
    """``z[i] = x[i] * y[i]`` for ``i < n``."""
    written, _, a, b = _operands(n, z=z, x=x, y=y)
    return _write(z, written, a * b)


@compiled
def c_muls_(y: Tensor, x: Tensor, c: Scalar, n: Scalar) -> Array:
    """``y[i] = x[i] * c`` for ``i < n``."""
    written, _, a = _operands(n, y=y, x=x)
    return _write(y, written, a * _as_long("c", c))


@compiled
def c_cdiv_(z: Tensor, x: Tensor, y: Tensor, n: Scalar) -> Array:
    """``z[i] = x[i] / y[i]`` for ``i < n``, rounded toward zero."""
    written, _, a, b = _operands(n, z=z, x=x, y=y)
    return _write(z, written, _quotient(written, a, "y", b))


@compiled
def c_divs_(y: Tensor, x: Tensor, c: Scalar, n: Scalar) -> Array:
    """``y[i] = x[i] / c`` for ``i < n``, divided as in ``c_cdiv_``."""
    written, _, a = _operands(n, y=y, x=x)
    return _write(y, written, _quotient(written, a, "c", _as_long("c", c)))


@compiled
def c_copy_(y: Tensor, x: Tensor, n: Scalar) -> Array:
    """``y[i] = x[i]`` for ``i < n``."""
    written, _, a = _operands(n, y=y, x=x)
    return _write(y, written, a)


@compiled
def c_neg_(y: Tensor, x: Tensor, n: Scalar) -> Array:
    """``y[i] = -x[i]`` for ``i < n``."""
    written, _, a = _operands(n, y=y, x=x)
    return _write(y, written, -a)


@compiled
def c_abs_(y: Tensor, x: Tensor, n: Scalar) -> Array:
    """``y[i] = abs(x[i])`` for ``i < n``."""
    written, _, a = _operands(n, y=y, x=x)
    return _write(y, written, jnp.abs(a))


@compiled
def c_normal_fill_(data: Tensor, size: Scalar, key: Tensor, mean: Scalar, stddev: Scalar) -> Array:
    """Writes ``size`` normal draws, each rounded to the nearest integer. TH wrote only ``mean``."""
    written, _ = _operands(size, "size", data=data)
    check_kind(Kind.REAL, mean=mean, stddev=stddev)
    require_or_mark(stddev >= 0, "stddev must not be negative or NaN, got {stddev}", stddev=stddev)
    # An integer mean is added afterwards, since a float would round a large one.
    whole, rest = (_as_long("mean", mean), 0) if kind_of(mean.dtype) == Kind.INTEGER else (0, mean)
    noise = ops.normal(key, rest, stddev, written.shape, dtype=canonical(np.float64))
    draws = whole + jnp.round(noise).astype(index_dtype())
    return _write(data, written, draws)


def _with_state(kernel: Callable[..., Array]) -> Callable[..., Array]:
    def form(state: object, *args: Any, **kwargs: Any) -> Array:
        return kernel(*args, **kwargs)

    signature = inspect.signature(kernel)
    state = inspect.signature(form).parameters["state"]
    form.__name__ = form.__qualname__ = kernel.__name__.removesuffix("_")
    form.__doc__ = f"Like ``{kernel.__name__}``, after a ``state`` that is not used."
    vars(form)["__signature__"] = signature.replace(
        parameters=[state, *signature.parameters.values()]
    )
    return entry_point(form)


c_abs, p_abs = _with_state(c_abs_), c_abs_
c_adds, p_adds = _with_state(c_adds_), c_adds_
c_cadd, p_cadd = _with_state(c_cadd_), c_cadd_
c_cdiv, p_cdiv = _with_state(c_cdiv_), c_cdiv_
c_cmul, p_cmul = _with_state(c_cmul_), c_cmul_
c_copy, p_copy = _with_state(c_copy_), c_copy_
c_divs, p_divs = _with_state(c_divs_), c_divs_
c_fill, p_fill = _with_state(c_fill_), c_fill_
c_muls, p_muls = _with_state(c_muls_), c_muls_
c_neg, p_neg = _with_state(c_neg_), c_neg_
c_normal_fill, p_normal_fill = _with_state(c_normal_fill_), c_normal_fill_
