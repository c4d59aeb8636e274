"""The sparse containers: construction, padding, and conversion."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from jax.experimental import checkify
from jax.experimental.sparse import BCOO, BCSR

import jaxnative
from jaxnative import SparseCOO, SparseCSC, SparseCSR, interop, ops
from jaxnative._kernels.sparse.coordinates import entry_order
from tests.harness import ALL_DTYPES, assert_matches, assert_refused, count_compiles, x64_for
from tests.harness.sparse import coo, scattered, with_junk

X, HYBRID = coo(), coo(shape=(4, 5, 2, 3))
DENSE = X.to_dense()
CLASSES = {
    SparseCOO: torch.sparse_coo,
    SparseCSR: torch.sparse_csr,
    SparseCSC: torch.sparse_csc,
}
each_class = pytest.mark.parametrize("cls", CLASSES, ids=lambda cls: cls.__name__)


def converted(x, cls, **options):
    return getattr(x, f"to_{cls.__name__[-3:].lower()}")(**options)


@pytest.mark.parametrize(
    ("cls", "arguments", "cause"),
    [
        (SparseCOO, ([[0, 1], [0, 3]], [1, 2], (2, 3)), "3, .* dimension 1 of size 3"),
        (SparseCOO, ([[0, -1], [0, 1]], [1, 2], (2, 3)), "-1, .* dimension 0 of size 2"),
        (SparseCOO, ([[0, 1]], [1], (2,)), r"values must have shape \(2,\)"),
        (SparseCOO, ([[0, 1]], [1, 2], (2, 3)), r"values must have shape \(2, 3\)"),
        (SparseCOO, ([[0], [1]], [1], (2,)), "2 rows, too many"),
        (SparseCOO, ([0, 1], [1, 2], (2,)), "indices must have shape"),
        (SparseCOO, ([[0.5]], [1], (2,)), "indices must be of integer dtype"),
        (SparseCOO, ([[0]], [1], (-2,)), "shape must not be negative"),
        (SparseCOO, ([[0]], [1], (2**31,)), "must fit int32"),
        (SparseCOO, (np.array([[2**32]]), [1], (2,)), "4294967296, which does not fit"),
        (SparseCOO, ([[0]], None, (2,)), "values must be an array"),
        (SparseCSR, ([0, 3, 2], [0, 1], [1, 2], (2, 3)), "must not decrease, got 2 after 3"),
        (SparseCSR, ([1, 1, 2], [0, 1], [1, 2], (2, 3)), "crow_indices must start at 0, got 1"),
        (SparseCSR, ([0, 1, 3], [0, 1], [1, 2], (2, 3)), "must end at 2, .* got 3"),
        (SparseCSR, ([0, 1, 1], [0, 1], [1, 2], (2, 3)), "must end at 2, .* got 1"),
        (SparseCSR, ([0, 1, 2], [0, 3], [1, 2], (2, 3)), "col_indices holds 3"),
        (SparseCSR, ([0, 2, 2], [1, 1], [1, 2], (2, 3)), "increase within a row, got 1 after 1"),
        (SparseCSR, ([0, 2], [0, 1], [1, 2], (2, 3)), r"crow_indices must have shape \(3,\)"),
        (SparseCSR, ([[0, 1]], [[0]], [[1]], (1, 1, 1)), "batches need"),
        (SparseCSR, ([0, 1], [0], [1], (1,)), "at least 2 dimensions"),
        (SparseCSC, ([0, 1, 2], [0, 3], [1, 2], (3, 2)), "row_indices holds 3, .* dimension 0"),
        (SparseCSC, ([0, 2, 2], [1, 0], [1, 2], (3, 2)), "increase within a column"),
    ],
)
def test_malformed_input_is_refused_with_the_cause(cls, arguments, cause):
    assert_refused(cls, *arguments, match=cause)


def test_a_false_claim_to_be_coalesced_is_refused():
    assert SparseCOO([[0, 1], [2, 0]], [1, 2], (2, 3), is_coalesced=True).is_coalesced
    for indices in ([[1, 0], [0, 2]], [[1, 1], [2, 2]]):
        assert_refused(SparseCOO, indices, [1, 2], (2, 3), is_coalesced=True, match="entry 1")


def test_under_jit_a_bad_index_is_marked_and_reported_to_checkify():
    build = jax.jit(lambda indices: SparseCOO(indices, [1, 2], (3,)).to_dense())
    np.testing.assert_array_equal(build(np.int32([[1, 3]])), [-(2**31)] * 3)
    with jaxnative.checks():
        error, _ = checkify.checkify(build)(np.int32([[1, 3]]))
    assert "indices holds 3" in error.get()


@each_class
def test_is_an_immutable_pytree(cls):
    x = interop.from_torch(DENSE.to_sparse(layout=CLASSES[cls]))
    assert (x.shape, x.ndim, x.sparse_dim, x.dense_dim, x.nnz) == ((4, 5), 2, 2, 0, 6)
    with pytest.raises(AttributeError, match="immutable"):
        x.values = x.values
    assert "values=None" in repr(jax.tree.map(lambda _: None, x))
    assert repr(jax.eval_shape(lambda: x)).startswith(f"{cls.__name__}(")
    assert_refused(x.with_values, np.ones(2), match=r"values must have shape \(6,\)")
    assert_refused(ops.tan, x, match="to_dense")
    assert_matches(pickle.loads(pickle.dumps(x)), interop.to_torch(x))


def test_shares_no_memory_with_numpy():
    values = np.ones(2, np.int32)
    x = SparseCOO([[0, 1], [2, 0]], values, (2, 3))
    values[:] = 0
    np.testing.assert_array_equal(x.values, [1, 1])


def test_coalesce_and_to_dense(exhaustive):
    empty, point = coo([[], []], (0, 5)), coo(torch.zeros(0, 2), ())
    more = [HYBRID, empty, *(coo(dtype=dtype) for dtype in ALL_DTYPES)] if exhaustive else []
    for tensor in (X, point, *more):
        with x64_for(tensor.dtype):
            x = interop.from_torch(tensor)
            assert_matches(x, tensor)
            for source in (x, with_junk(x))[: 2 if exhaustive or tensor is X else 1]:
                assert_matches(source.coalesce(), tensor.coalesce())
                assert_matches(source.to_dense(), tensor.coalesce().to_dense())


def test_half_precision_repeats_round_once():
    x = SparseCOO([[0, 0, 0]], np.float16([2048, 1, 1]), (1,))
    assert x.coalesce().values == x.to_dense() == 2050


@each_class
def test_from_dense(cls, exhaustive):
    special = DENSE.clone()
    special[1, :3] = torch.tensor([float("nan"), -0.0, float("inf")])
    samples = [(special, 0), (HYBRID.to_dense(), 2), (DENSE * 0, 0), (DENSE[:0], 0)]
    for dense, dense_dim in samples[: None if exhaustive else 2 if cls is SparseCSC else 1]:
        x = cls.from_dense(dense.numpy(), dense_dim=dense_dim)
        expected = dense.to_sparse(layout=CLASSES[cls], dense_dim=dense_dim)
        assert_matches([x, x.to_dense()], [expected, expected.to_dense()])


@pytest.mark.parametrize("cls", [SparseCOO, SparseCSR])
def test_size_fixes_the_capacity_and_nnz_tells_what_was_needed(cls):
    with pytest.raises(ValueError, match=r"from_dense: .*pass size= .*20 is always enough"):
        jax.eval_shape(cls.from_dense, DENSE.numpy())
    sparsify = jax.jit(lambda x: cls.from_dense(x, size=8, fill_value=9))
    roomy = sparsify(DENSE.numpy())
    assert (roomy.nnz, roomy.capacity, roomy.values.tolist()[6:]) == (6, 8, [9, 9])
    assert_matches(roomy, DENSE.to_sparse(layout=CLASSES[cls]))
    with count_compiles() as compiles:
        short = sparsify(np.ones((4, 5), np.float32))
    assert (short.nnz, short.capacity, compiles) == (20, 8, [])
    assert_refused(short.to_dense, match="20 entries but room for 8")
    assert_refused(interop.to_torch, short, match="20 entries but room for 8")
    assert np.isnan(jax.jit(cls.to_dense)(short)).all()


@each_class
def test_conversion_between_layouts(cls, exhaustive):
    for tensor in (X, HYBRID)[: None if exhaustive else 1]:
        source = tensor.coalesce()
        if cls is not SparseCOO:
            source = source.to_sparse(layout=CLASSES[cls])
            assert_matches(converted(interop.from_torch(tensor), cls), source)
        x = with_junk(interop.from_torch(source))
        assert_matches(interop.from_torch(interop.to_torch(x)), source)
        results = jax.jit(lambda x: [converted(x, target) for target in CLASSES])(x)
        assert_matches(results, [source.to_sparse(layout=layout) for layout in CLASSES.values()])


def test_gradient_through_conversions():
    weights = np.arange(20, dtype=np.float32).reshape(4, 5)

    def loss(dense):
        x = SparseCSR.from_dense(dense, size=9, fill_value=jnp.nan)
        return jnp.sum(x.to_csc().to_dense() * weights)

    gradient = jax.jit(jax.grad(loss))(DENSE.numpy())
    assert_matches(gradient, torch.tensor(weights) * (DENSE != 0))


def test_bcoo_and_bcsr(exhaustive):
    @jax.jit
    def through_both(x):
        bcoo, bcsr = x.to_bcoo(), x.to_csr(size=9).to_bcsr()
        return bcoo.todense(), bcsr.todense(), SparseCOO.from_bcoo(bcoo), SparseCSR.from_bcsr(bcsr)

    x = with_junk(interop.from_torch(X))
    assert_matches(through_both(x), (DENSE, DENSE, X, X.to_sparse_csr()))

    @jax.jit
    def from_batches(dense):
        return SparseCOO.from_bcoo(BCOO.fromdense(dense, nse=4, n_batch=1)).to_dense()

    if exhaustive:
        assert_matches(from_batches(DENSE.numpy()), DENSE)
    holed = BCOO((np.float32([1, 2, 3]), np.int32([[2], [3], [-3]])), shape=(3,))
    assert_matches(SparseCOO.from_bcoo(holed), coo([[2, 0]], (3,), values=[1, 3]))
    assert_refused(SparseCSR.from_bcsr, holed, match=f"must be a {BCSR.__name__}, got BCOO")


def test_interop_copies_and_checks():
    tensor = coo().requires_grad_()
    x = interop.from_torch({"x": tensor})["x"]
    tensor.detach()._values().zero_()
    assert_matches(x, X)
    bad = torch.sparse_coo_tensor([[0, 1], [0, 3]], [1, 2], (2, 3), check_invariants=False)
    assert_refused(interop.from_torch, [bad], match=r"at tensors\[0\]: indices holds 3")
    with pytest.raises(TypeError, match="to_torch: arrays must be concrete"):
        jax.eval_shape(lambda values: interop.to_torch(x.with_values(values)), x.values)


def test_coalesce_with_indices_that_need_64_bits():
    tensor = scattered((2**40, 2**22), 30, pool=3)
    with jax.enable_x64(True):
        assert_matches(interop.from_torch(tensor).coalesce(), tensor.coalesce())


WIDE = (2**31 - 1, 1, 2**31 - 1, 5)
_order = jax.jit(entry_order, static_argnums=1)


def _check_order(indices, real):
    indices, real = np.int32(indices).T, np.array(real)
    expected = np.lexsort([*indices[::-1] * real, ~real])
    np.testing.assert_array_equal(_order(indices, WIDE, real), expected)


_entry = st.tuples(*(st.sampled_from(sorted({0, size // 2, size - 1})) for size in WIDE))


@given(st.lists(_entry, min_size=9, max_size=9), st.lists(st.booleans(), min_size=9, max_size=9))
def test_entries_too_wide_for_one_sort_are_put_in_order(indices, real):
    _check_order(indices, real)


def test_the_order_on_other_platforms(default_platform_branch):
    rng = np.random.default_rng(0)
    _check_order(rng.integers(2, size=(40, 4)) * (np.array(WIDE) - 1), rng.random(40) < 0.8)


_PAIRS = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 4)), min_size=8, max_size=8)
_results = jax.jit(lambda x: (ops.sparse_softmax(x, 0, size=8), ops.sparse_sum(x, 1, size=8)))


@given(_PAIRS)
def test_any_pattern_agrees_with_pytorch(pairs):
    tensor = coo(np.array(pairs).T)
    expected = torch.sparse.softmax(tensor, 0), torch.sparse.sum(tensor, 1)
    assert_matches(_results(interop.from_torch(tensor)), expected)
