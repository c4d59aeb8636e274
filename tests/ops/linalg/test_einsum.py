"""Einstein's notation against PyTorch."""

import jax
import jax.numpy as jnp
import torch

from jaxnative import ops
from tests.harness import Call, OpInfo, Row, suite
from tests.ops.linalg.sums import SUMS


def equations(make):
    a, b, square = make(2, 3), make(3, 4), make(3, 3)
    yield Call("ij,jk,kl->li", a, b, make(4, 2))
    yield Call("b a, a B", [a, b])
    yield Call("...j,...j->...", make(2, 1, 3), make(4, 1))
    yield Call("...j,j->", make(2, 2, 3), make(3))
    yield Call("ii", square)
    yield Call("ii,,j->ij", square, make(), make(0))
    yield Call("i,j->ij", make(2), make(3, dtype=torch.float16))
    yield Call(a, [30, 1], b, [1, 2])
    yield Call(a, [..., 1], b, [1, 2], [2, ...])
    for equation in ("ij", "ij,jk,k", "i,jk", "ij,ik", "ii,jk", "i.,jk", "i1,1k", "......,jk"):
        yield Call(equation, a, b)
    for equation in ("ij,jk->ii", "ij,jk->l", "ij,jk->i->k", "...ijl,jk"):
        yield Call(equation, a, b)
    yield Call("ii", make(1, 3))
    yield Call("ij,jk", a, b.to(torch.float16))
    yield Call(a, [0, 52])
    yield Call("i")


def integer_sums(make):
    for equation in ("ij->", "ij->ji", "ii", "ii->i"):
        yield Call(equation, make(3, 3, dtype=torch.int8))
    yield Call("i,j->ij", make(3, dtype=torch.bool), make(2, dtype=torch.bool))


TestEinsum = suite(
    Row(
        "einsum",
        lambda make: [*equations(make), *integer_sums(make)],
        dtypes=(torch.float32,),
        opinfo=OpInfo(adapter=lambda op, operands, equation: op(equation, operands)),
        **SUMS,
    )
)


def test_the_cheap_pair_goes_first():
    column = jnp.ones((2000, 1))
    function = jax.jit(lambda x: ops.einsum("ij,kj,kl->il", x, x, x))
    memory = function.lower(column).compile().memory_analysis()
    assert memory.temp_size_in_bytes <= 4 * column.nbytes
