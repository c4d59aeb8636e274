"""Inference, a training step and a loop of steps of one model, each done by every contender."""

import copy
import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import torch
from jax import Array
from torch import Tensor, nn

from benchmarks.harness import Contest, Jitted, close, torch_device
from benchmarks.models import products, stock
from benchmarks.models.modules import Subject
from benchmarks.workloads.training import ADAM_EPS, LR, WEIGHT_DECAY
from jaxnative import export, interop, optim
from jaxnative.nn import functional

STEPS_IN_A_LOOP = 8
_OPTIONS: dict[str, Any] = {"eps": ADAM_EPS, "weight_decay": WEIGHT_DECAY}


def _prepared(subject: Subject) -> tuple[nn.Module, Tensor, Tensor]:
    """The module in train mode, its input, and labels."""
    torch.manual_seed(0)
    module, x = subject.build().train().to(torch_device()), subject.example().to(torch_device())
    with torch.no_grad():  # With the first running statistics, MobileNet's values would vanish.
        logits = module(x)
    return module, x, torch.randint_like(logits[:, 0], logits.shape[1], dtype=torch.int64)


def _converted(module: nn.Module, x: Tensor) -> export.Model:
    return export.from_torch(module, (x,), dynamic_shapes=[None])


def _bytes_of(*groups: Any) -> int:
    return sum(tensor.nbytes for group in groups for tensor in group)


def inference(subject: Subject, with_compile: bool) -> Contest:
    module, x, _ = _prepared(subject)
    model = _converted(module.eval(), x)

    def jitted(apply: Callable[..., Any]) -> Jitted:
        arrays = model.params, model.buffers, interop.from_torch(x)
        return Jitted(lambda *arrays: apply(*arrays, key=jax.random.key(0))[0], *arrays)

    def runner(forward: Callable[[Tensor], Tensor]) -> Callable[[], Tensor]:
        return torch.inference_mode()(lambda: forward(x))

    def check(result: Array, expected: Tensor) -> None:
        close(rtol=0, atol=2e-4 * float(expected.abs().max()))(interop.from_torch(result), expected)

    plain = jitted(stock.convert(module, x))
    return Contest(
        jitted(model.apply),
        plain,
        runner(module),
        check,
        floor=products.floor(plain),
        torch_compile=runner(torch.compile(module)) if with_compile else None,
        pytorch_bytes=_bytes_of(module.parameters(), module.buffers(), [x]),
    )


def _pytorch_step(
    module: nn.Module, x: Tensor, labels: Tensor, with_compile: bool = False, steps: int = 1
) -> Callable[[], Any]:
    """Trains a copy of ``module``. A call makes ``steps``, and returns the copy's weights."""
    module = copy.deepcopy(module)
    optimizer = torch.optim.AdamW(module.parameters(), LR, **_OPTIONS, fused=True)
    weights = dict(module.named_parameters()), dict(module.named_buffers())

    def loss() -> Tensor:
        return nn.functional.cross_entropy(module(x), labels)

    forward = torch.compile(loss) if with_compile else loss

    def step() -> Any:
        for _ in range(steps):
            torch.autograd.backward(forward())
            optimizer.step()
            optimizer.zero_grad()
        return weights

    return step


def _distance(first: Mapping[str, Any], second: Mapping[str, Any]) -> float:
    first, second = interop.from_torch((first, second))
    gaps = [np.linalg.norm(np.asarray(first[name]) - np.asarray(second[name])) for name in second]
    return float(np.linalg.norm(gaps))


def _jax_step(
    apply: Callable[..., Any], criterion: Callable[..., Any], update: Callable[..., Any]
) -> Callable[..., Any]:
    def step(weights: Any, state: Any, key: Array, x: Array, labels: Array) -> Any:
        params, buffers = weights
        key, draw = jax.random.split(key)

        def loss(params: Any) -> Any:
            logits, written = apply(params, buffers, x, key=draw)
            return criterion(logits, labels), written

        (value, buffers), grads = jax.value_and_grad(loss, has_aux=True)(params)
        params, state = update(params, grads, state)
        return (params, buffers), state, key, value

    return step


def _in_a_loop(step: Callable[..., Any]) -> Callable[..., Any]:
    """The loop that the manual teaches: one call takes a stack of batches."""

    def body(carry: Any, batch: Any) -> Any:
        *carry, loss = step(*carry, *batch)
        return carry, loss

    def loop(weights: Any, state: Any, key: Array, *batches: Array) -> Any:
        carry, losses = jax.lax.scan(body, [weights, state, key], batches)
        return *carry, losses

    return loop


def training(subject: Subject, with_compile: bool, steps: int = 1) -> Contest:
    module, x, labels = _prepared(subject)
    model, batch = _converted(module, x), interop.from_torch((x, labels))
    start = model.params, model.buffers
    opt, tx = optim.AdamW(LR, **_OPTIONS), optax.adamw(LR, **_OPTIONS)

    def stock_loss(logits: Array, labels: Array) -> Any:
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels, axis=1).mean()

    def stock_update(params: Any, grads: Any, state: Any) -> Any:
        updates, state = tx.update(grads, state, params)
        return optax.apply_updates(params, updates), state

    def carried(state: Any) -> tuple[Any, ...]:
        return jax.tree.map(jnp.copy, start), state, jax.random.key(0)

    step = _jax_step(model.apply, functional.cross_entropy, opt.step)
    batches = [jnp.stack([each] * steps) for each in batch] if steps > 1 else batch
    function = _in_a_loop(step) if steps > 1 else step
    ours = Jitted(function, *carried(opt.init(model.params)), *batches, carried=3)
    # It makes a call for each step, since on CPU XLA's convolutions are far slower in a loop.
    step = _jax_step(stock.convert(module, x), stock_loss, stock_update)
    plain = Jitted(step, *carried(tx.init(model.params)), *batch, carried=3, repeats=steps)
    pytorch = functools.partial(_pytorch_step, module, x, labels, steps=steps)
    second_run = pytorch()()

    def check(result: Any, expected: Any) -> None:
        """With dropout, a step must be as far from PyTorch's as PyTorch's own second try is."""
        for ours, theirs, again, before in zip(result, expected, second_run, start, strict=True):
            # In norm, since a ReLU at its kink may round either way and change a few gradients.
            # Each further step adds such changes of its own.
            noise, margin = _distance(again, theirs), 0.02 * steps**0.5 * _distance(before, theirs)
            np.testing.assert_allclose(_distance(ours, theirs), noise, rtol=0.15, atol=margin)

    return Contest(
        ours,
        plain,
        pytorch(),
        check,
        floor=products.floor(plain),
        torch_compile=pytorch(True) if with_compile else None,
        # AdamW keeps two moments of each parameter.
        pytorch_bytes=3 * _bytes_of(module.parameters()) + _bytes_of(module.buffers(), [x, labels]),
    )
