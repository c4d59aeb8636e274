"""The activations' derivatives against PyTorch."""

import functools

import jax
import jax.numpy as jnp
import pytest
import torch

from jaxnative import interop, ops
from tests.harness import (
    BATCH,
    FLOATS,
    Call,
    Maker,
    Row,
    assert_matches,
    assert_refused,
    check_call,
    suite,
)

aten = torch.ops.aten
LARGE = 5000
SINGLE = (torch.float32, torch.bfloat16)
WIDE = (torch.float32, torch.float64)


def gradients_and_inputs(make):
    yield make(3, 5), make(3, 5)
    yield make(2, 1), make(LARGE)
    yield make(), make()
    yield make(0), make(0)
    yield make(2), make(3)


def thresholds(make):
    yield from (Call(*pair, 1) for pair in gradients_and_inputs(make))
    yield Call(make.special()[:, None], make.special(), 0.5)
    yield Call(make(4), make(4, dtype=torch.bool), 0)


def hardswishes(make):
    yield from (Call(*pair) for pair in gradients_and_inputs(make))
    yield Call(make(6), make.of([-3, 3, 0, -100, 100, 1]))


def rrelus(make):
    yield from (Call(*pair, make(), 0.1, 0.4, False, False) for pair in gradients_and_inputs(make))
    yield Call(make(), make.special(), make(), 0.1, 0.4, False, True)
    yield Call(make(6), make(6), make(6), 0.25, 0.25, True, False)
    yield Call(make(6), make(6), make(6), -0.5, 0.25, False, True)


def rrelu_reference(grad_output, input, noise, lower, upper, training, self_is_result):
    if training and noise.requires_grad:  # PyTorch refuses to differentiate by the noise.
        return grad_output * noise
    options = (lower, upper, training, self_is_result)
    return aten.rrelu_with_noise_backward(grad_output, input, noise.detach(), *options)


def glu_jvps(make):
    yield Call(make(3, 2), make(3, 4), make(3, 4), -1)
    yield Call(make(1, 3), make(2, 3), make(2, 3), 0)
    yield Call(make(0, 2), make(0, 4), make(0, 4), 1)
    yield Call(make(3), make(4), make(4), 0)
    yield Call(make(2), make(4), make(4), 1)
    yield Call(make(), make(), make(), 0)


def glu_backward_jvps(make):
    for whole, half, dim in (((3, 4), (3, 2), -1), ((2, 3), (1, 3), 0), ((4,), (3,), 0)):
        yield Call(make(*whole), make(*half), make(*whole), make(*half), make(*whole), dim)


TestActivations = suite(
    Row(
        "threshold_backward",
        thresholds,
        aten.threshold_backward,
        (*SINGLE, torch.int32, torch.bool),
    ),
    Row("hardswish_backward", hardswishes, aten.hardswish_backward, (*FLOATS, torch.int32)),
    Row("rrelu_with_noise_backward", rrelus, rrelu_reference, SINGLE),
    # PyTorch has no derivative of the first, and test_glu_ops_are_derivatives takes its place.
    Row("glu_jvp", glu_jvps, aten.glu_jvp, WIDE, differentiable=False, symbolic=BATCH),
    Row(
        "glu_backward_jvp",
        glu_backward_jvps,
        aten.glu_backward_jvp,
        WIDE,
        differentiable=False,
        symbolic=BATCH,
    ),
)


@pytest.fixture
def arrays():
    make = Maker(torch.float32)
    return lambda *shapes: interop.from_torch([make(*shape) for shape in shapes])


def assert_agree(actual, expected):
    assert_matches(actual, interop.to_torch(expected))


def test_backward_ops_are_derivatives(arrays):
    x, gradient, noise = arrays((50,), (50,), (50,))

    def derivative(forward):
        return jax.jit(lambda x: jax.vjp(forward, x)[1](gradient)[0])(x)

    assert_agree(
        ops.threshold_backward(gradient, x, 1), derivative(lambda x: ops.threshold(x, 1, 7))
    )
    assert_agree(ops.hardswish_backward(gradient, x), derivative(jax.nn.hard_swish))
    rrelu_backward = functools.partial(ops.rrelu_with_noise_backward, gradient, x, noise, 0.1, 0.3)
    assert_agree(rrelu_backward(True, False), derivative(lambda x: x * noise))
    assert_agree(rrelu_backward(False, False), derivative(lambda x: jax.nn.leaky_relu(x, 0.2)))


def test_glu_ops_are_derivatives(arrays):
    """In value, and in their own gradients."""
    inputs = arrays((3, 8), (3, 8), (3, 4), (3, 4))

    def backward(grad_glu, x):
        return jax.vjp(jax.nn.glu, x)[1](grad_glu)[0]

    def written(x, dx, grad_glu, dgrad_glu):
        second = ops.glu_backward_jvp(backward(grad_glu, x), grad_glu, x, dgrad_glu, dx, 1)
        return jnp.hstack([ops.glu_jvp(jax.nn.glu(x), x, dx, 1), second])

    def derived(x, dx, grad_glu, dgrad_glu):
        second = jax.jvp(backward, (grad_glu, x), (dgrad_glu, dx))[1]
        return jnp.hstack([jax.jvp(jax.nn.glu, (x,), (dx,))[1], second])

    @functools.partial(jax.jit, static_argnums=0)
    def value_and_gradients(function, inputs):
        value, pull_back = jax.vjp(function, *inputs)
        return value, pull_back(jnp.full_like(value, 0.25))

    assert_agree(value_and_gradients(written, inputs), value_and_gradients(derived, inputs))


def test_glu_needs_an_even_size(arrays):
    assert_refused(ops.glu_jvp, *arrays((2,), (5,), (5,)), 0, match=r"even size.*\(5,\)")


def test_hardswish_backward_of_special_values():
    # PyTorch gives NaN for NaN in its vector loop, but not in the scalar loop that ends it.
    make = Maker(torch.float32)
    call = Call(make(64), make.special().repeat(5)[:64])
    check_call(ops.hardswish_backward, aten.hardswish_backward, call)
