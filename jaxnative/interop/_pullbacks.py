"""Reverse-mode derivatives of a JAX function, by the conventions of PyTorch's autograd.

``jax.vjp`` differs in three ways. It takes zeros for an unused output, which turn an infinite
slope into NaN. It gives zeros for an unused input, which an optimizer would decay. And its complex
gradients are the conjugates of PyTorch's.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jaxnative._core.value_checks import is_traced


@dataclasses.dataclass(frozen=True)
class Pullback:
    """A function from the outputs' gradients to the inputs', with None for any that is absent.

    Attributes:
        linear: The derivative, from the inputs' tangents to those of the differentiable outputs.
        inputs: The inputs' shapes and dtypes.
        outputs: The positions of the outputs that are differentiable.
        reached: Where transposing ``linear`` notes the inputs that a gradient arrives at.
    """

    linear: Callable[[list[Array]], dict[int, Array]]
    inputs: list[jax.ShapeDtypeStruct]
    outputs: frozenset[int]
    reached: set[int]

    def __call__(self, grads: Sequence[Array | None]) -> list[Array | None]:
        given = {i: jnp.conj(x) for i, x in enumerate(grads) if x is not None and i in self.outputs}
        if not given:
            return [None] * len(self.inputs)

        def used(tangents: list[Array]) -> dict[int, Array]:
            return {i: x for i, x in self.linear(tangents).items() if i in given}

        self.reached.clear()
        (found,) = jax.linear_transpose(used, self.inputs)(given)
        return [jnp.conj(x) if i in self.reached else None for i, x in enumerate(found)]


def linearize(
    function: Callable[[Sequence[Array]], list[Array]], primals: list[Array]
) -> tuple[list[Array], Pullback]:
    """The function's outputs, and their pullback."""
    reached: set[int] = set()

    def note(_: None, grads: list[Any]) -> tuple[list[Array | None]]:
        present = [None if isinstance(x, SymbolicZero) else x for x in grads]
        reached.update(i for i, x in enumerate(present) if x is not None)
        return (present,)

    watch = jax.custom_vjp(lambda arrays: arrays)
    watch.defvjp(lambda arrays: ([x.value for x in arrays], None), note, symbolic_zeros=True)

    def split(arrays: list[Array]) -> tuple[dict[int, Array], dict[int, Array]]:
        outputs = dict(enumerate(function(watch(arrays))))
        varying = [
            i for i, x in outputs.items() if is_traced(x) and jnp.issubdtype(x.dtype, jnp.inexact)
        ]
        return {i: outputs.pop(i) for i in varying}, outputs

    varying, linear, constant = jax.linearize(split, primals, has_aux=True)
    inputs = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in primals]
    outputs = [x for _, x in sorted((varying | constant).items())]
    return outputs, Pullback(linear, inputs, frozenset(varying), reached)
