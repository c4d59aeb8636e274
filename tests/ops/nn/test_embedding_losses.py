"""The triplet and cosine losses against PyTorch."""

import pytest
import torch
import torch.nn.functional as F

from jaxnative import ops
from tests.harness import Call, Maker, OpInfo, Row, check_call, suite

aten = torch.ops.aten
SINGLE = (torch.float32,)


def triplets(make):
    def three(*shape):
        return [make(*shape) for _ in range(3)]

    yield Call(*three(6, 5))
    yield Call(*three(6, 5), 2.5, 3, 0.01, True, reduction="none")
    yield Call(make(1, 5), make(2, 1), make(2, 5), p=float("inf"), reduction="sum")
    yield Call(*three(4, 2), p=1, reduce=False)
    yield Call(*three(), size_average=False)
    yield Call(*three(0, 3))
    yield Call(*[make(2, 3)] * 3, eps=0.0, swap=True)
    yield Call(*three(3), margin=0)
    yield Call(*three(3), reduction="max")
    yield Call(make(3), make(1, 3), make(3))
    yield Call(make(3), make(2), make(3))


def with_own_distance(op, *args, distance_function=None, **kwargs):
    """The samples' distance is a module of PyTorch's."""
    return op(*args, distance_function=distance_function and ops.pairwise_distance, **kwargs)


def distance_triplets(make):
    three = [make(4, 3) for _ in range(3)]
    yield Call(*three, distance_function=lambda a, b: abs(a - b), swap=True, reduction="none")
    yield Call(*three, margin=2.0)
    yield Call(*three, distance_function=lambda a, b: abs(a - b), margin=-1.0)


def pairs(make):
    a, signs = make(4, 3), torch.tensor([1, -1, -1, 0])
    yield Call(a, make(4, 3), signs, -0.5, 0)
    yield Call(a * 0, a * 1e-7, signs)
    yield Call(a, make(1, 3), signs[:1])
    yield Call(a, a, signs[0])
    yield Call(a, a, signs[:3])


TestEmbeddingLosses = suite(
    Row(
        "triplet_margin_loss",
        triplets,
        F.triplet_margin_loss,
        (*SINGLE, torch.bfloat16, torch.int32, torch.complex64),
        opinfo="nn.functional.triplet_margin_loss",
    ),
    Row(
        "nn.functional.triplet_margin_with_distance_loss",
        distance_triplets,
        dtypes=SINGLE,
        # Each call of the caller's function rounds its gradient, and the two calls' cancel.
        opinfo=OpInfo(
            adapter=with_own_distance, gradient_tolerance={torch.bfloat16: (0.016, 2**-7)}
        ),
    ),
    Row("cosine_embedding_loss", pairs, aten.cosine_embedding_loss, SINGLE),
    Row("nn.functional.cosine_embedding_loss"),
)


@pytest.mark.parametrize("code", [0, 1, 2])
def test_triplet_loss_takes_atens_reductions(code):
    make = Maker(torch.float32)
    call = Call(make(4, 3), make(4, 3), make(4, 3), reduction=code)
    check_call(ops.triplet_margin_loss, torch.triplet_margin_loss, call)
