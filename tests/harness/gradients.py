"""Checks an op's derivatives."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import torch

from jaxnative import interop
from tests.harness.compare import assert_matches, flatten
from tests.harness.programs import Program
from tests.harness.refusals import answer, quietly
from tests.harness.samples import Maker, is_inexact
from tests.harness.values import doubled, loose_row


def _torch_gradients(oracle, call, tensors, weights):
    varied = call.varied()
    leaves = [t.detach().clone().requires_grad_(i in varied) for i, t in enumerate(tensors)]
    # An oracle may work in place, which a leaf does not allow.
    results = flatten(quietly(oracle, call, [leaf.clone() for leaf in leaves]))
    pairs = zip(filter(is_inexact, results), weights, strict=True)
    pairs = [(result, weight.to(result.dtype)) for result, weight in pairs if result.requires_grad]
    inputs = [leaves[i] for i in varied]
    if not pairs:
        return [torch.zeros_like(t) for t in inputs]
    outputs, cotangents = zip(*pairs, strict=True)
    return torch.autograd.grad(outputs, inputs, cotangents, materialize_grads=True)


def _of_varied(function, call, arrays):
    """``function`` from the varied arrays to the inexact results, and those arrays."""

    def restricted(inputs):
        replaced = dict(zip(call.varied(), inputs, strict=True))
        results = flatten(function([replaced.get(i, x) for i, x in enumerate(arrays)]))
        return [r for r in results if r is not None and jnp.issubdtype(r, jnp.inexact)]

    return restricted, [arrays[i] for i in call.varied()]


def _weights(tensors, seed):
    make = Maker(torch.float32, seed)
    return [make(*t.shape, low=0.5, high=1.5, dtype=t.dtype) for t in tensors if is_inexact(t)]


def add_gradient(program, row, call, dtype):
    """Checks a vector-Jacobian product against PyTorch's, which is the conjugate of JAX's."""
    expected = answer(row.oracle, call)
    function, weights = row.traceable(call, expected), _weights(flatten(expected), seed=1)

    def pull_back(inputs):
        arrays, weights = inputs
        transpose = jax.vjp(*_of_varied(function, call, arrays))[1]
        return list(map(jnp.conj, *transpose(list(map(jnp.conj, weights)))))

    gradients_at = functools.partial(_torch_gradients, row.oracle, call, weights=weights)
    note = f"gradient of {row.name}: {call}"
    verify = functools.partial(
        assert_matches,
        expected=gradients_at(call.tensors),
        tolerance=row.gradient_tolerance.get(dtype) or row.tolerance.get(dtype),
        exact=functools.cache(lambda: gradients_at(doubled(call.tensors))),
        signed_zeros=False,  # A mask and a product with 0 both serve to stop a gradient.
        note=note,
    )
    program.add(pull_back, (call.arrays(), interop.from_torch(weights)), verify, note)


def add_forward_mode(program, row, call, dtype):
    """The jvp must be the transpose of the vjp, which is checked against PyTorch."""
    expected = answer(row.oracle, call)
    function = row.traceable(call, expected)
    tangents = interop.from_torch(_weights([call.tensors[i] for i in call.varied()], seed=2))
    weights = interop.from_torch(_weights(flatten(expected), seed=3))

    def both_ways(inputs):
        arrays, tangents, weights = inputs
        restricted, varied = _of_varied(function, call, arrays)
        pushed = jax.jvp(restricted, [varied], [tangents])[1]
        return pushed, jax.vjp(restricted, varied)[1](weights)[0]

    def verify(results):
        forward, backward = (
            sum(np.sum(np.multiply(*pair)).real for pair in zip(*lists, strict=True))
            for lists in zip(results, (weights, tangents), strict=True)
        )
        assert np.isfinite(forward), "the first sample must have a finite gradient"
        np.testing.assert_allclose(forward, backward, rtol=1e-4, atol=1e-4)

    note = f"forward mode of {row.name}: {call}"
    program.add(both_ways, (call.arrays(), tangents, weights), verify, note)


def check_gradient(op, oracle, call, *, tolerance=None):
    """``add_gradient`` for one call outside the tables."""
    with Program() as program:
        add_gradient(program, loose_row(op, oracle, tolerance), call, None)
