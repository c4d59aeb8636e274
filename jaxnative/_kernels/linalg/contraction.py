"""Sums of products over labelled axes, taken a pair of operands at a time."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.export import is_symbolic_dim

from jaxnative._core.dtypes import compute_dtype, widen
from jaxnative._kernels.linalg.products import accumulating
from jaxnative._xla.dispatch import Kernel, Variant

Labels = Sequence[int]

# What a symbolic size counts as, in choosing the order of the products.
_TYPICAL_SIZE = 64


def contract(operands: Sequence[Array], labels: Sequence[Labels], kept: Labels) -> Array:
    """Multiplies operands of one dtype, and sums over the labels that are not ``kept``.

    An axis of size 1 broadcasts against the others of its label.
    """
    terms = list(zip(operands, labels, strict=True))
    long = {label for x, own in terms for label, n in zip(own, x.shape, strict=True) if n != 1}
    squeezed, remaining = [], []
    for x, own in terms:
        axes = [i for i, label in enumerate(own) if x.shape[i] == 1 and label in long]
        squeezed.append(jnp.squeeze(x, axes))
        remaining.append([label for i, label in enumerate(own) if i not in axes])

    dtype = operands[0].dtype
    if len(operands) == 1:
        [x], wide = squeezed, compute_dtype(dtype)
        return jnp.einsum(widen(x), *remaining, kept, preferred_element_type=wide).astype(dtype)
    return _contract(*squeezed, labels=remaining, kept=kept)


def _rounding_each(*arrays: Array, labels: Sequence[Labels], kept: Labels) -> Array:
    """Partial products in half precision are what an accelerator's matrix units are fast at."""
    return _in_pairs(list(zip(arrays, labels, strict=True)), kept)


def _rounding_once(*arrays: Array, labels: Sequence[Labels], kept: Labels) -> Array:
    operands = map(widen, arrays) if len(arrays) > 2 else arrays
    return _rounding_each(*operands, labels=labels, kept=kept).astype(arrays[0].dtype)


def _has_partial_halves(*arrays: Array, **_: Any) -> bool:
    return len(arrays) > 2 and compute_dtype(arrays[0].dtype) != arrays[0].dtype


_contract = Kernel(
    "einsum",
    _rounding_once,
    accelerator=Variant(
        _rounding_each, {"over two operands in half precision": _has_partial_halves}
    ),
)


def _in_pairs(terms: list[tuple[Array, Labels]], kept: Labels) -> Array:
    while len(terms) > 1:
        first, second = _next_pair(terms, kept)
        (b, of_b), (a, of_a) = terms.pop(second), terms.pop(first)
        needed = {*kept, *(label for _, own in terms for label in own)}
        result = [label for label in dict.fromkeys([*of_a, *of_b]) if label in needed]
        result = result if terms else list(kept)
        product = functools.partial(_product, labels=(of_a, of_b, result))
        terms.append((accumulating(product, a, b).astype(a.dtype), result))
    return terms[0][0]


def _product(a: Array, b: Array, labels: Sequence[Labels], **options: Any) -> Array:
    result: Array = jnp.einsum(a, labels[0], b, *labels[1:], **options)
    return result


def _next_pair(terms: list[tuple[Array, Labels]], kept: Labels) -> list[int]:
    if len(terms) == 2:
        return [0, 1]
    arguments: list[Any] = []
    for x, own in terms:
        shape = [_TYPICAL_SIZE if is_symbolic_dim(n) else n for n in x.shape]
        arguments += [jax.ShapeDtypeStruct(shape, x.dtype), own]
    path, _ = jnp.einsum_path(*arguments, kept, optimize="auto")
    return sorted(next(step for step in path if len(step) > 1))[:2]
