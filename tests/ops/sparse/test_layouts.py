"""Ops that take or give several layouts, and sparse norms at extreme magnitudes."""

import jax
import numpy as np
import pytest
import torch

from jaxnative import SparseCOO, interop, ops
from tests.harness import assert_matches, assert_refused
from tests.harness.opinfo import op_db
from tests.ops.sparse.cases import CSC, CSR, X

aten = torch.ops.aten


@pytest.mark.parametrize("tensor", [CSR, CSC], ids=["csr", "csc"])
@pytest.mark.parametrize(("name", "dim"), [("sparse_softmax", 1), ("sparse_log_softmax", 0)])
def test_softmax_of_a_compressed_matrix_is_that_of_its_entries(tensor, name, dim):
    x, entries = interop.from_torch(tensor), tensor.to_sparse_coo().coalesce()
    expected = getattr(aten, f"_{name}").default(entries, dim, False)
    gradient = getattr(aten, f"_{name}_backward_data")(entries, expected, dim, entries)

    @jax.jit
    def both(x):
        result = getattr(ops, name)(x, dim)
        return result, getattr(ops, f"{name}_backward_data")(x, result, dim, x)

    assert_matches(both(x), [each.to_sparse(layout=tensor.layout) for each in (expected, gradient)])


def test_to_sparse_replays_opinfo():
    info = op_db()["to_sparse"]
    for sample in info.sample_inputs_func(info, "cpu", torch.float32, False):
        dense = sample.input * (sample.input > 0)
        result = ops.to_sparse(interop.from_torch(dense), *sample.args, **sample.kwargs)
        assert_matches(result, dense.to_sparse(*sample.args, **sample.kwargs))
        assert_matches(ops.to_dense(result), dense, signed_zeros=False)


def test_to_sparse_changes_layouts():
    x = interop.from_torch(X)
    assert_matches(ops.to_sparse(x, layout="sparse_csc"), X.to_sparse_csc())
    assert_matches(ops.to_sparse(x.to_dense(), layout="sparse_csr"), X.to_dense().to_sparse_csr())
    assert_refused(ops.to_sparse, x, layout="sparse_bsr", blocksize=2)
    assert_refused(ops.to_sparse, x, 1)
    assert_refused(ops.to_sparse, x.to_dense(), 3)


@pytest.mark.parametrize("scale", [1e30, 1e-30])
@pytest.mark.parametrize("order", [2, 3, -2])
def test_a_norm_neither_overflows_nor_underflows(scale, order):
    values = np.float32([3, 4, 5]) * np.float32(scale)
    x = SparseCOO([[0, 0, 2], [1, 2, 0]], values, (3, 3))
    exact = [np.linalg.norm(np.float64(part), order) for part in (values[:2], values[2:], values)]
    np.testing.assert_allclose(ops.native_norm(x, order, 1), [exact[0], 0, exact[1]], rtol=1e-6)
    np.testing.assert_allclose(ops.native_norm(x, order), exact[2], rtol=1e-6)
