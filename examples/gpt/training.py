"""The training step and the loop around it."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from examples.gpt import model
from examples.gpt.corpus import Corpus, Tokens, windows
from jaxnative import optim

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
        self._shardings = whole._replace(params=params, state=state)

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
        scaled_loss, grads = jax.value_and_grad(
            lambda params: run.scaler.scale(model.loss(params, batch))
        )(run.params)
        losses = run.train_losses.at[run.state.count].set(scaled_loss / run.scaler.get_scale())
        params, state, scaler, _ = run.scaler.step(
            self.optimizer, run.params, grads, run.state, max_grad_norm=1.0
        )
        return Run(params, state, scaler, losses, run.held_out_losses)

    def _evaluate(self, run: Run, batch: Array) -> Run:
        losses = run.held_out_losses.at[run.state.count - 1].set(model.loss(run.params, batch))
        return run._replace(held_out_losses=losses)

    def start(self) -> Run:
        """A run that has taken no step."""
        run: Run = jax.jit(self._start, out_shardings=self._shardings)()
        return run

    def train(self, run: Run) -> Iterator[Run]:
        """Takes the remaining steps. Each run that it yields is donated to the next step."""
        step, evaluate = (
            jax.jit(function, donate_argnums=0, out_shardings=self._shardings)
            for function in (self._step, self._evaluate)
        )
        held_out = self._batch(self.corpus.held_out, HELD_OUT_BATCH, 0)
        for index in range(int(run.state.count), self.steps):
            run = step(run, self._batch(self.corpus.train, BATCH, index))
            if self.reports_at(index + 1):
                run = evaluate(run, held_out)
            yield run

    def reports_at(self, count: int) -> bool:
        return count == self.steps or count % -(-self.steps // REPORTS) == 0

    def sample(self, run: Run, length: int) -> str:
        """The model's continuation of a piece of held-out text."""
        generate = jax.jit(model.generate, static_argnames="length", out_shardings=self._whole)
        prompt = self.corpus.held_out[: model.CONTEXT]
        key = jax.random.key(self.seed)
        return self.corpus.decode(np.asarray(generate(run.params, key, prompt, length)))
