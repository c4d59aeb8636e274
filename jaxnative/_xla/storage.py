"""Controls, on CPU, which arrays XLA stores and in which order it computes them.

XLA copies a cheap producer into each loop that reads it, even once for each tap of a window. It
also starts all work as early as it can, which keeps more in memory, and each call pays a page fault
for every page of its scratch. XLA removes an ``optimization_barrier`` before it makes either
decision. A call that is marked as not inlineable survives, and costs no copy.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero
from jax.experimental.xla_metadata import set_xla_metadata

from jaxnative._xla.cutting import can_slice, known_at_least
from jaxnative._xla.dispatch import Kernel, Variant
from jaxnative._xla.loops import read, write
from jaxnative._xla.opacity import opaque_false

T = TypeVar("T")

SMALLEST = 1 << 14
"""Fewer elements than this stay in cache, and are left to XLA."""


def is_large(*arrays: Array) -> bool:
    return any(known_at_least(x.size, SMALLEST) for x in arrays)


@jax.jit
def _pass_through(arrays: list[Array]) -> list[Array]:
    return [lax.optimization_barrier(x) for x in arrays]


def _as_a_call(arrays: list[Array]) -> list[Array]:
    with set_xla_metadata(inlineable="false"):
        passed: list[Array] = _pass_through(arrays)
    return passed


def out_of_line(results: T) -> T:
    """Marks a jitted call as one that XLA may not inline. Pass the call's results directly."""
    tag: Any = set_xla_metadata
    same: T = tag(results, inlineable="false")
    return same


_materialize = Kernel("materialize", lambda arrays: arrays, cpu=Variant(_as_a_call))
_recompute: Kernel[list[Array]] = Kernel(
    "recompute", lambda arrays: arrays, cpu=Variant(_pass_through)
)


@functools.partial(jax.jit, inline=True)
def _materialize_jitted(arrays: list[Array]) -> list[Array]:
    return _materialize(arrays)


@jax.custom_jvp
def _materialize_primals(arrays: list[Array]) -> list[Array]:
    fenced: list[Array] = _materialize_jitted(arrays)
    return fenced


@functools.partial(_materialize_primals.defjvp, symbolic_zeros=True)
def _materialize_primals_jvp(primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
    return _materialize_primals(*primals), tangents[0]


def fence(tree: T) -> T:
    """``materialize``, however small the arrays are."""
    arrays, structure = jax.tree.flatten(tree)
    same: T = jax.tree.unflatten(structure, _materialize_primals(arrays))
    return same


def materialize(tree: T, beside: Array | None = None) -> T:
    """Returns the same arrays, all written to memory before any of them is read.

    XLA then no longer overwrites one in place. It does nothing unless one of the arrays is large
    or, if ``beside`` is given, unless that array is.
    """
    matters = is_large(*jax.tree.leaves(tree)) if beside is None else is_large(beside)
    return fence(tree) if matters else tree


@jax.custom_jvp
def _materialize_tangents(arrays: list[Array]) -> list[Array]:
    return arrays


@functools.partial(_materialize_tangents.defjvp, symbolic_zeros=True)
def _materialize_tangents_jvp(primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
    live = iter(_materialize_jitted([t for t in tangents[0] if not isinstance(t, SymbolicZero)]))
    passed = [t if isinstance(t, SymbolicZero) else next(live) for t in tangents[0]]
    return _materialize_tangents(*primals), passed


def with_materialized_gradients(*arrays: Array) -> Sequence[Array]:
    """The same arrays, whose gradients are materialized together.

    Given a layer's input and weight, this keeps an optimizer from writing the weight while the
    input's gradient may still read it. XLA would otherwise copy the weight.
    """
    return _materialize_tangents(list(arrays)) if is_large(*arrays) else arrays


def recompute_after(earlier: Array, x: Array) -> Array:
    """Returns ``x``. If it is cheap, XLA recomputes it after ``earlier`` and does not keep it."""
    if not (is_large(x) and can_slice(earlier)):
        return x
    # XLA duplicates an operation only for a direct reader with no other dependency. This select is
    # such a reader.
    x = jnp.where(opaque_false(x.real), 0, x)
    return jnp.where(_false_after(earlier), 0, x)


def zero_after(earlier: Array) -> Array:
    """A zero that XLA cannot broadcast before ``earlier`` is written."""
    return _false_after(earlier).astype(earlier.dtype)


def map_when_ready(function: Callable[[Array], Array], blocks: Array) -> Array:
    """``lax.map``, whose result XLA does not allocate before ``blocks`` are written.

    Its gradient is slower than that of ``lax.map``.
    """
    once = jax.jit(function)
    first = jax.eval_shape(once, blocks[0])

    def turn(index: Array, results: Array) -> Array:
        written: Array = write(results, once(read(blocks, index)), index)
        return written

    zeros = jnp.full((len(blocks), *first.shape), zero_after(blocks), first.dtype)
    results: Array = lax.fori_loop(0, len(blocks), turn, zeros)
    return results


def _false_after(earlier: Array) -> Array:
    return opaque_false(earlier[(0,) * earlier.ndim].real)


def recompute(*arrays: Array) -> Sequence[Array]:
    """The same arrays. XLA recomputes what it derived from them before, and does not keep it."""
    return _recompute(list(arrays)) if is_large(*arrays) else arrays


def compute_once(x: Array) -> Array:
    """Has XLA compute the float ``x`` once, and not for each element that it is broadcast to.

    XLA recomputes what it counts as cheap, such as a polynomial, but not a quotient. So this
    divides by a 1 that XLA cannot see, and LLVM later removes the division.
    """
    return x / jnp.where(opaque_false(x), 2, 1).astype(x.dtype)
