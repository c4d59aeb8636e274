"""PyTorch's optimizers and their checkpoints, for the tests that move one."""

import io
import warnings

import torch

from jaxnative import interop
from tests.optim.twins import random_tensors, set_grads

# In neither JAX's order nor the groups', and with two shapes alike, so that a guess goes wrong.
SHAPES = {"out.weight": (3, 5), "in.weight": (3, 5), "in.bias": (5,), "rare": (2,)}


def through_a_file(value):
    file = io.BytesIO()
    torch.save(value, file)
    return torch.load(io.BytesIO(file.getvalue()))


def gradients(step, dtype=torch.float32):
    grads = random_tensors(dtype, seed=step + 1, shapes=SHAPES)
    return grads | ({} if step % 40 == 30 else {"rare": None})


def decay(count):
    return 1 / (1 + count / 50)


def catch_up(scheduler, state):
    """The manual's way back, which comes before the optimizer is loaded."""
    with warnings.catch_warnings(action="ignore"):  # PyTorch expects optimizer.step() in between.
        for _ in range(scheduler.last_epoch, int(state.count)):
            scheduler.step()


def trained(kind=torch.optim.AdamW, dtype=torch.float32, prefix="", steps=3, **options):
    tensors = random_tensors(dtype, shapes=SHAPES)
    optimizer = kind([(prefix + name, tensor) for name, tensor in tensors.items()], **options)
    for step in range(steps):
        set_grads(tensors, gradients(step, dtype))
        optimizer.step()
    return tensors, optimizer


def attention(named=False):
    """Layers of one shape, in an order that is not the alphabet's, after one step."""
    model = torch.nn.ModuleDict({name: torch.nn.Linear(2, 2, False) for name in "qkv"})
    optimizer = torch.optim.AdamW(model.named_parameters() if named else model.parameters())
    for index, weight in enumerate(model.parameters()):
        weight.grad = torch.full((2, 2), 10.0 * (index + 1))
    optimizer.step()
    return model, optimizer, interop.from_torch(dict(model.named_parameters()))
