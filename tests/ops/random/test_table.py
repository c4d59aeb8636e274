"""The samplers' shapes, dtypes and refusals, against PyTorch. Their draws are tested elsewhere."""

import math
import subprocess
import sys
from pathlib import Path

import torch

from tests.harness import FREE, Call, OpInfo, Row, assert_same_kind, suite

aten = torch.ops.aten
NAN, INF = math.nan, math.inf
SINGLE = (torch.float32,)

FILLS = {
    "random": [(), (2,), (0, 2), (1, None), (0,), (5, 5), (-1, 2), (257,), (70_000,), (2.5,)],
    "uniform": [(), (-1.0,), (1, 1), (2, 1), (0, INF), (NAN, 1), (0, 1e5), (-6e4, 6e4)],
    "cauchy": [(), (1.0, 2.0), (0, 0), (0, -1), (0, NAN)],
    "log_normal": [(), (1.0, 2.0), (0, 0), (0, NAN)],
    "exponential": [(), (2.0,), (0,), (-1.0,), (NAN,), (INF,)],
    "geometric": [(0.5,), (0.0,), (1.0,), (NAN,)],
}


def row(name, *args, **fields):
    return Row(name, *args, compare=assert_same_kind, differentiable=False, **fields)


def filling(name, **fields):
    def samples(make):
        narrow = [torch.float16, *[torch.uint8] * (name == "random")]
        yield Call(make(2, 3), *FILLS[name][0])
        yield from (Call(make(2, 3, dtype=d), *args) for d in narrow for args in FILLS[name])
        yield from (Call(make(*shape), *FILLS[name][0]) for shape in [(), (0, 2)])
        for dtype in (torch.bool, torch.int16, torch.complex64):
            yield Call(make(2, 3, dtype=dtype), *FILLS[name][0])

    return row(name, samples, getattr(aten, name), SINGLE, **fields)


def normals(make):
    x, half, integers = torch.ones(3), torch.ones(3).half(), torch.ones(3).int()
    for args in [
        *[(x,), (x, 0.0), (2.0, x), (2, half), (x[:, None], x), (half, x), (half[0], x)],
        *[(x, integers), (x.cfloat(), x), (x[:0], 1.0), (0.0, 1.0, (2, 0)), (x[0], x[0], [2])],
        *[(x, -1.0), (0.0, x * NAN), (0.0, -1.0, (2,)), (0.0, 1.0), (0.0, 1.0, (-1,))],
        *[(integers, 1.0), (0.0, integers), (0.0, x.cfloat()), (x, x[:2]), (x, 1.0, (3,))],
    ]:
        yield Call(*args)
    yield Call(0, 1, (2,), dtype=torch.int32)


def by_element(name, count=1):
    def samples(make):
        for x in (torch.ones(2, 3), torch.ones(()), torch.ones(0, 2), torch.ones(2, 0)):
            yield Call(*[x] * count)
        yield Call(*[torch.ones(2).int()] * count)

    return row(name, samples, dtypes=SINGLE)


def chances(make):
    yield Call(make(2, 3), make(3, low=0, high=1))
    yield Call(make(2, dtype=torch.int8), 1)
    yield Call(make(2, dtype=torch.bool))
    yield Call(make(3), make(2, 3, low=0, high=1))
    yield Call(make(3), torch.ones(3).int())
    yield Call(make(3), -0.5)
    yield Call(make(3, dtype=torch.complex64))


def counts(make):
    yield Call(5)
    yield Call(0)
    yield Call(-1)
    yield Call(256, dtype=torch.uint8)
    yield Call(2050, dtype=torch.float16)


def sized(*before):
    return {"symbolic": lambda make: Call(*before, [FREE, 2])}


TestSamplers = suite(
    *map(filling, FILLS),
    row("normal", normals, dtypes=SINGLE, opinfo=OpInfo("normal", "normal.number_mean")),
    row("normal_", opinfo="normal.in_place"),
    row("normal_functional", lambda make: [Call(make(3), 1, 2)], aten.normal_functional, SINGLE),
    *map(by_element, ("poisson", "standard_gamma", "sample_dirichlet")),
    by_element("binomial", 2),
    row("rand", lambda make: [Call(2, 3), Call([2], dtype=torch.int32)], dtypes=SINGLE, **sized()),
    row("randn", **sized()),
    row("randint", **sized(FREE)),
    row("randperm", counts, dtypes=SINGLE, symbolic=lambda make: Call(FREE)),
    *map(row, ("rand_like", "randn_like", "randint_like", "bernoulli")),
    row("bernoulli_", chances, torch.Tensor.bernoulli_, SINGLE),
    row(
        "multinomial",
        # An out form casts the indices to any dtype that is not of a lower kind.
        opinfo=OpInfo(inapplicable_errors=["Long tensor out"]),
        symbolic=lambda make: Call(make(FREE, 4, low=1), 3, True),
    ),
)


def test_running_out_of_memory_in_an_op_that_checks_values_raises():
    """Each asks for 4 PiB, more than a process can address, so nothing is written."""
    program = """
import jax, jax.numpy as jnp
from jaxnative import ops
for call in (
    lambda: ops.one_hot(jnp.zeros(2**20, int), 2**30),
    lambda: ops.uniform(jax.random.key(0), (2**25, 2**25)),
):
    try:
        call()
    except jax.errors.JaxRuntimeError as error:
        assert "Out of memory" in str(error), error
    else:
        raise AssertionError("the call returned")
"""
    root = Path(__file__).parents[3]
    subprocess.run([sys.executable, "-c", program], cwd=root, check=True, timeout=300)
