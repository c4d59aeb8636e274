"""The training step and the loop around it."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from examples.gpt import model
from examples.gpt.corpus import Corpus, Tokens, windows
from jaxnative import optim

T = TypeVar("T")

BATCH, HELD_OUT_BATCH = 16, 128
PEAK_LR = 6e-3
REPORTS = 20
"""How often in a run the held-out loss is measured and a checkpoint is due."""


class Run(NamedTuple):
    """All that a run needs to go on. Losses not yet measured are NaN."""

    params: model.Params
    state: optim.AdamState
    scaler: optim.GradScaler
    train_losses: Array
    held_out_losses: Array


def learning_rate(count: Array, steps: int) -> Array:
    """Rises over the first twentieth of the run, and falls in a line to its end."""
    return PEAK_LR * jnp.minimum(20 * (count + 1) / steps, 1 - count / steps)


def _ready(result: T) -> T:
    """Raises if computing ``result`` failed, as for want of memory. A plain read would hang."""
    return cast(T, jax.block_until_ready(result))


class Trainer:
    """Trains on ``devices``, which share the batch, the parameters and the optimizer's state."""

    def __init__(self, corpus: Corpus, steps: int, seed: int, devices: list[Any]) -> None:
        self.corpus, self.steps, self.seed = corpus, steps, seed
        self.mesh = jax.make_mesh((len(devices),), ("all",), (AxisType.Auto,), devices=devices)
        self.optimizer = optim.AdamW(
            lr=functools.partial(learning_rate, steps=steps),
            betas=(0.9, 0.99),
            weight_decay=0.1,
            groups=[optim.ParamGroup(lambda name, leaf: leaf.ndim < 2, weight_decay=0.0)],
        )
        self._whole = NamedSharding(self.mesh, PartitionSpec())
        shapes = jax.eval_shape(self._start)
        params = jax.tree.map(self._split, shapes.params)
        whole = jax.tree.map(lambda _: self._whole, shapes)
        state = whole.state._replace(exp_avg=params, exp_avg_sq=params)
        shardings = whole._replace(params=params, state=state)
        self._compiled_start = jax.jit(self._start, out_shardings=shardings)
        self._compiled_step, self._compiled_evaluate = (
            jax.jit(function, donate_argnums=0, out_shardings=shardings)
            for function in (self._step, self._evaluate)
        )

    def _split(self, array: Any) -> NamedSharding:
        """Splits the first axis that the devices divide evenly."""
        for axis, size in enumerate(array.shape):
            if size % self.mesh.size == 0:
                return NamedSharding(self.mesh, PartitionSpec(*[None] * axis, "all"))
        return self._whole

    def _batch(self, tokens: Tokens, count: int, step: int) -> Array:
        batch = windows(tokens, count, model.CONTEXT + 1, (self.seed, step))
        sharding = self._split(batch) if count % self.mesh.size == 0 else self._whole
        return jax.make_array_from_callback(batch.shape, sharding, batch.__getitem__)

    def _start(self) -> Run:
        params = model.initial_params(jax.random.key(self.seed), len(self.corpus.alphabet))
        unmeasured = jnp.full(self.steps, jnp.nan, jnp.float32)
        return Run(params, self.optimizer.init(params), optim.GradScaler(), unmeasured, unmeasured)

    def _step(self, run: Run, batch: Array) -> Run:
        def scaled_loss(params: model.Params) -> tuple[Array, Array]:
            loss = model.loss(params, batch)
            return run.scaler.scale(loss), loss  # Late in a long run, the scaled loss overflows.

        grads, loss = jax.grad(scaled_loss, has_aux=True)(run.params)
        losses = run.train_losses.at[run.state.count].set(loss)
        params, state, scaler, _ = run.scaler.step(
            self.optimizer, run.params, grads, run.state, max_grad_norm=1.0
        )
        return Run(params, state, scaler, losses, run.held_out_losses)

    def _evaluate(self, run: Run, batch: Array) -> Run:
        losses = run.held_out_losses.at[run.state.count - 1].set(model.loss(run.params, batch))
        return run._replace(held_out_losses=losses)

    def start(self) -> Run:
        """A run that has taken no step."""
        run: Run = self._compiled_start()
        return _ready(run)

    def train(self, run: Run) -> Iterator[Run]:
        """Takes the remaining steps. Each run that it yields is donated to the next step."""
        held_out = self._batch(self.corpus.held_out, HELD_OUT_BATCH, 0)
        for index in range(int(run.state.count), self.steps):
            run = self._compiled_step(run, self._batch(self.corpus.train, BATCH, index))
            if self.reports_at(index + 1):
                run = _ready(self._compiled_evaluate(run, held_out))
            yield run

    def reports_at(self, count: int) -> bool:
        return count == self.steps or count % -(-self.steps // REPORTS) == 0

    def sample(self, run: Run, length: int) -> str:
        """The model's continuation of a piece of held-out text."""
        generate = jax.jit(model.generate, static_argnames="length", out_shardings=self._whole)
        # Gathered once, since otherwise the devices would confer many times for each character.
        params = jax.jit(lambda params: params, out_shardings=self._whole)(run.params)
        prompt = self.corpus.held_out[: model.CONTEXT]
        key = jax.random.key(self.seed)
        return self.corpus.decode(np.asarray(_ready(generate(params, key, prompt, length))))
