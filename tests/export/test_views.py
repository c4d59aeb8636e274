"""Views and in-place writes, against eager PyTorch."""

import random

import jax
import jax.numpy as jnp
import pytest
import torch

from jaxnative import export
from tests.export.conversion import (
    ROUTES,
    Net,
    Wrapped,
    assert_agrees,
    assert_close,
    assert_follows,
    loss_of,
    printed,
    quiet_torch,
    rows,
)


def axis(chance, x):
    return chance.randrange(x.ndim)


def sliced(chance, x):
    dim, start, step = axis(chance, x), chance.randrange(2), chance.randint(1, 2)
    return lambda x: x[(*[slice(None)] * dim, slice(start, None, step))]


def selected(chance, x):
    dim = axis(chance, x)
    index = chance.randrange(-x.shape[dim], x.shape[dim])
    return lambda x: x.select(dim, index)


def permuted(chance, x):
    order = chance.sample(range(x.ndim), x.ndim)
    return lambda x: x.permute(order)


def piece(chance, x):
    dim, cut = axis(chance, x), chance.choice(["chunk", "split", "tensor_split"])
    return lambda x: getattr(x, cut)(2, dim)[-1]


def strided(chance, x):
    """Stays among the elements of ``x``: PyTorch passes no gradient to others."""
    count, order = chance.randint(1, 2), sorted(range(x.ndim), key=x.stride, reverse=True)
    if x.numel() < 6 or not x.permute(order).is_contiguous():
        return torch.positive
    offset = x.storage_offset() + count
    return lambda x: x.as_strided((count, 2), (1, 2), offset)


def fixed(function):
    return lambda chance, x: function


VIEWS = [sliced, sliced, selected, permuted, permuted, piece, strided]
VIEWS += map(
    fixed,
    [
        lambda x: x.reshape(-1),
        lambda x: x.reshape(2, -1),
        lambda x: x.view(-1, 2),
        lambda x: x.flatten(1),
        lambda x: x.ravel(),
        lambda x: x.contiguous(),
        lambda x: x.to(torch.float32),
        lambda x: x.to(torch.float32, copy=True),
        lambda x: x.clone(),
        lambda x: x.detach(),
        lambda x: x.diagonal(),
        lambda x: x.mT,
        lambda x: x.unsqueeze(1),
        lambda x: x.squeeze(),
        lambda x: x.unbind(-1)[0],
        lambda x: x.narrow(-1, 1, 1),
        lambda x: x.unfold(0, 2, 2),
        lambda x: x.expand(1, *x.shape),
        # The export takes this dropout for a copy, and would miss a later x.transpose_().
        lambda x: torch.nn.functional.dropout(x, 0.5, training=False)[None],
        lambda x: x * 2,
    ],
)


def without_grad(x, y):
    with torch.no_grad():
        return x.add_(y.sum())


WRITES = [
    lambda x, y: x.add_(y.sum()),
    lambda x, y: x.sub_(y.mean(), alpha=3),
    lambda x, y: x.mul_(-0.5),
    lambda x, y: x.copy_(y.flatten()[0].clone()),
    lambda x, y: x.fill_(0.25),
    lambda x, y: x.masked_fill_(x > 0, 1.5),
    lambda x, y: x.index_fill_(0, torch.tensor([0]), -1.0),
    lambda x, y: x.transpose_(0, -1),
    lambda x, y: x.unsqueeze_(0),
    without_grad,
]


