"""A converted model's buffers, inside the tree that an optimizer is given."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import torch

from jaxnative import export, optim


class Net(eqx.Module):
    scale: jax.Array
    body: export.Model


@pytest.fixture(scope="module")
def net():
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2)).eval()
    module[0].weight.requires_grad_(False)
    return Net(jnp.ones(2), export.from_torch(module, (torch.ones(4, 3),)))


def trained(net):
    return {"scale": net.scale, "body": net.body.params}


def gradients(tree):
    """The frozen weights get some too, which must have no effect."""
    return jax.tree.map(jnp.cos, eqx.filter(tree, eqx.is_inexact_array))


def assert_same(found, expected):
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, atol=1e-6), found, expected)


@pytest.mark.parametrize("through", ["step", "scaler", "equinox", "optax"])
def test_only_the_params_are_trained(net, through):
    opt = optim.AdamW(lr=0.1, weight_decay=0.5)

    def step(tree):
        grads, state = gradients(tree), opt.init(tree)
        assert len(state.steps) == len(jax.tree.leaves(state.exp_avg)) == 4
        if through == "scaler":
            *results, stats = optim.GradScaler().step(opt, tree, grads, state, max_grad_norm=1.0)
            return results[0], stats.grad_norm
        grads, norm = optim.clip_grad_norm(grads, 1.0)
        if through == "step":
            return opt.step(tree, grads, state)[0], norm
        updates, _ = opt.as_optax().update(grads, state, tree)
        return (eqx if through == "equinox" else optax).apply_updates(tree, updates), norm

    stepped, norm = jax.jit(step)(net)
    assert_same((trained(stepped), norm), jax.jit(step)(trained(net)))
    jax.tree.map(np.testing.assert_array_equal, stepped.body.buffers, net.body.buffers)


def test_the_average_has_the_latest_buffers(net):
    ema, later = optim.WeightAverage(decay=0.5), jax.tree.map(lambda x: x + 2, net)
    state = ema.update(later, ema.update(net, ema.init(net)))
    assert not jax.tree.leaves(state.average.body.buffers)
    averaged = ema.averaged(later, state)
    assert_same(trained(averaged), jax.tree.map(lambda x: x + 1, trained(net)))
    assert_same(averaged.body.buffers, later.body.buffers)
