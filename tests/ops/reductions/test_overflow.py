"""Products whose partial results leave the range of floats, and totals that leave that of int32."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from jaxnative import SparseCOO, SparseCSR, ops
from tests.harness import assert_matches

LOWEST, HIGHEST = np.iinfo(np.int32).min, np.iinfo(np.int32).max


def factors(length):
    """Rows whose product is small, or has a cause to be inf or NaN, though parts of it overflow."""
    x = np.full((7, length), 7, np.float32)
    x[0, 0], x[1, 3], x[2, :2] = 0, -0.0, (0, -7)
    x[3, :2], x[4, :2] = (0, np.inf), (np.nan, 0)
    x[5] = np.resize([3e-20, -3.3e19], length)
    x[6] = 1
    x[6, :4] = 1e-30, 1e-30, 1e30, 2e30
    return x


def as_csr(x):
    """With the zeros stored."""
    rows, columns = x.shape
    pointers, indices = np.arange(rows + 1) * columns, np.tile(np.arange(columns), rows)
    return SparseCSR(pointers, indices, x.ravel(), x.shape)


def places(x):
    return jnp.zeros(x.shape, int)


PRODUCTS = {
    "prod": lambda x: ops.prod(x, 1),
    "complex prod": lambda x: ops.prod(x + 0j, 1).real,
    "vmap": jax.vmap(ops.prod),
    "cumprod": lambda x: ops.cumprod(x, 1)[:, -1],
    "segments": lambda x: ops.segment_reduce(x.ravel(), "prod", lengths=places(x)[:, 0] + 264),
    "scatter": lambda x: ops.scatter_reduce(x[:, :1] * 0 + 1, 1, places(x), x, "prod")[:, 0],
    "csr rows": lambda x: ops.sparse_csr_prod(as_csr(x), 1, size=len(x)).values,
    "csr columns": lambda x: ops.sparse_csr_prod(as_csr(x.T), 0, size=len(x)).values,
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_a_product_is_right_whatever_its_parts_do(name):
    x = factors(264)
    expected = torch.tensor(x).double().cumprod(1)[:, -1]
    actual = jax.jit(PRODUCTS[name])(x)
    np.testing.assert_allclose(actual, expected, 2e-5)
    if name != "complex prod":
        assert np.signbit(actual[:3]).tolist() == [False, True, True]


def test_a_long_running_product():
    x = factors(5000)[[0, 1, 2, 3, 4, 6, 6]]
    assert_matches(ops.cumprod(x, 1), torch.tensor(x).cumprod(1))


@pytest.mark.parametrize("name", ["prod", "cumprod", "segments", "scatter"])
def test_the_gradient_beside_two_zeros_is_zero(name):
    x = np.full((1, 264), 7, np.float32)
    x[0, :2] = 0
    assert not jax.jit(jax.grad(lambda x: PRODUCTS[name](x).sum()))(x).any()


def test_derivatives_of_a_product_whose_parts_overflow():
    x = np.float32([[1e25, 1e-25, 1e25, 2e-25], [1e25, 1e-25, 0, 1e20], [1e20, 0, 0, 1e-20]])
    x = np.concatenate([x, np.float32([[1, 1], [1, 1e-20], [1e20, 1e-20]])], 1)

    def total(x):
        return x.prod(1).sum() if isinstance(x, torch.Tensor) else ops.prod(x, 1).sum()

    gradient, row = jax.jit(lambda x: jax.jvp(jax.grad(total), (x,), (1.0 * (x == 0),)))(x)
    wide = torch.tensor(x).double()
    np.testing.assert_allclose(gradient, torch.func.grad(total)(wide), 1e-5)
    np.testing.assert_allclose(row[2, 1:3], [1, 1], 1e-5)


def as_coo(x):
    return SparseCOO(np.arange(x.size)[None], x, x.shape)


BIG = np.int32([2**30, 2**30, 5])
# Each has integers whose total fits int32, if only just, and others whose total does not.
TOTALS = {
    "sum": (ops.sum, np.int32([HIGHEST, HIGHEST, -HIGHEST]), BIG),
    "negative sum": (ops.nansum, np.int32([-HIGHEST, 1, -1]), -BIG),
    "sum that wraps to little": (ops.sum, np.int32([3] * 4), np.int32([2**30] * 4)),
    "int16": (ops.sum, np.ones(70_000, np.int16), np.full(70_000, 32_000, np.int16)),
    "uint32": (ops.sum, np.uint32([HIGHEST]), np.uint32([2**32 - 1])),
    "floats": (lambda x: ops.sum(x, dtype=np.int64), np.float32([2.5, 1.9]), np.float32([3e9, 0])),
    "sum_out": (lambda x: ops.sum_out(jnp.int32(0), x), BIG // 2, BIG),
    "einsum": (lambda x: ops.einsum("i->", x), BIG // 2, BIG),
    "trace": (lambda x: ops.trace(jnp.diag(x)), BIG // 2, BIG),
    "cumsum": (
        lambda x: ops.cumsum(x, 0)[-1],
        np.int32([HIGHEST, -5, 5]),
        BIG * np.int32([1, 1, -1]),
    ),
    "prod": (ops.prod, np.int32([46_340, -46_340, 1]), np.int32([2**16, 2**16, 1])),
    "prod with a zero": (ops.prod, np.int32([9] * 50 + [0]), np.int32([9] * 51)),
    "cumprod": (lambda x: ops.cumprod(x, 0)[-1], np.uint8([200] * 4), np.uint8([255] * 4)),
    "vander": (lambda x: ops.vander(x, 3)[0, 0], np.int32([46_340]), np.int32([46_341])),
    "sparse_sum": (lambda x: ops.sparse_sum(as_coo(x)), BIG // 2, BIG),
    "sparse_sum of a dim": (lambda x: ops.sparse_sum(as_coo(x), 0), BIG // 2, BIG),
    "csr sum": (lambda x: ops.sparse_csr_sum(as_csr(x[None]), [0, 1]), BIG // 2, BIG),
    "csr prod": (
        lambda x: ops.sparse_csr_prod(as_csr(x[:, None]), 0, size=1).values[0],
        np.int32([2**15, 2**15]),
        np.int32([2**16, 2**16]),
    ),
}


@pytest.mark.parametrize("name", TOTALS)
def test_an_integer_total_is_right_or_refused(name):
    function, fitting, overflowing = TOTALS[name]
    wide = torch.tensor(fitting).long()
    expected = (
        wide.prod() if "prod" in name else wide.item() ** 2 if name == "vander" else wide.sum()
    )
    with pytest.raises(ValueError, match="does not fit int32; turn on jax_enable_x64"):
        function(overflowing)
    totals = jax.jit(jax.vmap(function))(np.stack([fitting, overflowing]))
    assert totals.tolist() == [expected, LOWEST]


def test_a_sum_that_asks_for_32_bits_wraps_as_in_pytorch():
    assert ops.sum(BIG, dtype=jnp.int32) == torch.tensor(BIG).sum(dtype=torch.int32).item()


def test_a_region_with_x64_gets_64_bits_inside_a_program_without():
    def mean(x, weight):
        with jax.enable_x64(True):
            total = ops.floor_divide(ops.sum(x) + ops.prod(x[1:]), 2**20).astype(jnp.int32)
        return weight * total

    gradient = jax.jit(jax.vmap(jax.grad(mean, 1)))(BIG[None], jnp.ones(1))
    assert gradient.tolist() == [7 * 2**10]


@pytest.mark.parametrize("dtype", [jnp.bool_, jnp.uint8])
@pytest.mark.parametrize("total", [ops.sum, ops.cumsum])
def test_a_count_that_cannot_overflow_is_not_checked(total, dtype):
    assert "select" not in jax.jit(lambda x: total(x, 0)).lower(jnp.ones(999, dtype)).as_text()


@pytest.mark.parametrize("name", ["sum", "nansum", "mean", "prod", "cumsum", "cumprod"])
def test_an_out_form_computes_in_the_dtype_of_out(name):
    x = torch.tensor([60_000, 60_000, 1.001], dtype=torch.float16)
    expected = getattr(torch, name)(x, 0, out=torch.empty(0))
    assert_matches(getattr(ops, f"{name}_out")(jnp.zeros(0), x.numpy(), 0), expected)
