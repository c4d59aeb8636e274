"""``linalg``, on one large matrix and on many small ones. Both sides call a LAPACK."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import jax.scipy.linalg as jsl
import numpy as np
import torch
from jax import Array, lax

from benchmarks.sweep.arrays import BIG
from benchmarks.sweep.case import case, near
from benchmarks.sweep.inputs import Input, normal, weight

_SIZE, _COUNT = 300, 2000


def _regular(*batch: int, size: int) -> Input:
    spread = normal(*batch, size, size, std=0.25 * size**-0.5)
    return spread.then("regular", lambda x: x + torch.eye(size))


def _definite(matrices: Input) -> Input:
    return matrices.then("square of", lambda x: x @ x.mT)


def _factors(function: Callable[..., Any], *names: str) -> list[Input]:
    """Each is of the same matrix."""

    def part(index: int) -> Any:
        torch.manual_seed(1)
        return function(_LARGE.make())[index].contiguous()

    return [
        Input(f"{name} of {_LARGE}", functools.partial(part, index))
        for index, name in enumerate(names)
    ]


def _same_magnitudes(result: np.ndarray[Any, Any], expected: np.ndarray[Any, Any]) -> None:
    """Signs and order are free."""
    near(1e-2)(np.sort(np.abs(result), None), np.sort(np.abs(expected), None))


def _factor_and_failure(a: Array) -> tuple[Array, Array]:
    factor = _CHOLESKY(a)
    return factor, jnp.isnan(jnp.diagonal(factor)).any()


def _fit_and_rank(a: Array, b: Array) -> tuple[Array, Array]:
    return jnp.linalg.lstsq(a, b)[::2]


def _fit_by_qr(a: Array, b: Array) -> tuple[Array, Array]:
    q, r = jnp.linalg.qr(a)
    x = jsl.solve_triangular(r, q.T @ b)
    return x, jnp.square(a @ x - b).sum(0)


_LARGE, _SMALL, _TINY = _regular(size=_SIZE), _regular(_COUNT, size=8), _regular(50_000, size=3)
_TALL, _RIGHT, _RIGHTS = weight(1000, 100), normal(_SIZE, 100), normal(_COUNT, 8, 1)
_LU, _QR = _factors(torch.linalg.lu_factor, "LU", "pivots"), _factors(torch.geqrf, "QR", "scales")
_CHOLESKY = functools.partial(jnp.linalg.cholesky, symmetrize_input=False)
_EIGH = functools.partial(jnp.linalg.eigh, symmetrize_input=False)
_THIN_SVD = functools.partial(jnp.linalg.svd, full_matrices=False)
_FREE, _LOOSE = _same_magnitudes, near(1e-3)

CASES = [
    *(
        each
        for x, right in ((_LARGE, _RIGHT), (_SMALL, _RIGHTS))
        for each in (
            case("linalg.cholesky", _definite(x), stock=_CHOLESKY),
            case("linalg.lu_factor", x, stock=jsl.lu_factor),
            case("linalg.inv", x, stock=jnp.linalg.inv),
            case("linalg.solve", x, right, stock=jnp.linalg.solve),
            case("linalg.solve_triangular", x, right, upper=True, stock=jsl.solve_triangular),
            case("linalg.det", x, stock=jnp.linalg.det),
            case("linalg.qr", x, stock=jnp.linalg.qr),
            case("linalg.eigh", _definite(x), check=_FREE, stock=_EIGH),
            case("linalg.svd", x, False, check=_FREE, stock=_THIN_SVD),
        )
    ),
    case("linalg.det", _TINY, stock=jnp.linalg.det),
    case("linalg.slogdet", _LARGE, check=_LOOSE, stock=jnp.linalg.slogdet),
    case("linalg.cholesky_ex", _definite(_LARGE), stock=_factor_and_failure),
    case("linalg.lu_factor_ex", _LARGE, stock=jsl.lu_factor),
    case("linalg.inv_ex", _LARGE, stock=jnp.linalg.inv),
    case("linalg.solve_ex", _LARGE, normal(_SIZE), stock=jnp.linalg.solve),
    case("linalg.lu", _LARGE, stock=jsl.lu),
    case("linalg.lu_solve", *_LU, _RIGHT, stock=lambda lu, p, b: jsl.lu_solve((lu, p - 1), b)),
    case("linalg.householder_product", *_QR, stock=lax.linalg.householder_product),
    case("linalg.tensorinv", _LARGE, 1, stock=lambda a: jnp.linalg.tensorinv(a, 1)),
    case("linalg.tensorsolve", _LARGE, normal(_SIZE), stock=jnp.linalg.tensorsolve),
    case("linalg.eig", _regular(size=100), check=_FREE, stock=jnp.linalg.eig),
    case("linalg.eigvals", _regular(size=100), check=_FREE, stock=jnp.linalg.eigvals),
    case("linalg.eigvalsh", _definite(_LARGE), stock=lambda a: _EIGH(a)[0]),
    case("linalg.svdvals", _LARGE, stock=jnp.linalg.svdvals),
    case("linalg.cond", _LARGE, stock=jnp.linalg.cond),
    case("linalg.cond", _LARGE, 1, stock=lambda a: jnp.linalg.cond(a, 1)),
    case("linalg.matrix_rank", _TALL, stock=jnp.linalg.matrix_rank),
    case("linalg.pinv", _TALL, stock=jnp.linalg.pinv),
    case("linalg.lstsq", _TALL, normal(1000, 10), stock=_fit_and_rank),
    case("linalg.lstsq", _TALL, normal(1000, 10), driver="gels", stock=_fit_by_qr),
    case("linalg.norm", BIG, check=_LOOSE, stock=jnp.linalg.norm),
    case("linalg.vector_norm", BIG, 2, 1, stock=lambda x: jnp.linalg.vector_norm(x, axis=1)),
    case("linalg.matrix_norm", BIG, 1, stock=lambda x: jnp.linalg.matrix_norm(x, ord=1)),
    case("linalg.vecdot", BIG, BIG, stock=jnp.linalg.vecdot),
    case(
        "linalg.multi_dot",
        [_TALL, weight(100, 1000), _TALL],
        stock=lambda *x: jnp.linalg.multi_dot(x),
    ),
    case("linalg.vander", normal(200_000), N=8, stock=lambda x: jnp.vander(x, 8, True)),
    case("linalg.diagonal", normal(60_000, 8, 8), view=True, stock=jnp.linalg.diagonal),
    *(
        case(
            "linalg.matrix_power", _LARGE, n, stock=functools.partial(jnp.linalg.matrix_power, n=n)
        )
        for n in (10, -2)
    ),
    case("linalg.matrix_exp", _LARGE, stock=jsl.expm),
    case("logdet", _LARGE, check=_LOOSE, stock=lambda a: jnp.linalg.slogdet(a)[1]),
    case("cholesky_inverse", _LARGE, stock=lambda a: jsl.cho_solve((a, True), jnp.eye(_SIZE))),
    case("pinverse", _LARGE, check=_LOOSE, stock=jnp.linalg.pinv),
    case("lu_unpack", *_LU),
    case("lu_solve", _RIGHT, *_LU, stock=lambda b, lu, p: jsl.lu_solve((lu, p - 1), b)),
    case("geqrf", _LARGE, stock=functools.partial(jnp.linalg.qr, mode="raw")),
    case("ormqr", *_QR, _RIGHT, stock=lax.linalg.ormqr),
    case("_linalg_det", _LARGE),
    case("_linalg_slogdet", _LARGE, check=_LOOSE),
    case("_linalg_solve_ex", _LARGE, _RIGHT),
    case("_linalg_eigh", _definite(_LARGE), check=_FREE, stock=_EIGH),
    case("_linalg_svd", _TALL, check=_FREE, stock=_THIN_SVD),
    case(
        "linalg_check_errors",
        Input("[2000] of 0", lambda: torch.zeros(_COUNT, dtype=torch.int32)),
        "inv",
        is_matrix=False,
    ),
]
