"""``torch.vmap`` and its like. A body's last arguments are the ``operands``, and then any key."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxnative._core.value_checks import raise_or_defer
from jaxnative.export.runtime._control import Body, checked_results, results_of


def vmap(
    body: Body,
    rows: Sequence[Array],
    operands: Sequence[Any],
    same_draws: bool,
    key: Array | None = None,
) -> list[Array]:
    """Calls ``body`` on each row of the arrays in ``rows``, and stacks its results."""

    def call(row: list[Array], index: Array) -> Any:
        keys = [] if key is None else [key if same_draws else jax.random.fold_in(key, index)]
        return checked_results(body, *row, *operands, *keys)

    count = rows[0].shape[0]
    results, verdicts = jax.vmap(call)(list(rows), jnp.arange(count, dtype=jnp.int32))
    for verdict in verdicts if count != 0 else ():
        worst = jnp.argmin(verdict.holds)
        raise_or_defer([jax.tree.map(lambda x, row=worst: x[row], verdict)], "vmap")
    return list(results)


def associative_scan(body: Body, rows: Sequence[Array], operands: Sequence[Any]) -> list[Array]:
    """Each prefix of the rows, combined by ``body(*earlier, *later, *operands)``."""
    combine = jax.vmap(lambda earlier, later: results_of(body, *earlier, *later, *operands))
    return list(jax.lax.associative_scan(combine, list(rows)))


def vjp(
    body: Body, inputs: Sequence[Array], vectors: Sequence[Array], operands: Sequence[Any]
) -> list[Array]:
    """The gradients of ``inputs``, given ``vectors`` as those of ``body(*inputs, *operands)``.

    Complex ones follow PyTorch's convention.
    """
    _, pull_back = jax.vjp(lambda *xs: results_of(body, *xs, *operands), *inputs)
    return [jnp.conj(x) for x in pull_back([jnp.conj(x) for x in vectors])]


def jvp(
    body: Body, inputs: Sequence[Array], vectors: Sequence[Array], operands: Sequence[Any]
) -> list[Array]:
    """The tangents of ``body(*inputs, *operands)``, given ``vectors`` as those of ``inputs``."""
    _, tangents = jax.jvp(lambda *xs: results_of(body, *xs, *operands), [*inputs], [*vectors])
    return list(tangents)
