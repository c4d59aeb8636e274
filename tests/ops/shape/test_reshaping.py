"""The ops that regroup elements, against PyTorch."""

import jax
import jax.numpy as jnp
import numpy as np
import torch

from jaxnative import ops
from tests.harness import (
    FREE,
    Call,
    Row,
    assert_refused,
    suite,
)
from tests.ops.shape.samples import MOVED, aten, exported


def reshapes(make):
    yield Call(make(2, 6), [3, -1, 2])
    yield Call(make(1), [])
    for size in ([2, -1], [0, -1], [-1, -1], [-2, 0], [1]):
        yield Call(make(0), size)
    yield Call(make(4), [-2, -2])
    yield Call(make(4), [3, -1])


def new_dims(make):
    yield Call(make(2, 3), -2)
    yield Call(make(), 0)
    yield Call(make(), 1)
    yield Call(make(2), 0.0)


def squeezes(make):
    yield Call(make(1, 3, 1), [0, 1])
    yield Call(make(1, 0, 1))
    yield Call(make(), -1)
    for dim in ([], [0, 0], 2):
        yield Call(make(1, 1), dim)


def reshapes_as_a_method(make):
    return [*reshapes(make), Call(make(2, 6), 4, -1), Call(make(2, 6), 12)]


def free_reshape(make):
    return Call(make(FREE, 6), [2, FREE, -1])


def free_template(make):
    return Call(make(FREE, 6), make(2, FREE, 3))


def several(make):
    return [Call(make(3), make(), make(2, 3)), Call([make(3)]), Call()]


TestReshaping = suite(
    Row("view", reshapes_as_a_method, torch.Tensor.view, MOVED, symbolic=free_reshape),
    Row("view_copy", reshapes, dtypes=MOVED, symbolic=free_reshape),
    Row("unsafe_view", reshapes, aten._unsafe_view, MOVED, symbolic=free_reshape),
    Row("reshape", reshapes_as_a_method, torch.Tensor.reshape, MOVED, symbolic=free_reshape),
    Row("view_as", symbolic=free_template),
    Row("reshape_as", symbolic=free_template),
    Row("flatten"),
    Row("unflatten", symbolic=lambda make: Call(make(FREE, 6), -1, [2, -1])),
    Row("ravel"),
    *(Row(name, squeezes, dtypes=MOVED) for name in ("squeeze", "squeeze_copy")),
    *(Row(name, new_dims, dtypes=MOVED) for name in ("unsqueeze", "unsqueeze_copy")),
    *(Row(f"atleast_{ndim}d", several, dtypes=MOVED) for ndim in (1, 2, 3)),
)


def test_a_list_of_one_array_gives_a_tuple():
    assert isinstance(ops.atleast_1d([jnp.zeros(2)]), tuple)
    assert isinstance(ops.atleast_1d(jnp.zeros(2)), jax.Array)


def test_a_lone_symbolic_size_is_no_dtype():
    flat = exported(lambda x: ops.view_copy(x, ops.numel(x)), "n, 2")
    assert flat(np.zeros((3, 2), "f4")).shape == (6,)


def test_flatten_and_unflatten_refuse_bad_dims_and_sizes():
    x = jnp.zeros((2, 6))
    assert_refused(ops.flatten, x, 1, 0, match="start_dim must not come after")
    assert_refused(ops.unflatten, x, 1, [4, -1], match=r"sizes \(4, -1\) does not fit 6")
    assert_refused(ops.unflatten, x, 1, [], match="must not be empty")
