"""Recurrent layers and their cells against PyTorch."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from jaxnative import interop, ops
from tests.harness import FREE, Call, Maker, Row, assert_matches, assert_refused, check_call, suite
from tests.ops.nn.layer_tools import (
    SINGLE,
    assert_half_operands,
    dense,
    on_batch_shards,
    replaced,
    unit,
)

GATES = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}
TIME, BATCH, FEATURES, HIDDEN = 5, 4, 6, 3
BATCH_SIZES = torch.tensor([4, 3, 3, 1])


def arguments(make, name, layers=1, directions=1, biases=True, output=HIDDEN, batch=BATCH):
    """Those from ``hx`` to ``bidirectional``."""
    params, rows = [], GATES[name] * HIDDEN
    for layer in range(layers):
        for _ in range(directions):
            w_ih, b_ih = dense(make, rows, directions * output if layer else FEATURES)
            w_hh, b_hh = dense(make, rows, output)
            params += [w_ih, w_hh, *[b_ih, b_hh] * biases]
            params += [dense(make, output, HIDDEN)[0]] * (output != HIDDEN)
    h, c = (unit(make, layers * directions, batch, size) for size in (output, HIDDEN))
    return [(h, c) if name == "lstm" else h, params, biases, layers, 0.0, True, directions == 2]


def packed(make, name, batch_sizes=BATCH_SIZES):
    return Call(unit(make, 11, FEATURES), batch_sizes, *arguments(make, name, directions=2))


def stacks(name, make, time=TIME, batch=BATCH):
    x, plain = unit(make, time, batch, FEATURES), arguments(make, name, batch=batch)
    yield Call(x, *plain, False)
    if make.dtype != torch.float32:
        return
    if name == "lstm":
        yield Call(x.transpose(0, 1), *arguments(make, name, 2, 2, False, output=2), True)
        yield Call(x, *replaced(plain, 0, plain[0][:1]), False)
    if name == "gru":
        yield packed(make, name)
        yield Call(x[:0], *plain, False)
        yield Call(x[..., 1:], *plain, False)
        yield Call(x, *replaced(plain, 3, 2), False)


def steps(name, make, batch=BATCH):
    hx, params, *_ = arguments(make, name, batch=batch)
    x, hx = unit(make, batch, FEATURES), jax.tree.map(lambda each: each[0], hx)
    yield Call(x, hx, *params)
    yield Call(x, hx, *params[:2])
    yield Call(x[1:], hx, *params)
    yield Call(x[:, 1:], hx, *params)


def row(name, samples, **free):
    return Row(name, samples, dtypes=SINGLE, symbolic=lambda make: next(samples(make, **free)))


TestRecurrent = suite(
    *(row(name, functools.partial(stacks, name), time=FREE, batch=FREE) for name in GATES),
    *(row(f"{name}_cell", functools.partial(steps, name), batch=FREE) for name in GATES),
)


@pytest.fixture
def make():
    return Maker(torch.float32)


def test_packed_input_by_keyword(make):
    call = packed(make, "lstm")
    names = "data batch_sizes hx params has_biases num_layers dropout train bidirectional".split()
    keywords = dict(zip(names, call.args, strict=True))
    check_call(ops.lstm, torch.lstm, Call(**keywords))
    del keywords["data"], keywords["batch_sizes"]
    check_call(ops.lstm, torch.lstm, Call(*call.args[:2], **keywords))


def test_a_packed_input_with_room_to_spare(make):
    call = packed(make, "lstm")
    data, batch_sizes, *rest = interop.from_torch(call.args)
    spare = jnp.pad(data, ((0, 3), (0, 0)), constant_values=jnp.nan), jnp.pad(batch_sizes, (0, 2))
    output, *states = ops.lstm(*spare, *rest, padded=True)
    assert_matches((output[:-3], *states), torch.lstm(*call.args))
    assert not output[-3:].any()
    assert_refused(ops.lstm, *spare, *rest, match="batch_sizes must fall")


def test_bad_batch_sizes(make):
    call = packed(make, "rnn_relu", torch.tensor([4, 1, 3, 3]))
    assert_refused(ops.rnn_relu, *interop.from_torch(call.args), match="batch_sizes must fall")
    results = jax.jit(functools.partial(call.apply_jax, ops.rnn_relu))(call.arrays())
    assert all(np.isnan(each).all() for each in results)


def test_dropout_comes_between_layers_and_only_in_training():
    x, identity = jnp.ones((20, 50, 1)), [jnp.ones((1, 1)), jnp.zeros((1, 1))]
    run = functools.partial(ops.rnn_relu, x, jnp.zeros((3, 50, 1)), identity * 3, False, 3, 0.5)
    output, last = run(True, False, key=jax.random.key(0))
    assert set(np.unique(output)) == {0, 4}
    assert abs(np.mean(output == 4) - 0.25) < 0.06
    np.testing.assert_array_equal(last[0], 1)
    np.testing.assert_array_equal(run(False, False)[0], 1)
    assert_refused(ops.rnn_relu, *run.args, True, False, match="pass key=")


def test_half_precision_keeps_its_operands_on_accelerators():
    make = Maker(torch.bfloat16)
    call = Call(unit(make, TIME, BATCH, FEATURES), *arguments(make, "lstm", 2, output=2))
    assert_half_operands(ops.lstm, call)


def test_shards_over_the_batch(make):
    call = next(stacks("lstm", make))
    assert_matches(on_batch_shards(ops.lstm, call, [1]), call.apply(torch.lstm, call.tensors))
