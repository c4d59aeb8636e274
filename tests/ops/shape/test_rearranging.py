"""The ops that reorder, pick, repeat and join elements, against PyTorch."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.experimental import checkify

import jaxnative
from jaxnative import interop, ops
from tests.harness import (
    Call,
    Maker,
    Row,
    assert_matches,
    assert_refused,
    check_call,
    check_gradient,
    suite,
)

aten = torch.ops.aten
LARGE = 5000
# These ops only move elements. OpInfo's samples add int64, bool, bfloat16 and complex64.
MOVED = (torch.float32,)


def transposes(make):
    yield Call(make(2, 3, 4), 0, -1)
    yield Call(make(), 0, -1)
    yield Call(make(0, 2), 1, 0)
    yield Call(make(2, 3), 0, 2)


def matrices(make):
    yield Call(make(2, 3))
    yield Call(make.special())
    yield Call(make())
    yield Call(make(2, 0, 3))


def new_dims(make):
    yield Call(make(2, 3), -2)
    yield Call(make(), 0)
    yield Call(make(), 1)
    yield Call(make(2), 0.0)


def flips(make):
    yield Call(make(2, 3, 4), [2, 0])
    yield Call(make(), (0,))
    yield Call(make(2), [])
    yield Call(make(2, 3), [1, -1])
    yield Call(make(2, 3), [2])


def rolls(make):
    yield Call(make(3, 4), [1, -6], [0, -1])
    yield Call(make(LARGE, 2), 2**40 + 1)
    yield Call(make(3, 4), (1, 2), (1, 1))
    yield Call(make(0, 2), 1, 0)
    yield Call(make(), 1, [])
    yield Call(make(3, 4), 1, [0, 1])
    yield Call(make(3, 4), [1, 2])


def turns(make):
    yield Call(make(2, 3, 4), -1, [2, 0])
    yield Call(make(2, 3))
    yield Call(make(2, 0), 6)
    yield Call(make(2, 3), 1, [0, -2])
    yield Call(make(2, 3), 1, [0, 2])


def tilings(make):
    yield Call(make(2, 3), [2, 1, 2])
    yield Call(make(2, 3), [2])
    yield Call(make(), [])
    yield Call(make(2), [0])
    yield Call(make(2), [-1])


def joins(make):
    yield Call([make(2, 3), make(2, 1)], -1)
    yield Call((make.special(), make(2, dtype=torch.int8), make(0, dtype=torch.float16)))
    yield Call([make(0), make(2, 3)], axis=1)
    yield Call([make(0), make(0)], 3)
    yield Call([make(1) for _ in range(20)])
    yield Call([make(0, 2), make(2, 3)])
    yield Call([make(2), 1])
    yield Call([make(2), make(2)], 1)


def placements(make):
    index = torch.tensor
    yield Call(make(2, 4, 3), 1, index([3, 0]), make(2, 2, 3))
    yield Call(make(LARGE), -1, torch.arange(LARGE).flip(0), make(LARGE))
    yield Call(make(), 0, index([0]), make(1))
    yield Call(make(4), 0, index(1), make())
    yield Call(make(2, 0), 0, index([1]), make(1, 0))
    yield Call(make(0), 0, index([0]), make(1))
    yield Call(make(3), 0, index([[0]]), make(1))
    yield Call(make(3), 0, index([0.0]), make(1))
    yield Call(make(3), 0, index([0, 1]), make(1))
    yield Call(make(3), 0, index([0]), make(1, dtype=torch.int8))
    yield Call(make(2, 1), 0, index([1]), make(1))


def templates(make):
    yield Call(make(2, 3), make(2, 2))
    yield Call(make(3), make(2, 4, dtype=torch.int8), memory_format=None)
    yield Call(make(0), make())
    yield Call(make(), make(0, 2))


def resize_as_reference(input, the_template, memory_format=None):
    """PyTorch's resize leaves new elements uninitialised, and has no gradient."""
    padded = torch.cat([input.flatten(), input.new_zeros(the_template.numel())])
    return padded[: the_template.numel()].reshape(the_template.shape)


def reshapes(make):
    yield Call(make(2, 6), [3, -1, 2])
    yield Call(make(1), [])
    for size in ([2, -1], [0, -1], [-1, -1], [-2, 0], [1]):
        yield Call(make(0), size)
    yield Call(make(4), [-2, -2])
    yield Call(make(4), [3, -1])


def expansions(make):
    yield Call(make(3, 1), [2, -1, 4])
    yield Call(make(1), [0], implicit=True)
    for size in ([-1, 3, 1], [2, 1], [3, -2], [3]):
        yield Call(make(3, 1), size)


def permutations(make):
    yield Call(make(2, 3, 4), [-1, 0, 1])
    yield Call(make(), [0])
    for dims in ([0], [0, 0], [0, 2]):
        yield Call(make(2, 3), dims)


