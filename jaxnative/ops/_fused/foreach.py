"""The foreach ops of several arguments. Each call is one program, over any pytree.

Wherever PyTorch has an overload for a scalar, a list of scalars or a list of tensors, one
parameter here takes any of them: a number or 0-dim array for all leaves, a matching tree of
arrays or numbers, or a flat list or 1-D array with a number for each leaf in JAX's leaf order.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from jax import Array
from jax.typing import DTypeLike

from jaxnative._core.compilation import compiled
from jaxnative._core.op import op
from jaxnative._core.trees import Layout
from jaxnative._core.types import Scalar, Static, Tree
from jaxnative.ops._pointwise.arithmetic import add, addcdiv, addcmul, div, lerp, mul, sub
from jaxnative.ops._pointwise.clamping import clamp_max, clamp_min, maximum, minimum
from jaxnative.ops._reductions.norms import split_order, vector_norm

_OTHER_KEYWORDS = {"scalar": "other", "scalars": "other"}


def _per_leaf(layout: Layout, name: str, operand: Tree) -> list[Any]:
    """One operand for each leaf, from any of the forms that the module's docstring lists."""
    count = len(layout.leaves)
    if isinstance(operand, Array) and layout.paths != [()]:
        if operand.ndim == 0:
            return [operand] * count
        if operand.shape != (count,):
            raise ValueError(
                f"{name} must be 0-dim or hold one number for each of the {count} leaves, "
                f"got an array of shape {operand.shape}"
            )
        return list(operand)
    is_flat = isinstance(operand, list | tuple) and len(operand) == count
    if is_flat and all(isinstance(item, Array) and item.ndim == 0 for item in operand):
        return list(operand)
    return layout.match(name, operand)


def _map_pairs(single: Callable[..., Array], input: Tree, other: Tree, **options: Any) -> Tree:
    layout = Layout("input", input)
    others = _per_leaf(layout, "other", other)
    return layout.build(layout.map(lambda a, b: single(a, b, **options), others))


@op(aliases=_OTHER_KEYWORDS)
def foreach_add(input: Tree, other: Tree, *, alpha: Scalar = 1) -> Tree:
    """``input + alpha * other``, leaf by leaf.

    ``other`` is a matching tree, a number, or a number for each leaf in JAX's leaf order.

    >>> ops.foreach_add({"a": jnp.ones(2), "b": jnp.arange(2)}, [0.5, 10])
    {'a': Array([1.5, 1.5], dtype=float32), 'b': Array([10, 11], dtype=int32)}
    """
    return _map_pairs(add, input, other, **_given(alpha=alpha))


@op(aliases=_OTHER_KEYWORDS)
def foreach_sub(input: Tree, other: Tree, *, alpha: Scalar = 1) -> Tree:
    """``input - alpha * other``, leaf by leaf.

    ``other`` is a matching tree, a number, or a number for each leaf.

    >>> ops.foreach_sub([jnp.array([1.0, 4.0])], [jnp.ones(2)], alpha=2)
    [Array([-1.,  2.], dtype=float32)]
    """
    return _map_pairs(sub, input, other, **_given(alpha=alpha))


def _given(**options: Scalar) -> dict[str, Scalar]:
    """The options that the caller passed, which are traced. A default needs no arithmetic."""
    return {name: value for name, value in options.items() if isinstance(value, Array)}


@op(aliases=_OTHER_KEYWORDS)
def foreach_mul(input: Tree, other: Tree) -> Tree:
    """``input * other``, leaf by leaf.

    ``other`` is a matching tree, a number, or a number for each leaf.

    >>> ops.foreach_mul([jnp.array([1.0, 4.0])], 2)
    [Array([2., 8.], dtype=float32)]
    """
    return _map_pairs(mul, input, other)


@op(aliases=_OTHER_KEYWORDS)
def foreach_div(input: Tree, other: Tree) -> Tree:
    """``input / other`` in floating point, leaf by leaf.

    ``other`` is a matching tree, a number, or a number for each leaf.

    >>> ops.foreach_div([jnp.array([1, 3])], 2)
    [Array([0.5, 1.5], dtype=float32)]
    """
    return _map_pairs(div, input, other)


@op(aliases=_OTHER_KEYWORDS)
def foreach_clamp_min(input: Tree, other: Tree) -> Tree:
    """Raises each leaf to at least ``other``.

    ``other`` is a matching tree, a number, or a number for each leaf.

    >>> ops.foreach_clamp_min([jnp.array([1.0, 4.0])], 2)
    [Array([2., 4.], dtype=float32)]
    """
    return _map_pairs(clamp_min, input, other)


