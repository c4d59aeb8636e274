"""The randomised factorisations against PyTorch."""

import jax
import numpy as np
import torch

from jaxnative import ops
from tests.harness import BATCH, Call, OpInfo, Row, assert_same_kind, suite
from tests.ops.linalg.sums import SUMS


def rebuilt(op, *args, **kwargs):
    """The factors' signs depend on the draw, but their product does not."""
    u, s, v = op(*args, **kwargs)
    return (u * s[..., None, :]) @ v.conj().mT, s


def row(name, samples):
    # The table passes two thin factors. Its M has full rank, so its results depend on the draw.
    table = OpInfo(
        adapter=lambda op, a, b, **kwargs: op(a @ b.mT, **kwargs),
        compare=assert_same_kind,
        differentiable=False,
    )

    def reference(*args, **kwargs):
        return rebuilt(getattr(torch, name), *args, **kwargs)

    # JAX's own factorisations must know which side of a matrix is the longer.
    options = {"adapter": rebuilt, "opinfo": table, "symbolic": BATCH}
    return Row(name, samples, reference, (torch.float32,), **options, **SUMS)


def matrices(make):
    yield Call(make(2, 5, 3), 3)
    yield Call(make(2, 4), niter=0, M=make(4))


def samples(make):
    yield Call(make(2, 5, 3))
    yield Call(make(5, 3), 4)
    yield Call(make(5, 3), niter=-1)


TestLowRank = suite(row("svd_lowrank", matrices), row("pca_lowrank", samples))


def test_the_largest_singular_values_are_found():
    rng = np.random.default_rng(0)
    u, v = (np.linalg.qr(rng.standard_normal((n, 30)))[0] for n in (40, 60))
    values = 0.5 ** np.arange(30)
    found = ops.svd_lowrank(jax.random.key(0), (u * values) @ v.T, q=6)[1]
    np.testing.assert_allclose(found[:3], values[:3], rtol=1e-4)
