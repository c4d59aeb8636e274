"""The sparse ops against PyTorch."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from jaxnative import NamedTensor, SparseCSR, interop, ops
from tests.harness import (
    ALL_DTYPES,
    Call,
    Maker,
    assert_matches,
    assert_refused,
    jax_dtype,
    x64_for,
)
from tests.harness.sparse import INDICES, coo, scattered, with_junk
from tests.ops.sparse.cases import (
    CASES,
    COPIES,
    CSC,
    CSR,
    DIAGONALS,
    EMPTY,
    EXTREME,
    HYBRID,
    INF,
    OFFSETS,
    POINT,
    SORTED,
    TIED,
    X,
    aten,
    stored_norm,
)

each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


def expected_of(case, call):
    return call.apply(case.oracle, call.tensors)


def in_dtype(call, dtype):
    def cast(tensor):
        return tensor.to(dtype) if tensor.is_floating_point() else tensor

    return Call(*call.apply(lambda *args, **_: args, map(cast, call.tensors)), **call.kwargs)


@pytest.mark.parametrize("case", COPIES + CASES, ids=lambda case: case.name)
def test_values(case, exhaustive):
    for call in case.calls[: None if exhaustive else case.in_ci]:
        actual = call.apply_jax(case.op, call.arrays())
        assert_matches(actual, expected_of(case, call), note=repr(call))
        assert getattr(actual, "capacity", 0) == getattr(actual, "nnz", 0)


@pytest.mark.parametrize("case", COPIES, ids=lambda case: case.name)
def test_copies_drop_padding_eagerly_and_clear_it_under_jit(case):
    call = case.calls[0]
    [x], expected = call.arrays(), expected_of(case, call)
    out = np.zeros(0, np.float16)
    assert_matches(getattr(ops, f"{case.name}_out")(out, with_junk(x)), expected.half())
    extra = 0 if case.name.startswith(("crow", "ccol")) else 3
    assert_matches(jax.jit(case.op)(with_junk(x)), torch.nn.functional.pad(expected, (0, extra)))


def test_jit_with_x64_on_ignores_padding(exhaustive):
    cases = [case for case in CASES if exhaustive or case.name == "sparse_softmax"]
    with jax.enable_x64(True):
        for case, call in [(c, x) for c in cases for x in c.calls[: None if exhaustive else 1]]:
            arrays = call.arrays()
            if case.name != "resize_as_sparse" or call is case.calls[0]:
                arrays = list(map(with_junk, arrays))
            function = jax.jit(functools.partial(call.apply_jax, case.sized))
            assert_matches(function(arrays), expected_of(case, call), note=repr(call))
            jax.export.export(function, platforms=("cuda", "tpu"))(arrays)


def test_dtypes(exhaustive):
    """PyTorch's half-precision kernels, where it has them, round more than once."""
    pairs = [(case, d) for case in CASES for d in (ALL_DTYPES if exhaustive else case.dtypes)]
    for case, dtype in pairs:
        for call in case.calls[: case.in_ci if exhaustive else 1]:
            call = in_dtype(call, dtype)
            half = dtype in (torch.float16, torch.bfloat16)
            try:
                expected = expected_of(case, in_dtype(call, torch.float32) if half else call)
            except (RuntimeError, NotImplementedError):
                assert not dtype.is_floating_point
                continue
            with x64_for(dtype):
                actual = call.apply_jax(case.op, call.arrays())
                assert_matches(actual, expected.to(dtype) if half else expected, note=repr(call))


def values_of(x):
    if torch.is_tensor(x):
        return x if x.layout == torch.strided else x._values() if x.is_sparse else x.values()
    return getattr(x, "values", x)


def with_values(x, values):
    if not torch.is_tensor(x):
        return x.with_values(values) if hasattr(x, "values") else values
    if x.layout == torch.strided:
        return values
    if x.is_sparse:
        return torch.sparse_coo_tensor(x._indices(), values, x.shape, is_coalesced=x.is_coalesced())
    return torch.sparse_csr_tensor(x.crow_indices(), x.col_indices(), values, x.shape)