@op(aliases=_OTHER_KEYWORDS)
def foreach_clamp_max(input: Tree, other: Tree) -> Tree:
    """Lowers each leaf to at most ``other``.

    ``other`` is a matching tree, a number, or a number for each leaf.

    >>> ops.foreach_clamp_max([jnp.array([1.0, 4.0])], 2)
    [Array([1., 2.], dtype=float32)]
    """
    return _map_pairs(clamp_max, input, other)


@op(aliases=_OTHER_KEYWORDS)
def foreach_maximum(input: Tree, other: Tree) -> Tree:
    """The larger of ``input`` and ``other``, leaf by leaf.

    ``other`` is a matching tree, a number, or a number for each leaf.

    >>> ops.foreach_maximum([jnp.array([1.0, 4.0])], [jnp.full(2, 2.0)])
    [Array([2., 4.], dtype=float32)]
    """
    return _map_pairs(maximum, input, other)


@op(aliases=_OTHER_KEYWORDS)
def foreach_minimum(input: Tree, other: Tree) -> Tree:
    """The smaller of ``input`` and ``other``, leaf by leaf.

    ``other`` is a matching tree, a number, or a number for each leaf.

    >>> ops.foreach_minimum([jnp.array([1.0, 4.0])], [jnp.full(2, 2.0)])
    [Array([1., 2.], dtype=float32)]
    """
    return _map_pairs(minimum, input, other)


def _map_triples(
    single: Callable[..., Array], input: Tree, tensor1: Tree, tensor2: Tree, value: Tree
) -> Tree:
    layout = Layout("input", input)
    operands = layout.match("tensor1", tensor1), layout.match("tensor2", tensor2)
    if isinstance(value, int):
        return layout.build(layout.map(single, *operands))
    values = _per_leaf(layout, "value", value)
    return layout.build(layout.map(lambda a, b, c, v: single(a, b, c, value=v), *operands, values))


@op(aliases={"scalars": "value"})
def foreach_addcmul(input: Tree, tensor1: Tree, tensor2: Tree, value: Tree = 1) -> Tree:
    """``input + value * tensor1 * tensor2``, leaf by leaf.

    ``value`` is a number, or a number for each leaf.

    >>> ops.foreach_addcmul([jnp.ones(2)], [jnp.array([1.0, 4.0])], [jnp.full(2, 2.0)], 0.5)
    [Array([2., 5.], dtype=float32)]
    """
    return _map_triples(addcmul, input, tensor1, tensor2, value)


@op(aliases={"scalars": "value"})
def foreach_addcdiv(input: Tree, tensor1: Tree, tensor2: Tree, value: Tree = 1) -> Tree:
    """``input + value * tensor1 / tensor2``, leaf by leaf.

    ``value`` is a number, or a number for each leaf.

    >>> ops.foreach_addcdiv([jnp.ones(2)], [jnp.array([1.0, 4.0])], [jnp.full(2, 2.0)], 4)
    [Array([3., 9.], dtype=float32)]
    """
    return _map_triples(addcdiv, input, tensor1, tensor2, value)


@op(aliases={"weights": "weight"})
def foreach_lerp(input: Tree, tensors1: Tree, weight: Tree) -> Tree:
    """``input + weight * (tensors1 - input)``, leaf by leaf.

    ``weight`` is a matching tree, a number, or a number for each leaf.

    >>> ops.foreach_lerp([jnp.zeros(2)], [jnp.array([1.0, 4.0])], 0.5)
    [Array([0.5, 2. ], dtype=float32)]
    """
    layout = Layout("input", input)
    ends, weights = layout.match("tensors1", tensors1), _per_leaf(layout, "weight", weight)
    return layout.build(layout.map(lerp, ends, weights))


@op(jit=False)
def foreach_norm(input: Tree, ord: Scalar = 2, dtype: DTypeLike | None = None) -> Tree:
    """The vector norm of each leaf. Orders 0, 1, 2 and the infinities compile their own program.

    ``dtype`` is what to compute in and return, if wider than the leaves'.

    >>> ops.foreach_norm([jnp.array([3.0, 4.0]), jnp.ones(4)])
    [Array(5., dtype=float32), Array(2., dtype=float32)]
    """
    return _foreach_norm(input, *split_order("ord", ord), dtype)


@compiled(name="foreach_norm")
def _foreach_norm(
    input: Tree, special: Static[float | None], order: Scalar | None, dtype: DTypeLike | None
) -> Tree:
    layout = Layout("input", input)
    return layout.build(layout.map(lambda x: vector_norm(x, special, order, None, False, dtype)))
