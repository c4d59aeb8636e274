"""JAX functions inside PyTorch's autograd."""

import copy
import gc
import types

import jax
import jax.numpy as jnp
import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from jaxnative import export, interop


def leaf(*values, dtype=None):
    return torch.tensor(values, dtype=dtype, requires_grad=True)


def test_trees_and_their_other_leaves():
    def function(pair, nothing, *, options):
        (x, index), key = pair, options["key"]
        assert nothing is None
        assert options["mode"] == "square"
        y = jnp.where(options["mask"], x[index] ** options["power"], 0)
        return {"y": y, "more": (y > 4, index + 1, None, "text", key)}

    x, key = leaf(1.0, 2.0, 3.0), jax.random.key(0)
    options = {"mode": "square", "power": 2, "mask": torch.tensor([True, False]), "key": key}
    result = interop.as_torch(function)([2 * x, torch.tensor([2, 0])], None, options=options)
    large, following, *others = result["more"]
    assert (large.tolist(), following.tolist()) == ([True, False], [3, 1])
    assert others[:2] == [None, "text"]
    assert others[2] == key
    result["y"].relu_().sum().backward()
    assert x.grad.tolist() == [0, 0, 24]


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_what_is_unused_has_no_gradient(wrap):
    x, y, z = leaf(0.0), leaf(1.0), leaf(1.0)
    function = wrap(lambda x, y, z: (3 * x, jnp.sqrt(x) * y, jax.lax.stop_gradient(z)))
    tripled, _, stopped = interop.as_torch(function)(x, y, z)
    tripled.backward()
    assert (x.grad.item(), y.grad, z.grad, stopped.requires_grad) == (3, None, None, False)


def test_complex_and_second_derivatives():
    function = interop.as_torch(jax.jit(lambda z, x: (jnp.sin(z) * x, jnp.abs(z) * x**2)))
    inputs = leaf(1 + 2j, dtype=torch.complex128), leaf(0.7, dtype=torch.float64)
    with jax.enable_x64(True):
        assert torch.autograd.gradcheck(function, inputs)
        assert torch.autograd.gradgradcheck(function, inputs)


def test_the_backward_pass_keeps_the_precision_of_the_forward_one():
    x = leaf(0.1, dtype=torch.float64)
    with jax.enable_x64(True):
        y = interop.as_torch(jnp.square)(x)
    with jax.enable_x64(False):
        y.backward()
    assert x.grad.item() == 0.2


def test_bfloat16_and_a_tensor_given_twice():
    x = leaf(1.5, -2.0, dtype=torch.bfloat16)
    y = interop.as_torch(jnp.multiply)(x, x)
    y.sum().backward()
    assert_close((y, x.grad), (x * x, 2 * x))


def test_a_custom_backward_is_used():
    reverse = jax.custom_vjp(lambda x: x)
    reverse.defvjp(lambda x: (x, None), lambda _, grad: (-grad,))
    x = leaf(2.0)
    interop.as_torch(reverse)(x).backward()
    assert x.grad.item() == -1


def test_gradient_modes():
    calls, x = [], leaf(2.0)
    cube = interop.as_torch(lambda x: calls.append(1) or x**3)
    for mode in torch.no_grad, torch.inference_mode:
        with mode():
            assert not cube(x).requires_grad
    y = cube(x)
    y.backward(retain_graph=True)
    y.backward()
    assert (x.grad.item(), len(calls)) == (24, 3)
    with pytest.raises(RuntimeError, match="a second time"):
        y.backward()
    for reentrant in True, False:
        x.grad = None
        checkpoint(cube, x, use_reentrant=reentrant).backward()
        assert x.grad.item() == 12
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, torch.clone):
        y = cube(x)
    assert torch.autograd.grad(y, x)[0].item() == 12


def test_the_backward_pass_frees_the_residuals():
    def held():
        gc.collect()
        return sum(x.shape == (137,) for x in jax.live_arrays())

    loss = interop.as_torch(lambda x: jnp.sin(x).sum())(torch.ones(137, requires_grad=True))
    assert held()
    loss.backward()
    assert not held()


def test_what_would_be_lost_is_refused():
    double = interop.as_torch(lambda x: 2 * x)
    with jax.enable_x64(False):
        with pytest.raises(TypeError, match=r"as_torch: kwargs\['x'\] is torch.float64"):
            double(x=torch.ones(1, dtype=torch.float64))
        with pytest.raises((ValueError, OverflowError), match=r"args\[0\]"):
            double(torch.tensor([2**40]))
    with pytest.raises(TypeError, match="must be a dense tensor"):
        double(torch.eye(2).to_sparse())
    with pytest.raises(TypeError, match="is a Linear"):
        double(torch.nn.Linear(1, 1))
    with pytest.raises(TypeError, match="SimpleNamespace, which is no pytree"):
        interop.as_torch(lambda x: types.SimpleNamespace(y=2 * x))(leaf(1.0))
    with pytest.raises(TypeError, match="must be callable"):
        interop.as_torch(3)
    forward = torch.autograd.forward_ad
    with forward.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        double(forward.make_dual(torch.ones(1), torch.ones(1)))


def test_a_converted_model_trains_between_torch_layers():
    torch.manual_seed(0)
    middle = torch.nn.Sequential(torch.nn.BatchNorm1d(3), torch.nn.Linear(3, 4), torch.nn.GELU())
    net = torch.nn.Sequential(torch.nn.Linear(2, 3, bias=False), middle, torch.nn.Linear(4, 1))
    twin, batch = copy.deepcopy(net), torch.randn(5, 2)
    model = export.from_torch(middle, (torch.ones(5, 3),))
    apply, buffers = interop.as_torch(model.apply), dict(middle.named_buffers())
    for _ in range(2):
        hidden, buffers = apply(dict(middle.named_parameters()), buffers, net[0](batch))
        net[2](hidden).square().sum().backward()
        twin(batch).square().sum().backward()
    assert_close([x.grad for x in net.parameters()], [x.grad for x in twin.parameters()])
    assert_close(buffers, dict(twin[1].named_buffers()), check_dtype=False)
