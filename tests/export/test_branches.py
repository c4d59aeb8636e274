"""Python's branches on the values of tensors."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch import nn

from jaxnative import export
from tests.export.conversion import (
    Net,
    Wrapped,
    assert_agrees,
    assert_converts,
    printed,
    rows,
)
from tests.export.test_gradients import Scaled

X = rows(4).abs()
# The signs of the first three columns take each of their eight combinations.
BATCHES = [X * torch.tensor([a, b, c]) for a in (1, -1) for b in (-1, 1) for c in (1, -1)]


def up(x, column):
    return x[:, column].sum() > 0


def one_after_another(self, x):
    y = self.layer(x).tanh() if up(x, 0) else x * self.w
    if x[:, 1].max().item() > 0.25:
        y = y + torch.tensor([1.0, 2.0, 3.0])
    elif (x[:, 2] < 0).any():
        return y.sin() * bool(up(x, 0))
    return self.layer(y)


def undefined_on_the_other_side(self, x):
    first = x[:, :1] * self.w[0]
    return first.log() if (first > 0).all() else (-first).sqrt()


def writes_buffers(self, x):
    if up(x, 0):
        self.mean.lerp_(x.detach().mean(0), 0.5)
        self.count += 1
    elif up(x, 1):
        self.mean = self.mean * 2
    if self.count > 1:
        self.mean[0] = 3
    return x * self.mean.clone() * self.w


def writes_views(self, x):
    y = self.layer(x)
    column, detached = y[:, 0], y.detach()
    if up(x, 0):
        column.mul_(2)
    if up(x, 1):
        detached[1:].add_(1)
    return y + column[:, None] + detached


def writes_what_may_be_a_view(self, x):
    y = self.layer(x)
    z = y[:2] if up(x, 0) else y[1:3] * 2
    z = z.t().contiguous().t() if up(x, 1) else z
    z.reshape(-1).add_(1)
    return y, z


def counts_in_python(self, x):
    signs = [1 if up(x, column) else -1 for column in range(3)]
    return x * self.w + (signs == [-1, -1, 1])


def hides_state_from_its_variables(self, x):
    def inner(y):
        for column in (1, 2):
            y = self.layer(y) if up(x, column) else y
        return y

    return (2.0 if up(x, 0) else 5.0) * inner(x)


def leaves_a_term_on_the_stack(self, x):
    def gated(y, column):
        return y * 2 if up(x, column) else y.sin()

    y = x
    for column in range(3):
        y = self.layer(y) + gated(y, column)
    return y


def assigns_on_one_path(self, x):
    if up(x, 0):
        extra = x * self.w
    y = self.layer(x)
    return y + extra if up(x, 0) else y


def stops_early(self, x):
    for _ in range(4):
        if x[:, 0].mean() < 0.3:
            break
        x = x * self.w / 2
    return x


def has_hooks(self, x):
    y = self.layer(x)
    early = y * 3
    if up(x, 0):
        y.register_hook(lambda gradient: gradient.clamp(-1, 1))
    z = Scaled.apply(y, -2.0) * y if up(x, 1) else y
    z.register_hook(lambda gradient: gradient * self.w)
    return z + early, y


def has_modes(self, x):
    with torch.no_grad():
        y = self.layer(x) if up(x, 0) else x * self.w
    if up(x, 1):
        y = torch.utils.checkpoint.checkpoint(self.layer, y, use_reentrant=False)
    return y * x


@pytest.mark.parametrize(
    "code",
    [
        one_after_another,
        undefined_on_the_other_side,
        writes_buffers,
        writes_views,
        writes_what_may_be_a_view,
        counts_in_python,
        hides_state_from_its_variables,
        leaves_a_term_on_the_stack,
        assigns_on_one_path,
        stops_early,
        has_hooks,
        has_modes,
    ],
)
def test_every_path_has_its_values_and_gradients(code, exhaustive):
    module = Net(code, {"mean": torch.ones(3), "count": torch.tensor(0.0)})
    assert_converts(module, X, BATCHES, exhaustive)
    assert module.count == 0


class LayerDrop(nn.Module):
    """A layer is skipped where its entry of ``draws`` is low."""

    def __init__(self, count):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.ModuleList(nn.Linear(3, 3) for _ in range(count))

    def forward(self, x, draws):
        first, states = x, []
        for index, layer in enumerate(self.layers):
            states.append(x)
            skips = draws[index] < 0.5
            if not skips:
                outputs = (layer(x).tanh_(), None)
                x = outputs[0]
            if skips:
                outputs = (None, None)
            if index < 0:  # It keeps the variable alive, as output_attentions does.
                states.append(outputs[1])
        return x + first + states[1]


def test_layers_that_rejoin_take_few_calls_and_a_node_each(exhaustive):
    count, calls = 16 if exhaustive else 6, []
    module = LayerDrop(count)
    module.register_forward_pre_hook(lambda *_: calls.append(None))
    model = export.from_torch(
        module, (X, torch.ones(count)), dynamic_shapes={}, allow="python_state"
    )
    assert len(calls) < (80 if exhaustive else 40)
    assert sum(node.op == "aten.linear.default" for node in model._program.graph.walk()) == count
    for draws in (torch.rand(count), torch.zeros(count), torch.ones(count)):
        assert_agrees(model, module, X, draws)


def many_branches(x, flags):
    for index in range(1, 7):
        x = x * 2 if flags[index] else x
    return x


def on_the_stack(x, flags):
    return (2.0 if flags[0] else 5.0) * many_branches(x, flags)


def in_an_iterator(x, flags):
    scales = map(float, [2, 5] if flags[0] else [5, 2])
    return many_branches(x, flags) * next(scales)


def in_an_operator(x, flags):
    function = torch.ops.aten.sin.default if flags[0] else torch.ops.aten.cos.default
    return function(many_branches(x, flags))


def in_several_results(x, flags):
    def is_set(flag):
        answer = 1 if flag else 0
        return answer

    found = is_set(flags[0]), is_set(flags[7]), is_set(flags[8]), many_branches(x, flags)
    return found[3] * (5.0 if found[:3] == (0, 1, 0) else 2.0)


def as_an_argument(x, flags):
    return many_branches(many_branches(x, flags), ~flags)


@pytest.mark.parametrize(
    "function", [on_the_stack, in_an_iterator, in_an_operator, in_several_results, as_an_argument]
)
def test_many_paths_do_not_rejoin_with_other_state(function):
    flags = torch.eye(9, dtype=torch.bool)
    model = export.from_torch(Wrapped(function), (X, flags[0]), dynamic_shapes={})
    for each in flags:
        assert_agrees(model, Wrapped(function), X, each)


def spelled_by_recursion(flags, index=0):
    if index == 7:
        return ""
    return ("1" if flags[index] else "0") + spelled_by_recursion(flags, index + 1)


def spelled_by_a_generator(flags):
    for index in range(7):
        yield "1" if flags[index] else "0"


@pytest.mark.parametrize("spelled", [spelled_by_recursion, spelled_by_a_generator])
def test_many_answers_that_no_variable_holds_are_many_paths(spelled):
    module = Wrapped(lambda x, flags: x * ("".join(spelled(flags)) == "1101001"))
    with pytest.raises(ValueError, match="over 32 paths"):
        export.from_torch(module, (X, torch.ones(7, dtype=torch.bool)), dynamic_shapes={})


def test_each_side_has_draws_of_its_own():
    def code(self, x):
        first = nn.functional.dropout(x) if torch.rand([]) < 0.5 else -nn.functional.dropout(x)
        return first, nn.functional.dropout(x) if up(x, 0) else x

    model = export.from_torch(Net(code), (X,))
    keys, x = jax.random.split(jax.random.key(0), 200), jnp.ones((9, 3))
    first, second = jax.vmap(lambda key: model(x, key=key))(keys)
    assert 0.35 < (first.sum((1, 2)) > 0).mean() < 0.65
    assert 0.45 < ((first == 0) == (second == 0)).mean() < 0.55
    np.testing.assert_array_equal(printed(model)(model.params, {}, x, key=keys[3])[0][0], first[3])


def test_under_vmap_the_other_side_puts_no_nan_into_a_gradient():
    model = export.from_torch(Net(undefined_on_the_other_side), (X,))
    batches = jnp.stack([X.numpy(), -X.numpy()])

    def loss(params, x):
        return model.apply(params, model.buffers, x)[0].sum()

    together = jax.grad(lambda p: jax.vmap(loss, (None, 0))(p, batches).sum())(model.params)
    assert together["w"].tolist() == pytest.approx([8 + float((X[:, 0] / 2).sqrt().sum()), 0, 0])


def checks(self, x):
    for _ in range(3):
        assert x.isfinite().all(), f"got {x.sum():.2f}"
    if up(x, 0):
        if x.max() > 100:
            raise OverflowError("too large")
        x = self.w[x[:, 1].long()][:, None] * x
    return x * self.w, self.w * 2


@functools.cache
def checking():
    module = nn.Sequential(Net(checks))
    return module, export.from_torch(module, (X,))


@pytest.mark.parametrize(
    ("x", "error", "message"),
    [
        (-X / 0, ValueError, r"test_branches.py:\d+: AssertionError: got \?"),
        (X + 100, ValueError, "OverflowError: too large"),
        (X + 3, IndexError, "must be in"),
    ],
)
def test_a_side_that_raises_is_a_check(x, error, message):
    module, model = checking()
    assert_agrees(model, module, -X - 100)
    with pytest.raises(error, match=message):
        model(x.numpy())
    with pytest.raises(error, match=message.rpartition(": ")[2]):
        printed(model)(model.params, {}, jnp.asarray(x.numpy()))
    assert jnp.isnan(jax.jit(model)(x.numpy())[error is ValueError]).any()


def never_ends(self, x):
    while x.norm() > 1:
        x = x / 2
    return x


def has_many_paths(self, x):
    return x * hash(tuple(bool(x.sum() > limit) for limit in range(6)))


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (never_ends, "over 32 paths that do not rejoin"),
        (has_many_paths, "over 32 paths that do not rejoin"),
        (lambda self, x: x if up(x, 0) else x.double(), "float32.* on one side and float64"),
        (lambda self, x: (x, x if up(x, 0) else None), "on one path and .*None"),
        (lambda self, x: torch.vmap(lambda row: row if row[0] else -row)(x), "use torch.where"),
    ],
)
def test_a_refusal_has_the_line_and_the_cause(code, message):
    with pytest.raises(ValueError, match=rf"test_branches.py:\d+.*{message}"):
        export.from_torch(Net(code), (X,), dynamic_shapes={})


def test_state_that_one_side_leaves_for_the_other_is_refused():
    def code(self, x):
        if up(x, 0):
            self.scale = 2.0
            return x
        return x * self.scale

    module = Net(code, scale=1.0)
    with pytest.raises(ValueError, match=r"changes self\.scale"):
        export.from_torch(module, (X,))
    assert module.scale == 1


def test_compare_follows_a_branch():
    comparison = export.compare(Net(undefined_on_the_other_side), (X,))
    assert comparison.first_off is None
    assert set(comparison.gradient_errors) == {"w"}


def test_source_of_a_branch_on_the_second_row():
    """The trial of a free size at 1 fails, as PyTorch does."""
    module = Wrapped(lambda x: x if x[1, 0] > 0 else -x)
    model = export.from_torch(module, (X,))
    np.testing.assert_array_equal(printed(model)({}, {}, -X.numpy())[0], X)
