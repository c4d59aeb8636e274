"""Calls a JAX function from PyTorch, as a node of its autograd graph."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxnative._core.containers import is_structured
from jaxnative._core.errors import entry_point, named_errors
from jaxnative._core.types import Tree
from jaxnative._core.value_checks import is_traced
from jaxnative.interop._pullbacks import Pullback, linearize
from jaxnative.interop._tensors import array_from_tensor, to_torch
from jaxnative.interop._trees import map_named

if TYPE_CHECKING:
    import torch


@entry_point
def as_torch(function: Callable[..., Tree]) -> Callable[..., Tree]:
    """A PyTorch callable that runs a JAX function, and through which gradients of any order flow.

    Args:
        function: A pure function of pytrees. It gets a copy of each tensor in its arguments as an
            array, and their other leaves as they are. It is not jitted unless you jit it.

    Returns:
        A function with the same arguments. Each array in its result is a tensor, on the device of
        the first tensor given that is not on the CPU, or else on the CPU.

    >>> import torch
    >>> x = torch.tensor([1.0, 2.0], requires_grad=True)
    >>> interop.as_torch(lambda x: jnp.sum(x**3))(x).backward()
    >>> x.grad
    tensor([ 3., 12.])
    """
    if not callable(function):
        raise TypeError(f"function must be callable, got a {type(function).__name__}")

    @functools.wraps(function, updated=())
    def wrapped(*args: Any, **kwargs: Any) -> Tree:
        import torch

        with named_errors("as_torch"):
            inputs, tensors = _take_out({"args": args, "kwargs": kwargs}, torch.is_tensor)
            arrays = [_to_array(name, tensor) for name, tensor in tensors.items()]
        needs_grad = [x.requires_grad and torch.is_grad_enabled() for x in tensors.values()]
        call = _Call(function, inputs, arrays, needs_grad)
        results = _node_class().apply(call, *tensors.values())
        return _put_back(call.outputs, results)["result"]

    return wrapped


class _Hole:
    """Marks where a tensor or an array was taken out of a tree."""


def _take_out(
    trees: dict[str, Tree], is_wanted: Callable[[Any], bool]
) -> tuple[dict[str, Tree], dict[str, Any]]:
    """The trees with a hole for each wanted leaf, and those leaves by the names that errors use."""
    found: dict[str, Any] = {}

    def take(name: str, leaf: Any) -> _Hole:
        found[name] = leaf
        return _Hole()

    return {name: map_named(take, is_wanted, name, tree) for name, tree in trees.items()}, found


def _put_back(trees: dict[str, Tree], leaves: Sequence[Any]) -> Tree:
    remaining = iter(leaves)
    return map_named(lambda *_: next(remaining), lambda x: isinstance(x, _Hole), "", trees)


def _to_array(name: str, tensor: torch.Tensor) -> Array:
    import torch

    if tensor.is_nested or tensor.layout != torch.strided:
        raise TypeError(f"{name} must be a dense tensor, got a sparse or nested one")
    if tensor.dtype in (torch.float64, torch.complex128) and not jax.enable_x64.value:
        raise TypeError(
            f"{name} is {tensor.dtype}, which JAX would round to 32 bits; cast it, or turn on "
            "jax_enable_x64"
        )
    return array_from_tensor(name, tensor)


def _is_result(leaf: Any) -> bool:
    """Whether a leaf of the result is to be a tensor. A PRNG key is not."""
    if isinstance(leaf, Array):
        return not jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    return isinstance(leaf, np.ndarray) or is_structured(leaf)


def _to_tensor(array: Array, device: torch.device) -> torch.Tensor:
    # Detached, since autograd refuses in-place writes to a view that a custom function returns.
    tensor: torch.Tensor = to_torch(array).to(device).detach()
    return tensor


@dataclasses.dataclass
class _Call:
    """One call, as a function from the arrays that need a gradient to a list of arrays."""

    function: Callable[..., Tree]
    inputs: dict[str, Tree]
    arrays: list[Any]
    needs_grad: list[bool]
    outputs: dict[str, Tree] = dataclasses.field(default_factory=dict)
    x64: bool = dataclasses.field(default_factory=lambda: jax.enable_x64.value)

    def take_primals(self) -> list[Array]:
        """Removes and returns the arrays that need a gradient. Autograd saves their tensors."""
        pairs = list(zip(self.arrays, self.needs_grad, strict=True))
        self.arrays = [None if needed else x for x, needed in pairs]
        return [x for x, needed in pairs if needed]

    def __call__(self, primals: Sequence[Array]) -> list[Array]:
        remaining = iter(primals)
        given = _put_back(self.inputs, [next(remaining) if x is None else x for x in self.arrays])
        result = self.function(*given["args"], **given["kwargs"])
        with named_errors("as_torch"):
            self.outputs, arrays = _take_out({"result": result}, _is_result)
            for name, array in arrays.items():
                if is_structured(array):
                    raise TypeError(f"{name} must be a dense array, got a {type(array).__name__}")
            for leaf in jax.tree.leaves(self.outputs):
                if any(map(is_traced, jax.tree.leaves(getattr(leaf, "__dict__", None)))):
                    raise TypeError(f"the result has a {type(leaf).__name__}, which is no pytree")
        return list(arrays.values())


def _forward(ctx: Any, call: _Call, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
    import torch

    device = next((x.device for x in tensors if x.device.type != "cpu"), torch.device("cpu"))
    if not any(call.needs_grad):
        return tuple(_to_tensor(x, device) for x in call([]))
    arrays, pullback = linearize(call, call.take_primals())
    results = tuple(_to_tensor(x, device) for x in arrays)
    # The pullback, with its residuals, is an attribute of a saved tensor, so that autograd frees it
    # with the other saved tensors.
    carrier = torch.empty(0)
    vars(carrier)["pullback"] = pullback
    ctx.save_for_backward(
        carrier, *(x for x, needed in zip(tensors, call.needs_grad, strict=True) if needed)
    )
    ctx.mark_non_differentiable(*(x for i, x in enumerate(results) if i not in pullback.outputs))
    ctx.set_materialize_grads(False)
    ctx.call = call
    return results


def _backward(ctx: Any, *grads: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
    import torch

    call: _Call = ctx.call
    carrier, *primals = ctx.saved_tensors
    pullback: Pullback | None = vars(carrier).get("pullback")

    def run_again(primals: list[Array], grads: list[Array | None]) -> list[Array | None]:
        return linearize(call, primals)[1](grads)

    with jax.enable_x64(call.x64):
        # The forward pass is repeated in two cases. A higher derivative needs the gradient as a
        # function of the inputs too. And hooks on saved tensors, as in torch.utils.checkpoint, may
        # return a copy of the carrier, which has no pullback.
        if torch.is_grad_enabled() or pullback is None:
            found = as_torch(run_again)(primals, list(grads))
        else:
            found = as_torch(pullback)(list(grads))
    placed = (x if x is None else x.to(own.device) for x, own in zip(found, primals, strict=True))
    return None, *(next(placed) if needed else None for needed in call.needs_grad)


@functools.cache
def _node_class() -> Any:
    import torch

    methods = {"forward": staticmethod(_forward), "backward": staticmethod(_backward)}
    return type("JaxFunction", (torch.autograd.Function,), methods)
