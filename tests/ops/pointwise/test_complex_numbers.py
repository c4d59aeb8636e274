"""Complex numbers and their parts."""

import jax
import jax.numpy as jnp
import torch

from jaxnative import ops
from tests.harness import Call, OpInfo, Row, suite
from tests.ops.pointwise.samples import FLOAT32, edge_pairs, edges


def polar_pairs(make):
    yield Call(make(3, 5, low=0.5), make(3, 5))


def angles(make):
    yield from edges(make)
    yield Call(make.of([0.0, -0.0]))


# float16 parts give complex32 in PyTorch, which JAX lacks.
WIDE = (torch.float32, torch.float64)
# As every out form does, complex_out and polar_out cast their result.
PAIRS = OpInfo(dtypes=WIDE, inapplicable_errors=["for argument 'out'"])
UNARY = "conj conj_physical imag real resolve_conj resolve_neg".split()

TestComplexNumbers = suite(
    Row("complex", edge_pairs, dtypes=FLOAT32, opinfo=PAIRS),
    Row("polar", polar_pairs, dtypes=(torch.float32, torch.bfloat16), opinfo=PAIRS),
    *(Row(name, edges, dtypes=(torch.complex64,)) for name in UNARY),
    Row("isreal", edges, dtypes=(torch.complex64,), differentiable=False),
    Row("angle", angles, dtypes=(torch.float32, torch.complex64)),
)


def test_float16_parts_give_complex64():
    assert ops.complex(jnp.ones(1, jnp.float16), jnp.ones(1, jnp.float16)).dtype == jnp.complex64


def test_polar_has_its_true_gradient_at_any_magnitude():
    slope = jax.grad(lambda size: ops.polar(size, jnp.zeros(2)).real.sum())
    assert slope(jnp.array([0.0, -2.0])).tolist() == [1, 1]
