"""Values whose gradient is not that of the code that computed them."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero


@jax.custom_jvp
def with_gradient_of(old: Array, new: Array) -> Array:
    """``new``, with the gradient of ``old``: what a write leaves that autograd does not see."""
    return new


with_gradient_of.defjvp(lambda values, tangents: (with_gradient_of(*values), tangents[0]))


def with_backward(
    backward: Callable[..., Any],
    inputs: Sequence[Array],
    outputs: Sequence[Array],
    saved: Sequence[Any],
) -> list[Array]:
    """``outputs``, with the gradient that a ``torch.autograd.Function`` or a hook gives them.

    Args:
        backward: Takes the outputs, then their gradients, then ``saved``. It returns a gradient,
            or None, for each of ``inputs``. Complex gradients follow PyTorch's convention.
    """

    def conjugate(x: Array | None) -> Array | None:
        return jnp.conj(x) if x is not None and jnp.iscomplexobj(x) else x

    @jax.custom_vjp
    def attach(inputs: list[Array], outputs: list[Array], saved: list[Any]) -> list[Array]:
        return outputs

    def forward(*arguments: list[Any]) -> tuple[list[Array], Any]:
        results = attach(*arguments)  # So that a second derivative finds this rule again.
        return results, (results, arguments[2])

    def pull_back(residuals: Any, cotangents: list[Array]) -> tuple[Any, None, None]:
        results, saved = residuals
        gradients = backward(*results, *map(conjugate, cotangents), *saved)
        gradients = gradients if isinstance(gradients, list | tuple) else [gradients]
        return list(map(conjugate, gradients)), None, None

    attach.defvjp(forward, pull_back)
    results: list[Array] = attach(list(inputs), jax.lax.stop_gradient(list(outputs)), list(saved))
    return results


def refuse_gradient(inputs: Sequence[Array], outputs: Sequence[Array], reason: str) -> list[Array]:
    """``outputs``. Differentiating them with respect to ``inputs`` raises ``ValueError``."""

    @jax.custom_jvp
    def attach(inputs: list[Array], outputs: list[Array]) -> list[Array]:
        return outputs

    def differentiate(values: Any, tangents: Any) -> Any:
        if not all(isinstance(each, SymbolicZero) for each in tangents[0]):
            raise ValueError(reason)
        return attach(*values), tangents[1]

    attach.defjvp(differentiate, symbolic_zeros=True)
    return attach(list(inputs), list(outputs))
