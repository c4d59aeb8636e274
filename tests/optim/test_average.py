"""The running average of the weights."""

import jax
import jax.numpy as jnp
import pytest
import torch
from torch.optim import swa_utils

from jaxnative import interop, optim
from tests.harness import assert_matches
from tests.optim.twins import FILLED, random_tensors


@pytest.mark.parametrize("decay", [None, 0.0, 0.3, 0.999, 1.0])
def test_the_average_follows_pytorchs(decay):
    def module(seed):
        return torch.nn.ParameterDict(random_tensors(seed=seed, shapes=FILLED))

    rule = None if decay is None else swa_utils.get_ema_multi_avg_fn(decay)
    reference = swa_utils.AveragedModel(module(0), multi_avg_fn=rule)
    average, params = optim.WeightAverage(decay), interop.from_torch(dict(module(0)))
    state, update = average.init(params), jax.jit(average.update, donate_argnums=1)
    for seed in range(1, 20):
        reference.update_parameters(module(seed))
        state = update(interop.from_torch(dict(module(seed))), state)
    assert state.n_averaged == reference.n_averaged.item()
    assert_matches(average.averaged(params, state), dict(reference.module.state_dict()))


def test_half_precision_is_averaged_in_float32_and_other_leaves_pass_through():
    average, params = optim.WeightAverage(), {"w": jnp.ones(1, jnp.bfloat16), "act": jax.nn.relu}
    state = average.update(params, average.init(params))
    for _ in range(100):
        state = average.update(params | {"w": params["w"] * 2}, state)
    assert state.average["w"].item() == pytest.approx(2 - 0.999**100, rel=1e-5)
    averaged = average.averaged(params, state)
    assert (averaged["w"].dtype, averaged["act"]) == (jnp.bfloat16, jax.nn.relu)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: optim.WeightAverage(1.5),
            r"WeightAverage: decay must be at least 0 and at most 1, got 1.5",
        ),
        (lambda: optim.WeightAverage().update(jnp.ones(1), ()), "must be a WeightAverageState"),
        (
            lambda: optim.WeightAverage().update(
                jnp.ones(1), optim.WeightAverage().init(jnp.ones(2))
            ),
            r"average has shape \(2,\), but the parameter has \(1,\)",
        ),
    ],
)
def test_refusals(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
