"""Sorting, the top k, and searching, against PyTorch."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from jaxnative import ops
from jaxnative._kernels.order.sorting import sort_integers
from jaxnative._kernels.order.sorting_network import sort_columns
from tests.harness import (
    FREE,
    Call,
    Maker,
    OpInfo,
    Row,
    assert_matches,
    assert_refused,
    check_call,
    suite,
    x64_for,
)

LARGE = 5003
NAN, INF = math.nan, math.inf
SUBNORMALS = [3e-40, 1e-40, 0, 2e-40]
KEY_WIDTHS = (torch.uint8, torch.bfloat16, torch.float32, torch.float64)
DTYPES = (torch.bool, *KEY_WIDTHS, torch.complex64)


def stable_topk(input, k, dim=-1, largest=True, sorted=True):
    """PyTorch's values. It leaves the choice among ties open, and ours is a stable sort's."""
    expected = torch.topk(input, k, dim, largest)
    if input.ndim == 0:
        return expected
    values, indices = (
        x.narrow(dim, 0, k) for x in input.sort(stable=True, dim=dim, descending=largest)
    )
    torch.testing.assert_close(values, expected.values, rtol=0, atol=0, equal_nan=True)
    return torch.return_types.topk((values, indices))


def mixed(make, length=LARGE):
    """Ties and special values, scattered."""
    values = torch.cat([make.special(), make.special(), make(length, low=-100, high=100)])
    return values[torch.randperm(len(values), generator=make.generator)]


def sorts(make):
    yield Call(make(3, 5))
    yield Call(mixed(make), descending=True, stable=True)
    yield Call(mixed(make), stable=True)
    yield Call(make(4, 3, 2), -3, True)
    yield Call(make(3, 1))
    yield Call(make())
    yield Call(make(0, 2))
    yield Call(make(2, 0))
    yield Call(make(2, 3), 2)


def msorts(make):
    yield from (Call(make(*shape)) for shape in ((5, 3), (), (0, 2)))


def topks(make):
    yield Call(make(3, 9), 2)
    yield Call(mixed(make), 7, largest=False)
    yield Call(mixed(make), 7)
    yield Call(make(300, 2, 3), 4, 0, sorted=False)
    yield Call(make.special(), len(make.special()), largest=False)
    yield Call(make(), 1)
    yield Call(make(), 0)
    yield Call(make(2, 3), 0)
    yield Call(make(0, 3), 2)
    yield Call(make(2, 3), 4)
    yield Call(make(2, 3), -1)
    yield Call(make(2, 3), 1, 2)


def ordered(tensor):
    return tensor if tensor.is_complex() else tensor.sort().values


def searches(make):
    yield Call(ordered(make(7)), make(3, 5))
    yield Call(ordered(mixed(make)), mixed(make), right=True)
    yield Call(ordered(mixed(make)), mixed(make), side="left")
    yield Call(ordered(make(2, 3, 6)), make(2, 3, 4), side="right", out_int32=True)
    unsorted = make(2, 6)
    sorter = unsorted.real.argsort()
    yield Call(unsorted, make(2, 4), sorter=sorter)
    yield Call(unsorted[0], make(2, 4), sorter=sorter[0])
    yield Call(unsorted, make(2, 4), sorter=sorter + 1)
    yield Call(unsorted, make(2, 4), sorter=sorter[0])
    yield Call(unsorted, make(2, 4), sorter=sorter.float())
    for value in (1, 0.5, make(), make(4, dtype=torch.int16)):
        yield Call(ordered(make(7)), value)
    if make.is_float:
        yield Call(make(0), make(3))
        yield Call(make(1), make(0, 3))
    yield Call(make(), make(3))
    yield Call(make(2, 3), 1)
    yield Call(make(2, 3), make(3, 3))
    yield Call(make(1), make(3), side="middle")
    yield Call(make(1), make(3), side="left", right=True)


def buckets(make):
    yield Call(make(3, 5), ordered(make(7)))
    yield Call(make.special(), ordered(make.special()), right=True, out_int32=True)
    yield Call(1.5, ordered(make(7)))
    yield Call(make(2, 3), make(2, 3))


def stably(oracle):
    """Without ``stable=True``, PyTorch leaves the order of ties open."""
    return OpInfo(
        reference=lambda input, dim=-1, descending=False, stable=None: oracle(
            input, dim=dim, descending=descending, stable=True
        )
    )


def memberships(make):
    yield Call(make(3, 5), make(2, 4))
    yield Call(make.special(), make.special()[1::2], invert=True)
    yield Call(mixed(make).round(), make(99, low=-100, high=100, dtype=torch.int32))
    yield Call(make(3), make(0), invert=True)
    yield Call(1, make.special())
    yield Call(make.special(), 0.5)


TestTable = suite(
    Row("isin", memberships, dtypes=(torch.float32,), differentiable=False),
    Row("sort", sorts, dtypes=DTYPES, opinfo=stably(torch.sort)),
    Row(
        "argsort",
        sorts,
        dtypes=(torch.float32,),
        differentiable=False,
        opinfo=stably(torch.argsort),
    ),
    Row(
        "msort",
        msorts,
        dtypes=(torch.float32,),
        opinfo=OpInfo(reference=lambda x: x.sort(dim=0, stable=True).values),
    ),
    Row(
        "topk",
        topks,
        stable_topk,
        DTYPES,
        opinfo=OpInfo(reference=stable_topk),
        # As in lax.top_k, the size must be known to reach k.
        symbolic=lambda make: Call(make(FREE, FREE), 1),
    ),
    Row("searchsorted", searches, dtypes=DTYPES, differentiable=False),
    Row("bucketize", buckets, dtypes=(torch.float32,), differentiable=False),
)


def assert_same_bits(array, tensor):
    np.testing.assert_array_equal(np.asarray(array).view(np.int32), tensor.view(torch.int32))


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("repeats", [1, 1000])
def test_sort_keeps_subnormals_and_the_signs_of_zero_and_nan(descending, repeats):
    x = torch.tensor([*SUBNORMALS, 0, -0.0, NAN, 1, -NAN, -INF] * repeats)
    expected = torch.sort(x, stable=True, descending=descending)
    values, indices = ops.sort(x.numpy(), descending=descending)
    assert_same_bits(values, expected.values)
    assert_matches(indices, expected.indices)


@pytest.mark.parametrize("padding", [0, LARGE])
def test_topk_of_negative_nan_and_of_unsigned_integers(padding):
    assert ops.topk(np.array([1, -NAN, 2] + [0] * padding, np.float32), 1).indices == 1
    values, indices = ops.topk(np.array([7, 0, 3] + [9] * padding, np.uint8), 1, largest=False)
    assert (values, indices) == (0, 1)


def test_a_tied_value_has_the_gradient_of_the_first():
    gradient = jax.grad(lambda x: ops.sort(x, descending=True).values[0])(jnp.array([3.0, 3, 1]))
    assert gradient.tolist() == [1, 0, 0]


@pytest.mark.parametrize("dtype", [np.uint32, np.int32, np.uint64, np.int64])
def test_integers_over_their_whole_range(dtype):
    limits = np.iinfo(dtype)
    x = np.random.default_rng(0).integers(limits.min, limits.max, LARGE, dtype, endpoint=True)
    x[:4] = limits.min, limits.max, limits.max - 1, limits.min + 1
    with jax.enable_x64(limits.bits == 64):
        np.testing.assert_array_equal(ops.argsort(x), np.argsort(x, kind="stable"))
        np.testing.assert_array_equal(ops.topk(x, 9).values, np.sort(x)[:-10:-1])
        np.testing.assert_array_equal(
            ops.searchsorted(np.sort(x), x), np.searchsorted(np.sort(x), x)
        )


@pytest.mark.parametrize("length", [2**16, 2**16 + 1])
def test_half_precision_on_both_sides_of_fitting_32_bits_with_its_position(length):
    check_call(ops.sort, torch.sort, Call(Maker(torch.float16)(length), stable=True))


@pytest.mark.parametrize("shape", [(2, 16411), (33, 1000)], ids=["radix", "network"])
def test_enough_elements_for_the_cpu_sorts(shape, exhaustive):
    for dtype in (*KEY_WIDTHS, torch.bool, torch.int64) if exhaustive else [torch.float32]:
        with x64_for(dtype):
            x = torch.stack([mixed(Maker(dtype), shape[1]).roll(row) for row in range(shape[0])])
            check_call(ops.sort, torch.sort, Call(x, stable=True, descending=True))


def test_rows_beyond_the_cache_are_sorted_in_blocks():
    x = np.random.default_rng(0).integers(-9, 9, (3, 100_003, 7), np.int8)
    np.testing.assert_array_equal(ops.argsort(x), np.argsort(x, kind="stable"))


def test_the_network_sorts_columns_of_any_length(exhaustive):
    for length in range(1, 40) if exhaustive else (2, 5, 16):
        x = np.random.default_rng(0).integers(-(2**31), 2**31, (length, 500), np.int32)
        x[:, :250] >>= 30
        np.testing.assert_array_equal(jax.jit(sort_columns)(x), np.sort(x, axis=0))


@pytest.mark.parametrize("dtype", [np.int32, np.uint64])
def test_radix_sort_at_every_number_of_digits(dtype):
    limits, generator = np.iinfo(dtype), np.random.default_rng(0)
    with jax.enable_x64(limits.bits == 64):
        sort = jax.jit(sort_integers)
        for span in (0, 2**8 - 1, 2**8, 2**22, limits.max - limits.min):
            x = generator.integers(limits.max - span, limits.max, 2**15, dtype, endpoint=True)
            x[:2] = limits.max, limits.max - span
            np.testing.assert_array_equal(sort(x), np.sort(x))


def test_radix_sort_stays_one_native_loop_under_vmap_and_grad():
    def weighted(x):
        return ops.sort(x).values @ jnp.arange(len(x), dtype=x.dtype)

    x = Maker(torch.float32)(2, 2**15).numpy()
    compiled = jax.jit(jax.vmap(jax.grad(weighted))).lower(x).compile()
    assert "xla_cpu_small_call" in compiled.as_text()
    np.testing.assert_array_equal(compiled(x), np.argsort(x, kind="stable").argsort())


def test_the_number_of_rows_and_k_may_be_unknown():
    def order(x):
        return ops.argsort(x), ops.topk(x, 2).values, ops.topk(x, x.shape[0], 0).values

    x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 200"), np.float32)
    assert [y.shape for y in jax.eval_shape(order, x)] == [x.shape, (x.shape[0], 2), x.shape]


def test_one_exported_search_serves_every_length():
    shapes = (jax.export.symbolic_shape("n"), (20,))
    specs = (jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes)
    search, make = jax.export.export(jax.jit(ops.searchsorted))(*specs).call, Maker(torch.float32)
    for length in (1, 2, 5, 16):
        check_call(search, torch.searchsorted, Call(make(length), make(20)))


def test_nested_vmap_of_long_rows():
    x = Maker(torch.float32)(2, 3, LARGE)
    for op, oracle in ((ops.sort, torch.sort), (lambda x: ops.topk(x, 3), lambda x: x.topk(3))):
        assert_matches(jax.jit(jax.vmap(jax.vmap(op)))(x.numpy()), oracle(x))


@pytest.mark.parametrize("length", [LARGE, 2**15])
def test_rows_stay_sharded(length):
    def order(x):
        found = ops.searchsorted(x, x), ops.bucketize(x, jnp.arange(3.0))
        return *ops.sort(x), *ops.topk(x, 3), ops.quantile(x, 0.3, 1), *found

    rows, explicit = jax.sharding.PartitionSpec("rows"), (jax.sharding.AxisType.Explicit,)
    with jax.set_mesh(jax.make_mesh((jax.device_count(),), ("rows",), axis_types=explicit)):
        x = jax.device_put(np.ones((jax.device_count() * 32, length), np.float32), rows)
        for function in (order, jax.shard_map(order, in_specs=rows, out_specs=rows)):
            results = jax.jit(function).lower(x).out_info
            assert {result.sharding.spec[0] for result in results} == {"rows"}


@pytest.mark.usefixtures("default_platform_branch")
def test_branches_for_accelerators():
    for dtype in KEY_WIDTHS:
        with x64_for(dtype):
            x = mixed(Maker(dtype), 200)
            check_call(ops.sort, torch.sort, Call(x, stable=True, descending=True))
            check_call(ops.topk, stable_topk, Call(x, 9, largest=False))


@pytest.mark.parametrize(
    ("sequence", "values"),
    [
        ([0, 1e-40, 2e-40], [2e-40, 1e-40, 0]),
        ([1, 2, NAN], [2.5, INF, NAN]),
        ([1, 2, 3], [NAN, -NAN, INF]),
        ([-0.0, 0, 1], [0, -0.0, 1]),
    ],
)
@pytest.mark.parametrize("right", [False, True])
def test_searchsorted_of_special_values(sequence, values, right):
    call = Call(torch.tensor(sequence).float(), torch.tensor(values), right=right)
    check_call(ops.searchsorted, torch.searchsorted, call)


def test_searchsorted_probes_as_pytorch_does_at_every_length(exhaustive):
    make = Maker(torch.float32)
    for length in range(1, 70) if exhaustive else (1, 2, 4, 5, 6, 15, 16):
        check_call(ops.searchsorted, torch.searchsorted, Call(make(20, length), make(20, 20)))


def test_a_sorter_out_of_range_raises_eagerly_and_gives_no_index_under_jit():
    sequence, sorter = jnp.array([1, 2, 3]), jnp.array([0, 1, 7])
    assert_refused(ops.searchsorted, sequence, 3, sorter=sorter, match="got 7", error=IndexError)
    assert jax.jit(ops.searchsorted)(sequence, 3, sorter=sorter) == -(2**31)


floats = functools.partial(arrays, np.float32, elements=st.floats(width=32))


@given(floats((2, 203)), st.booleans())
def test_any_floats_sort_and_select_as_in_pytorch(x, descending):
    x = torch.tensor(x)
    check_call(ops.sort, torch.sort, Call(x, stable=True, descending=descending))
    check_call(ops.topk, stable_topk, Call(x, 3, largest=descending))


@given(floats(11), floats(9), st.booleans())
def test_any_floats_are_searched_as_in_pytorch(sequence, values, right):
    call = Call(ordered(torch.tensor(sequence)), torch.tensor(values), right=right)
    check_call(ops.searchsorted, torch.searchsorted, call)
