"""The ops whose shapes depend on values, against PyTorch."""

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
from tests.harness import (
    ALL_DTYPES,
    Call,
    Maker,
    Row,
    assert_matches,
    assert_refused,
    check_call,
    suite,
    x64_for,
)

LARGE = 5003
NAN = math.nan
BOTH = {"return_inverse": True, "return_counts": True}
ORACLES = {
    "unique": torch.unique,
    "unique_consecutive": torch.unique_consecutive,
    "_unique": torch._unique,
    "_unique2": torch._unique2,
    "unique_dim": torch.ops.aten.unique_dim,
    "unique_dim_consecutive": torch.ops.aten.unique_dim_consecutive,
    "where": torch.where,
}
OPTIONS = {
    "unique": BOTH,
    "unique_consecutive": BOTH,
    "_unique": {"return_inverse": True},
    "_unique2": BOTH,
    "unique_dim": {"dim": 1},
    "unique_dim_consecutive": {"dim": 1},
    "where": {},
}
each_op = pytest.mark.parametrize("name", ORACLES)


def check(name, *args, **kwargs):
    check_call(getattr(ops, name), ORACLES[name], Call(*args, **kwargs), tolerance=(0, 0))


def exact_size(call, expected):
    return {"size": jax.tree.leaves(expected)[0].shape[call.kwargs["dim"] or 0]}


TestTable = suite(
    *(
        Row(name, sizing=exact_size, differentiable=False)
        for name in ("unique", "unique_consecutive")
    )
)


def test_dtypes(exhaustive):
    for dtype in ALL_DTYPES if exhaustive else (torch.uint8, torch.float16, torch.complex64):
        make = Maker(dtype)
        with x64_for(dtype):
            check("unique", make.special().repeat_interleave(2), return_counts=True)
            check("where", make.special())
            for name in ORACLES if exhaustive else ():
                check(name, make(2, 9, low=0, high=1), **OPTIONS[name])


@each_op
@pytest.mark.parametrize("shape", [(), (0,), (2, 0), (0, 2), (2, 7, 1)], ids=str)
def test_every_shape(name, shape):
    check(name, Maker(torch.int32)(*shape, low=0, high=1), **OPTIONS[name])


@pytest.mark.parametrize(("return_inverse", "return_counts"), [(False, True), (True, False)])
def test_results_not_asked_for(return_inverse, return_counts):
    x = torch.tensor([[7, 2, 7, 7]], dtype=torch.int32)
    flags = {"return_inverse": return_inverse, "return_counts": return_counts}
    check("_unique", x, False, return_inverse)
    for name in ("unique", "unique_consecutive", "_unique2"):
        check(name, x, **flags)
    for name in ("unique", "unique_consecutive", "unique_dim", "unique_dim_consecutive"):
        check(name, x, dim=-1, **flags)


@pytest.mark.parametrize("repeats", [1, 1000])
@pytest.mark.parametrize("name", ["unique", "unique_consecutive", "where"])
def test_nan_zeros_and_subnormals(name, repeats):
    x = torch.tensor([NAN, NAN, 1, NAN, 3e-40, 1e-40, 0, -0.0, 2e-40] * repeats)
    check(name, x, **({} if name == "where" else {"return_counts": True}))


def test_each_nan_has_its_own_inverse():
    check("unique", torch.tensor([NAN, 1, NAN]), **BOTH)


def test_slices_with_nan_are_distinct_and_come_last():
    """PyTorch's order here follows from a comparison that is no ordering."""
    values, inverse, counts = ops.unique_dim(jnp.array([[NAN, 1], [0, 1], [NAN, 1], [0, 1]]), 0)
    np.testing.assert_array_equal(values, [[0, 1], [NAN, 1], [NAN, 1]])
    assert (inverse.tolist(), counts.tolist()) == ([1, 0, 2, 0], [2, 1, 1])