def difference_quotients(case, call, weights):
    """PyTorch cannot differentiate most of these ops, but has them in float64."""
    first, *others = in_dtype(call, torch.float64).tensors
    values, step = values_of(first), 1e-6

    def loss(values):
        result = values_of(call.apply(case.oracle, [with_values(first, values), *others]))
        return (result * weights).sum()

    steps = step * torch.eye(values.numel(), dtype=values.dtype).reshape(-1, *values.shape)
    slopes = [(loss(values + h) - loss(values - h)) / (2 * step) for h in steps]
    return torch.stack(slopes).reshape(values.shape).float()


@each_case
def test_gradients_ignore_padding(case, exhaustive):
    calls = case.calls[: 1 if case.name == "resize_as_sparse" else case.in_ci]
    smooth = [c for c in calls if not any(t is TIED or t is EXTREME for t in c.tensors)]
    for call in [c for c in smooth if "dtype" not in c.kwargs][: None if exhaustive else 1]:
        weights = Maker(torch.float32, 3)(*values_of(expected_of(case, call)).shape)
        first, *others = map(with_junk, call.arrays())

        def loss(values, call=call, first=first, others=others, weights=weights):
            result = values_of(call.apply_jax(case.sized, [with_values(first, values), *others]))
            return jnp.sum((result[: len(weights)] if weights.ndim else result) * weights.numpy())

        @jax.jit
        def both_ways(values, loss=loss):
            value, linear = jax.linearize(loss, values)
            [gradient] = jax.linear_transpose(linear, values)(jnp.ones_like(value))
            return value, gradient, linear(jnp.ones_like(values))

        value, gradient, slope = both_ways(values_of(first))
        assert_matches(value, (values_of(expected_of(case, call)) * weights).sum())
        expected = difference_quotients(case, call, weights)
        padding = torch.zeros(len(gradient) - len(expected), *expected.shape[1:])
        padded = torch.cat([expected, padding])
        # A difference of equal losses is +0, whatever the slope's sign.
        assert_matches(gradient, padded, tolerance=(1e-4, 1e-4), signed_zeros=False)
        assert_matches(slope, expected.sum(), tolerance=(1e-4, 1e-4))


@pytest.mark.parametrize(("p", "dim"), [(1, 0), (-INF, 1)])
def test_norm_gradient_at_ties_and_zeros(p, dim):
    x = TIED.coalesce()
    dense = x.to_dense().requires_grad_()
    stored = coo(x.indices(), values=torch.ones(x._nnz())).to_dense() > 0
    torch.linalg.vector_norm(
        torch.where(stored, dense, INF if p < 0 else 0), p, dim
    ).sum().backward()
    y = interop.from_torch(x)
    gradient = jax.jit(jax.grad(lambda v: ops.native_norm(y.with_values(v), p, dim).sum()))
    assert_matches(gradient(y.values), dense.grad[tuple(x.indices())])


def test_product_gradient_at_zeros():
    """Column 0 has one zero among its entries, and column 1 has two."""
    x = SparseCSR([0, 2, 4, 6], [0, 1] * 3, [2.0, 0, 0, 5, 3, 0], (3, 2))
    gradient = jax.grad(lambda v: ops.sparse_csr_prod(x.with_values(v), 0, size=2).values.sum())
    assert jax.jit(gradient)(x.values).tolist() == [0, 0, 6, 0, 0, 0]


def test_a_traced_order_reaches_each_formula():
    x = interop.from_torch(X)
    norms = jax.jit(lambda p: (ops.native_norm(x, p), ops.native_norm(x, p, 0)))
    for p in (0.0, 1.5, -1.0, INF, -INF):
        assert_matches(norms(p), (stored_norm(X, p), stored_norm(X, p, 0)))


def test_vmap_over_different_patterns():
    def run(x):
        x = ops.sparse_softmax(x, 0, size=8)
        return x, ops.sparse_csr_prod(x.to_csr(), 0, True, size=8)

    pair = [coo(shape=(5, 999)), coo(INDICES[::-1], (5, 999), seed=1)]
    batch = jax.tree.map(lambda *leaves: np.stack(leaves), *interop.from_torch(pair))
    assert_refused(ops.sparse_sum, batch, match="map over a batch with vmap")
    results = jax.jit(jax.vmap(run))(batch)
    for index, x in enumerate(torch.sparse.softmax(x, 0) for x in pair):
        result = jax.tree.map(lambda leaf, index=index: np.asarray(leaf)[index], results)
        assert_matches(result, (x, aten._sparse_csr_prod(x.to_sparse_csr(), [0], True)))


