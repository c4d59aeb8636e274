"""PyTorch's views, joins and splits. An op that only calls another has one plain case."""

import jax
import jax.numpy as jnp
import torch

from benchmarks.sweep.arrays import BIG, BIG_COMPLEX, BIG_HALF, CUBE, VECTOR, M, X
from benchmarks.sweep.case import Case, case
from benchmarks.sweep.inputs import integers, normal, several

_ROW, _PARTS = normal(2000), several(10, normal(632, 632))


def _attribute(name: str, input: object) -> Case:
    return case(name, input, pytorch=lambda x: getattr(x, name).resolve_conj(), view=True)


def _pieces(op: str, *args: object) -> Case:
    def copied(*args: object) -> list[torch.Tensor]:
        pieces = getattr(torch, op)(*args)
        return [piece.clone(memory_format=torch.contiguous_format) for piece in pieces]

    return case(op, *args, pytorch=copied)


CASES = [
    *(case(op, BIG, view=True) for op in "contiguous detach flatten ravel".split()),
    *(case(f"atleast_{ndim}d", BIG, view=True) for ndim in (1, 2, 3)),
    case("reshape", BIG, [500, -1], view=True),
    case("reshape_as", X, VECTOR, view=True),
    case("unflatten", BIG, 1, [40, 50], view=True),
    case("resize", BIG, [1900, 1900], pytorch=lambda x, size: x.clone().resize_(size)),
    *(_attribute(name, BIG) for name in ("T", "mT")),
    *(_attribute(name, BIG_COMPLEX) for name in ("H", "mH")),
    *(case(op, CUBE, 0, 2, view=True) for op in ("movedim", "swapaxes")),
    case("narrow", BIG, 1, 100, 1800, view=True),
    case("broadcast_to", _ROW, [2000, 2000], view=True),
    case("expand_as", _ROW, BIG, view=True),
    case("repeat", normal(500, 500), [4, 4], stock=lambda x: jnp.tile(x, (4, 4))),
    case("repeat_interleave", X, 4, 0, stock=lambda x: jnp.repeat(x, 4, 0)),
    case("repeat_interleave", X, 4, 1, stock=lambda x: jnp.repeat(x, 4, 1)),
    case("repeat_interleave", X, integers(0, 8, 1000), 0),
    case("repeat_interleave", VECTOR, integers(0, 4, M)),
    _pieces("broadcast_tensors", _ROW, normal(2000, 1)),
    _pieces("meshgrid", _ROW, _ROW),
    case("cartesian_prod", normal(1000), normal(1000)),
    case("combinations", normal(1000)),
    *(case("stack", _PARTS, dim, stock=lambda *xs, dim=dim: jnp.stack(xs, dim)) for dim in (0, 2)),
    *(case(op, _PARTS) for op in "hstack vstack dstack column_stack".split()),
    case("block_diag", X, X, stock=jax.scipy.linalg.block_diag),
    case("chunk_cat", _PARTS, 0, 16),
    _pieces("split", BIG, 500, 1),
    _pieces("split_with_sizes", BIG, [500, 1500]),
    *(_pieces(op, CUBE, 4) for op in "chunk tensor_split hsplit vsplit dsplit".split()),
    _pieces("unbind", normal(8, 500, 1000)),
    case("tril", BIG, stock=jnp.tril),
    case("triu", CUBE, stock=jnp.triu),
    *(case(op, _ROW, stock=jnp.diag) for op in ("diag", "diagflat")),
    case("diag_embed", normal(1000, 64)),
    case("to", BIG_HALF, X),
    case("to_copy", BIG),
    case("type_as", BIG, integers(0, 1, 1)),
    case("copy", BIG, _ROW, pytorch=torch.ops.aten.copy),
    case("fill", BIG, 2.0),
]
