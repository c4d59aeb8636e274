"""Sums and softmax of a square float32 matrix with 1M stored entries, about 16 in each row."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax import Array
from jax.experimental.sparse import BCOO

from benchmarks.harness import Contest, Jitted, Workload, close, torch_device
from jaxnative import SparseCOO, SparseCSR, interop, ops

ENTRIES_PER_ROW = 16


def matrix(scale: float, coalesced: bool) -> SparseCOO:
    count, rng = round(1_000_000 * scale), np.random.default_rng(0)
    side = max(count // ENTRIES_PER_ROW, 1)
    indices, values = rng.integers(side, size=(2, count)), rng.standard_normal(count, np.float32)
    values[values == 0] = 1  # BCOO drops a stored zero, and PyTorch keeps it.
    x = SparseCOO(indices, values, (side, side))
    return x.coalesce() if coalesced else x


def same_entries(result: Any, expected: torch.Tensor) -> None:
    x = SparseCOO.from_bcoo(result) if isinstance(result, BCOO) else result.to_coo()
    expected = expected.to_sparse()
    np.testing.assert_array_equal(x.indices, expected.indices().cpu())
    close()(x.values, expected.values())


def sparse_sum(dim: int, coalesced: bool, scale: float) -> Contest:
    x = matrix(scale, coalesced)
    tensor = interop.to_torch(x).to(torch_device())
    return Contest(
        jaxnative=Jitted(lambda x: ops.sparse_sum(x, dim, size=x.capacity), x),
        stock=Jitted(lambda m: m.sum(dim).sum_duplicates(m.nse), x.to_bcoo()),
        pytorch=lambda: torch.sparse.sum(tensor, dim),
        check=same_entries,
    )


def stock_softmax(m: BCOO, dim: int) -> BCOO:
    m = m if m.unique_indices else m.sum_duplicates(m.nse)
    pools, count = m.indices[:, 1 - dim], m.shape[1 - dim]
    weights = jnp.exp(m.data - jax.ops.segment_max(m.data, pools, count)[pools])
    values = weights / jax.ops.segment_sum(weights, pools, count)[pools]
    return BCOO((values, m.indices), shape=m.shape)


def softmax(dim: int, coalesced: bool, scale: float) -> Contest:
    x = matrix(scale, coalesced)
    tensor = interop.to_torch(x).to(torch_device())
    return Contest(
        jaxnative=Jitted(lambda x: ops.sparse_softmax(x, dim, size=x.capacity), x),
        stock=Jitted(functools.partial(stock_softmax, dim=dim), x.to_bcoo()),
        pytorch=lambda: torch.sparse.softmax(tensor, dim),
        check=same_entries,
    )


def stock_row_sums(pointers: Array, values: Array) -> BCOO:
    count, lengths = len(pointers) - 1, jnp.diff(pointers)
    owners = jnp.repeat(jnp.arange(count), lengths, total_repeat_length=len(values))
    sums = jax.ops.segment_sum(values, owners, count, indices_are_sorted=True)
    [rows] = jnp.nonzero(lengths, size=len(values), fill_value=count)
    return BCOO((sums[rows], jnp.stack([rows, jnp.zeros_like(rows)], 1)), shape=(count, 1))


def csr_sum(scale: float) -> Contest:
    x: SparseCSR = matrix(scale, coalesced=True).to_csr()
    tensor = interop.to_torch(x).to(torch_device())
    return Contest(
        jaxnative=Jitted(lambda x: ops.sparse_csr_sum(x, 1, True, size=x.capacity), x),
        stock=Jitted(stock_row_sums, x.crow_indices, x.values),
        pytorch=lambda: torch.ops.aten._sparse_csr_sum(tensor, [1], True),
        check=same_entries,
    )


row = functools.partial(Workload, "sparse")

WORKLOADS = [
    row("sparse sum of each row, 1M entries", functools.partial(sparse_sum, 1, True)),
    row("sparse sum of each column, uncoalesced", functools.partial(sparse_sum, 0, False)),
    row("sparse softmax of each row, 1M entries", functools.partial(softmax, 1, True)),
    row("sparse softmax of each column, uncoalesced", functools.partial(softmax, 0, False)),
    row("CSR sum of each row, 1M entries", csr_sum),
]
