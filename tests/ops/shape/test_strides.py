"""Windows and strided views, against PyTorch."""

import jax
import jax.numpy as jnp
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxnative import interop, ops
from tests.harness import (
    FREE,
    Call,
    Maker,
    Row,
    assert_matches,
    assert_refused,
    check_call,
    check_gradient,
    suite,
)
from tests.ops.shape.samples import LARGE, MOVED, aten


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


def free_windows(make):
    return Call(make(FREE, 3, 3), [FREE, 8], 1, 3, 2)


TestStrides = suite(
    *(Row(name, strided, dtypes=MOVED) for name in ("as_strided", "as_strided_copy")),
    Row("reshape_alias_copy", restrided, dtypes=MOVED),
    Row("unfold", windows, torch.Tensor.unfold, MOVED),
    Row("unfold_copy", windows, dtypes=MOVED),
    Row(
        "unfold_backward",
        window_gradients,
        aten.unfold_backward,
        (torch.float32, torch.bfloat16, torch.complex64, torch.int64, torch.bool),
        symbolic=free_windows,
    ),
)


def test_reshape_alias_copy_honours_its_strides():
    call = Call(torch.arange(6.0), [2, 3], [1, 2])
    check_call(ops._reshape_alias_copy, torch._reshape_alias_copy, call)


def test_unfold_backward_refuses_the_wrong_number_of_windows():
    assert_refused(ops.unfold_backward, jnp.ones((2, 2)), [5], 0, 2, 1, match=r"\(4, 2\)")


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


def test_complex_gradients_pass_through_a_gather():
    check_gradient(ops.unfold_copy, torch.unfold_copy, Call(Maker(torch.complex64)(6), 0, 3, 1))


"""The copies that keep the order of the elements, against PyTorch."""
