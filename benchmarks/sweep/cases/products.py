"""Matrix products, and the low-rank factors that are built on them."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch

from benchmarks.sweep.arrays import BIG, BIG_ODD
from benchmarks.sweep.case import case, near
from benchmarks.sweep.inputs import Input, complexes, normal

_SQUARE, _BATCH, _ROW = normal(512, 512), normal(32, 128, 128), normal(2000)
_ENDS = Input("8 ends", lambda: torch.tensor([90, 600, 600, 900, 1200, 1300, 2000, 2048]).int())
_LOW_RANK = normal(2000, 10).then("rank 10 from", lambda x: x @ torch.randn(10, 500))


def _same_length(result: np.ndarray[Any, Any], expected: np.ndarray[Any, Any]) -> None:
    """The signs of singular vectors depend on the draw."""
    np.testing.assert_allclose(np.linalg.norm(result), np.linalg.norm(expected), 1e-3)


_ATTENTION = "bhqd,bhkd->bhqk"

CASES = [
    case("matmul", normal(8, 128, 256), normal(256, 1024), stock=jnp.matmul),
    case("matmul", *[_SQUARE.to(torch.bfloat16)] * 2, stock=jnp.matmul),
    case("mm", _SQUARE, _SQUARE, stock=jnp.matmul),
    case("bmm", _BATCH, _BATCH, stock=jnp.matmul),
    case("bmm", *[normal(20_000, 4, 4)] * 2, stock=jnp.matmul),
    case("mv", BIG, _ROW, stock=jnp.matmul),
    case("dot", BIG_ODD, BIG_ODD, check=near(1e-2), stock=jnp.dot),
    case("vdot", *[complexes(1_000_000)] * 2, check=near(1e-2), stock=jnp.vdot),
    case("inner", _SQUARE, _SQUARE, stock=jnp.inner),
    case("addmm", normal(512), _SQUARE, _SQUARE, stock=lambda c, a, b: c + a @ b),
    case("baddbmm", _BATCH, _BATCH, _BATCH, beta=0.5, stock=lambda c, a, b: 0.5 * c + a @ b),
    case(
        "addbmm",
        normal(128, 128),
        _BATCH,
        _BATCH,
        stock=lambda c, a, b: c + jnp.einsum("bij,bjk->ik", a, b),
    ),
    case("addmv", _ROW, BIG, _ROW, stock=lambda c, a, b: c + a @ b),
    case("addr", BIG, _ROW, _ROW, stock=lambda c, a, b: c + jnp.outer(a, b)),
    case("outer", _ROW, _ROW, stock=jnp.outer),
    case("kron", normal(40, 40), normal(50, 50), stock=jnp.kron),
    case("cross", *[normal(500_000, 3)] * 2, 1, stock=jnp.cross),
    case(
        "linalg.cross", *[normal(3, 500_000)] * 2, dim=0, stock=functools.partial(jnp.cross, axis=0)
    ),
    case(
        "einsum",
        *(_ATTENTION, normal(8, 8, 128, 32), normal(8, 8, 128, 32)),
        stock=functools.partial(jnp.einsum, _ATTENTION),
    ),
    case(
        "nn.functional.grouped_mm",
        normal(2048, 256),
        normal(8, 256, 256),
        offs=_ENDS,
        stock=lambda x, w, ends: jax.lax.ragged_dot(x, w, jnp.diff(ends, prepend=0)),
    ),
    *(case(name, _LOW_RANK, 10, check=_same_length) for name in ("svd_lowrank", "pca_lowrank")),
]
