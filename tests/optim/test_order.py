"""Unequal step counts stay with their parameters when a state moves to another kind of tree."""

from collections import OrderedDict

import chex
import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import pytest

from jaxnative import optim
from tests.harness import assert_refused
from tests.optim.family import FULL, full

PARAMS = OrderedDict(q=jnp.full((1, 2), 0.5), k=jnp.full((1, 2), -1.0), v=jnp.full((1, 2), 2.0))


def trained(opt, params, state, missing):
    for name in missing:
        params, state = opt.step(params, params | dict.fromkeys(name), state)
    return params, state


def restored(run, blank, folder):
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(folder / "run", run)
        checkpointer.wait_until_finished()
        return checkpointer.restore(folder / "run", blank)


@pytest.mark.parametrize("rule", ["Adam", "NAdam"])
def test_a_dicts_state_goes_on_in_an_unsorted_tree_once_it_is_reordered(rule, tmp_path):
    opt = full(rule)
    run = trained(opt, dict(PARAMS), opt.init(dict(PARAMS)), ["k", "k", "v"])
    params, state = restored(run, (PARAMS, opt.init(PARAMS)), tmp_path)
    with pytest.raises(ValueError, match=r"optim\.reorder_state"):
        opt.step(params, params, state)
    state = optim.reorder_state(state, dict(params))
    assert optim.reorder_state(state, params) is state
    moved = jax.jit(opt.step)(params, params, state)[0]
    chex.assert_trees_all_close(dict(moved), trained(opt, *run, [""])[0], rtol=1e-6)


@pytest.mark.parametrize("rule", FULL)
def test_under_jit_counts_of_unknown_order_give_nan(rule, request):
    if rule not in ("AdamW", "SGD"):
        request.getfixturevalue("only_if_exhaustive")
    opt = full(rule)
    step, state = jax.jit(opt.step), opt.init(PARAMS)
    for counts, is_known in (([2, 2, 2], True), ([1, 2, 3], False)):
        params, _ = step(PARAMS, PARAMS, state._replace(steps=jnp.array(counts)))
        assert (np.isfinite if is_known else np.isnan)(list(params.values())).all()


def test_reorder_state_refuses_what_does_not_fit():
    state = optim.Adam().init(PARAMS)
    assert_refused(optim.reorder_state, state._asdict(), PARAMS, match="got a dict")
    assert_refused(optim.reorder_state, state, [PARAMS["q"]], match="3 parameters, got 1")
