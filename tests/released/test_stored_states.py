"""What earlier releases stored, with Orbax and with pickle, opens and goes on to the same weights.

``python -m tests.released.test_stored_states FOLDER`` writes every optimizer's state. Never replace
a stored file. A pickle names its classes by their modules, which therefore cannot move.
"""

import collections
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
from flax import serialization

from jaxnative import optim
from jaxnative.optim import lr_scheduler
from tests.optim import test_ecosystem as scaled
from tests.optim.family import FULL, full

STORED = Path(__file__).with_name("stored")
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


def from_orbax(name, blank):
    with ocp.StandardCheckpointer() as checkpointer:
        return checkpointer.restore(STORED / name, blank)


def from_pickle(name, blank):
    return pickle.loads((STORED / f"{name}.pickle").read_bytes())


each_format = pytest.mark.parametrize("restore", [from_orbax, from_pickle])


@each_format
def test_every_stored_state_opens_and_continues(restore):
    def assert_same(stored, fresh):
        chex.assert_trees_all_equal_shapes_and_dtypes(stored, fresh)
        for old, new in zip(*map(jax.tree.leaves, (stored, fresh)), strict=True):
            # One digit of float32 is a few units of a remainder.
            np.testing.assert_allclose(
                np.float32(old), np.float32(new), 1e-5, 4 * (old.dtype == "i2")
            )

    fresh = fresh_runs()
    stored = restore("family_1", jax.tree.map(jnp.zeros_like, fresh))
    assert_same(stored, fresh)
    for rule in FULL:
        assert (stored[rule]["state"].count, stored[rule]["state"].steps.tolist()) == (4, [3, 3])
        assert_same(*(advance(rule, **run[rule], steps=[4, 5]) for run in (stored, fresh)))


@each_format
def test_a_stored_run_with_a_scaler_opens_and_continues(restore):
    stored = restore("version_1", scaled.fresh_run())
    assert (stored["state"].count, stored["state"].steps.tolist()) == (4, [2, 3])
    assert (stored["scaler"].get_scale(), stored["scaler"].growth_tracker) == (32768, 2)
    assert stored["scaler"].min_scale == 2.0**-14
    np.testing.assert_array_less(0, stored["state"].max_exp_avg_sq["w"])
    chex.assert_trees_all_close(
        scaled.advance(stored, range(4, 8)), scaled.advance(scaled.fresh_run(), range(8)), atol=1e-6
    )


@each_format
def test_counts_stored_in_an_ordered_dicts_own_order_stay_with_their_parameters(restore):
    """``later`` is where the release that wrote the file came to, after these three steps."""
    opt = optim.AdamW(0.1)
    zeros = collections.OrderedDict(q=jnp.zeros(2), k=jnp.zeros(1), v=jnp.zeros(1))
    stored = restore("ordered_1", {"params": zeros, "state": opt.init(zeros), "later": zeros})
    params, state = stored["params"], stored["state"]
    assert state.steps.tolist() == [4, 2, 1]
    with pytest.raises(ValueError, match="reorder_state"):
        opt.step(params, params, state)
    state = optim.reorder_state(state, params)
    for missing in ("", "q", ""):
        grads = jax.tree.map(jnp.sin, params) | dict.fromkeys(missing)
        params, state = opt.step(params, grads, state)
    chex.assert_trees_all_close(params, stored["later"], rtol=1e-6)


def plateau_after(metrics):
    plateau = lr_scheduler.ReduceLROnPlateau(factor=0.5, patience=1, cooldown=2)
    for metric in metrics:
        plateau = plateau.step(metric)
    return plateau


def test_a_stored_plateau_opens():
    expected, blank = plateau_after([2, 1.5, 3, 3, 3]), plateau_after([])
    assert jax.tree.leaves(expected) == [1.5, 0, 1, 5, 1]
    for restored in (
        from_orbax("plateau_1", {"plateau": blank})["plateau"],
        from_pickle("plateau_1", blank),
        serialization.from_bytes(blank, serialization.to_bytes(expected)),
    ):
        chex.assert_trees_all_equal(restored.step(1), expected.step(1), strict=True)


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    target.with_suffix(".pickle").write_bytes(pickle.dumps(jax.device_get(fresh_runs())))
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(target, fresh_runs())
