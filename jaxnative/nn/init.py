"""``torch.nn.init``, with a key first where a function is random.

Each function returns a new array with the shape, dtype and sharding of ``tensor``, whose values are
not read. A shape or a ``ShapeDtypeStruct`` serves too, and ``dtype=`` overrides the dtype. Weights
have PyTorch's layout, ``[out, in, ...]``.
"""

from __future__ import annotations

import math

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxnative import ops
from jaxnative._core.arguments import admit_static
from jaxnative._core.dtypes import Kind
from jaxnative._core.op import op
from jaxnative._core.options import as_length
from jaxnative._core.types import Scalar
from jaxnative.nn._weights import (
    draw_orthogonal,
    draw_sparse,
    draw_truncated,
    fans,
    impulses,
    read_weight,
)
from jaxnative.ops._creation.numbers import number_as
from jaxnative.ops._random.normal import draw_normal
from jaxnative.ops._random.templates import (
    Template,
    fill,
)
from jaxnative.ops._random.uniform import draw_uniform

__all__ = [
    "calculate_gain",
    "constant_",
    "dirac_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "sparse_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

_GAINS = {
    **{f"conv{kind}{rank}d": 1.0 for kind in ("", "_transpose") for rank in (1, 2, 3)},
    **{"linear": 1.0, "sigmoid": 1.0, "tanh": 5 / 3, "relu": math.sqrt(2), "selu": 3 / 4},
}


@op(jit=False)
def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on a weight's deviation that makes up for the ``nonlinearity`` after it.

    ``param`` is the negative slope of ``"leaky_relu"``, by default 0.01.

    >>> init.calculate_gain("selu"), init.calculate_gain("leaky_relu", 1.0)
    (0.75, 1.0)
    """
    if nonlinearity == "leaky_relu":
        slope = 0.01 if param is None else admit_static("the negative slope", param)
        if type(slope) not in (int, float):
            raise TypeError(f"the negative slope must be a number, got {param!r}")
        return math.sqrt(2 / (1 + slope * slope))
    if nonlinearity not in _GAINS:
        known = [*_GAINS, "leaky_relu"]
        raise ValueError(f"nonlinearity must be one of {known}, got {nonlinearity!r}")
    return _GAINS[nonlinearity]


@op(jit=False)
def constant_(tensor: Template, val: Scalar, *, dtype: DTypeLike | None = None) -> Array:
    """``val`` everywhere.

    >>> init.constant_((2,), 0.5)
    Array([0.5, 0.5], dtype=float32)
    """
    shape, dtype, like = read_weight(tensor, dtype, Kind.ANY)
    val = number_as("val", val, dtype)
    return ops.full(shape, val, dtype=dtype) if like is None else jnp.full_like(like, val, dtype)


@op(jit=False)
def ones_(tensor: Template, *, dtype: DTypeLike | None = None) -> Array:
    """Ones.

    >>> init.ones_((2,))
    Array([1., 1.], dtype=float32)
    """
    return constant_(tensor, 1, dtype=dtype)


@op(jit=False)
def zeros_(tensor: Template, *, dtype: DTypeLike | None = None) -> Array:
    """Zeros.

    >>> init.zeros_(jnp.ones(2, jnp.bfloat16))
    Array([0, 0], dtype=bfloat16)
    """
    return constant_(tensor, 0, dtype=dtype)


@op(jit=False)
def eye_(tensor: Template, *, dtype: DTypeLike | None = None) -> Array:
    """The identity matrix, with which a linear layer passes on as many inputs as it can.

    >>> init.eye_((1, 2))
    Array([[1., 0.]], dtype=float32)
    """
    blank = read_weight(tensor, dtype, Kind.ANY, 2, 2)
    return zeros_(tensor, dtype=dtype) + impulses(blank.shape, 1, blank.dtype)


@op(jit=False)
def dirac_(tensor: Template, groups: int = 1, *, dtype: DTypeLike | None = None) -> Array:
    """The kernel with which a convolution of ``groups`` passes on as many channels as it can.

    >>> init.dirac_((1, 1, 3))
    Array([[[0., 1., 0.]]], dtype=float32)
    """
    blank, groups = read_weight(tensor, dtype, Kind.ANY, 3, 5), as_length(groups, "groups")
    if groups == 0 or blank.shape[0] % groups:
        raise ValueError(f"groups must divide the {blank.shape[0]} output channels, got {groups}")
    return zeros_(tensor, dtype=dtype) + impulses(blank.shape, groups, blank.dtype)


@op(jit=False)
def uniform_(
    key: Array,
    tensor: Template,
    a: Scalar = 0.0,
    b: Scalar = 1.0,
    *,
    dtype: DTypeLike | None = None,
) -> Array:
    """Uniform draws in ``[a, b)``.

    >>> round(float(init.uniform_(jax.random.key(0), (1000,), 2.0, 4.0).mean()))
    3
    """
    return fill(key, read_weight(tensor, dtype), draw_uniform, from_=a, to=b)


@op(jit=False)
def normal_(
    key: Array,
    tensor: Template,
    mean: Scalar = 0.0,
    std: Scalar = 1.0,
    *,
    dtype: DTypeLike | None = None,
) -> Array:
    """Normal draws.

    >>> round(float(init.normal_(jax.random.key(0), (1000,), std=0.02).std()), 2)
    0.02
    """
    return fill(key, read_weight(tensor, dtype), draw_normal, mean=mean, std=std)


@op(jit=False)
def trunc_normal_(
    key: Array,
    tensor: Template,
    mean: Scalar = 0.0,
    std: Scalar = 1.0,
    a: Scalar = -2.0,
    b: Scalar = 2.0,
    *,
    dtype: DTypeLike | None = None,
) -> Array:
    """Normal draws that lie in ``[a, b]``. The bounds are values, not multiples of ``std``.

    >>> round(float(init.trunc_normal_(jax.random.key(0), (10_000,)).max()), 1)
    2.0
    """
    blank = read_weight(tensor, dtype, Kind.FLOAT)
    return fill(key, blank, draw_truncated, mean=mean, std=std, a=a, b=b)


@op(jit=False)
def xavier_uniform_(
    key: Array, tensor: Template, gain: Scalar = 1.0, *, dtype: DTypeLike | None = None
) -> Array:
    """Glorot's uniform draws, whose deviation is ``gain * sqrt(2 / (fan_in + fan_out))``.

    >>> round(float(init.xavier_uniform_(jax.random.key(0), (150, 50)).std()), 2)
    0.1
    """
    bound = math.sqrt(3) * _xavier_deviation(tensor, gain)
    return uniform_(key, tensor, -bound, bound, dtype=dtype)


@op(jit=False)
def xavier_normal_(
    key: Array, tensor: Template, gain: Scalar = 1.0, *, dtype: DTypeLike | None = None
) -> Array:
    """Glorot's normal draws, whose deviation is ``gain * sqrt(2 / (fan_in + fan_out))``.

    >>> round(float(init.xavier_normal_(jax.random.key(0), (150, 50)).std()), 2)
    0.1
    """
    return normal_(key, tensor, 0.0, _xavier_deviation(tensor, gain), dtype=dtype)


@op(jit=False)
def kaiming_uniform_(
    key: Array,
    tensor: Template,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    *,
    dtype: DTypeLike | None = None,
) -> Array:
    """He's uniform draws, whose deviation is ``calculate_gain(nonlinearity, a) / sqrt(fan)``.

    ``mode`` is ``"fan_in"``, to keep the size of activations, or ``"fan_out"``, for that of
    gradients. PyTorch's linear layers and convolutions start from ``a=math.sqrt(5)``.

    >>> round(float(init.kaiming_uniform_(jax.random.key(0), (150, 50)).std()), 2)
    0.2
    """
    bound = math.sqrt(3) * _kaiming_deviation(tensor, a, mode, nonlinearity)
    return uniform_(key, tensor, -bound, bound, dtype=dtype)


@op(jit=False)
def kaiming_normal_(
    key: Array,
    tensor: Template,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    *,
    dtype: DTypeLike | None = None,
) -> Array:
    """He's normal draws, with the deviation of ``kaiming_uniform_``.

    >>> round(float(init.kaiming_normal_(jax.random.key(0), (200, 50), mode="fan_out").std()), 2)
    0.1
    """
    return normal_(key, tensor, 0.0, _kaiming_deviation(tensor, a, mode, nonlinearity), dtype=dtype)


@op(jit=False)
def orthogonal_(
    key: Array, tensor: Template, gain: Scalar = 1, *, dtype: DTypeLike | None = None
) -> Array:
    """``gain`` times a random matrix with orthonormal rows, or columns if those are fewer.

    The dimensions after the first count as one.

    >>> weight = init.orthogonal_(jax.random.key(0), (2, 5))
    >>> bool(jnp.allclose(weight @ weight.T, jnp.eye(2), atol=1e-6))
    True
    """
    return fill(key, read_weight(tensor, dtype, Kind.INEXACT, 2), draw_orthogonal, gain=gain)


@op(jit=False)
def sparse_(
    key: Array,
    tensor: Template,
    sparsity: float,
    std: Scalar = 0.01,
    *,
    dtype: DTypeLike | None = None,
) -> Array:
    """A matrix of normal draws, in each of whose columns a share ``sparsity``, rounded up, is 0.

    >>> (init.sparse_(jax.random.key(0), (10, 2), 0.25) == 0).sum(0)
    Array([3, 3], dtype=int32)
    """
    blank, share = (
        read_weight(tensor, dtype, Kind.INEXACT, 2, 2),
        admit_static("sparsity", sparsity),
    )
    if not isinstance(share, int | float) or not 0 <= share <= 1:
        raise ValueError(f"sparsity must be a number in [0, 1], got {sparsity!r}")
    return fill(key, blank, draw_sparse, zeros=math.ceil(share * blank.shape[0]), std=std)


def _xavier_deviation(tensor: Template, gain: Scalar) -> Scalar:
    return gain * (2 / sum(fans(tensor).values())) ** 0.5


def _kaiming_deviation(tensor: Template, a: float, mode: str, nonlinearity: str) -> Scalar:
    if (fan := fans(tensor).get(str(mode).lower())) is None:
        raise ValueError(f"mode must be 'fan_in' or 'fan_out', got {mode!r}")
    return calculate_gain(nonlinearity, a) * (1 / fan) ** 0.5
