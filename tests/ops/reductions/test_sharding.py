"""The reductions take a batch that is sharded over a mesh with explicit axes."""

import jax
import jax.numpy as jnp
import pytest
from jax.sharding import AxisType, PartitionSpec

from jaxnative import ops

ROWS = PartitionSpec("rows")
BY_DIM = """sum nansum mean nanmean amax aminmax argmax count_nonzero logsumexp softmax log_softmax
cumsum cumprod cummax logcumsumexp median nanmedian mode diff cumulative_trapezoid norm
normalize""".split()
OVER_ALL = "sum mean nanmean amin argmin count_nonzero norm prod".split()


def along_rows(x):
    results = [getattr(ops, name)(x, dim=1) for name in BY_DIM]
    others = ops.kthvalue(x, 2), ops.gradient(x, dim=1), ops.norm(x, 3, 1)
    whole = x.astype(jnp.int32)
    results += [f(whole, 1) for f in (ops.hash_tensor, ops.sum, ops.cumsum, ops.prod, ops.cumprod)]
    return results, others, ops.isin(x, jnp.arange(40.0))


def loss(x):
    return sum(jnp.sum(y) for y in jax.tree.leaves(along_rows(x)) if y.dtype == x.dtype)


@pytest.fixture
def batch():
    with jax.set_mesh(jax.make_mesh((jax.device_count(),), ("rows",), (AxisType.Explicit,))):
        yield jax.ShapeDtypeStruct((4096, 16), jnp.float32, sharding=ROWS)


def test_rows_and_their_gradient_stay_sharded(batch):
    functions = along_rows, jax.grad(loss), jax.shard_map(along_rows, in_specs=ROWS, out_specs=ROWS)
    results = jax.eval_shape(lambda x: [function(x) for function in functions], batch)
    assert {result.sharding.spec[0] for result in jax.tree.leaves(results)} == {"rows"}


def test_a_reduction_may_cross_the_shards(batch):
    results = jax.eval_shape(lambda x: [getattr(ops, name)(x) for name in OVER_ALL], batch)
    assert {result.shape for result in results} == {()}


@pytest.mark.usefixtures("batch")
def test_counts_add_up_across_the_shards():
    labels = jax.device_put(jnp.arange(8 * jax.device_count()) % 2, ROWS)
    for counts in (ops.bincount(labels), ops.bincount(labels, labels >= 0), ops.histc(labels, 2)):
        assert counts.tolist() == [len(labels) / 2] * 2
