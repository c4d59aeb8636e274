"""The rule for an index that is out of range, and sharding, across the indexing ops."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify

import jaxnative
from jaxnative import ops
from tests.harness import (
    assert_refused,
)
from tests.ops.shape.samples import LARGE

# Each takes a vector of 4 elements, and one of 2 indices.
READS = {
    "index_select": lambda x, i: ops.index_select(x, 0, i),
    "gather": lambda x, i: ops.gather(x, 0, i),
    "take": ops.take,
    "take_along_dim": lambda x, i: ops.take_along_dim(x, i, 0),
    "index": lambda x, i: ops.index(x, [i]),
    "getitem": ops.getitem,
    "unsafe_masked_index": lambda x, i: ops.unsafe_masked_index(x, i == i, [i], 0),
}
WRITES = {
    "scatter": lambda x, i: ops.scatter(x, 0, i, 9),
    "scatter_reduce": lambda x, i: ops.scatter_reduce(x, 0, i, x + 8, "amax"),
    "put": lambda x, i: ops.put(x, i, x[:2] + 8),
    "index_add": lambda x, i: ops.index_add(x, 0, i, x[:2], alpha=8),
    "index_reduce": lambda x, i: ops.index_reduce(x, 0, i, x[:2] + 8, "prod"),
    "index_fill": lambda x, i: ops.index_fill(x, 0, i, 9),
    "index_put": lambda x, i: ops.index_put(x, [i], 9),
}


@pytest.mark.parametrize("name", [*READS, *WRITES])
def test_an_index_out_of_range_raises_or_leaves_nan(name):
    function, x = (READS | WRITES)[name], np.ones(4, np.float32)
    traced = jax.jit(function)
    for bad in (4, -5, 2**31 - 1, -(2**31)):
        index = np.array([bad, 2], np.int32)
        with pytest.raises(IndexError, match=f"^{name}: .*(got {bad}|where mask is true)$"):
            function(x, index)
        expected = [np.nan, 1] if name in READS else [np.nan, 1, 9, 1]
        np.testing.assert_array_equal(traced(x, index), expected)


def test_a_wide_or_unsigned_index_does_not_wrap_into_range():
    with jax.enable_x64(True):
        assert np.isnan(jax.jit(ops.take)(np.ones(4), np.array([2**32 + 1]))).all()
    index = np.array([2**32 - 1], np.uint32)
    assert_refused(ops.take, np.ones(4), index, error=IndexError, match=f"got {2**32 - 1}")
    assert ops.take(np.arange(300), np.array([-1], np.int8)) == 299


def test_one_bad_index_among_many_is_found():
    index = np.where(np.arange(LARGE) == 4321, -7, 0)
    assert_refused(ops.index_select, np.ones(4), 0, index, error=IndexError, match="got -7")


def test_integers_read_as_their_extreme():
    lowest = np.iinfo(np.int32).min
    assert jax.jit(ops.take)(np.arange(3), np.array(3)) == lowest
    assert jax.jit(lambda i: ops.unravel_index(i, (2, 3)))(6) == (lowest, lowest)
    assert_refused(ops.unravel_index, np.array(6), (2, 3), error=IndexError, match="got 6")


def test_checkify_reports_a_bad_index():
    with jaxnative.checks():
        error, _ = checkify.checkify(jax.jit(ops.take))(jnp.ones(3), jnp.array([5]))
    assert "take: index must be in [-3, 3), got 5" in error.get()


def test_a_donated_array_is_updated_in_place():
    update = jax.jit(lambda x, i, rows: ops.index_put(x, [i], rows), donate_argnums=0)
    x, index = np.zeros((512, 512), "f4"), np.arange(2)
    program = update.lower(x, index, x[:2]).compile()
    assert program.memory_analysis().temp_size_in_bytes < x.nbytes / 10


@pytest.mark.parametrize("kind", [jax.sharding.AxisType.Explicit, jax.sharding.AxisType.Auto])
def test_rows_stay_sharded(kind):
    def results(x, index):
        columns = jnp.arange(2)
        return [
            ops.gather(x, 1, index),
            ops.take_along_dim(x, index, 1),
            ops.index_select(x, 1, columns),
            ops.getitem(x, jnp.s_[:, 1:, None]),
            ops.scatter(x, 1, index, 1.0),
            ops.scatter_add(x, 1, index, x),
            ops.scatter_reduce(x, 1, index, x, "mean", include_self=False),
            ops.index_add(x, 1, columns, x[:, :2]),
            ops.index_fill(x, 1, columns, 0),
            ops.index_put(x, [x > 0], 0),
            ops.select_scatter(x, x[:, 0], 1, 2),
            ops.masked_fill(x, jnp.ones(4, bool), 0),
            ops.fill(x, 1),
            ops.repeat_interleave(x, 2, 1),
            ops.unfold(x, 1, 2, 1),
            ops.diagonal(ops.tril(ops.diag_embed(x)), 0, 1, 2),
            ops.stack(ops.chunk(x, 2, 1), 1),
        ]

    def with_gradient(x, index):
        return *results(x, index), jax.grad(lambda x: sum(map(jnp.sum, results(x, index))))(x)

    rows = jax.sharding.PartitionSpec("rows")
    with jax.set_mesh(jax.make_mesh((jax.device_count(),), ("rows",), axis_types=(kind,))):
        x, index = jax.device_put((np.ones((8, 4), "f4"), np.zeros((8, 2), "i4")), rows)
        program = jax.jit(with_gradient).lower(x, index).compile()
    assert "all-gather" not in program.as_text()
