"""Python's branches on the values of tensors."""

import functools
import logging

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch import nn

from jaxnative import export, interop
from tests.export.conversion import (
    Net,
    Wrapped,
    assert_agrees,
    assert_close,
    assert_converts,
    assert_follows,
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


def reads_numbers(self, x):
    scale = float(x[0, 0]) * int(x[0, 1] * 3) + isinstance(x.shape[1], (int, torch.SymInt))
    scale = scale * torch.tensor([x[1, 0], 2, x[1, 1:2]])
    y = self.experts[x[0].argmax() - 2](x) * scale
    return y if torch.allclose(x, x.abs()) or torch.equal(x, -x.abs()) else -y


def keeps_a_record(self, x):
    if x.max() > self.record:
        self.record = x.detach().max()
    elif up(x, 2):
        self.record = 0.25
    return x * self.w * self.record


def skips_what_is_empty(self, x):
    y = torch.zeros_like(x)
    for column, expert in enumerate(self.experts):
        [chosen] = torch.where(x[:, column] > 0)
        if len(chosen) == 0:
            continue
        y.index_add_(0, chosen, expert(x[chosen]) * x[chosen].max())
    return y


@pytest.mark.parametrize(
    "code", [reads_numbers, keeps_a_record, skips_what_is_empty, lambda self, x: self.norm(x)]
)
def test_numbers_that_are_read_from_tensors(code, exhaustive):
    experts = nn.ModuleList(nn.Linear(3, 3) for _ in range(3 if exhaustive else 2))
    module = Net(code, experts=experts, record=0.5, norm=nn.BatchNorm1d(3, momentum=None))
    assert_converts(module, X, [*BATCHES, rows(4), X / 9], exhaustive)
    assert module.record == 0.5


def test_shapes_that_an_integer_input_gives_are_fixed_by_the_example():
    def pooled(x, grid):
        parts = x.split(grid.prod(-1).tolist())
        images = [part.view(h, w, 3) for part, (h, w) in zip(parts, grid, strict=True)]
        rows = [image[row] for image in images for row in range(len(image))]
        return torch.cat(rows)[(grid > 1).flatten().repeat(3)[:10]].view(-1, 2, 3) * grid[0, 0]

    grid = torch.tensor([[2, 3], [4, 1]])
    model = export.from_torch(Wrapped(pooled), (rows(10), grid))
    assert_agrees(model, Wrapped(pooled), rows(10, 1), grid)
    other = interop.from_torch((rows(10), grid.flip(1)))
    with pytest.raises(ValueError, match=r"test_branches.py:\d+: .* fixed by the example, to 2"):
        model(*other)
    assert jnp.isnan(jax.jit(model)(*other)).all()
    assert "fixed by the example: the values read at test_branches.py" in repr(model)
    with pytest.raises(ValueError, match="keep it a tensor"):
        export.from_torch(Wrapped(lambda x: sum([x] * int(x.sum()))), (X,))


def test_a_search_of_the_tokens_leaves_the_other_tokens_free():
    def code(self, ids):
        embedded, tokens = self.table(ids), ids[0].tolist()
        assert isinstance(tokens[0], int)
        return embedded[:, tokens.index(7) :] * (9 not in tokens) * len(tokens)

    module = Net(code, table=nn.Embedding(10, 3))
    model = export.from_torch(module, (torch.tensor([[1, 2, 7, 3]]),))
    assert_agrees(model, module, ids := torch.tensor([[5, 4, 7, 8]]))
    assert_close(printed(model)(model.params, {}, interop.from_torch(ids))[0], module(ids))
    for other in ([[1, 7, 2, 3]], [[1, 2, 7, 9]]):
        with pytest.raises(ValueError, match="fixed by the example"):
            model(np.array(other))


@pytest.mark.parametrize("use", [lambda x: 1.5 - x, lambda x: -x > -2.5, lambda x: len({x}), int])
def test_any_other_use_of_a_token_fixes_them_all(use):
    def code(self, ids):
        embedded, tokens = self.table(ids), ids[0].tolist()
        return embedded[:, tokens.index(7) :] * use(tokens[1])

    module, ids = Net(code, table=nn.Embedding(10, 3)), torch.tensor([[1, 2, 7, 3]])
    assert_agrees(model := export.from_torch(module, (ids,)), module, ids)
    with pytest.raises(ValueError, match="fixed by the example"):
        model(np.array([[1, 0, 7, 3]]))


def test_an_index_may_be_a_sequence_of_tensors():
    def code(x):
        lines, columns = zip(*x.argsort(1)[:2, :2], strict=True)
        y = x.clone()
        y[lines, columns] = 0
        return y, x[:, list(columns)]

    assert_agrees(model := export.from_torch(Wrapped(code), (X,)), Wrapped(code), -X)
    assert_close(printed(model)({}, {}, interop.from_torch(-X))[0], code(-X))


@pytest.mark.parametrize("name", [lambda n: f"expert_{n}", lambda n: "expert_" + str(n.item())])
def test_a_tensor_may_be_part_of_a_modules_name(name):
    def code(self, x):
        return self.experts[name(2 * x[0].argmax())](x)

    experts = nn.ModuleDict({f"expert_{n}": nn.Linear(3, 3) for n in (2, 0, "00")})
    module = Net(code, experts=experts)
    model, picks = export.from_torch(module, (X,)), [X + 9 * row for row in torch.eye(3)]
    assert_follows(model, module, picks[:2], apply=printed(model))
    with pytest.raises(ValueError, match="no module is named expert_ and that number"):
        model(picks[2].numpy())


def by_a_list_of_names(n):
    names = ["first"]
    names.append(f"{n}")
    return 1 + ("0" in names)


@pytest.mark.parametrize(
    "scale",
    [
        lambda n: {"at 0": 2.0}.get(f"at {n}", 1.0),
        lambda n: {"00": 2.0}.get(f"{n:02d}", 1.0),
        lambda n: {"0": 2.0}.get(str(n.item()), 1.0),
        lambda n: 2.0 if f"{n.item()}" in ("0", "1") else 1.0,
        lambda n: len(f"{n * 0.5:.1f}"),
        by_a_list_of_names,
    ],
)
def test_text_of_a_value_that_decides_the_result_is_refused(scale):
    with pytest.raises(ValueError, match=r"text of a tensor's value, at .*test_branches.py:\d+"):
        export.from_torch(Wrapped(lambda x: x * scale(x[0].argmax())), (X,))


def test_text_of_a_value_may_be_a_message(capsys):
    def code(x):
        best = x[0].argmax()
        message = f"row {best} of {len(x)}" + ("!" if x.ndim == 2 else "")
        logging.getLogger("model").warning(message, stacklevel=1)
        logging.getLogger("model").warning("%s", best.item())
        print(f"{x.mean():.3f}", best.item(), message, sep=", ")
        return x * 2

    assert_agrees(export.from_torch(Wrapped(code), (X,)), Wrapped(code), -X)
    assert "?, ?, row ? of 4!" in capsys.readouterr().out


def test_compare_follows_a_branch():
    comparison = export.compare(Net(undefined_on_the_other_side), (X,))
    assert comparison.first_off is None
    assert set(comparison.gradient_errors) == {"w"}


def test_source_of_a_branch_on_the_second_row():
    """The trial of a free size at 1 fails, as PyTorch does."""
    module = Wrapped(lambda x: x if x[1, 0] > 0 else -x)
    model = export.from_torch(module, (X,))
    np.testing.assert_array_equal(printed(model)({}, {}, -X.numpy())[0], X)
