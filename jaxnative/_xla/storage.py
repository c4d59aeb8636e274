"""Decides on CPU which arrays are stored, and what is computed only after what.

XLA copies a cheap producer into each loop that reads it, even once for each tap of a window. It
also starts all work as early as it can, which keeps more in memory, and each call pays a page fault
for every page of its scratch. An ``optimization_barrier`` is gone before either is decided, but a
call that may not be inlined stays, and costs no copy.
"""

import functools
from collections.abc import Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero
from jax.experimental.xla_metadata import set_xla_metadata

from jaxnative._xla.cutting import may_cut, reaches
from jaxnative._xla.dispatch import Kernel, Variant
from jaxnative._xla.opacity import never

T = TypeVar("T")

SMALLEST = 1 << 14
"""Fewer elements than this stay in cache, and are left to XLA."""


def is_large(*arrays: Array) -> bool:
    return any(reaches(x.size, SMALLEST) for x in arrays)


@jax.jit
def _pass_through(arrays: list[Array]) -> list[Array]:
    return [lax.optimization_barrier(x) for x in arrays]


def _as_a_call(arrays: list[Array]) -> list[Array]:
    with set_xla_metadata(inlineable="false"):
        passed: list[Array] = _pass_through(arrays)
    return passed


_materialize = Kernel("materialize", lambda arrays: arrays, cpu=Variant(_as_a_call))
_recompute: Kernel[list[Array]] = Kernel(
    "recompute", lambda arrays: arrays, cpu=Variant(_pass_through)
)


@functools.partial(jax.jit, inline=True)
def _fenced(arrays: list[Array]) -> list[Array]:
    return _materialize(arrays)


@jax.custom_jvp
def _stored(arrays: list[Array]) -> list[Array]:
    fenced: list[Array] = _fenced(arrays)
    return fenced


@functools.partial(_stored.defjvp, symbolic_zeros=True)
def _stored_jvp(primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
    return _stored(*primals), tangents[0]


def stored(tree: T, beside: Array | None = None) -> T:
    """The same arrays, all written to memory before any of them is read.

    XLA then no longer overwrites one in place. Small arrays are stored only ``beside`` a large one.
    """
    arrays, structure = jax.tree.flatten(tree)
    matters = is_large(*arrays) if beside is None else is_large(beside)
    same: T = jax.tree.unflatten(structure, _stored(arrays)) if matters else tree
    return same


@jax.custom_jvp
def _with_stored_gradients(arrays: list[Array]) -> list[Array]:
    return arrays


@functools.partial(_with_stored_gradients.defjvp, symbolic_zeros=True)
def _with_stored_gradients_jvp(primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
    live = iter(_fenced([t for t in tangents[0] if not isinstance(t, SymbolicZero)]))
    passed = [t if isinstance(t, SymbolicZero) else next(live) for t in tangents[0]]
    return _with_stored_gradients(*primals), passed


def with_stored_gradients(*arrays: Array) -> Sequence[Array]:
    """The same arrays, whose gradients are ``stored`` together.

    Given a layer's input and weight, this keeps an optimizer from writing the weight while the
    input's gradient may still read it. XLA would otherwise copy the weight.
    """
    return _with_stored_gradients(list(arrays)) if is_large(*arrays) else arrays


def after(earlier: Array, x: Array) -> Array:
    """``x``, computed anew once ``earlier`` is written if that is cheap, and not kept till then."""
    if not (is_large(x) and may_cut(earlier)):
        return x
    # XLA repeats an operation only for direct readers that wait for nothing else, like this one.
    x = jnp.where(never(x.real), 0, x)
    return jnp.where(_false_after(earlier), 0, x)


def zero_after(earlier: Array) -> Array:
    """A zero that XLA cannot broadcast before ``earlier`` is written."""
    return _false_after(earlier).astype(earlier.dtype)


def _false_after(earlier: Array) -> Array:
    return never(earlier[(0,) * earlier.ndim].real)


def anew(*arrays: Array) -> Sequence[Array]:
    """The same arrays, on which XLA repeats earlier work rather than keep its result."""
    return _recompute(list(arrays)) if is_large(*arrays) else arrays


def costly(x: Array) -> Array:
    """Has XLA compute the float ``x`` once, and not for each element that it is broadcast to.

    XLA counts a polynomial as cheap and a quotient as costly. LLVM drops this one.
    """
    return x / jnp.where(never(x), 2, 1).astype(x.dtype)