class Script(torch.nn.Module):
    """Random views of a few tensors and writes to them. It returns them all."""

    def __init__(self, seed, length=14):
        super().__init__()
        torch.manual_seed(seed)
        self.weight = torch.nn.Parameter(torch.randn(2, 4, 3))
        self.register_buffer("state", torch.randn(4, 4))
        self.steps, chance = [], random.Random(seed)
        self.example = torch.randn(2, 4, 3)
        while len(self.steps) < length:
            values = self._values(self.example, self.state.clone())
            first, second = (chance.choice([*range(len(values)), -1, -1]) for _ in range(2))
            if chance.random() < 0.4:
                self.steps.append((chance.choice(WRITES), (first, second)))
            elif values[first].ndim:
                self.steps.append((chance.choice(VIEWS)(chance, values[first]), (first,)))
            if not self._is_allowed():
                self.steps.pop()

    def _is_allowed(self):
        try:
            state = self.state.clone()
            values = self._values(self.example, state)
            torch.autograd.grad(loss_of(values), self.weight)
        except (RuntimeError, IndexError):
            return False
        return all(value.numel() for value in values) and not state.requires_grad

    def _values(self, x, state):
        values = [x * self.weight, (x + self.weight).permute(2, 0, 1) * 1, state[:]]
        for function, operands in self.steps:
            values.append(function(*(values[index] for index in operands)))
        return values

    def forward(self, x):
        return [value * 1 for value in self._values(x, self.state)]


# The seeds that PyTorch's tracer fails on, by its error. It cannot replay some views that it has
# made, and after an idle dropout it misses an in-place change of shape.
TRACER_FAILS = {
    "Cannot view a tensor": [5, 10, 89, 140, 145, 189, 295, 367, 445, 458, 597],
    "Attempting to permute": [30, 70, 206, 397, 446, 515, 548],
    "attempting to expand": [76, 146, 190, 327, 374, 439, 455, 463, 465, 520, 528],
    "out of range": [255, 287, 334],
    "Maximum size": [489, 543],
}
NOT_EXPORTABLE = {seed: error for error, seeds in TRACER_FAILS.items() for seed in seeds}


@pytest.mark.parametrize("part", range(4))
def test_random_programs_of_views_and_writes(part, exhaustive):
    for seed in range(part, 600 if exhaustive else 32, 4):
        module = Script(seed)
        if seed in NOT_EXPORTABLE:
            with pytest.raises(Exception, match=NOT_EXPORTABLE[seed]), quiet_torch():
                torch.export.export(module, (module.example,))
            continue
        with quiet_torch():
            program = torch.export.export(module, (module.example,))
        model = ROUTES["file" if seed % 3 == 0 else "live"](program)
        for apply in (model.apply, printed(model))[: 2 if exhaustive or seed % 2 else 1]:
            assert_follows(model, module, [module.example], apply=apply, note=f"of seed {seed}")


def through_parts(x):
    z = torch.view_as_complex(x.clone().view(-1, 2))
    z.real.mul_(2)
    z.imag.add_(1)
    torch.view_as_real(z)[0].zero_()
    return z


def through_bits(x):
    y = x.clone()
    y.view(torch.int32).bitwise_and_(0x7FFFFFFF)
    return y


def by_masks_and_indices(x):
    y = x.clone()
    row = y[1]
    y[y < 0] = 0.5
    y[torch.tensor([1, 0]), 1:3] = x[:2, :2]
    y[:, -1] += row.sum()
    return y, row


def with_out(x):
    y = torch.zeros_like(x)
    torch.add(x[0], x[1], out=y[1])
    return y


def through_an_expansion(x):
    y = x[0].clone()
    repeated = y.expand(3, 4)
    repeated[0, 1:].mul_(5)
    y.unfold(0, 2, 1)[1].add_(1)
    return y, repeated * 1


def to_its_input(x):
    x[0] *= 2
    return x + 1


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    "function", [through_parts, through_bits, by_masks_and_indices, with_out, to_its_input]
)
def test_a_write_reaches_the_base(function, route):
    x = torch.randn(3, 4, generator=torch.Generator().manual_seed(0))
    program = torch.export.export(Wrapped(function), (x.clone(),))
    assert_agrees(ROUTES[route](program, allow=["lost_writes"]), function, x)


def test_a_write_to_a_part_of_an_expansion_is_not_undone_by_its_other_copies():
    model = export.from_torch(Wrapped(through_an_expansion), torch.ones(3, 4))
    assert_agrees(model, through_an_expansion, torch.arange(12.0).reshape(3, 4))


