"""``torch.vmap``, derivatives inside ``forward``, ``flex_attention`` and ``associative_scan``."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch import func, nn
from torch._higher_order_ops import associative_scan
from torch.autograd import grad
from torch.nn.attention import flex_attention as flex

from jaxnative import export
from tests.export.conversion import (
    Net,
    Wrapped,
    assert_close,
    assert_converts,
    assert_follows,
    printed,
    rows,
)
from tests.export.test_gradients import Scaled


def field(self):
    return lambda x: (self.layer(x).tanh() * x)[..., :2]


def mapped(self, x):
    def pair(row, columns, scale):
        return {"outer": row[:, None] * columns["w"] * scale, "same": self.w * 2}

    outer = torch.vmap(pair, (0, None, None), {"outer": 2, "same": None})(x, {"w": self.w}, 2.0)
    dots = torch.vmap(torch.vmap(torch.dot, (None, 1)), (0, None))(x, self.layer.weight)
    return outer["outer"], outer["same"], dots


def mapped_with_indices_and_writes(self, x):
    def pick(row):
        copy = row.sin()
        copy[0] = 1
        return copy * self.layer.weight[row.argmax()]

    return torch.vmap(pick)(x)


def ensemble(self, x):
    weights = {name: torch.stack([p, p * 2]) for name, p in self.layer.named_parameters()}
    return torch.vmap(lambda own: func.functional_call(self.layer, own, (x,)))(weights)


def per_sample_gradients(self, x):
    def loss(weights, row):
        y = func.functional_call(self.layer, weights, (row,))
        return (y * self.layer.bias).sin().sum(), y

    each = func.grad_and_value(loss, has_aux=True)
    gradients, (value, y) = torch.vmap(each, (None, 0))(dict(self.layer.named_parameters()), x)
    return gradients["bias"], gradients["weight"], value, y


def products(self, x):
    y, pull_back = func.vjp(field(self), x)
    _, tangent = func.jvp(field(self), (x,), (x.cos(),))
    with torch.no_grad():
        constant = func.grad(lambda x: field(self)(x).sum())(x)
    return pull_back(y)[0], tangent, constant * x


def jacobians(self, x):
    hessian = func.hessian(lambda row: (row * self.w).sum().sin())
    return torch.vmap(func.jacrev(self.layer))(x), func.jacfwd(torch.tanh)(x[0]), hessian(x[1])


def older_jacobians(self, x):
    functional = torch.autograd.functional
    slopes = functional.jacobian(field(self), x[0], create_graph=True)
    return slopes, functional.jvp(field(self), x, x.cos(), create_graph=True)[1]


def forces(self, x):
    places = x.float().requires_grad_()
    energy = self.layer(places[1:] - places[:-1]).norm(dim=-1).sum() + places.detach().prod()
    [kept] = torch.autograd.grad(energy, places, create_graph=True)
    [cut] = torch.autograd.grad(energy, places, retain_graph=True)
    return energy, -kept, cut * self.w


def penalty(self, x):
    mixed = (x * 0.5).detach().requires_grad_()
    scores = field(self)(mixed)
    [slope] = grad(scores, mixed, torch.ones_like(scores), create_graph=True)
    [curvature] = grad(slope[:, 0].sum(), mixed, create_graph=True)
    return (slope.norm(dim=1) - 1).square(), curvature


def of_several_inputs(self, x):
    hidden = self.layer(x)
    later = Scaled.apply(hidden, 3.0).sin()
    inputs = hidden, later, self.layer.bias, self.w
    *found, unused = grad((later * hidden).sum(), inputs, create_graph=True, allow_unused=True)
    assert unused is None
    vectors = torch.stack([x, x.cos()])
    return *found, *grad(later, hidden, vectors, create_graph=True, is_grads_batched=True)


def forces_in_a_branch(self, x):
    x = x.requires_grad_()
    energy = field(self)(x).sum()
    if x[0, 0] > 0:
        x = grad(energy, x, create_graph=True)[0]
    if x[0, 1] > 0:
        y = x * 2
        energy = y.sin().sum()
    else:
        y = x * self.w
        energy = y.cos().sum()
    return grad(energy, y, create_graph=True)[0]


def recurrence(self, x):
    def combine(earlier, later):
        return earlier[0] * later[0], earlier[1] * later[0] + later[1]

    pairs = self.layer(x).sigmoid().T, x.T
    return associative_scan(combine, pairs, 1, reverse=True, combine_mode="generic")


@pytest.mark.parametrize(
    "code",
    [
        mapped,
        mapped_with_indices_and_writes,
        ensemble,
        per_sample_gradients,
        products,
        jacobians,
        older_jacobians,
        forces,
        penalty,
        of_several_inputs,
        forces_in_a_branch,
        recurrence,
    ],
)
def test_a_transform_has_its_values_and_gradients(code, exhaustive):
    assert_converts(Net(code), rows(4), [rows(4, 1), -rows(4, 1), rows(4, 2)], exhaustive)


@pytest.mark.parametrize("is_tracked", [False, True])
def test_a_use_before_requires_grad_counts_if_the_example_required_one(is_tracked):
    def slope(x):
        earlier = x * 3
        x.requires_grad_()
        return grad((earlier * x).sum(), x, allow_unused=True)[0]

    example = rows(2).requires_grad_(is_tracked)
    model = export.from_torch(Wrapped(slope), (example,))
    assert_close(model(rows(2).numpy()), rows(2) * (6 if is_tracked else 3))
    assert_close(model(rows(2).numpy()), slope(example))


def test_a_gradient_sees_the_draws_of_its_function():
    def code(self, x):
        x = x.requires_grad_()
        y = nn.functional.dropout(x * self.w)
        rows_of_ones = torch.ones_like(x)
        masks = [torch.vmap(nn.functional.dropout, randomness=kind)(rows_of_ones) for kind in kinds]
        return y, grad(y.sum(), x, create_graph=True)[0], *masks

    kinds = "same", "different"
    model, x = export.from_torch(Net(code), (rows(4),)), jnp.ones((20, 3))
    for apply in (model.apply, printed(model)):
        (y, slope, same, different), _ = apply(model.params, {}, x, key=jax.random.key(0))
        np.testing.assert_array_equal(y, slope)
        assert 0 < (y == 0).mean() < 1
        assert (same == same[0]).all()
        assert (different != different[0]).any()


class Attending(nn.Module):
    """With a learned bias, grouped heads, and a row that may see no key."""

    def __init__(self, is_plain):
        super().__init__()
        torch.manual_seed(0)
        self.bias, self.is_plain = nn.Parameter(torch.randn(4, 9)), is_plain
        self.projection = nn.Linear(3, 32)

    def forward(self, x):
        length, documents = x.shape[0], (x[:, 0] > 0).long()
        query, key, value = self.projection(x).view(1, -1, 8, 4).transpose(1, 2).split([4, 2, 2], 1)

        def sees(batch, head, row, column):
            return (column < row) & (documents[row] == documents[column])

        def biased(score, batch, head, row, column):
            return score.tanh() + self.bias[head, row - column]

        if self.is_plain:
            head, row, column = torch.meshgrid(
                *map(torch.arange, (4, length, length)), indexing="ij"
            )
            scores = biased(query @ key.repeat_interleave(2, 1).mT / 2, 0, head, row, column)
            weights = scores.exp() * sees(0, head, row, column)
            total = weights.sum(-1).clamp(min=1e-9)
            return weights / total[..., None] @ value.repeat_interleave(2, 1), total.log()
        mask = flex.create_block_mask(sees, None, None, length, length, device="cpu")
        output, extra = flex.flex_attention(
            query, key, value, biased, mask, enable_gqa=True, return_aux=flex.AuxRequest(lse=True)
        )
        return output, extra.lse.clamp(min=np.log(1e-9))


def test_flex_attention(exhaustive):
    """PyTorch has no gradient for it on a CPU, so that is the formula's."""
    model, plain = export.from_torch(Attending(False), (rows(4),)), Attending(True)
    assert_follows(model, plain, [rows(6, 2)], apply=printed(model))
    if exhaustive:  # PyTorch takes seconds to trace its own.
        assert_close(model(rows(6, 1).numpy()), Attending(False).requires_grad_(False)(rows(6, 1)))