@pytest.mark.parametrize(
    ("dtype", "return_inverse"),
    [(np.int8, True), (np.int32, False), (np.uint64, True), (np.bool_, False)],
)
def test_long_integers_at_every_span(dtype, return_inverse):
    """Each side of each limit on counting, at each end of the dtype's range."""
    low, high = (0, 1) if dtype is np.bool_ else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    spans = [0, LARGE // 32, LARGE // 32 + 1, LARGE, LARGE + 1, high - low]
    rng, size = np.random.default_rng(0), LARGE + 1
    for span in (span for span in spans if span <= high - low):
        for start in (low, high - span):
            x = rng.integers(start, start + span, LARGE, dtype, endpoint=True)
            x[:2] = start, start + span
            with jax.enable_x64(dtype is np.uint64):
                result, length = ops._unique2(
                    x, True, return_inverse, True, size=size, with_length=True
                )
            values, inverse, counts = np.unique(x, return_inverse=True, return_counts=True)
            assert int(length) == len(values)
            padding = (0, size - len(values))
            np.testing.assert_array_equal(result[0], np.r_[values, values[:1].repeat(padding[1])])
            np.testing.assert_array_equal(result[1], inverse if return_inverse else [])
            np.testing.assert_array_equal(result[2], np.pad(counts, padding))


@pytest.mark.usefixtures("default_platform_branch")
def test_branches_for_accelerators():
    x = Maker(torch.int32)(LARGE)
    check("unique", x, return_counts=True)
    check("unique_dim", x[:60].reshape(30, 2), 0)


def test_many_and_wide_slices(exhaustive):
    for rows, columns in [(LARGE, 3), (40, 150), (12, 4200)][: None if exhaustive else 2]:
        # Nearly all zeros, so that rows repeat, and differ late.
        x = Maker(torch.float32)(rows, columns, low=-1, high=1)
        x = x.sign() * (x.abs() > 1 - 1.5 / columns)
        # PyTorch leaves open which of two rows it keeps, if only the sign of a zero differs.
        check("unique_dim", torch.cat([x, x[:5]]) + 0, 0)


@each_op
def test_size_pads_or_cuts_and_the_length_tells_which(name, exhaustive):
    # One item of the batch has more than 3 entries, and the other fewer.
    for size in (0, 3, 20) if exhaustive or name in ("unique", "where") else (3,):
        check_size(name, size)


def check_size(name, size):
    batch = torch.tensor([[[3, 3, 1, 5, 4], [3, 3, 0, 5, 4]], [[2, 2, 0, 0, 0], [0] * 5]]).int()
    options = OPTIONS[name]
    op = functools.partial(
        getattr(ops, name), **options, size=size, fill_value=-1, with_length=True
    )
    results, lengths = jax.jit(jax.vmap(op))(batch.numpy())

    def fit(tensor, fill):
        return torch.nn.functional.pad(tensor, (0, size - tensor.shape[-1]), value=fill)

    for index, x in enumerate(batch):
        first, *rest = ORACLES[name](x, **options)
        assert lengths[index] == first.shape[-1]
        if name == "where":
            rest = [fit(rest[0], -1)]
        else:
            rest[1:] = [fit(counts, 0) for counts in rest[1:]]
        assert_matches([result[index] for result in results], [fit(first, -1), *rest])


@each_op
def test_export_with_x64_on(name):
    op = jax.jit(functools.partial(getattr(ops, name), **OPTIONS[name], size=3, with_length=True))
    with jax.enable_x64(True):
        exported = jax.export.export(op, platforms=("cpu", "cuda", "tpu"))
        avals = exported(jax.ShapeDtypeStruct((2, LARGE), jnp.int32)).out_avals
    assert [aval.dtype for aval in avals[1:]] == [jnp.int64] * (len(avals) - 1)


def test_vmap_of_long_integers():
    x = np.random.default_rng(0).integers([[9], [9000], [2**30]], size=(3, LARGE), dtype=np.int32)
    values = jax.vmap(functools.partial(ops.unique, size=5))(x)
    np.testing.assert_array_equal(values, [np.unique(row)[:5] for row in x])


@each_op
def test_bad_options_are_refused(name):
    op, x, options = getattr(ops, name), jnp.ones((2, 2), jnp.int32), OPTIONS[name]
    with pytest.raises(ValueError, match=f"^{name}: .*pass size="):
        jax.jit(functools.partial(op, **options))(x)
    assert_refused(op, x, **options, size=-1, match="size must not be negative, got -1")
    assert_refused(op, x, **options, size=2.0, match="size must be of type int")
    assert_refused(op, x, **options, size=2, fill_value=x, match="fill_value")
    assert_refused(op, x, **options, size=2, fill_value=NAN, match="fill_value")


def test_vmap_needs_a_size_and_with_length_is_a_bool():
    x = jnp.ones((2, 2))
    with pytest.raises(ValueError, match=r"^where: .*pass size="):
        jax.vmap(ops.where)(x)
    assert_refused(ops.where, x, with_length=1, match="with_length must be of type bool, got 1")


def test_default_and_per_dimension_fills():
    assert ops.unique(jnp.array([7, 2, 7]), size=4).tolist() == [2, 7, 2, 2]
    assert ops.unique(jnp.zeros(0), size=2).tolist() == [0, 0]
    mask = jnp.array([[False, False], [False, True]])
    assert np.array(ops.where(mask, size=2)).tolist() == [[1, 0], [1, 0]]
    assert np.array(ops.where(mask, size=2, fill_value=(5, 6))).tolist() == [[1, 5], [1, 6]]
    assert_refused(ops.where, mask, size=2, fill_value=(5,), match="each of 2 dims, got 1")


def test_the_overloads_of_where_do_not_mix():
    mask = jnp.array([True, False])
    assert_refused(ops.where, mask, 1, match="other must be an array, got None")
    assert_refused(ops.where, mask, 1, 2, size=2, match="cannot go with input and other")


@pytest.mark.parametrize(
    ("op", "expected"), [(ops.unique, [14, 4, 0, 0]), (ops.unique_consecutive, [14, 4, 14, 0])]
)
def test_the_gradient_goes_to_the_first_occurrence(op, expected):
    def loss(x, **options):
        return jnp.sum(op(x, **options) ** 2)

    x = jnp.array([7.0, 2, 7, 7])
    assert jax.grad(loss)(x).tolist() == expected
    assert jax.jit(jax.grad(functools.partial(loss, size=9, fill_value=1)))(x).tolist() == expected


def test_where_inside_grad():
    assert jax.grad(lambda x: x[ops.where(x)].sum())(jnp.array([0.0, 3])).tolist() == [0, 1]


@given(arrays(np.int32, (9, 2), elements=st.integers(-2, 2)), st.sampled_from([None, 0, 1]))
def test_the_inverse_rebuilds_the_input(x, dim):
    for op in (ops.unique, ops.unique_consecutive):
        values, inverse, counts = map(np.asarray, op(x, **BOTH, dim=dim, size=x.size))
        np.testing.assert_array_equal(values.take(inverse, dim), x)
        np.testing.assert_array_equal(counts, np.bincount(inverse.ravel(), minlength=x.size))
