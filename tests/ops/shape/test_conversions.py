"""Changes of dtype, device and contents, against PyTorch."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch import tensor

from jaxnative import ops
from tests.harness import (
    Call,
    Row,
    suite,
)
from tests.ops.shape.samples import MOVED, aten


def casts(make):
    yield Call(make(2, 3), torch.complex64)
    yield Call(make.of([-1.0, -0.5, 1e-40, 2.5, 300]), torch.uint8)
    yield Call(make.of([0.0, -0.0, 1e-40]), make(1, dtype=torch.bool))
    yield Call(make(2), "cpu", torch.float16, False, True)
    yield Call(make(2), dtype=torch.float32)
    yield Call(make(2), torch.float16, dtype=torch.float16)


def keyword_casts(make):
    return [Call(make(2, 3), dtype=torch.complex64), Call(make(2), device="cpu")]


def models(make):
    return [Call(make(2, 3), make(4, dtype=torch.complex64)), Call(make(2), tensor(1))]


def sources(make):
    yield Call(make(2, 3), make(3))
    yield Call(make(2), make(2, dtype=torch.int8), True)
    yield Call(make(2), make(3, 2))


def values(make):
    return [Call(make(2, 3), make()), Call(make(2), 300), Call(make(2), 1j), Call(make(2), make(2))]


def lone_elements(make):
    return [Call(make(1, 1)), Call(make(2))]


def item_row(name):
    why = "the input has one element"
    return Row(name, lone_elements, torch.Tensor.item, MOVED, differentiable=False, symbolic=why)


TestConversions = suite(
    Row("to", casts, torch.Tensor.to, (torch.float32, torch.complex64)),
    Row("to_copy", keyword_casts, aten._to_copy, MOVED),
    Row("type_as", models, torch.Tensor.type_as, MOVED),
    Row("copy", sources, torch.Tensor.copy_, MOVED),
    Row("fill", values, dtypes=(torch.float32, torch.uint8)),
    item_row("item"),
    item_row("local_scalar_dense"),
)


@pytest.mark.parametrize("number", [True, 3, 0.5, 1j])
def test_item_is_a_python_number(number):
    result = ops.item(jnp.array([number]))
    assert (type(result), result) == (type(number), number)


def test_to_moves_to_a_device_and_fill_stays_there():
    device = jax.devices()[1]
    x = ops.to(np.ones(2, "f4"), device)
    assert x.devices() == ops.fill_(x, 0).devices() == {device}
