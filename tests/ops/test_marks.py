"""Under a transform a bad value cannot raise. Neither the result nor its gradient may hide it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from jax.experimental import checkify

import jaxnative
from jaxnative import NestedTensor, SparseCOO, SparseCSR, ops
from jaxnative.nn import functional as F

X = np.float32([[0.5, -1, 2], [3, 0.25, -4]])
KEY = jax.random.key(0)
LOWEST = np.iinfo(np.int32).min


def rows(i):
    return jnp.full((2, 1), i)


def attend(x, length):
    query, key = (NestedTensor(x[None], jnp.array([[n, 3]])) for n in (2, length))
    weights = jnp.ones((9, 3)), jnp.ones(9), jnp.ones((3, 3)), jnp.ones(3)
    return ops.native_multi_head_attention(query, key, key, 3, 1, *weights, need_weights=False)[
        0
    ].to_dense()


# Each is a function of X and one traced value, then a good value and a bad one. Every index is
# bad at once, and a write's gradient is that of its source alone, which is the hardest case.
CASES = {
    "embedding": (lambda x, i: F.embedding(i[None], x, padding_idx=0), 1, 2),
    "embedding_bag": (lambda x, i: F.embedding_bag(i[None, None], x, mode="max"), 1, -1),
    "bag offsets": (lambda x, i: F.embedding_bag(jnp.arange(2), x, i[None], mode="sum"), 0, 2),
    "gather": (lambda x, i: ops.gather(x, 1, rows(i)), 2, -100),
    "index_select": (lambda x, i: ops.index_select(x.astype(jnp.bfloat16), 1, i[None]), 0, 3),
    "take": (lambda x, i: ops.take(x + 1j, i).real, -6, 6),
    "take_along_dim": (lambda x, i: ops.take_along_dim(x, rows(i), 1), -1, 3),
    "getitem": (lambda x, i: ops.getitem(x, (0, i)), -3, -4),
    "narrow": (lambda x, i: ops.narrow(x, 1, i, 2), 1, 2),
    "repeat_interleave": (lambda x, i: ops.repeat_interleave(x, i[None], 0, output_size=4), 2, 1),
    "masked_scatter": (lambda x, i: ops.masked_scatter(jnp.ones(9), jnp.arange(9) < i, x), 6, 7),
    "scatter": (lambda x, i: ops.scatter(jnp.ones((2, 3)), 1, rows(i), x), 2, 3),
    "scatter_reduce": (lambda x, i: ops.scatter_reduce(X, 1, rows(i), x, "amax"), 1, -1),
    "index_copy": (lambda x, i: ops.index_copy(jnp.ones((4, 3), x.dtype), 0, i[None], x[:1]), 3, 4),
    "index_add": (lambda x, i: ops.index_add(jnp.ones((4, 3), x.dtype), 0, i[None], x[:1]), 3, 4),
    "index_fill": (lambda x, i: ops.index_fill(X, 0, i[None], x[0, 0]), 1, 2),
    "index_put": (lambda x, i: ops.index_put(jnp.ones((4, 3), x.dtype), [i[None]], x[0]), -4, -5),
    "put": (lambda x, i: ops.put(X, i, x[0, 0]), 5, 6),
    "max_unpool1d": (lambda x, i: F.max_unpool1d(x[:, :1], rows(i), 2), 1, 2),
    "nll_loss": (lambda x, i: F.nll_loss(x, rows(i)[:, 0], reduction="sum"), 2, 3),
    "cross_entropy": (lambda x, i: F.cross_entropy(x, rows(i)[:, 0]), 2, -1),
    "multi_margin_loss": (lambda x, i: F.multi_margin_loss(x, rows(i)[:, 0], margin=-9.0), 2, 3),
    "ctc_loss": (lambda x, i: F.ctc_loss(x, i[None], [2], [1], zero_infinity=True), 2, 3),
    "ctc lengths": (
        lambda x, i: F.ctc_loss(x, jnp.ones(1, int), i, [1], zero_infinity=True),
        2,
        -1,
    ),
    "grouped_mm": (lambda x, i: F.grouped_mm(x, jnp.ones((1, 3, 2)), offs=i[None]), 2, -1),
    "batch_sizes": (
        lambda x, i: ops.rnn_tanh(
            x, jnp.full(2, i), jnp.ones((1, 1, 1)), [X[:1], X[:1, :1]], False, 1, 0.0, False, False
        )[0],
        1,
        0,
    ),
    "nested keys": (attend, 2, 1),
    "bincount": (lambda x, i: ops.bincount(rows(i)[:, 0], x[:, 0], size=2), 1, -1),
    "segment_reduce": (lambda x, i: ops.segment_reduce(x, "sum", lengths=i[None]), 2, -2),
    "hardtanh": (lambda x, low: F.hardtanh(x, low, 1.0), -1.0, 2.0),
    "rrelu": (lambda x, low: F.rrelu(None, x, low, 0.5), 0.25, 0.75),
    "huber_loss": (lambda x, delta: F.huber_loss(x, -X, delta=delta), 1.0, 0.0),
    "smooth_l1_loss": (lambda x, beta: F.smooth_l1_loss(x, -X, beta=beta), 1.0, -1.0),
    "random_samples": (
        lambda x, u: F.fractional_max_pool2d(
            None, x[None], 1, (1, 2), _random_samples=jnp.full((1, 1, 2), u)
        ),
        0.5,
        2.0,
    ),
    "celu": (F.celu, 1.0, 0.0),
    "softshrink": (F.softshrink, 0.5, -0.5),
    "pad": (lambda x, value: F.pad(x, (1, 1), "reflect", value), 0.0, 1.0),
    "renorm": (lambda x, most: ops.renorm(x, 2, 0, most), 1.0, -1.0),
    "lp_pool1d": (lambda x, p: F.lp_pool1d(x * x, p, 2), 3.0, 0.0),
    "quantile": (ops.quantile, 0.5, 1.5),
    "triplet_margin_loss": (lambda x, margin: F.triplet_margin_loss(x, X, -X, margin), 1.0, -1.0),
    "histogram": (lambda x, low: ops.histogram(X, 2, range=(low, 5.0), weight=x)[0], -5.0, 6.0),
    "SparseCOO": (lambda x, i: ops.sparse_sum(SparseCOO(rows(i).T, x[:, 0], (3,))), 2, 3),
    "SparseCSR": (lambda x, i: SparseCSR([0, 1], i[None], x[0, :1], (1, 3)).to_dense(), 2, -1),
    "sparse size": (
        lambda x, low: SparseCOO.from_dense(x * (x > low), size=2).to_dense(),
        1.0,
        0.0,
    ),
    "NestedTensor": (lambda x, i: NestedTensor(x, rows(i)).to_dense(), 2, -1),
    "from_dense": (lambda x, i: NestedTensor.from_dense(x, rows(i)[:, 0]).to_dense(), 3, 4),
    "nested mask": (
        lambda x, i: ops.nested_tensor_from_mask(x[None], jnp.arange(2)[None] == i).to_dense(),
        0,
        1,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_bad_value_leaves_nan_in_the_result_and_the_gradient(name):
    function, good, bad = CASES[name]

    def with_gradient(value):
        return jax.value_and_grad(lambda x: function(x, value).astype(x.dtype).sum())(X)

    # One program has both, so the bad member of a batch must also leave the good one alone.
    losses, gradients = jax.jit(jax.vmap(with_gradient))(np.array([good, bad]))
    assert np.isfinite(losses[0])
    assert np.isfinite(gradients[0]).all()
    assert np.isnan(losses[1])
    assert np.isnan(gradients[1]).any()


@pytest.mark.parametrize("name", ["embedding", "take_along_dim", "index_put", "nll_loss"])
def test_a_region_with_x64_may_index_inside_a_program_without(name):
    function, good, bad = CASES[name]

    def loss(x, index):
        with jax.enable_x64(True):
            return function(x, index.astype(jnp.int64)).astype(jnp.float32).sum()

    gradient = jax.jit(jax.grad(loss))
    expected = jax.grad(lambda x: function(x, jnp.asarray(good)).sum())(X)
    np.testing.assert_array_equal(gradient(X, good), expected)
    assert np.isnan(gradient(X, bad)).any()


INTEGERS = np.int32([7, 8, 9])
INTEGER_CASES = {
    "floor_divide": (lambda i: ops.floor_divide(INTEGERS, i), 2, 0),
    "fmod": (lambda i: ops.fmod(INTEGERS, i), 2, 0),
    "pow": (lambda i: ops.pow(INTEGERS, i), 2, -1),
    "masked_fill": (lambda value: ops.masked_fill(INTEGERS, INTEGERS > 7, value), 5.0, 1e10),
    "index_copy": (lambda i: ops.index_copy(INTEGERS, 0, i[None], INTEGERS[:1]), 2, 3),
    "scatter": (lambda i: ops.scatter(INTEGERS, 0, i[None], 1), 2, -1),
    "searchsorted": (lambda i: ops.searchsorted(INTEGERS, 8, sorter=jnp.arange(3) + i), 0, 1),
    "multinomial": (lambda weight: ops.multinomial(KEY, jnp.full(2, weight), 1), 1.0, 0.0),
    "geometric": (lambda p: ops.geometric(KEY, INTEGERS, p), 0.5, 2.0),
    "one_hot": (lambda i: F.one_hot(i, 4), 3, 4),
}


@pytest.mark.parametrize("name", INTEGER_CASES)
def test_an_integer_result_gets_the_lowest_integer(name):
    function, good, bad = INTEGER_CASES[name]
    traced = jax.jit(function)
    assert traced(good).min() >= 0
    assert traced(bad).min() == LOWEST


def test_a_loss_on_a_bad_one_hot_row_has_a_huge_gradient_even_for_equal_logits():
    def loss(logits, labels):
        return -jnp.sum(F.one_hot(labels, 4) * ops.log_softmax(logits, 1))

    value, gradient = jax.jit(jax.value_and_grad(loss))(jnp.zeros((2, 4)), jnp.array([1, -1]))
    assert abs(value) > 1e8
    assert np.abs(gradient).max() > 1e8


def test_a_symbolic_length_that_is_too_short_to_unfold():
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), jnp.float32)
    unfold = jax.export.export(jax.jit(lambda x: ops.unfold(x, 0, 3, 1)))(spec).call
    assert unfold(X[0]).tolist() == [X[0].tolist()]
    np.testing.assert_array_equal(unfold(X[0, :2]), np.full((1, 3), np.nan))


def test_a_marked_sparse_tensor_is_refused_afterwards():
    tensor = jax.jit(lambda i: SparseCOO(i, [1.0], (3,)))(np.int32([[3]]))
    with pytest.raises(ValueError, match=r"to_dense: .*made from bad input"):
        tensor.to_dense()


def test_a_fault_that_marks_is_reported_too():
    with jaxnative.checks():
        error, _ = checkify.checkify(jax.jit(jax.grad(lambda x: F.celu(x, 0.0).sum())))(X)
    assert "celu: alpha must not be 0" in error.get()


def test_marks_keep_good_gradients_exact():
    """Also in shard_map, where only the index varies across the devices."""
    mesh, index = jax.make_mesh((2,), ("rows",)), np.int32([2, 0])
    expected = torch.zeros(3).index_add(0, torch.tensor(index), torch.tensor([np.inf, 2]))

    def loss(x, index, weights):
        read = ops.index_select(F.hardtanh(x, -9.0 - index[0], 9.0), 0, index)
        return jax.lax.psum(jnp.sum(ops.index_copy(x, 0, index, read)[index] * weights), "rows")

    specs = jax.P(), jax.P("rows"), jax.P("rows")
    with jax.set_mesh(mesh):
        operands = jax.device_put((X[0], index, np.float32([np.inf, 2])), specs)
        gradient = jax.jit(jax.grad(jax.shard_map(loss, in_specs=specs, out_specs=jax.P())))
        np.testing.assert_array_equal(gradient(*operands), expected)


@pytest.mark.optimised
def test_a_good_constant_costs_nothing():
    program = jax.jit(jax.value_and_grad(lambda x: F.hardtanh(x, 0.0, 6.0).sum())).lower(X)
    assert "constant(nan)" in program.compiler_ir("hlo").as_hlo_text()
    assert "constant(nan)" not in program.compile().as_text()


@pytest.mark.optimised
def test_the_gradient_of_an_embedding_needs_no_second_table():
    table, ids = jnp.zeros((4096, 64)), jnp.zeros((4, 8), int)
    gradient = jax.jit(jax.grad(lambda table, ids: jnp.sum(F.embedding(ids, table) ** 2)))
    memory = gradient.lower(table, ids).compile().memory_analysis()
    assert memory.temp_size_in_bytes < table.nbytes / 20
