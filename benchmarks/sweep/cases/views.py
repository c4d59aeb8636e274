"""PyTorch's views, joins and splits. An op that only calls another has one plain case."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import torch

from benchmarks.sweep.arrays import BIG, BIG_COMPLEX, BIG_HALF, CUBE, VECTOR, M, X
from benchmarks.sweep.case import Case, case
from benchmarks.sweep.inputs import integers, normal, several

_ROW, _PARTS = normal(2000), several(10, normal(632, 632))
_CUTS = {"narrow": 1800, "slice": 1900}
_as_square = functools.partial(jnp.broadcast_to, shape=(2000, 2000))
_grid = functools.partial(jnp.meshgrid, indexing="ij")


def _attribute(name: str, input: object, stock: Callable[..., Any]) -> Case:
    return case(
        name, input, pytorch=lambda x: getattr(x, name).resolve_conj(), view=True, stock=stock
    )


def _pieces(op: str, *args: object, stock: Callable[..., Any]) -> Case:
    def copied(*args: object) -> list[torch.Tensor]:
        pieces = getattr(torch, op)(*args)
        return [piece.clone(memory_format=torch.contiguous_format) for piece in pieces]

    return case(op, *args, pytorch=copied, stock=stock)


def _view(op: str, *args: object, stock: Callable[..., Any]) -> Case:
    return case(op, *args, view=True, stock=stock)


def _joined(op: str) -> Case:
    return case(op, _PARTS, stock=lambda *parts: getattr(jnp, op)(parts))


def _quarters(op: str, axis: int) -> Case:
    return _pieces(op, CUBE, 4, stock=lambda x: jnp.split(x, 4, axis))


CASES = [
    *(_view(op, BIG, stock=jnp.asarray) for op in ("contiguous", "detach")),
    *(_view(op, BIG, stock=jnp.ravel) for op in ("flatten", "ravel")),
    *(_view(op, BIG, stock=getattr(jnp, op)) for op in ("atleast_1d", "atleast_2d", "atleast_3d")),
    *(_view(op, BIG, [500, -1], stock=lambda x: x.reshape(500, -1)) for op in ("reshape", "view")),
    _view("reshape_as", X, VECTOR, stock=lambda x, like: x.reshape(like.shape)),
    _view("unflatten", BIG, 1, [40, 50], stock=lambda x: x.reshape(-1, 40, 50)),
    _view("squeeze", normal(2000, 1, 2000), stock=jnp.squeeze),
    case(
        "resize",
        BIG,
        [1900, 1900],
        pytorch=lambda x, size: x.clone().resize_(size),
        stock=lambda x: jnp.resize(x, (1900, 1900)),
    ),
    *(_attribute(name, BIG, jnp.transpose) for name in ("T", "mT")),
    *(_attribute(name, BIG_COMPLEX, lambda x: x.T.conj()) for name in ("H", "mH")),
    _view("movedim", CUBE, 0, 2, stock=lambda x: jnp.moveaxis(x, 0, 2)),
    _view("swapaxes", CUBE, 0, 2, stock=jnp.transpose),
    _view("permute", CUBE, [2, 0, 1], stock=lambda x: x.transpose(2, 0, 1)),
    *(_view(op, BIG, 1, 100, n, stock=lambda x: x[:, 100:1900]) for op, n in _CUTS.items()),
    _view("select", normal(2000, 2, 2000), 1, 1, stock=lambda x: x[:, 1]),
    _view("diagonal", normal(10_000, 16, 16), 0, 1, 2, stock=lambda x: jnp.diagonal(x, 0, 1, 2)),
    _view("as_strided", BIG, [2000, 1000], [2000, 2], stock=lambda x: x[:, ::2]),
    _view("view_as_real", BIG_COMPLEX, stock=lambda x: jnp.stack([x.real, x.imag], -1)),
    _view("view_as_complex", normal(2 * M, 2), stock=lambda x: jax.lax.complex(x[:, 0], x[:, 1])),
    *(_view(op, _ROW, [2000, 2000], stock=_as_square) for op in ("broadcast_to", "expand")),
    _view("expand_as", _ROW, BIG, stock=lambda x, like: _as_square(x)),
    case("repeat", normal(500, 500), [4, 4], stock=lambda x: jnp.tile(x, (4, 4))),
    case("repeat_interleave", X, 4, 0, stock=lambda x: jnp.repeat(x, 4, 0)),
    case("repeat_interleave", X, 4, 1, stock=lambda x: jnp.repeat(x, 4, 1)),
    case("repeat_interleave", X, integers(0, 8, 1000), 0),
    case("repeat_interleave", VECTOR, integers(0, 4, M)),
    _pieces("broadcast_tensors", _ROW, normal(2000, 1), stock=jnp.broadcast_arrays),
    _pieces("meshgrid", _ROW, _ROW, stock=_grid),
    case(
        "cartesian_prod",
        normal(1000),
        normal(1000),
        stock=lambda *xs: jnp.stack(_grid(*xs), -1).reshape(-1, 2),
    ),
    case("combinations", normal(1000), stock=lambda x: x[jnp.stack(jnp.triu_indices(1000, 1), 1)]),
    *(case("stack", _PARTS, dim, stock=lambda *xs, dim=dim: jnp.stack(xs, dim)) for dim in (0, 2)),
    *map(_joined, "hstack vstack dstack column_stack".split()),
    case("block_diag", X, X, stock=jax.scipy.linalg.block_diag),
    case(
        "chunk_cat",
        _PARTS,
        0,
        16,
        stock=lambda *xs: jnp.hstack([jnp.pad(x, ((0, 8), (0, 0))).reshape(16, -1) for x in xs]),
    ),
    _pieces("split", BIG, 500, 1, stock=lambda x: jnp.split(x, 4, 1)),
    _pieces("split_with_sizes", BIG, [500, 1500], stock=lambda x: jnp.split(x, [500])),
    *(_quarters(op, 0) for op in ("chunk", "tensor_split", "vsplit")),
    *(_quarters("hsplit", 1), _quarters("dsplit", 2)),
    _pieces("unbind", normal(8, 500, 1000), stock=jnp.unstack),
    case("tril", BIG, stock=jnp.tril),
    case("triu", CUBE, stock=jnp.triu),
    *(case(op, _ROW, stock=jnp.diag) for op in ("diag", "diagflat")),
    case("diag_embed", normal(1000, 64), stock=jax.vmap(jnp.diag)),
    case("to", BIG_HALF, X, stock=lambda x, like: x.astype(like.dtype)),
    case("to_copy", BIG, stock=jnp.copy),
    case("type_as", BIG, integers(0, 1, 1), stock=lambda x, like: x.astype(like.dtype)),
    case("copy", BIG, _ROW, pytorch=torch.ops.aten.copy, stock=lambda x, row: _as_square(row)),
    case("fill", BIG, 2.0, stock=lambda x: jnp.full_like(x, 2.0)),
    # These give Python numbers.
    case("item", normal(1)),
    case("broadcast_shapes", (8, 1, 3), (4, 1)),
    *(case(op, _ROW) for op in ("numel", "sym_is_contiguous", "sym_storage_offset")),
    *(case(op, _ROW, 0) for op in ("sym_size", "sym_stride")),
]
