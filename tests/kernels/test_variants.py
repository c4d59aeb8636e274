"""Every variant of every kernel gives its reference's values and gradients.

cuDNN's attention runs as JAX's own implementation of the same call, and splash attention in
Pallas's interpreter. On a GPU or a TPU, that device's variants run as they are.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxnative import kernels
from jaxnative._kernels.attention import variants
from jaxnative._kernels.optim import stacks
from jaxnative._xla import choices, dispatch, whole_loops
from tests.kernels.variant_cases import CASES

RUNS = [(name, key) for name, case in CASES.items() for key in case.platforms.split()]


@pytest.fixture(autouse=True)
def _thresholds_that_a_test_can_reach(monkeypatch):
    monkeypatch.setattr(variants, "_SCORES_PER_LARGE_BLOCK", 1 << 20)
    monkeypatch.setattr(stacks, "FEWEST_LEAVES", stacks.HEIGHT)
    monkeypatch.setattr(whole_loops, "is_available", whole_loops.is_honoured)
    monkeypatch.setattr(whole_loops, "core_count", lambda: 1)


def is_float(x):
    return jnp.issubdtype(x.dtype, jnp.floating)


def with_gradients(case):
    """The results, and the gradients of a sum in which each element has its own weight."""

    def total(*operands):
        results = jax.tree.leaves(case.function(*operands))
        weighted = (
            jnp.sum(x * np.random.default_rng(2).standard_normal(x.shape).astype(x.dtype))
            for x in filter(is_float, results)
        )
        return sum(weighted, jnp.float32(0)), results

    def run(*operands):
        floats = [i for i, x in enumerate(operands) if is_float(x) and case.differentiable]
        return jax.grad(total, floats, has_aux=True)(*operands) if floats else total(*operands)[1]

    return jax.jit(run)


def test_every_variant_has_a_case():
    covered = {(kernel, key) for name, key in RUNS for kernel in CASES[name].kernels.split()}
    assert covered == {
        (name, key) for name, kernel in dispatch.REGISTRY.items() for key in kernel.variants
    }


@pytest.mark.parametrize(("name", "key"), RUNS)
def test_a_variant_agrees_with_its_reference(name, key):
    case = CASES[name]
    function, operands = with_gradients(case), case.operands()
    with jax.enable_x64(case.x64):
        with kernels.reference():
            expected = function(*operands)
        with dispatch.simulate("rocm" if key == "accelerator" else key):
            lowered = function.lower(*operands)
        actual = lowered.compile()(*operands)

    found = choices.read(lowered.as_text(debug_info=True))
    for kernel in case.kernels.split():
        variant = dispatch.REGISTRY[kernel].variants[key].name or key
        taken = [choice for choice in found if choice.kernel == kernel]
        assert variant in {choice.variant for choice in taken}, (kernel, *map(str, taken))

    for ours, plain in zip(*map(jax.tree.leaves, (actual, expected)), strict=True):
        assert (ours.shape, ours.dtype) == (plain.shape, plain.dtype)
        ours, plain = (np.asarray(x, float if is_float(x) else None) for x in (ours, plain))
        assert np.isfinite(plain).all()
        assert plain.any()
        np.testing.assert_allclose(ours, plain, 0, case.tolerance * np.abs(plain).max())
