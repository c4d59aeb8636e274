"""Which operators return views, and how a write to each kind reaches its parent."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.export import is_symbolic_dim

from jaxnative import ops
from jaxnative._core.dtypes import index_dtype
from jaxnative._kernels.indexing.places import missing, slices_at
from jaxnative.export._cells import DETACHED, Cell, Window
from jaxnative.export._expressions import Scope, evaluate
from jaxnative.export._graph import Spec
from jaxnative.ops._shape.reinterpreting import reinterpret

DROPOUTS = frozenset({"dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout"})

# These return their input, or a view of it, unless that cannot have the result's layout.
_UNLESS_COPIED = frozenset(
    "reshape reshape_as flatten ravel contiguous to type_as to_dense sum_to_size".split()
)
_IN_ORDER = (
    _UNLESS_COPIED
    | DROPOUTS
    | frozenset(
        """alias view view_as unsafe_view unflatten squeeze unsqueeze positive resolve_conj
        resolve_neg conj_physical atleast_1d atleast_2d atleast_3d cartesian_prod""".split()
    )
)
_CONJUGATING = frozenset({"conj", "_conj", "adjoint", "mH", "H"})
_PERMUTING = _CONJUGATING | frozenset(
    "t T mT transpose swapaxes swapdims permute movedim moveaxis".split()
)
_UNMARKED = frozenset(
    "broadcast_tensors meshgrid einsum unsafe_chunk unsafe_split unsafe_split_with_sizes".split()
)
STRIDED = frozenset({"as_strided", "as_strided_copy", "as_strided_scatter", "reshape_alias_copy"})


class Layout(NamedTuple):
    """A tensor's place in its storage, at the sizes of this call."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @classmethod
    def of(cls, spec: Spec, symbols: Scope) -> "Layout":
        shape, strides = (
            tuple(evaluate(n, symbols) for n in ns) for ns in (spec.shape, spec.strides)
        )
        return cls(shape, strides, evaluate(spec.offset, symbols))

    def walk(self) -> list[tuple[int, int]]:
        """The fewest loops, as a count and a stride, that visit the elements in their order."""
        loops: list[tuple[int, int]] = []
        for count, stride in zip(self.shape, self.strides, strict=True):
            if count != 1:
                outer = loops.pop()[0] if loops and loops[-1][1] == count * stride else 1
                loops.append((outer * count, stride))
        return loops

    def is_contiguous(self) -> bool:
        return self.walk() in ([], [(math.prod(self.shape), 1)])

    def end(self) -> int:
        """The place after the last element."""
        return self.offset + 1 + sum((n - 1) * step for n, step in zip(*self[:2], strict=True))

    def covers(self, other: "Layout") -> bool:
        """Whether it is known to have no gaps, and to span all of ``other``."""
        if any(map(is_symbolic_dim, (*self.strides, self.end(), other.end(), other.offset))):
            return False
        order = np.argsort(self.strides)[::-1]
        shape, strides = (tuple(field[axis] for axis in order) for field in self[:2])
        is_dense = Layout(shape, strides, 0).is_contiguous()
        return is_dense and self.offset <= other.offset and other.end() <= self.end()


def may_be_view(op: str, is_marked: bool) -> bool:
    """ATen's schemas mark most views, but not those of the operators that only call others."""
    return is_marked or op in _IN_ORDER or op in _UNMARKED


def is_view(
    op: str, arguments: Mapping[str, Any], source: Spec, result: Spec, symbols: Scope
) -> bool:
    """For an op that ``may_be_view``, and that drew nothing."""
    if op in _UNLESS_COPIED:
        is_alike = (source.dtype, source.device) == (result.dtype, result.device)
        if not is_alike or arguments.get("copy"):
            return False
        old, new = Layout.of(source, symbols), Layout.of(result, symbols)
        return old.walk() == new.walk()
    if op == "conj_physical":
        return not jnp.issubdtype(source.dtype, jnp.complexfloating)
    if op in ("einsum", "cartesian_prod"):
        return len(arguments["tensors"]) == 1 and not _sums(arguments.get("equation", ""))
    return True


