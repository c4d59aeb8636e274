"""The ops that write a Python number take one of any type, for an input of any dtype."""

import jax
import pytest
import torch

from jaxnative import interop, ops
from tests.harness import assert_matches

INDEX = torch.tensor([[2, 0]])


def put(x, index, number):
    x = x.clone()
    x[:, index[0]] = number
    return x


# Each is the op, and PyTorch's.
WRITES = {
    "scatter": (lambda x, i, n: ops.scatter(x, 1, i, n), lambda x, i, n: x.scatter(1, i, n)),
    "scatter with reduce": (
        lambda x, i, n: ops.scatter_(x, 1, i, value=n, reduce="multiply"),
        lambda x, i, n: x.scatter(1, i, n, reduce="multiply"),
    ),
    "index_put": (lambda x, i, n: ops.index_put(x, [None, i[0]], n), put),
    "index_fill": (
        lambda x, i, n: ops.index_fill(x, 1, i[0], n),
        lambda x, i, n: x.index_fill(1, i[0], n),
    ),
}


@pytest.mark.parametrize("name", WRITES)
def test_each_type_of_number_is_cast_to_each_dtype(name):
    function, oracle = WRITES[name]
    dtypes = torch.bool, torch.uint8, torch.int32, torch.bfloat16, torch.complex64
    inputs = [torch.tensor([[1, 1, 0]]).to(dtype) for dtype in dtypes]

    def each(write, inputs, index):
        return [write(x, index, number) for x in inputs for number in (True, False, 3, 0.5)]

    actual = jax.jit(each, static_argnums=0)(function, *interop.from_torch((inputs, INDEX)))
    assert_matches(actual, each(oracle, inputs, INDEX))
