"""Each of PyTorch's second names for a pointwise op is the same function there and here."""

import pytest
import torch

from jaxnative import ops
from tests.harness import Call, check_call

UNARY = "absolute absolute_ arccos arccosh arcsin arcsinh arctan arctanh fix negative".split()
BINARY = (
    "arctan2 clip divide greater greater_equal less less_equal multiply not_equal subtract"
).split()


@pytest.mark.parametrize("name", UNARY + BINARY)
def test_an_alias_computes_what_pytorchs_does(name):
    operands = torch.tensor([[-0.5, 0.25, 1.5, 2.0], [0.75, 0.25, -1.0, 3.0]])
    check_call(
        getattr(ops, name), getattr(torch.Tensor, name), Call(*operands[: 1 + (name in BINARY)])
    )


def test_log_sigmoid_is_atens_name():
    check_call(ops.log_sigmoid, torch.ops.aten.log_sigmoid, Call(torch.tensor([-2.0, 0.5])))
