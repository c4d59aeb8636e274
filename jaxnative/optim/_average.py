"""A running average of the weights."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxnative._core.compilation import compiled
from jaxnative._core.dtypes import canonical, compute_dtype, real_dtype
from jaxnative._core.errors import entry_point, named_errors
from jaxnative._core.step_checks import check_leaf
from jaxnative._core.types import Scalar, Tensor, Tree
from jaxnative._kernels.optim.moments import interpolate
from jaxnative.optim._base.optimizer import increment
from jaxnative.optim._options.checks import optional
from jaxnative.optim._options.hyperparameters import hyperparameter
from jaxnative.optim._state.parameters import Parameters

_DECAY = optional(hyperparameter(0, 1))


class WeightAverageState(NamedTuple):
    """The state of a ``WeightAverage``, a stored format.

    Attributes:
        n_averaged: An int32 scalar, the number of calls to ``update``.
        average: A tree like the parameters, in float32 or wider, with None for other leaves.
    """

    n_averaged: Array
    average: Tree


@dataclasses.dataclass(frozen=True)
class WeightAverage:
    """``torch.optim.swa_utils.AveragedModel`` for a pytree. The first update copies the weights.

    Half-precision weights are averaged in float32, where a small share of each is not lost.

    Args:
        decay: The old average's share in each update, as in ``get_ema_multi_avg_fn``. With None,
            every update has an equal share, as in stochastic weight averaging.

    >>> ema, params = optim.WeightAverage(decay=0.75), jnp.zeros(1)
    >>> state = ema.update(params, ema.init(params))
    >>> ema.averaged(params, ema.update(params + 1, state))
    Array([0.25], dtype=float32)
    """

    decay: Scalar | None = 0.999

    def __post_init__(self) -> None:
        with named_errors("WeightAverage"):
            _DECAY("decay", self.decay)

    @entry_point
    def init(self, params: Tree) -> WeightAverageState:
        """A state that holds a copy of the float and complex arrays in ``params``.

        Args:
            params: Any pytree. Its other leaves are not averaged.
        """
        model = Parameters(params)
        copies = [jnp.array(x, canonical(compute_dtype(x.dtype))) for x in model.leaves]
        return WeightAverageState(jnp.zeros((), jnp.int32), model.build(copies))

    @entry_point
    def update(self, params: Tree, state: WeightAverageState) -> WeightAverageState:
        """Takes ``params`` into the average. Donate ``state`` to update it in place.

        Args:
            params: The tree that ``init`` was given, as it is now.
            state: What ``init`` or the last ``update`` returned.

        Returns:
            The new state.
        """
        model, decay = Parameters(params), _DECAY("decay", self.decay)
        share = None if decay is None else 1 - decay
        count, averages = _update(_averages(model, state), model.leaves, state.n_averaged, share)
        return WeightAverageState(count, model.build(averages))

    @entry_point
    def averaged(self, params: Tree, state: WeightAverageState) -> Tree:
        """``params`` with a copy of each parameter's average in its place, in its dtype.

        Args:
            params: Supplies the tree, the dtypes, and the leaves that are not averaged.
            state: What the last ``update`` returned.
        """
        model = Parameters(params)
        averages = _averages(model, state)
        return model.merge(model.map(lambda x, y: jnp.array(y, canonical(x.dtype)), averages))


def _averages(model: Parameters, state: WeightAverageState) -> list[Array]:
    if not isinstance(state, WeightAverageState):
        raise TypeError(f"state must be a WeightAverageState, got a {type(state).__name__}")
    averages = model.match("state.average", state.average)
    model.map(lambda param, average: check_leaf(param, average=average), averages)
    return averages


@compiled(name="update")
def _update(
    averages: Tree, params: Tree, count: Tensor, share: Scalar | None
) -> tuple[Array, list[Array]]:
    weight = 1 / (count.astype(canonical(float)) + 1) if share is None else jnp.asarray(share)

    def advance(average: Array, param: Array) -> Array:
        new = param.astype(average.dtype)
        mixed = interpolate(average, new, weight.astype(real_dtype(average.dtype)))
        return jnp.where(count == 0, new, mixed)

    return increment(count), list(map(advance, averages, params))