def test_grad_alone_needs_no_size():
    x = interop.from_torch(X)
    gradient = jax.grad(lambda v: ops.sparse_sum(x.with_values(v), 1).values[0])(x.values)
    assert_matches(gradient, (torch.tensor(INDICES[0]) == 0).float())


def test_a_number_of_entries_that_depends_on_values_needs_size():
    x, y, csr = interop.from_torch([X, SORTED, CSR])
    for function, tensor in [
        (ops.sparse_softmax, x),
        (ops.sparse_sum, y),
        (ops.sparse_csr_sum, csr),
    ]:
        with pytest.raises(ValueError, match=rf"{function.__name__}: .*pass size="):
            jax.eval_shape(lambda x, function=function: function(x, 1), tensor)
    assert jax.eval_shape(lambda y: ops.sparse_softmax(y, 1), y).capacity == y.capacity
    short = ops.sparse_sum(x, 1, size=2)
    assert (short.nnz, short.capacity) == (3, 2)
    assert_refused(ops.sparse_sum, short, match="3 entries but room for 2")


def test_forms_and_other_spellings():
    x, y = interop.from_torch([X, SORTED])
    out = ops.zeros(0, dtype=jnp.float16, layout="sparse_coo")
    assert_matches(ops._sparse_broadcast_to_copy_out(out, y, (4, 5)), SORTED.half())
    assert_matches(ops.resize_as_sparse_(x, x), X)
    assert ops._spdiags is ops.spdiags
    named = ops.sparse_softmax(NamedTensor(x, ("row", "column")), "column")
    assert named.names == ("row", "column")
    assert_matches(named.array, aten._sparse_softmax(X, 1))
    widened = ops.sparse_softmax(x.astype(jnp.bfloat16), 1, half_to_float=True)
    assert_matches(widened, aten._sparse_softmax(X.bfloat16().float(), 1))


@pytest.mark.parametrize("layout", ["sparse_coo", "sparse_csc"])
def test_zeros_in_a_sparse_layout(layout):
    expected = torch.zeros(4, 5, layout=getattr(torch, layout))
    result = ops.zeros(4, 5, layout=layout)
    assert_matches(result, expected)
    assert_matches(ops.zeros_out(result, 4, 5), expected)
    for model in (np.ones((4, 5), np.float32), interop.from_torch(X)):
        assert_matches(ops.zeros_like(model, layout=layout, device="cpu"), expected)
    assert_matches(ops.zeros_like(result, layout="strided"), torch.zeros(4, 5))


def test_zeros_like_keeps_dense_dimensions():
    actual = ops.zeros_like(interop.from_torch(HYBRID), dtype=jax_dtype(torch.int8))
    assert_matches(actual, torch.zeros_like(HYBRID, dtype=torch.int8))


def test_spdiags_clips_diagonals_to_the_matrix():
    """PyTorch writes out of bounds here."""
    result = ops.spdiags(DIAGONALS.numpy(), np.int32([7, -1, -(2**31)]), (4, 2))
    assert_matches(result, coo([[1, 2], [0, 1]], (4, 2), values=DIAGONALS[1, :2]))


def test_repeated_diagonals_are_marked_under_jit():
    build = jax.jit(lambda *args: ops.spdiags(*args, (2, 2), size=4).to_dense())
    assert build(np.int32([[1, 2], [4, 5]]), np.int32([0, 0])).tolist() == [[-(2**31)] * 2] * 2


def test_growing_dense_dimensions_keeps_each_element_in_place():
    x, template = interop.from_torch([HYBRID, coo(shape=(4, 5, 3, 4))])
    expected = torch.nn.functional.pad(HYBRID._values(), (0, 1, 0, 1))
    assert_matches(ops.resize_as_sparse(x, template).values, expected)


