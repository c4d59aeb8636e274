"""The ops that reorder dimensions, against PyTorch."""

import torch

from tests.harness import (
    Call,
    Row,
    suite,
)
from tests.ops.shape.samples import MOVED, matrices


def transposes(make):
    yield Call(make(2, 3, 4), 0, -1)
    yield Call(make(), 0, -1)
    yield Call(make(0, 2), 1, 0)
    yield Call(make(2, 3), 0, 2)


def permutations(make):
    yield Call(make(2, 3, 4), [-1, 0, 1])
    yield Call(make(), [0])
    for dims in ([0], [0, 0], [0, 2]):
        yield Call(make(2, 3), dims)


def mkldnn_transpose_reference(input, dim0, dim1):
    if input.requires_grad or input.ndim < 2 or input.numel() == 0:
        return input.transpose(dim0, dim1)
    input.transpose(dim0, dim1)  # Refuses a bad dim, which mkldnn does not check.
    return torch._mkldnn_transpose(input.to_mkldnn(), dim0, dim1).to_dense()


def permutations_as_a_method(make):
    return [*permutations(make), Call(make(2, 3), 1, 0)]


def ranks(make):
    return [Call(make(2, 3)), Call(make(2, 3, 4)), Call(make(2)), Call(make())]


def attribute(name):
    dtypes = (torch.float32, torch.complex64) if "H" in name else MOVED
    return Row(name, ranks, lambda x: getattr(x, name), dtypes)


TestTransposing = suite(
    Row("t", matrices, dtypes=MOVED),
    Row("t_copy", matrices, dtypes=MOVED),
    *(
        Row(name, transposes, dtypes=MOVED)
        for name in "transpose transpose_copy swapaxes swapdims".split()
    ),
    Row("mkldnn_transpose", transposes, mkldnn_transpose_reference, MOVED),
    Row("permute", permutations_as_a_method, torch.Tensor.permute, MOVED),
    Row("permute_copy", permutations, dtypes=MOVED),
    Row("movedim"),
    Row("moveaxis", lambda make: [Call(make(2, 3, 4), 0, -1), Call(make(), 0, -1)], dtypes=MOVED),
    *map(attribute, ("T", "H", "mT", "mH")),
    Row("adjoint", ranks, dtypes=(torch.complex64,)),
)
