"""Ways from a Python function to a converted model."""

import contextlib
import copy
import tempfile
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import torch

from jaxnative import export, interop
from jaxnative.export._ir.graph import leaves
from tests.harness import assert_matches


class Wrapped(torch.nn.Module):
    """A function as a module."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


class Net(torch.nn.Module):
    """``code(self, *inputs)``, with a parameter ``w``, a linear ``layer``, and any ``parts``."""

    def __init__(self, code, buffers=(), **parts):
        super().__init__()
        torch.manual_seed(0)
        self.code, self.layer = code, torch.nn.Linear(3, 3)
        self.w = torch.nn.Parameter(torch.tensor([0.5, -1.5, 2.0]))
        for name, part in parts.items():
            setattr(self, name, part)
        for name, tensor in dict(buffers).items():
            self.register_buffer(name, tensor)

    def forward(self, *inputs):
        return self.code(self, *inputs)


def rows(count, seed=0):
    return torch.randn(count, 3, generator=torch.Generator().manual_seed(seed))


@contextlib.contextmanager
def quiet_torch():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="torch|copyreg")
        yield


def saved(program, path):
    torch.export.save(program, path)
    return path


def through_file(program, **options):
    with tempfile.TemporaryDirectory() as folder:
        return export.load(saved(program, f"{folder}/model.pt2"), **options)


def through_core_aten(program, allow=()):
    with quiet_torch():
        return export.from_torch(program.run_decompositions(), allow={"graph_gradient", *allow})


ROUTES = {"live": export.from_torch, "file": through_file, "core": through_core_aten}


def assert_close(actual, expected, note=""):
    assert_matches(actual, expected, tolerance=(1e-4, 1e-4), signed_zeros=False, note=note)


def assert_agrees(model, module, *args):
    assert_close(model(*interop.from_torch(args)), module(*(x.clone() for x in args)))


def printed(model):
    """The ``apply`` of the model's source."""
    namespace = {}
    exec(compile(model.source(), "<source>", "exec"), namespace)
    return namespace["apply"]


def loss_of(outputs):
    """Weighs each float output differently, for PyTorch and JAX alike."""
    floats = [y for y in leaves(outputs) if y is not None and "float" in str(y.dtype)]
    wide = [y.float() if torch.is_tensor(y) else y.astype(jnp.float32) for y in floats]
    return sum((y * y + y).sum() * (index + 1) / 10 for index, y in enumerate(wide))


def assert_follows(model, module, batches, *, apply=None, tolerance=1e-4, note="", copies=True):
    """Over one call for each batch: outputs, buffers, and the gradients of parameters and input.

    Without ``copies`` it runs the module itself, which a module with hooks or aliases needs.
    """
    module, buffers = copy.deepcopy(module) if copies else module, model.buffers

    def loss(params, x, buffers):
        outputs, buffers = (apply or model.apply)(params, buffers, x)
        return loss_of(outputs), (outputs, buffers)

    def close(ours, theirs, what):
        scale = max([1, *(float(y.abs().max()) for y in leaves(theirs) if y.is_floating_point())])
        limits = (tolerance, tolerance * scale)
        assert_matches(ours, theirs, tolerance=limits, signed_zeros=False, note=f"{what} {note}")

    step = jax.jit(jax.grad(loss, (0, 1), has_aux=True))
    for batch in batches:
        (gradients, of_input), (outputs, buffers) = step(model.params, batch.numpy(), buffers)
        x = batch.clone().requires_grad_()
        module.zero_grad()
        wanted = module(x * 1)
        close(outputs, torch.utils._pytree.tree_map(torch.Tensor.detach, wanted), "outputs")
        (loss_of(wanted) + 0 * x.sum()).backward()
        close(of_input, x.grad, "the input's gradient")
        gradients = model.unstack(gradients)
        for name, parameter in module.named_parameters():
            if name in gradients or parameter.grad is not None:
                grad = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
                close(gradients[name], grad, f"the gradient of {name}")
        state = model.state_dict(model.params, buffers)
        for name, tensor in module.state_dict().items():
            close(state[name], tensor, name)


def assert_converts(module, example, batches, exhaustive):
    """The model's source follows the module, in values and gradients.

    With ``exhaustive`` so does the model itself, at another size, which is slower to convert for.
    """
    model = export.from_torch(module, (example,), dynamic_shapes=None if exhaustive else {})
    assert_follows(model, module, batches, apply=printed(model))
    if exhaustive:
        assert_follows(model, module, [torch.cat([x, x[:1]]) for x in reversed(batches)])


def assert_same_model(model, plain, *, apply=None, **inputs):
    """A model that ``scan`` or ``remat`` made has the outputs and gradients of the plain one."""

    def results(model, apply):
        def loss(params):
            outputs, _ = apply(params, model.buffers, **inputs, key=jax.random.key(1))
            return loss_of(outputs), leaves(outputs)

        grads, outputs = jax.jit(jax.grad(loss, has_aux=True))(model.params)
        return model.unstack(grads) | dict(enumerate(x for x in outputs if x is not None))

    ours, wanted = results(model, apply or model.apply), results(plain, plain.apply)
    assert ours.keys() == wanted.keys()
    for name, x in wanted.items():
        atol = 1e-4 * max(float(abs(x).max()), 1e-2)
        np.testing.assert_allclose(ours[name], x, atol=atol, rtol=0, err_msg=str(name))
