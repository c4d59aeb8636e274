"""PyTorch's type promotion, which differs from NumPy's and from JAX's."""

import enum
import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxnative._core.dims import broadcast_shape
from jaxnative._core.dtypes import (
    DEFAULT_FLOAT,
    DType,
    Kind,
    canonical,
    check_kind,
    compute_dtype,
    kind_of,
)
from jaxnative._core.errors import F
from jaxnative._core.op import op
from jaxnative._core.parameters import read_parameters
from jaxnative._core.types import Role, Scalar, Tensor
from jaxnative._core.value_checks import require_or_mark
from jaxnative._xla.arithmetic import as_dtype
from jaxnative._xla.invariants import hoist_scalars

_NUMBER_DTYPES: dict[Kind, Any] = {
    Kind.BOOL: np.bool_,
    Kind.INTEGER: np.int64,
    Kind.FLOAT: DEFAULT_FLOAT,
    Kind.COMPLEX: np.complex64,
}


class Promotion(enum.Enum):
    """How a result's dtype follows from the operands' common dtype."""

    SAME = enum.auto()
    TO_FLOAT = enum.auto()
    """Bools and integers become float32."""


def is_number(operand: Tensor) -> bool:
    """Whether ``operand`` is a Python number, which a trace shows as a weak 0-dim array."""
    aval = jax.typeof(operand)
    return aval.ndim == 0 and bool(aval.weak_type)


def may_be_number(operand: Tensor) -> bool:
    """Like ``is_number``, or a 0-dim bool: JAX has no weak bool, so a trace cannot tell."""
    aval = jax.typeof(operand)
    return is_number(operand) or (aval.ndim == 0 and aval.dtype == jnp.bool_)


def promote_types(a: DType, b: DType) -> DType:
    """The dtype for two operands of equal standing, as ``torch.promote_types`` gives it."""
    low, high = sorted((a, b), key=kind_of)
    if a == b or (kind_of(low) < kind_of(high) and kind_of(low) < Kind.FLOAT):
        return high
    if kind_of(high) == Kind.INTEGER and any(d.kind == "u" and d.itemsize > 1 for d in (a, b)):
        raise TypeError(f"{a} and {b} have no common dtype; cast one of them")
    with jax.numpy_dtype_promotion("standard"):
        return canonical(jnp.promote_types(a, b))


def result_type(*operands: Tensor) -> DType:
    """The operands' common dtype, as ``torch.result_type`` gives it.

    Arrays with dimensions outrank 0-dim arrays, which outrank Python numbers. A lower rank
    counts only if it is of a higher kind.
    """
    ranks: tuple[list[DType], ...] = ([], [], [])
    for operand in operands:
        aval = jax.typeof(operand)
        if is_number(operand):
            ranks[2].append(canonical(_NUMBER_DTYPES[kind_of(aval.dtype)]))
        else:
            ranks[0 if aval.ndim else 1].append(aval.dtype)
    result, *lower = (functools.reduce(promote_types, rank) for rank in ranks if rank)
    for dtype in lower:
        if kind_of(result) == Kind.FLOAT and kind_of(dtype) == Kind.COMPLEX:
            result = promote_types(result, np.dtype(np.complex64))
        elif kind_of(dtype) > kind_of(result):
            result = dtype
    return result


def promote(
    rule: Promotion = Promotion.SAME, /, *, wide_scalars: bool = False, **operands: Tensor
) -> tuple[list[Array], DType]:
    """Returns the named operands in the dtype to compute in, and the dtype of the result.

    The operands must broadcast. With ``wide_scalars``, a 0-dim operand of a half-precision op
    keeps float32's range and precision, as in PyTorch's ``mul`` and ``div``.
    """
    shape = broadcast_shape(**operands)
    dtype = result_type(*operands.values())
    if rule is Promotion.TO_FLOAT and kind_of(dtype) < Kind.FLOAT:
        dtype = DEFAULT_FLOAT
    arrays = map(jnp.asarray, operands.values())
    rounded = (x if wide_scalars and x.ndim == 0 else as_dtype(x, dtype) for x in arrays)
    return hoist_scalars(
        shape, *(as_dtype(x, compute_dtype(dtype)) for x in rounded), cheap=True
    ), dtype


def scalar_as(name: str, value: Scalar, dtype: DType) -> Array:
    """Casts a scalar that has no part in promotion, and refuses one that ``dtype`` cannot hold."""
    value = jnp.asarray(value)
    if kind_of(dtype) != Kind.COMPLEX:
        check_kind(Kind.ORDERED, **{name: value})
    check_fits(name, value, dtype)
    return value.astype(dtype)


def one_element(name: str, array: Array) -> Array:
    """A real array of one element, as a 0-dim array."""
    check_kind(Kind.ORDERED, **{name: array})
    if array.size != 1:
        raise ValueError(f"{name} must have one element, got shape {array.shape}")
    return array.reshape(())


def check_fits(name: str, value: Array, dtype: DType) -> None:
    """Requires a real scalar to lie in the range of an integer ``dtype``."""
    if kind_of(dtype) != Kind.INTEGER or np.can_cast(value.dtype, dtype):
        return
    limits = jnp.iinfo(dtype)
    # PyTorch lets negative integers wrap into an unsigned dtype.
    lowest = limits.min or (-limits.max if kind_of(value.dtype) == Kind.INTEGER else 0)
    number = value.astype(canonical(np.float64))
    fits = (number >= float(lowest)) & (number <= float(limits.max))
    require_or_mark(fits, f"{name} is {{value}}, which does not fit {dtype}", value=value)


def pointwise(
    rule: Promotion = Promotion.SAME, accepts: Kind = Kind.ANY, *, aten: Sequence[str] = ()
) -> Callable[[F], F]:
    """Like ``op``, for an elementwise body that wants its arguments promoted.

    ``Tensor`` parameters must be of a kind in ``accepts``, and decide the result's dtype. They
    and the ``Scalar`` parameters reach the body in the dtype to compute in.
    """

    def decorate(body: F) -> F:
        parameters = read_parameters(body)

        @functools.wraps(body)
        def promoted(*args: Any, **kwargs: Any) -> Array:
            arguments = dict(zip(parameters, args, strict=False)) | kwargs
            roles = {name: parameters[name].role for name, x in arguments.items() if x is not None}
            tensors = {name: arguments[name] for name in roles if roles[name] is Role.TENSOR}
            check_kind(accepts, **tensors)
            arrays, dtype = promote(rule, **tensors)
            arguments.update(zip(tensors, arrays, strict=True))
            for name in (name for name in roles if roles[name] is Role.SCALAR):
                scalar = scalar_as(name, arguments[name], compute_dtype(dtype))
                [arguments[name]] = hoist_scalars(broadcast_shape(**tensors), scalar, cheap=True)
            result: Array = body(**arguments)
            return result.astype(dtype) if result.dtype == compute_dtype(dtype) else result

        return cast(F, op(aten=aten)(promoted))

    return decorate
