"""The operators of a graph that are not called as their op is, or that have no op."""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxnative import ops
from jaxnative._aten.table import Overload
from jaxnative._core.dtypes import DType
from jaxnative._core.value_checks import is_traced, require


def _einsum(equation: str, tensors: Sequence[Array], path: Sequence[int] | None) -> Array:
    return ops.einsum(equation, *tensors)


def _to(self: Array, dtype: DType | None = None, other: Array | None = None, **_: Any) -> Array:
    return ops.to(self, dtype=dtype if other is None else other.dtype)


def _select(self: Array, dim: int, index: int | Array) -> Array:
    """``x[i]`` for a 0-dim tensor ``i`` has its index in a traced number."""
    if isinstance(index, Array):
        selected: Array = ops.index(self, [*[None] * (dim % self.ndim), index])
        return selected
    return ops.select(self, dim, index)


def _rrelu(self: Array, noise: Array, key: Array | None = None, **options: Any) -> Array:
    """The slopes, which are its second result, serve only PyTorch's backward pass."""
    return ops.rrelu(key, self, **options)


def _stft(self: Array, center: bool = False, **options: Any) -> Array:
    """The overload that lacks ``center`` gets a signal that is already padded."""
    return ops.stft(self, center=center, **options)


def _tensordot(self: Array, other: Array, dims_self: list[int], dims_other: list[int]) -> Array:
    return ops.tensordot(self, other, (dims_self, dims_other))


def _assert(self: Any, assert_msg: str = "an assertion of the model failed") -> tuple[()]:
    if is_traced(self) or isinstance(self, Array):
        require(jnp.asarray(self) != 0, assert_msg.replace("{", "{{").replace("}", "}}"))
    elif not self:
        raise ValueError(assert_msg)
    return ()


def _nothing(**_: Any) -> tuple[()]:
    return ()


ADAPTERS: dict[str, Callable[..., Any]] = {
    "assert": _assert,
    "einsum": _einsum,
    "fresh": lambda self: self,
    "nothing": _nothing,
    "rrelu_with_noise_functional": _rrelu,
    "select": _select,
    "stft": _stft,
    "tensordot": _tensordot,
    "to": _to,
}
"""By the op's name. Each takes ATen's arguments by their names."""

_WITHOUT_OPS = {
    "lift_fresh.default": ("fresh", "Tensor self"),
    "lift_fresh_copy.default": ("fresh", "Tensor self"),
    "rrelu_with_noise_functional.default": (
        "rrelu_with_noise_functional",
        f"Tensor self, Tensor noise, Scalar lower=0.125, Scalar upper={1 / 3}, "
        "bool training=False, Generator? generator=None",
    ),
    "_assert_async.default": ("assert", "Tensor self"),
    "_assert_async.msg": ("assert", "Tensor self, str assert_msg"),
    "_assert_scalar.default": ("assert", "Scalar self, str assert_msg"),
    # What these say of sizes and dtypes is checked at every node.
    "_assert_tensor_metadata.default": (
        "nothing",
        "Tensor a, int[]? size=None, int[]? stride=None, ScalarType? dtype=None, "
        "Device? device=None, Layout? layout=None",
    ),
    "sym_constrain_range.default": ("nothing", "Scalar size, int? min=None, int? max=None"),
    "sym_constrain_range_for_size.default": (
        "nothing",
        "Scalar size, int? min=None, int? max=None",
    ),
}
SCHEMAS = {
    name: Overload(name, op, (), f"({parameters}) -> ()")
    for name, (op, parameters) in _WITHOUT_OPS.items()
}