def selections(make):
    yield Call(make(2, 3, 4), 1, -3)
    yield Call(make(), 0, 0)
    yield Call(make(0), 0, 0)
    for index in (2, 3, 5, -4):
        yield Call(make(3), 0, index)


def slices(make):
    yield Call(make(2, 7), -1, 1, -1, 2)
    yield Call(make(3))
    yield Call(make(5), 0, -9, 2**63 - 1, 2**40)
    yield Call(make(5), 0, 4, 2, 3)
    yield Call(make(5), 0, None, 2, 0)
    yield Call(make(5), 0, 1.5)
    yield Call(make())


def squeezes(make):
    yield Call(make(1, 3, 1), [0, 1])
    yield Call(make(1, 0, 1))
    yield Call(make(), -1)
    for dim in ([], [0, 0], 2):
        yield Call(make(1, 1), dim)


def strided(make):
    yield Call(make(3, 4), [3, 2], [2, 2], 1)
    yield Call(make(LARGE), [LARGE - 1, 2], [1, 1])
    yield Call(make(4), [3, 1], [0, 2**40], 3)
    yield Call(make(4), [], [], 2)
    yield Call(make(4), [0], [1], 9)
    for layout in (([2], [-1], 2), ([2], [1], -1), ([2], [1], 3), ([2], [1, 1]), ([-1], [1])):
        yield Call(make(4), *layout)


def restrided(make):
    yield Call(make(2, 3), [3, 2], [2, 1])


def diagonals(make):
    yield Call(make(3, 2, 4), -1, 2, 0)
    yield Call(make.special().expand(15, -1))
    yield Call(make(2, 3), 7)
    yield Call(make(3), 0, 0, -1)
    yield Call(make())


def windows(make):
    yield Call(make(2, 8, 3), 1, 3, 2)
    yield Call(make(LARGE), -1, 2, 3)
    yield Call(make(4), 0, 0, 2)
    yield Call(make(4), 0, 2, 2**40)
    yield Call(make(0), 0, 0, 1)
    for size in (0, 1, 2):
        yield Call(make(), 0, size, 1)
    yield Call(make(4), 0, -1, 1)
    yield Call(make(4), 0, 2, 0)


def window_gradients(make):
    yield Call(make(2, 3, 3, 3), [2, 8, 3], 1, 3, 2)
    yield Call(make(1667, 2), [LARGE], -1, 2, 3)
    if make.dtype == torch.float32:
        yield Call(make.special().reshape(5, 3), [7], 0, 3, 1)
        yield Call(make(1), [], 0, 1, 1)
        yield Call(make(0), [], 0, 0, 1)
        yield Call(make(3, 0), [4], 0, 0, 2)
        yield Call(make(2, 2), [3], 0, 2, 0)


def mkldnn_transpose_reference(input, dim0, dim1):
    if input.requires_grad or input.ndim < 2 or input.numel() == 0:
        return input.transpose(dim0, dim1)
    input.transpose(dim0, dim1)  # Refuses a bad dim, which mkldnn does not check.
    return torch._mkldnn_transpose(input.to_mkldnn(), dim0, dim1).to_dense()


TestRearranging = suite(
    Row("t", matrices, dtypes=MOVED),
    Row("transpose", transposes, dtypes=MOVED),
    Row("mkldnn_transpose", transposes, mkldnn_transpose_reference, MOVED),
    Row("unsqueeze", new_dims, dtypes=MOVED),
    Row("flip", flips, dtypes=MOVED),
    Row("fliplr", matrices, dtypes=MOVED),
    Row("flipud", matrices, dtypes=MOVED),
    Row("roll", rolls, dtypes=MOVED),
    Row("rot90", turns, dtypes=MOVED),
    Row("tile", tilings, dtypes=(*MOVED, torch.float16)),
    Row("cat", joins, dtypes=(*MOVED, torch.uint8, torch.bfloat16)),
    Row("index_copy", placements, dtypes=MOVED),
    Row("resize_as", templates, resize_as_reference, (*MOVED, torch.bool), opinfo="resize_as_"),
)

TestViews = suite(
    Row("unsafe_view", reshapes, aten._unsafe_view, MOVED, opinfo="view"),
    Row("view_copy", reshapes, dtypes=MOVED),
    Row("expand_copy", expansions, dtypes=MOVED),
    Row("permute_copy", permutations, dtypes=MOVED),
    Row("select_copy", selections, dtypes=MOVED, opinfo="select"),
    Row("slice_copy", slices, dtypes=MOVED, opinfo="slice"),
    Row("squeeze_copy", squeezes, dtypes=MOVED),
    Row("t_copy", matrices, dtypes=MOVED),
    Row("transpose_copy", transposes, dtypes=MOVED),
    Row("unsqueeze_copy", new_dims, dtypes=MOVED),
    Row("as_strided_copy", strided, dtypes=MOVED),
    Row("reshape_alias_copy", restrided, dtypes=MOVED),
    Row("diagonal_copy", diagonals, dtypes=MOVED),
    Row("unfold_copy", windows, dtypes=MOVED),
    Row(
        "unfold_backward",
        window_gradients,
        aten.unfold_backward,
        (torch.float32, torch.bfloat16, torch.complex64, torch.int64, torch.bool),
    ),
)