def note_doubts(
    op: str, arguments: Mapping[str, Any], source: Cell, view: Cell, symbols: Scope
) -> None:
    """An idle dropout returns its input, but the export records the strides of a dense copy."""
    is_cast = op in ("to", "type_as") and arguments.get("memory_format") is None
    if op in DROPOUTS:
        old, new = Layout.of(source.spec, symbols), Layout.of(view.spec, symbols)
        view.has_true_strides &= old.walk() == new.walk()
    elif op in _UNLESS_COPIED and not is_cast and not source.has_true_strides:
        view.refuse_writes(
            f"cannot tell which tensors this write changes, since the export does not record "
            f"whether {op} copies a slice that went through dropout; clone that slice first"
        )


def _sums(equation: str) -> bool:
    given, arrow, kept = equation.replace(" ", "").partition("->")
    letters = given.replace(".", "")
    return bool(set(given) - set(kept)) if arrow else len(set(letters)) < len(letters)


def window(op: str, arguments: Mapping[str, Any], read: Callable[[Array], Array]) -> Window:
    """``read`` applies the op with its other ``arguments``."""
    if op == "detach":
        return DETACHED

    def write(parent: Array, value: Array) -> Array:
        if op == "view" and "dtype" in arguments:
            return reinterpret(value, parent.dtype)
        if op in _IN_ORDER:
            return value.reshape(parent.shape).astype(parent.dtype)
        if op in _PERMUTING:
            sizes = jax.ShapeDtypeStruct(tuple(range(parent.ndim)), parent.dtype)
            restored = lax.transpose(value, np.argsort(jax.eval_shape(read, sizes).shape).tolist())
            return jnp.conj(restored) if op in _CONJUGATING else restored
        if op in ("slice", "select"):
            others = {name: x for name, x in arguments.items() if name != "self"}
            if not any(isinstance(x, Array) for x in others.values()):
                scattered: Array = getattr(ops, f"{op}_scatter")(parent, value, **others)
                return scattered
        if op in ("view_as_real", "view_as_complex"):
            return (ops.view_as_complex if op == "view_as_real" else ops.view_as_real)(value)
        if op in ("real", "imag") and jnp.iscomplexobj(parent):
            return lax.complex(*((value, parent.imag) if op == "real" else (parent.real, value)))
        return _write_where_read(read, parent, value)

    return Window(read, write)


def _write_where_read(read: Callable[[Array], Array], parent: Array, value: Array) -> Array:
    """Finds the places by taking the same view of their numbers."""
    positions = read(lax.iota(index_dtype(), parent.size).reshape(parent.shape))
    places = slices_at((parent.size,), {0: positions}, inside=True)
    return places.write(parent.ravel(), value).reshape(parent.shape)


def strided(cell: Cell, layout: Layout, spec: Spec, symbols: Scope) -> Cell:
    """The view that ``as_strided`` takes, which is of the storage and not of ``cell``."""
    base = storage_of(cell, layout, symbols)
    if base.spec.dtype != cell.spec.dtype:
        raise ValueError("as_strided cannot follow a view that changes the dtype")
    stored = Layout.of(base.spec, symbols)

    def read(x: Array) -> Array:
        return ops.as_strided(_in_memory(x, stored), *layout)

    def write(x: Array, value: Array) -> Array:
        return ops.as_strided(
            ops.as_strided_scatter(_in_memory(x, stored), value, *layout), *stored
        )

    return base.view(Window(read, write), read(base.read()), spec)


def storage_of(cell: Cell, layout: Layout, symbols: Scope) -> Cell:
    """The cell that has the elements at ``layout``, with the history that ``cell`` has.

    A detached tensor gains a history of its own when it is written to.
    """
    *views, base = cell.lineage()
    detached = next((view for view in views if view.window is DETACHED), None)
    if detached is None:
        return base
    return detached if Layout.of(detached.spec, symbols).covers(layout) else base.detached()


def _in_memory(x: Array, layout: Layout) -> Array:
    """The storage of ``x`` as a vector. What lies in its gaps is not known."""
    if layout.offset == 0 and layout.is_contiguous():
        return x.ravel()
    blank = jnp.full(layout.end() if x.size else 0, missing(x.dtype), x.dtype)
    return ops.as_strided_scatter(blank, x, *layout)