def test_whether_a_reshape_copies_follows_the_sizes_of_each_call():
    def function(x):
        y = x.clone()
        y.t().reshape(-1).zero_()  # A copy, unless y has one row.
        return y

    model = export.from_torch(Wrapped(function), (torch.ones(3, 4),))
    assert model(jnp.ones((2, 5))).all()
    assert not model(jnp.ones((1, 5))).any()
    assert not function(torch.ones(1, 5)).any()


def test_as_strided_reads_a_channels_last_storage():
    def function(x):
        y = x.contiguous(memory_format=torch.channels_last)
        return y[1].as_strided((2, 3), (3, 1))

    x = torch.arange(48.0).reshape(2, 3, 2, 4)
    assert_agrees(export.from_torch(Wrapped(function), (x,), dynamic_shapes={}), function, x)


@pytest.mark.parametrize("route", ["live", "file"])
def test_as_strided_follows_the_history_that_a_detached_tensor_gains(route):
    def function(x):
        y = (x * 2)[1:].detach()
        early = y.as_strided((2, 2), (1, 2))
        y += x[:2] ** 2
        late = y.t().as_strided((3,), (2,), 5)
        return early.sum() + 3 * late.sum()

    x = torch.randn(3, 4, generator=torch.Generator().manual_seed(0))
    model = ROUTES[route](torch.export.export(Wrapped(function), (x,)))
    assert_close(jax.grad(model)(jnp.asarray(x.numpy())), torch.func.grad(function)(x))


@pytest.mark.parametrize("route", ["module", "file"])
@pytest.mark.parametrize("columns", [3, 4])
def test_a_reshape_after_an_idle_dropout_follows_the_true_strides(columns, route):
    def function(x):
        y = x.clone()
        flat = torch.nn.functional.dropout(y[:, :columns], training=False).reshape(-1)
        y.zero_()
        return flat  # Zeros only if the slice is contiguous.

    x, module = torch.ones(3, 4), Wrapped(function)
    if route == "file":
        model = ROUTES[route](torch.export.export(module, (x,)))
    else:
        model = export.from_torch(module, (x,))
    assert_agrees(model, function, x)
    assert bool(function(x).any()) == (columns == 3)


def test_as_strided_of_a_detached_tensor_with_gaps_has_the_gradient_of_what_was_written():
    def code(self, x):
        base = (x * 2).flatten()
        gaps = base[1::2].detach()
        gaps[:3] = self.w * 3
        return gaps.as_strided((2, 2), (2, 2)), base * 1

    module = Net(code)
    assert_follows(export.from_torch(module, rows(4)), module, [rows(4), rows(6)])


def test_a_write_to_an_input_is_refused_unless_it_is_returned_or_allowed():
    module, x = Wrapped(to_its_input), jnp.ones((2, 2))
    with pytest.raises(ValueError, match=r"writes to its input args_0 .*test_views.py:\d+"):
        export.from_torch(module, (x,))
    assert export.from_torch(module, (x,), allow="lost_writes")(x).tolist() == [[3, 3], [2, 2]]
    assert export.from_torch(Wrapped(torch.Tensor.neg_), (x,))(x).tolist() == [[-1, -1], [-1, -1]]
    assert x.tolist() == [[1, 1], [1, 1]]
    with pytest.raises(ValueError, match="the same tensor as another"):
        export.from_torch(Wrapped(lambda a, b: (a.neg_(), b * 1)), (torch.ones(2),) * 2)


def test_a_write_to_a_parameter_is_refused_unless_it_is_frozen():
    module, ids = torch.nn.Embedding(3, 4, max_norm=0.5), torch.tensor([0, 2])
    with pytest.raises(ValueError, match=r"writes to the parameter weight.*freeze it"):
        export.from_torch(module, (ids,))
    model = export.from_torch(module.requires_grad_(False), (ids,))
    outputs, buffers = model.apply({}, model.buffers, ids.numpy())
    assert_close([outputs, buffers["weight"]], [module(ids), module.weight])
