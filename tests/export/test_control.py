"""Regions of autograd and autocast, branches, loops and random draws."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan

import jaxnative
from jaxnative import export, interop
from tests.export.conversion import ROUTES, Wrapped, assert_agrees, assert_close, quiet_torch
from tests.harness import assert_matches

F = torch.nn.functional
X = torch.linspace(-1, 2, 12).reshape(3, 4)
BOTH = pytest.mark.parametrize("route", ["live", "file"])


class Teacher(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 4)

    def forward(self, x):
        student = self.layer(x)
        with torch.no_grad():
            target = self.layer(2 * x).tanh()
            student.clamp_(-0.5, 0.5)
            with torch.enable_grad():
                again = self.layer(x).sin()
        return (student * target + again + student.detach() * student).sum()


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_no_grad_regions_stop_gradients_whatever_the_callers_mode(mode):
    module = Teacher()
    with mode():
        model = export.from_torch(module, (X,))
    loss = jax.grad(lambda params: model.apply(params, {}, X.numpy())[0])
    module(X).backward()
    assert_close(loss(model.params), {name: p.grad for name, p in module.named_parameters()})


class Mixed(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm = torch.nn.Linear(4, 8), torch.nn.LayerNorm(8)

    def forward(self, x):
        with torch.autocast("cpu", torch.bfloat16):
            hidden = self.norm(self.first(x))
            scores = hidden @ hidden.T
            with torch.autocast("cpu", enabled=False):
                exact = x @ x.T
            return hidden, scores, exact, F.mse_loss(scores, exact), scores + exact


@BOTH
def test_autocast_follows_pytorchs_policy(route):
    torch.manual_seed(0)
    module = Mixed()
    actual, expected = ROUTES[route](torch.export.export(module, (X,)))(X.numpy()), module(X)
    assert_matches(actual, expected, tolerance=(1.6e-2, 1e-2))
    assert_close(actual[2], expected[2])


def branching(x):
    return torch.cond(x.sum() > 0, lambda x: x.sin() * 2, lambda x: x.cos(), (x,))


def looping(x):
    def body(count, y):
        return count + 1, y * 1.5 + x

    return torch.while_loop(
        lambda count, y: y.abs().sum() < 100, body, (torch.tensor(0), x.clone())
    )


def scanning(x):
    return scan(lambda total, row: (total + row, total * row), torch.zeros(4), x)


def mapping(x):
    return map_rows(lambda row, whole: row * whole.sum(), x, x * 2)


@BOTH
@pytest.mark.parametrize("function", [branching, looping, scanning, mapping])
def test_control_flow_follows_the_values(function, route):
    with quiet_torch():
        program = torch.export.export(Wrapped(function), (X,))
    for x in (X, -3 * X):
        assert_agrees(ROUTES[route](program), program.module(), x)


def test_a_branch_has_its_gradient_and_may_depend_on_a_size():
    def by_size(x):
        return torch.cond(x.shape[0] > 3, lambda x: x * 2, lambda x: x * 3, (x,))

    model = export.from_torch(Wrapped(branching), (X,))
    gradient = jax.grad(lambda x: model(x).sum())
    assert_close(gradient(X.numpy()), 2 * X.cos())
    assert_close(gradient(-X.numpy()), X.sin())
    model = export.from_torch(Wrapped(by_size), (X,))
    assert [int(model(jnp.ones((rows, 2)))[0, 0]) for rows in (2, 5)] == [3, 2]


@BOTH
def test_numbers_are_worked_out_from_sizes_and_values(route):
    def function(x, position):
        rows, columns = x.shape
        scaled = x * columns**-0.5 / x.max().item()
        return scaled[: (rows + 1) // 2], x[position], x.new_ones(max(rows, 2) * 2), rows * columns

    free = dict.fromkeys((0, 1), torch.export.Dim.AUTO)
    example = torch.rand(6, 4), torch.tensor(1)
    program = torch.export.export(Wrapped(function), example, dynamic_shapes=((free, None),))
    assert_agrees(ROUTES[route](program), function, torch.rand(9, 3), torch.tensor(-2))


def test_the_limits_of_int64_are_taken_with_x64_off():
    def function(x):
        lowest = torch.iinfo(torch.int64).min
        return x.masked_fill(x > 2, lowest).argmax(), x[1:].clamp(max=2**63 - 1)

    assert_agrees(
        export.from_torch(Wrapped(function), (torch.arange(5),)), function, torch.arange(6)
    )


def test_each_draw_has_its_own_stream_and_follows_the_key():
    def function(x):
        def body(count, rows):
            return count + 1, torch.cat([rows[1:], torch.rand(1, 64)])

        start = torch.tensor(0), torch.zeros(2, 64)
        _, turns = torch.while_loop(lambda count, _: count < 2, body, start)
        return torch.cat([F.dropout(x), F.dropout(x), turns])

    model, x = export.from_torch(Wrapped(function), (torch.ones(1, 64),)), jnp.ones((1, 64))
    draw = jax.jit(lambda seed: model(x, key=jax.random.key(seed)))
    rows = np.concatenate([draw(0), draw(1)])
    assert len(np.unique(rows, axis=0)) == 8
    np.testing.assert_array_equal(model(x, key=jax.random.PRNGKey(0)), rows[:4])
    with pytest.raises(TypeError, match=r"pass key=, since aten.*draws random numbers"):
        model(x)
    with pytest.raises(TypeError, match=r"key must be a PRNG key.*got 0"):
        model(x, key=0)


def test_an_assertion_on_values_raises_in_an_eager_call():
    def function(x):
        torch._assert_async((x > -5).all(), "x is {too} low")
        return x + 1

    model = export.from_torch(Wrapped(function), (X,))
    assert_agrees(model, function, X)
    with pytest.raises(ValueError, match=r"x is {too} low"):
        model(interop.from_torch(X - 10))


@pytest.mark.parametrize("route", ["live", "file"])
def test_a_check_in_core_aten_still_raises(route):
    with quiet_torch():
        program = torch.export.export(Wrapped(torch.linalg.inv), (torch.eye(3),))
        model = ROUTES[route](program.run_decompositions())
    assert_agrees(model, torch.linalg.inv, torch.eye(3) + 1)
    with pytest.raises(jaxnative.linalg.LinAlgError, match="singular"):
        model(jnp.zeros((3, 3)))
