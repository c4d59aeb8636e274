"""The same training run in both libraries."""

import jax
import torch

from jaxnative import interop
from tests.harness import Maker

SHAPES = {"bias": (7,), "gain": (), "table": (40, 25), "void": (0, 3)}
FILLED = {name: shape for name, shape in SHAPES.items() if name != "void"} | {"large": (5000,)}


def random_tensors(dtype=torch.float32, seed=0, size=1.0, shapes=SHAPES):
    make = Maker(dtype, seed)
    return {name: make(*shape, low=-size, high=size) for name, shape in shapes.items()}


def set_grads(tensors, grads):
    for name, tensor in tensors.items():
        tensor.grad = None if grads[name] is None else grads[name].clone()


def run_both(opt, reference, tensors, steps, gradients, after_step=lambda: None):
    """Steps both optimizers on ``gradients(step)``, and returns our parameters and state."""
    params = interop.from_torch(tensors)
    state, step = opt.init(params), jax.jit(opt.step)
    for index in range(steps):
        grads = gradients(index)
        set_grads(tensors, grads)
        reference.step()
        after_step()
        params, state = step(params, interop.from_torch(grads), state)
    return params, state
