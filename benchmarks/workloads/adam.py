"""AdamW steps with donation, beside PyTorch's fused kernel and Optax."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import torch
from jax import Array

from benchmarks.harness import Contest, Jitted, Workload, close, tensors_of, torch_device
from jaxnative import optim

Shapes = list[tuple[int, ...]]

LR, WEIGHT_DECAY, LOSS_SCALE, MAX_NORM = 1e-2, 1e-2, 2.0**16, 1.0


def gpt_shapes(scale: float) -> Shapes:
    """12 layers of width 512 and a vocabulary of 40,960: 59M parameters in 146 leaves."""
    width = round(512 * scale**0.5)
    linears = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
    layer = [*linears, *((fan_out,) for _, fan_out in linears), *[(width,)] * 4]
    return [(80 * width, width), (2 * width, width), *layer * 12]


def small_shapes(scale: float) -> Shapes:
    return [(32, 32), (32,)] * round(200 * scale)


def random_tree(shapes: Shapes, dtype: Any, seed: int, factor: float = 1) -> list[Array]:
    """Magnitudes in [0.5, 1.5) times ``factor``, so that no first step hinges on ``eps``."""
    generator = np.random.default_rng(seed)
    centred = (2 * generator.random(shape, np.float32) - 1 for shape in shapes)
    return [jnp.asarray((x + np.copysign(0.5, x)) * factor, dtype) for x in centred]


def torch_adamw(params: list[Array], grads: list[Array]) -> tuple[Any, torch.optim.AdamW]:
    tensors = tensors_of(params)
    for tensor, grad in zip(tensors, tensors_of(grads), strict=True):
        tensor.grad = grad
    return tensors, torch.optim.AdamW(tensors, LR, weight_decay=WEIGHT_DECAY, fused=True)


def optax_contender(tx: Any, params: list[Array], grads: list[Array], scale: Any = None) -> Jitted:
    def step(params: Any, state: Any, grads: Any, scale: Any) -> Any:
        if scale is not None:
            grads = jax.tree.map(lambda grad: grad / scale, grads)
        updates, state = tx.update(grads, state, params)
        return optax.apply_updates(params, updates), state

    return Jitted(step, [jnp.copy(p) for p in params], tx.init(params), grads, scale, carried=2)


def floor(grads: list[Array], grad_reads: int = 1) -> Jitted:
    """Rewrites three arrays for each parameter in place, and reads its gradient."""

    def move(params: list[Array], moments: list[Array], grads: list[Array]) -> Any:
        total = sum(jnp.sum(grad) for _ in range(grad_reads - 1) for grad in grads)
        params = [total + grad - param for param, grad in zip(params, grads, strict=True)]
        return params, [-moment for moment in moments]

    params, moments = ([jnp.copy(grad) for grad in grads * copies] for copies in (1, 2))
    return Jitted(move, params, moments, grads, carried=2)


def plain_step(shapes: Callable[[float], Shapes], dtype: Any, scale: float) -> Contest:
    params = random_tree(shapes(scale), dtype, seed=0, factor=0.02)
    grads = random_tree(shapes(scale), dtype, seed=1)
    opt = optim.AdamW(LR, weight_decay=WEIGHT_DECAY)
    tensors, reference = torch_adamw(params, grads)

    def pytorch() -> Any:
        reference.step()
        return tensors

    return Contest(
        stock=optax_contender(optax.adamw(LR, weight_decay=WEIGHT_DECAY), params, grads),
        jaxnative=Jitted(
            lambda p, s, g: opt.step(p, g, s), params, opt.init(params), grads, carried=2
        ),
        pytorch=pytorch,
        check=close(rtol=float(jnp.finfo(dtype).eps), atol=1e-7),
        # Optax rounds every intermediate to the parameters' dtype.
        stock_check=close(atol=1e-3 if dtype == jnp.bfloat16 else 1e-6),
        floor=floor(grads),
    )


def scaled_step(scale: float) -> Contest:
    params = random_tree(gpt_shapes(scale), jnp.float32, seed=0, factor=0.02)
    grads = random_tree(gpt_shapes(scale), jnp.float32, seed=1, factor=LOSS_SCALE)
    opt, scaler = (
        optim.AdamW(LR, weight_decay=WEIGHT_DECAY),
        optim.GradScaler(init_scale=LOSS_SCALE),
    )
    tensors, reference = torch_adamw(params, grads)
    reference_scaler = torch.amp.GradScaler(torch_device().type, LOSS_SCALE)
    reference_scaler.scale(torch.ones((), device=torch_device()))

    def step(params: Any, state: Any, scaler: optim.GradScaler, grads: Any) -> Any:
        return scaler.step(opt, params, grads, state, max_grad_norm=MAX_NORM)

    def pytorch() -> Any:
        reference_scaler.unscale_(reference)
        torch.nn.utils.clip_grad_norm_(tensors, MAX_NORM, foreach=True)
        reference_scaler.step(reference)
        # Unscaling is in place. Repeated, it would end in subnormals, which are slow to compute on.
        reference_scaler.update(1.0)
        return tensors

    clipped = optax.chain(
        optax.clip_by_global_norm(MAX_NORM), optax.adamw(LR, weight_decay=WEIGHT_DECAY)
    )
    return Contest(
        stock=optax_contender(
            optax.apply_if_finite(clipped, 100), params, grads, jnp.float32(LOSS_SCALE)
        ),
        jaxnative=Jitted(step, params, opt.init(params), scaler, grads, carried=3),
        pytorch=pytorch,
        check=close(atol=1e-6),
        floor=floor(grads, grad_reads=2),
    )


row = functools.partial(Workload, "adam", largest_scale=4)

WORKLOADS = [
    row("AdamW, 59M float32", functools.partial(plain_step, gpt_shapes, jnp.float32)),
    row("AdamW, 59M bfloat16", functools.partial(plain_step, gpt_shapes, jnp.bfloat16)),
    Workload(
        "adam", "AdamW, 400 small leaves", functools.partial(plain_step, small_shapes, jnp.float32)
    ),
    row("Unscale, clip and AdamW, 59M float32", scaled_step, largest_scale=2),
]
