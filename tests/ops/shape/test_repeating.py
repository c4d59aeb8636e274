"""The ops that repeat elements, against PyTorch."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch import tensor

from jaxnative import ops
from tests.harness import (
    FREE,
    Call,
    Row,
    assert_refused,
    check_call,
    suite,
)
from tests.ops.shape.samples import MOVED, exported


def expansions(make):
    yield Call(make(3, 1), [2, -1, 4])
    yield Call(make(1), [0], implicit=True)
    for size in ([-1, 3, 1], [2, 1], [3, -2], [3]):
        yield Call(make(3, 1), size)


def tilings(make):
    yield Call(make(2, 3), [2, 1, 2])
    yield Call(make(2, 3), [2])
    yield Call(make(2, 64), [2, 1, 3])
    yield Call(make(), [])
    yield Call(make(2), [0])
    yield Call(make(2), [-1])


def expansions_as_a_method(make):
    return [*expansions(make), Call(make(3, 1), -1, 2)]


def free_expansion(make):
    return Call(make(FREE, 1), [FREE, -1, FREE])


def broadcasts(make):
    return [Call(make(3, 1), [2, -1, 4]), Call(make(2), [3])]


def repeats(make):
    return [Call(make(2, 3), 2, 1, 2), Call(make(2, 3), [2]), Call(make(2), -1)]


def interleavings(make):
    yield Call(make(2, 4), tensor([2, 0, 3, 0]), -1)
    yield Call(make(2, 3), tensor([2]))
    yield Call(make(2, 3), 0, 0)
    yield Call(make(0, 2), tensor([], dtype=torch.int64), 0)
    yield Call(make(2), 2, output_size=3)
    yield Call(make(2), tensor([1, 1]), output_size=3)
    for counts in (-1, tensor([1, -1]), tensor([1, 1, 1]), tensor([[1, 1]]), tensor([1.0, 1])):
        yield Call(make(2), counts)


def output_size(call, expected):
    dim = call.args[2] if len(call.args) > 2 else call.kwargs.get("dim", 0)
    return {"output_size": expected.shape[dim]} if len(call.tensors) > 1 else {}


TestRepeating = suite(
    Row("expand", expansions_as_a_method, torch.Tensor.expand, MOVED, symbolic=free_expansion),
    Row("expand_copy", expansions, dtypes=MOVED, symbolic=free_expansion),
    Row("broadcast_to", broadcasts, dtypes=MOVED, symbolic=free_expansion),
    Row("expand_as"),
    Row("broadcast_tensors"),
    Row("tile", tilings, dtypes=(*MOVED, torch.float16)),
    Row("repeat", repeats, torch.Tensor.repeat, MOVED),
    Row("repeat_interleave", interleavings, dtypes=MOVED, sizing=output_size),
)


@pytest.mark.parametrize(
    "copy",
    [
        lambda x: ops.expand_copy(x, [1024, -1]),
        lambda x: ops.tile(x, [1024]),
        lambda x: ops.repeat_interleave(x, 1024),
        lambda x: ops.repeat_interleave(x[1023:1024], jnp.array([1024]), output_size=1024),
        lambda x: ops.meshgrid(x, x[:1024])[0],
        lambda x: ops.as_strided_copy(x, [1024, 2047], [0, 1]),
        lambda x: ops.unfold_copy(x, 0, 1024, 1),
        lambda x: ops.index_select(x, 0, jnp.full(1024, 1023)),
        lambda x: ops.take_along_dim(x, jnp.full(1024, 1023), 0),
        lambda x: ops.masked_fill(x[:1024], jnp.ones(1024, bool), x[1023]),
    ],
)
def test_bfloat16_gradients_of_repeats_do_not_stall(copy):
    """In bfloat16, 256 + 1 is 256."""
    gradient = jax.jit(jax.grad(lambda x: copy(x).sum()))(jnp.ones(2047, jnp.bfloat16))
    assert gradient[1023] == 1024


@pytest.mark.parametrize("op", [ops.expand_copy, ops.tile, ops.resize_])
def test_a_size_past_int64_is_refused(op):
    assert_refused(op, jnp.ones(1), [2**40, 2**40], error=ValueError, match="too large")


def test_repeat_interleave_of_positions():
    for counts in (tensor([2, 0, 1], dtype=torch.int32), tensor([[1]])):
        check_call(ops.repeat_interleave, torch.repeat_interleave, Call(counts))


def test_repeat_interleave_by_a_symbolic_count():
    repeat = exported(lambda x: ops.repeat_interleave(x, x.size), "n")
    np.testing.assert_array_equal(repeat(np.float32([7, 8])), [7, 7, 8, 8])


def test_repeat_interleave_under_jit():
    def repeat(counts, **options):
        return jax.jit(lambda n: ops.repeat_interleave(jnp.array([7.0, 8]), n, **options))(
            np.array(counts)
        )

    with pytest.raises(ValueError, match="pass size="):
        repeat([1, 2])
    result, length = repeat([1, 2], size=2, with_length=True)
    assert (result.tolist(), length) == ([7, 8], 3)
    assert np.isnan(repeat([1, 2], output_size=2)).all()
    assert np.isnan(repeat([3, -1], size=4)).all()


def test_repeat_interleave_refuses_a_sum_that_overflows():
    counts = np.full(3, 2**31 - 1)
    assert_refused(ops.repeat_interleave, jnp.ones(3), counts, match="does not fit int32")
