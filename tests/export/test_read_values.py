"""Numbers, lists and text that a model's Python code makes of the values of tensors."""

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
from tests.export.test_branches import BATCHES, X, up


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
    with pytest.raises(ValueError, match=r"test_read_values.py:\d+: .* fixed by the example, to 2"):
        model(*other)
    assert jnp.isnan(jax.jit(model)(*other)).all()
    assert "fixed by the example: the values read at test_read_values.py" in repr(model)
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
    with pytest.raises(ValueError, match=r"text of a tensor's value, at .*test_read_values.py:\d+"):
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
