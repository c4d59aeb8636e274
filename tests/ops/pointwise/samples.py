"""Samples that several modules' rows share."""

import torch

from tests.harness import Call, OpInfo, Row

LARGE = 5000
FLOAT32 = (torch.float32,)
TWO_FLOATS = (torch.float32, torch.bfloat16)


def unary(make):
    yield Call(make(3, 5, low=0.1, high=0.9) if make.is_float else make(3, 5, nonzero=True))
    yield Call(torch.cat([make.special(), make(40, nonzero=True)]))
    yield Call(make(nonzero=True))
    yield Call(make(0, 2))
    yield Call(torch.cat([make(LARGE, nonzero=True), make.special()]))


def binary(make):
    yield from edge_pairs(make)
    yield Call(make(2, 1), make(3, nonzero=True))
    yield Call(make(), make(nonzero=True))
    yield Call(make(0, 2), make(2))
    yield Call(make(LARGE), make(LARGE, nonzero=True))
    yield Call(make(4, dtype=torch.int16), make(4, nonzero=True))
    yield Call(make(2), make(3))


def complex_number(make):
    """None for float16, where PyTorch's result is complex32."""
    return () if make.dtype == torch.float16 else (1.5 - 2j,)


def binary_or_number(make):
    yield from binary(make)
    for number in (3, -0.1, *complex_number(make)):
        yield Call(make(6), number)


def edges(make):
    """For an op whose shapes and dtypes OpInfo covers."""
    return list(unary(make))[:2]


def edge_pairs(make):
    yield Call(make(3, 5, low=0.5), make(3, 5, nonzero=True))
    yield Call(make.special()[:, None], make.special())


def one_pair(make):
    yield Call(make(3, 5, low=1), make(3, 5, low=1))


def reflected(name, entry, dtype=torch.float32, **changes):
    """The row of a reflected operator, such as ``__radd__``, whose operands come swapped."""
    # Such an entry's only error is a number for self, which is a good second operand for the op.
    opinfo = OpInfo(entry, inapplicable_errors=[""], **changes)
    method, swapped = getattr(torch.Tensor, entry), lambda op, a, b: op(b, a)
    return Row(name, one_pair, method, (dtype,), opinfo=opinfo, adapter=swapped)
