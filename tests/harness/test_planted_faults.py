"""The harness must pass a right op, and fail one with any single fault."""

import math

import jax
import jax.numpy as jnp
import pytest
import torch
from jax import Array, lax

from jaxnative._core.dims import wrap_dim
from jaxnative._core.op import op
from jaxnative._core.types import Tensor
from jaxnative._core.value_checks import require
from tests.harness import Call, Row, assert_matches, table

FAILURES = (AssertionError, pytest.fail.Exception)


def samples(make):
    yield Call(make(3, 4), 1)
    yield Call(make.special(), 0)
    yield Call(make(3), 2)


def check(fault=lambda y, x: y, check_dim=wrap_dim, reference=torch.flip):
    @op
    def flip(input: Tensor, dim: int) -> Array:
        x = jnp.flip(input, check_dim(dim, input.ndim))
        return fault(x, input)

    row = Row("flip", samples, lambda x, dim: reference(x, [dim]), (torch.float32,), function=flip)
    table.check_values(row, exhaustive=False)
    table.check_gradients(row, exhaustive=False)
    table.check_transforms(row)


def test_a_right_op_passes():
    check()


def refusing_everything(y, x):
    require(x != x + 1, "no")
    return y


FAULTS = {
    "finite for infinite": lambda y, x: jnp.where(jnp.isinf(y), 7, y),
    "infinity of the other sign": lambda y, x: jnp.where(jnp.isinf(y), -y, y),
    "finite for NaN": lambda y, x: jnp.where(jnp.isnan(y), 7, y),
    "NaN for finite": lambda y, x: jnp.where(y == 100, jnp.nan, y),
    "sign of zero": lambda y, x: jnp.where(y == 0, lax.abs(y), y),
    "value": lambda y, x: y * 1.0001,
    "dtype": lambda y, x: y.astype(jnp.float16),
    "shape": lambda y, x: y[None],
    "gradient": lambda y, x: jnp.where(y > 3, lax.stop_gradient(y), y),
    "refusal of a good value": refusing_everything,
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_result_fails(fault):
    with pytest.raises(FAILURES):
        check(FAULTS[fault])


def test_an_op_that_needs_concrete_sizes_fails():
    with pytest.raises(jax.errors.InconclusiveDimensionOperation):
        check(lambda y, x: y if y.size < 100 else -y)


@pytest.mark.parametrize(
    "check_dim",
    [
        lambda dim, ndim: min(dim, ndim - 1),
        lambda dim, ndim: range(ndim)[dim],
        lambda dim, ndim: dim if dim < ndim else dim + None,
        lambda dim, ndim: dim,
    ],
    ids=["no error", "IndexError by accident", "TypeError by accident", "JAX's own error"],
)
def test_anything_but_a_deliberate_refusal_fails(check_dim):
    with pytest.raises(FAILURES):
        check(check_dim=check_dim)


def test_a_mistake_in_the_oracle_is_no_refusal():
    with pytest.raises(TypeError, match="positional argument"):
        check(reference=lambda x: x)


@pytest.mark.parametrize(
    ("ours", "pytorch", "exact", "passes"),
    [
        (7, math.nan, 2, False),
        (7, math.inf, 2, False),
        (7, math.inf, math.inf, False),
        (7, math.inf, 1e300, False),
        (math.inf, 3, math.inf, False),
        (2, math.nan, 2, True),
        (2, math.inf, 2, True),
        (2.5, 3, 2, True),
        (0.5, 3, 2, False),
        (0.0, -0.0, -0.0, False),
    ],
)
def test_only_the_exact_answer_excuses_a_difference(ours, pytorch, exact, passes):
    def compare():
        truth = torch.tensor([exact], dtype=torch.float64)
        assert_matches(jnp.float32([ours]), torch.tensor([float(pytorch)]), exact=lambda: truth)

    if passes:
        compare()
    else:
        with pytest.raises(AssertionError):
            compare()
