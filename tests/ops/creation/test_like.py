"""The ``*_like`` and ``new_*`` families, against PyTorch."""

import jax
import jax.numpy as jnp
import torch

from jaxnative import ops
from tests.harness import (
    FREE,
    Call,
    Row,
    assert_same_kind,
    suite,
)


def models(make):
    yield Call(make(2, 3))
    yield Call(make.special(), dtype=torch.int8)
    yield Call(make(0), device="cpu")
    yield Call(1.0)


def new(name, *rest, **fields):
    """``rest`` is what follows the size in a call."""
    return Row(
        name, differentiable=False, symbolic=lambda make: Call(make(2), [FREE], *rest), **fields
    )


TestLike = suite(
    Row("zeros_like", models, dtypes=(torch.float32, torch.bool, torch.complex128)),
    Row("ones_like", differentiable=False),
    Row("full_like", differentiable=False),
    Row("empty_like", differentiable=False, compare=assert_same_kind),
    new("new_zeros"),
    new("new_ones"),
    new("new_full", 2.5),
    new("new_empty", compare=assert_same_kind),
    new("new_empty_strided", [1], compare=assert_same_kind),
)


def test_the_sharding_is_kept_unless_a_device_is_named():
    mesh = jax.sharding.Mesh(jax.devices(), ["x"])
    x = jax.device_put(jnp.ones(4), jax.NamedSharding(mesh, jax.P("x")))
    for result in (ops.zeros_like(x), ops.ones_like(x), ops.full_like(x, jnp.array(2))):
        assert result.sharding == x.sharding
    assert ops.zeros_like(x, device="cpu:1").devices() == {jax.devices()[1]}
