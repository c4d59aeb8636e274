"""Checkpoints of every optimizer's state, which each later release must open.

``python -m tests.optim.test_stored_states FOLDER`` writes them. Never replace the stored ones.
"""

import functools
import pickle
import sys
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import pytest

from jaxnative import optim
from tests.optim.family import FULL, full

STORED = Path(__file__).with_name("stored_state") / "family_1"
PARAMS = {
    "half": np.array([[1.0, 2.0, 0.5], [3.0, -4.0, 0.25]], jnp.bfloat16),
    "single": np.array([0.5, -1.0], np.float32),
}


def advance(rule, params, state, steps):
    """The second step is skipped."""
    opt = full(rule, kahan_sum=True)
    for index in steps:
        grads = jax.tree.map(lambda x, k=index + 1: np.sin(x * k).astype(x.dtype), start(rule))
        params, state = opt.step(params, grads, state, found_inf=index == 1)
    return {"params": params, "state": state}


def start(rule):
    return PARAMS | ({"single": PARAMS["single"][None]} if rule == "Muon" else {})


@functools.cache
def fresh_runs():
    runs = {
        rule: advance(rule, start(rule), full(rule, kahan_sum=True).init(start(rule)), range(4))
        for rule in FULL
    }
    average = optim.WeightAverage(0.5)
    return runs | {"WeightAverage": average.update(PARAMS, average.init(PARAMS))}


def from_orbax():
    with ocp.StandardCheckpointer() as checkpointer:
        return checkpointer.restore(STORED, jax.tree.map(jnp.zeros_like, fresh_runs()))


def from_pickle():
    """The file names its classes by their modules, which therefore cannot move."""
    return pickle.loads(STORED.with_suffix(".pickle").read_bytes())


@pytest.mark.parametrize("restore", [from_orbax, from_pickle])
def test_every_stored_state_opens_and_continues(restore):
    def assert_same(stored, fresh):
        chex.assert_trees_all_equal_shapes_and_dtypes(stored, fresh)
        for old, new in zip(*map(jax.tree.leaves, (stored, fresh)), strict=True):
            # One digit of float32 is a few units of a remainder.
            np.testing.assert_allclose(
                np.float32(old), np.float32(new), 1e-5, 4 * (old.dtype == "i2")
            )

    stored, fresh = restore(), fresh_runs()
    assert_same(stored, fresh)
    for rule in FULL:
        assert (stored[rule]["state"].count, stored[rule]["state"].steps.tolist()) == (4, [3, 3])
        assert_same(*(advance(rule, **run[rule], steps=[4, 5]) for run in (stored, fresh)))


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    target.with_suffix(".pickle").write_bytes(pickle.dumps(jax.device_get(fresh_runs())))
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(target, fresh_runs())