@pytest.mark.parametrize("length", [3, LARGE])
@pytest.mark.parametrize("bad", [lambda length: length + 2, lambda length: -1])
def test_index_copy_out_of_range(length, bad):
    x, index = np.arange(length, dtype=np.float32), np.array([bad(length), 1])
    arguments = (x, 0, index, np.float32([9, 8]))
    assert_refused(ops.index_copy, *arguments, error=IndexError, match=f"got {index[0]}")
    traced = jax.jit(ops.index_copy, static_argnums=1)
    np.testing.assert_array_equal(traced(*arguments), np.where(x == 1, 8, x))
    with jaxnative.checks():
        error, _ = checkify.checkify(lambda index: traced(x, 0, index, arguments[3]))(index)
    assert "index_copy: index must be in" in error.get()


def test_index_copy_keeps_the_last_of_a_repeated_index():
    make = Maker(torch.float32)
    call = Call(make(5), 0, make(LARGE, low=0, dtype=torch.int64), make(LARGE))
    expected = call.args[0].numpy().copy()
    expected[call.args[2].numpy()] = call.args[3].numpy()
    np.testing.assert_array_equal(call.apply_jax(ops.index_copy, call.arrays()), expected)


def test_select_copy_past_the_end_is_an_index_error():
    assert_refused(ops.select_copy, jnp.arange(3), 0, 5, error=IndexError, match="got 5")


def test_reshape_alias_copy_honours_its_strides():
    call = Call(torch.arange(6.0), [2, 3], [1, 2])
    check_call(ops._reshape_alias_copy, torch._reshape_alias_copy, call)


def test_resize_as_starts_as_pytorch_does():
    x, template = torch.arange(6.0).reshape(2, 3), torch.zeros(4, 1, dtype=torch.int32)
    check_call(ops.resize_as_, torch.Tensor.resize_as_, Call(x, template))


def test_unfold_backward_refuses_the_wrong_number_of_windows():
    assert_refused(ops.unfold_backward, jnp.ones((2, 2)), [5], 0, 2, 1, match=r"\(4, 2\)")


@pytest.mark.parametrize(
    ("copy", "count"),
    [
        (lambda x: ops.expand_copy(x, [1024, -1]), 1024),
        (lambda x: ops.tile(x, [1024]), 1024),
        (lambda x: ops.as_strided_copy(x, [1024, 2047], [0, 1]), 1024),
        (lambda x: ops.unfold_copy(x, 0, 1024, 1), 1024),
    ],
)
def test_bfloat16_gradients_of_repeats_do_not_stall(copy, count):
    """In bfloat16, 256 + 1 is 256."""
    gradient = jax.jit(jax.grad(lambda x: copy(x).sum()))(jnp.ones(2047, jnp.bfloat16))
    assert gradient[1023] == count


@settings(max_examples=10)  # Each example compiles.
@given(st.integers(1, 9), st.integers(0, 9), st.integers(1, 5), st.integers(-2, 1))
def test_unfold_backward_is_the_vjp_of_unfold_copy(size, spare, step, dim):
    shape = (size + spare, 2) if dim % 2 == 0 else (2, size + spare)
    make = Maker(torch.float32)
    grad = make(*torch.zeros(shape).unfold(dim, size, step).shape)

    @jax.jit
    def both(grad):
        _, pull_back = jax.vjp(lambda x: ops.unfold_copy(x, dim, size, step), jnp.zeros(shape))
        return ops.unfold_backward(grad, shape, dim, size, step), *pull_back(grad)

    expected = aten.unfold_backward(grad, shape, dim, size, step)
    assert_matches(both(interop.from_torch(grad)), [expected, expected])


@settings(max_examples=10)  # Each example compiles.
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 5)), max_size=3), st.integers(0, 9))
def test_any_strides(axes, offset):
    size, stride = [length for length, _ in axes], [step for _, step in axes]
    call = Call(torch.arange(20.0).reshape(4, 5), size, stride, offset)
    check_call(ops.as_strided_copy, torch.as_strided_copy, call)


@settings(max_examples=10)  # Each example compiles.
@given(st.none() | st.integers(-9, 9), st.none() | st.integers(-9, 9), st.integers(-1, 8))
def test_any_slice(start, end, step):
    check_call(ops.slice_copy, torch.slice_copy, Call(torch.arange(6), 0, start, end, step))


def test_complex_gradients_pass_through_a_gather():
    check_gradient(ops.unfold_copy, torch.unfold_copy, Call(Maker(torch.complex64)(6), 0, 3, 1))
