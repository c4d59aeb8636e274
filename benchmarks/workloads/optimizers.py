"""A donated step of each optimizer, beside PyTorch's fastest form of it and Optax's nearest."""

import functools
import inspect
import timeit
from typing import Any

import jax
import jax.numpy as jnp
import optax
import torch
from jax import Array

from benchmarks.harness import Contest, Jitted, Workload, close, tensors_of
from benchmarks.workloads.adam import LR, Shapes, gpt_shapes, optax_contender, random_tree
from jaxnative import optim

_LAYER_LEAVES = 12
_TOKENS = 32


def short_gpt_shapes(scale: float) -> Shapes:
    """4 layers of width 512 and a vocabulary of 10,240: 18M parameters in 50 leaves."""
    (vocabulary, width), *rest = gpt_shapes(scale)
    return [(vocabulary // 4, width), *rest[: 1 + 4 * _LAYER_LEAVES]]


def matrix_shapes(scale: float) -> Shapes:
    width = round(256 * scale**0.5)
    return [(width, 2 * width), (2 * width, width)] * 2


def averaged_sgd() -> optax.GradientTransformation:
    """Optax has no ASGD. This is its SGD with a running mean of the parameters."""

    def update(updates: Any, state: Any, params: Any = None) -> Any:
        mean, count = state
        stepped = optax.apply_updates(params, updates)
        return updates, (optax.incremental_update(stepped, mean, 1 / (count + 1)), count + 1)

    mean = optax.GradientTransformation(lambda p: (jax.tree.map(jnp.copy, p), jnp.int32(0)), update)
    return optax.chain(optax.add_decayed_weights(1e-4), optax.sgd(LR), mean)


# Each rule's options, its counterpart, and whether that has the same first step.
RULES: dict[str, tuple[dict[str, Any], Any, bool]] = {
    "SGD": ({"momentum": 0.9}, optax.sgd(LR, 0.9), True),
    "RMSprop": ({}, optax.rmsprop(LR, 0.99, eps_in_sqrt=False), True),
    "Adagrad": ({}, optax.adagrad(LR, 0.0, 1e-10), True),
    "Adadelta": ({}, optax.adadelta(LR), True),
    "Adam": ({}, optax.adam(LR), True),
    "Adamax": ({}, optax.adamax(LR), True),
    "NAdam": ({}, optax.nadam(LR), False),
    "RAdam": ({}, optax.radam(LR), True),
    "ASGD": ({"t0": 0.0}, averaged_sgd(), True),
    "Rprop": ({}, optax.rprop(LR), False),
    "Adafactor": ({}, optax.adafactor(LR), False),
    "Muon": ({}, optax.contrib.muon(LR, weight_decay=0.1), False),
}


def fastest_pytorch(rule: str, options: Any, params: list[Array], grads: list[Array]) -> Any:
    """A step of whichever is fastest: the plain loop, ``foreach`` or ``fused``."""
    kind = getattr(torch.optim, rule)
    choices = [name for name in ("foreach", "fused") if name in inspect.signature(kind).parameters]

    def stepper(form: dict[str, bool]) -> Any:
        tensors = tensors_of(params)
        for tensor, grad in zip(tensors, tensors_of(grads), strict=True):
            tensor.grad = grad
        optimizer = kind(tensors, LR, **options, **form)
        return lambda: optimizer.step() or tensors

    def seconds(form: dict[str, bool]) -> float:
        return min(timeit.repeat(stepper(form), number=1, repeat=3))

    forms = [dict.fromkeys(choices, False), *({name: True} for name in choices)]
    return stepper(min(forms, key=seconds) if choices else {})


def rule_step(rule: str, scale: float) -> Contest:
    options, tx, is_same = RULES[rule]
    shapes = (matrix_shapes if rule == "Muon" else short_gpt_shapes)(scale)
    params, grads = random_tree(shapes, jnp.float32, 0, 0.02), random_tree(shapes, jnp.float32, 1)
    opt = getattr(optim, rule)(LR, **options)
    return Contest(
        stock=optax_contender(tx, params, grads),
        pytorch=fastest_pytorch(rule, options, params, grads),
        jaxnative=Jitted(
            lambda p, s, g: opt.step(p, g, s), params, opt.init(params), grads, carried=2
        ),
        # Muon's steps are about 5e-4, and made in bfloat16.
        check=close(1e-6, 5e-5 if rule == "Muon" else 1e-7),
        stock_check=close(atol=1e-6 if is_same else 2 * LR),
    )


def training_step(scale: float) -> Contest:
    """So few tokens that the optimizer is a good part of the step, as in fine-tuning."""
    width = round(512 * scale**0.5)
    shapes: Shapes = [(40 * width, width), *[(width, 4 * width), (4 * width, width)] * 8]
    params = random_tree(shapes, jnp.float32, 0, 0.02)
    inputs = random_tree([(_TOKENS, width)], jnp.float32, 1)
    # With the usual eps, a first step shows only each gradient's sign.
    options: dict[str, Any] = {"eps": 1e-4, "weight_decay": 0.01}
    opt, unscaled = optim.AdamW(1e-4, **options), optim.GradScaler(enabled=False)
    tx = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(1e-4, **options))
    tensors, (batch,) = [x.requires_grad_() for x in tensors_of(params)], tensors_of(inputs)
    reference = torch.optim.AdamW(tensors, 1e-4, **options, fused=True)

    def loss(params: Any, x: Any, tanh: Any = jnp.tanh) -> Any:
        head, *layers = params
        for up, down in zip(layers[::2], layers[1::2], strict=True):
            x = x + tanh(x @ up) @ down
        return ((x @ head.T) ** 2).mean()

    def ours(params: Any, state: Any, x: Array) -> Any:
        return unscaled.step(opt, params, jax.grad(loss)(params, x), state, max_grad_norm=1.0)

    def stock(params: Any, state: Any, x: Array) -> Any:
        updates, state = tx.update(jax.grad(loss)(params, x), state, params)
        return optax.apply_updates(params, updates), state

    def pytorch() -> Any:
        reference.zero_grad()
        loss(tensors, batch, torch.tanh).backward()
        torch.nn.utils.clip_grad_norm_(tensors, 1.0, foreach=True)
        reference.step()
        return tensors

    return Contest(
        stock=Jitted(stock, [jnp.copy(x) for x in params], tx.init(params), *inputs, carried=2),
        jaxnative=Jitted(ours, params, opt.init(params), *inputs, carried=2),
        pytorch=pytorch,
        check=close(atol=1e-6),
    )


def _name(rule: str) -> str:
    if rule == "Muon":
        return "Muon, 4 matrices of 256 x 512"
    return f"{'SGD with momentum' if rule == 'SGD' else rule}, 18M float32"


row = functools.partial(Workload, "optimizers", largest_scale=4)

WORKLOADS = [
    *(row(_name(rule), functools.partial(rule_step, rule)) for rule in RULES),
    row(f"MLP step with clipping and AdamW, 27M on {_TOKENS} rows", training_step),
]
