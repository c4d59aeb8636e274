"""The operators whose function is not called as ATen's schema reads, or is not in ``ops``."""

import functools
import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

from jaxnative._aten.table import Overload
from jaxnative.export._ir.graph import Value

MODULES = {
    "jax": "jax",
    "jnp": "jax.numpy",
    "np": "numpy",
    "ops": "jaxnative.ops",
    "runtime": "jaxnative.export.runtime",
}
"""The modules that a pure program calls, by the names that its source has for them."""


class Call(NamedTuple):
    """A public function, such as ``ops.add``, and its arguments."""

    function: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def call(function: str, /, *args: Any, **kwargs: Any) -> Call:
    return Call(function, args, kwargs)


@functools.cache
def resolve(function: str) -> Callable[..., Any]:
    module, *path = function.split(".")
    found: Any = functools.reduce(getattr, path, importlib.import_module(MODULES[module]))
    return found  # type: ignore[no-any-return]


def _to(self: Value, dtype: Any = None, other: Value | None = None, **_: Any) -> Call:
    return call("ops.type_as", self, other) if other else call("ops.to", self, dtype=dtype)


def _select(self: Value, dim: int, index: Any) -> Call:
    """``x[i]`` for a 0-dim tensor ``i`` has its index in a number that was read from it."""
    if isinstance(index, Value):
        return call("ops.getitem", self, (*[slice(None)] * (dim % len(self.tensor.shape)), index))
    return call("ops.select", self, dim, index)


def _rrelu(self: Value, noise: Value, key: Value | None = None, **options: Any) -> Call:
    """The slopes, which are its second result, serve only PyTorch's backward pass."""
    return call("ops.rrelu", key, self, **options)


def _chunked_loss(
    input: Value, linear_weight: Value, target: Value, batch_chunk_size: int, **options: Any
) -> Call:
    """The loss alone. PyTorch's operator also hands gradients to its own backward pass."""
    names = "linear_bias weight reduction ignore_index label_smoothing".split()
    kept = {"reduction": "none"} | {name: options[name] for name in names if name in options}
    return call(
        "ops.linear_cross_entropy", input, linear_weight, target, **kept, options=batch_chunk_size
    )


def _in_order(function: str) -> Callable[..., Call]:
    return lambda **arguments: call(function, *arguments.values())


CALLS: dict[str, Callable[..., Call]] = {
    "chunked_loss": _chunked_loss,
    "detach": _in_order("jax.lax.stop_gradient"),
    "einsum": lambda equation, tensors, path=None: call("ops.einsum", equation, *tensors),
    "fresh": _in_order("ops.clone"),
    "grouped_product": lambda input, weight, offs: call("ops.grouped_mm", input, weight, offs=offs),
    # They return the new running statistics, and write nothing.
    "functional_batch_norm": _in_order("ops.native_batch_norm"),
    "functional_batch_norm_with_update": _in_order("ops.batch_norm_with_update"),
    "rrelu_with_noise_functional": _rrelu,
    "select": _select,
    # The overload that lacks ``center`` gets a signal that is already padded.
    "stft": lambda self, center=False, **rest: call("ops.stft", self, center=center, **rest),
    "tensordot": lambda self, other, dims_self, dims_other: call(
        "ops.tensordot", self, other, (dims_self, dims_other)
    ),
    "to": _to,
    # The passes make the rest.
    "cast": _to,
    "constant": _in_order("jnp.array"),
    "fold_in": _in_order("jax.random.fold_in"),
    **{
        name: _in_order(f"runtime.{name}")
        for name in """associative_scan cat_padded check chunked_gradient cond fill_padding
        fold_in_each jvp nan_unless positions refuse_gradient reshape_padded resize_padding scan
        slice_padded storage trim vjp vmap while_loop with_backward with_gradient_of""".split()
    },
}
"""By the op's name. Each takes the node's arguments by their names."""

_CHUNKED = "Tensor input, Tensor linear_weight, Tensor target, Tensor? linear_bias, Tensor? weight"
_NORMED = "Tensor input, Tensor? weight, Tensor? bias, Tensor running_mean, Tensor running_var"
_WITHOUT_OPS = {
    "aten._batch_norm_with_update_functional.default": (
        "functional_batch_norm_with_update",
        f"{_NORMED}, float momentum, float eps",
    ),
    "aten._native_batch_norm_legit_functional.default": (
        "functional_batch_norm",
        f"{_NORMED}, bool training, float momentum, float eps",
    ),
    "aten.lift_fresh.default": ("fresh", "Tensor self"),
    "aten.lift_fresh_copy.default": ("fresh", "Tensor self"),
    "aten.nonzero_numpy.default": ("where", "Tensor self"),
    "aten.rrelu_with_noise_functional.default": (
        "rrelu_with_noise_functional",
        f"Tensor self, Tensor noise, Scalar lower=0.125, Scalar upper={1 / 3}, "
        "bool training=False, Generator? generator=None",
    ),
    "transformers.grouped_mm_fallback.default": (
        "grouped_product",
        "Tensor input, Tensor weight, Tensor offs",
    ),
    "torch_nn._linear_cross_entropy_batch_chunked.default": (
        "chunked_loss",
        f"{_CHUNKED}, str reduction, int ignore_index, float label_smoothing, int batch_chunk_size",
    ),
    "torch_nn._linear_cross_entropy_batch_chunked_no_reduction.default": (
        "chunked_loss",
        f"{_CHUNKED}, int ignore_index, int batch_chunk_size",
    ),
}
SCHEMAS = {
    name: Overload(name, op, (), f"({parameters}) -> ()")
    for name, (op, parameters) in _WITHOUT_OPS.items()
}
"""The operators that have no row in the table of overloads."""
