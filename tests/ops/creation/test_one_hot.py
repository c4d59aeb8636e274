"""``one_hot``, against PyTorch."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from jaxnative import ops
from tests.harness import (
    FREE,
    Call,
    OpInfo,
    Row,
    assert_matches,
    assert_refused,
    check_call,
    suite,
)

LARGE = 5000
one_hot = torch.nn.functional.one_hot


def classes(make):
    yield Call(make(2, 3, low=0), 6)
    yield Call(make(LARGE, low=0), num_classes=5)
    yield Call(make(0), 2)
    for count in (0, -2, 2):
        yield Call(make.of([1, 2]), count)
    yield Call(torch.tensor([1.0]), 2)
    yield Call(torch.tensor([True]), 2)


ONE_HOT = OpInfo(
    "nn.functional.one_hot",
    adapter=lambda op, input, num_classes, **size: op(
        input, **size or {"num_classes": num_classes}
    ),
    sizing=lambda call, expected: (
        {"size": expected.shape[-1]} if call.kwargs["num_classes"] < 0 else {}
    ),
)

TestOneHot = suite(
    Row(
        "one_hot",
        classes,
        one_hot,
        (torch.int64,),
        differentiable=False,
        opinfo=ONE_HOT,
        symbolic=lambda make: Call(make(FREE, low=0), FREE),
    )
)


@pytest.mark.parametrize("values", [[2, 0], 1, [], [-1, 2], [-3], list(range(300))])
def test_one_hot_counts_the_classes_when_eager(values):
    check_call(ops.one_hot, one_hot, Call(torch.tensor(values, dtype=torch.int64)))


@pytest.mark.parametrize("bad", [3, -1])
@pytest.mark.parametrize("length", [2, LARGE])
def test_one_hot_out_of_range(bad, length):
    x = np.array([1] * (length - 1) + [bad])
    assert_refused(ops.one_hot, x, 3, match=f"got {bad}")
    rows = jax.jit(lambda x: ops.one_hot(x, 3))(x)
    assert rows[:-1].tolist() == [[0, 1, 0]] * (length - 1)
    assert (rows[-1] < -(2**29)).all()


def test_one_hot_under_a_transform_takes_size():
    x = jnp.array([1, 0])
    with pytest.raises(ValueError, match=r"one_hot: .*num_classes= or size="):
        jax.jit(ops.one_hot)(x)
    padded = jax.jit(lambda x: ops.one_hot(x, size=3, fill_value=-1))
    assert padded(x).tolist() == [[0, 1, -1], [1, 0, -1]]
    assert (padded(jnp.array([3, 0]))[0] < -(2**29)).all()
    assert_refused(ops.one_hot, jnp.array([3, 0]), size=3, match="below size, 3, got 3")
    assert jax.jit(lambda: ops.one_hot(x))().tolist() == [[0, 1], [1, 0]]
    assert_refused(ops.one_hot, x, 2, size=2, match="one of num_classes and size")


def test_one_hot_has_more_classes_than_a_narrow_dtype_holds():
    result = ops.one_hot(np.uint8([255, 0]), 300)
    assert_matches(result, one_hot(torch.tensor([255, 0]), 300))