REFUSALS = [
    ("indices_copy", Call(X), "must be coalesced"),
    ("values_copy", Call(X), "must be coalesced"),
    ("values_copy", Call(DIAGONALS), "SparseCSC, got a dense array"),
    ("_values_copy", Call(CSR), "must be a SparseCOO, got SparseCSR"),
    ("crow_indices_copy", Call(CSC), "must be a SparseCSR, got SparseCSC"),
    ("sparse_broadcast_to_copy", Call(X, [-1, 5]), "size must not be negative"),
    ("sparse_broadcast_to_copy", Call(X, [5]), r"\(4, 5\), which does not broadcast"),
    ("sparse_broadcast_to_copy", Call(X, [4, 6]), "does not broadcast"),
    ("native_norm", Call(coo(dtype=torch.int32)), "float or complex dtype, got int32"),
    ("native_norm", Call(EMPTY, INF), "order inf is undefined"),
    ("native_norm", Call(EMPTY, -1), "order -1.0 is undefined"),
    ("native_norm", Call(coo([[0]] * 3, (2**20,) * 3), 2, 1), "dense result"),
    ("sparse_sum", Call(X, [0, -2]), "must not repeat"),
    ("sparse_sum", Call(X, 2), r"dim must be in \[-2, 1\]"),
    ("sparse_sum", Call(X, 1, size=-1), "size must not be negative"),
    ("sparse_sum_backward", Call(DIAGONALS[0], X, [1]), "grad must be a SparseCOO"),
    ("sparse_sum_backward", Call(X, X, [1]), r"grad must have shape \(4,\)"),
    ("sparse_sum_backward", Call(X, X, [0, 1]), "grad must be an array"),
    ("sparse_csr_sum", Call(CSC, [0], True), "must be a SparseCSR"),
    ("sparse_csr_prod", Call(CSR, [1, 1], True), "must not repeat"),
    ("sparse_softmax", Call(coo(dtype=torch.int32), 1), "float dtype, got int32"),
    ("sparse_softmax", Call(X, 1, True), "half_to_float needs half precision"),
    ("sparse_log_softmax", Call(POINT, 0), "0-dim"),
    ("sparse_softmax_backward_data", Call(HYBRID, X, 0, X), "grad_output must have shape"),
    ("sparse_softmax_backward_data", Call(X.half(), X, 0, X), "grad_output must be float32"),
    ("spdiags", Call(DIAGONALS, torch.tensor([1, 0, 1]), [4, 5]), "got 1 twice"),
    ("spdiags", Call(DIAGONALS, OFFSETS[:2], [4, 5]), r"offsets must have shape \(3,\)"),
    ("spdiags", Call(DIAGONALS, OFFSETS.float(), [4, 5]), "integer dtype"),
    ("spdiags", Call(DIAGONALS, OFFSETS, [4]), "shape must have 2 items"),
    ("spdiags", Call(DIAGONALS, OFFSETS, [4, 5], "strided"), "layout must be one of"),
    ("resize_as_sparse_", Call(X, coo([[0], [0]], (9, 4))), "cannot shrink"),
    ("resize_as_sparse_", Call(X, HYBRID), "2 sparse and 0 dense"),
    ("resize_as_sparse_", Call(CSR, CSC), "the_template must be a SparseCSR"),
    ("zeros", Call(2, 3, layout="sparse_bsr"), "'sparse_csc'.*, got 'sparse_bsr'"),
    ("zeros", Call(2, 3, 4, layout="sparse_csr"), "2 sparse dimensions, got 3"),
]


@pytest.mark.parametrize(("name", "call", "cause"), REFUSALS)
def test_refusals(name, call, cause):
    refused = functools.partial(assert_refused, getattr(ops, name), match=cause)
    call.apply_jax(refused, call.arrays())


def test_a_million_squared_takes_memory_in_proportion_to_its_entries():
    count = 1_000_000
    tensor = scattered((count, count), count)

    def run(x):
        x = x.coalesce(size=count)
        return ops.sparse_sum(x, 0, size=count), ops.sparse_softmax(x, 1), ops.native_norm(x)

    x = interop.from_torch(tensor)
    assert x.indices.dtype == jnp.int32
    program = jax.jit(run).lower(x).compile()
    memory = program.memory_analysis()
    assert memory.temp_size_in_bytes + memory.output_size_in_bytes < 100 * count
    tensor = tensor.coalesce()
    norm = torch.native_norm(tensor.double()).float()
    assert_matches(
        program(x), (torch._sparse_sum(tensor, 0), aten._sparse_softmax(tensor, 1), norm)
    )
