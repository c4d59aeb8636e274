"""The ops that write where a view would read, against PyTorch."""

import torch

from tests.harness import (
    BATCH,
    FREE,
    Call,
    Row,
    suite,
)
from tests.ops.shape.samples import MOVED


def selections(make):
    yield Call(make(2, 3), make(2), 1, -1)
    yield Call(make(2, 3), make(3, dtype=torch.int8), 0, 1)
    yield Call(make(2, 3), make(1), 0, 1)
    yield Call(make(2, 3), make(3), 0, 2)


def slices(make):
    yield Call(make(2, 6), make(2, 3), 1, -5, 2**63 - 1, 2)
    yield Call(make(3), make(0), 0, 2, 1)
    yield Call(make(3), make(1), 0, 1)


def diagonals(make):
    return [Call(make(3, 2, 4), make(2, 3), -1, 2, 0), Call(make(2, 2), make(1))]


def fillings(make):
    yield Call(make(8, 2), 7, True)
    yield Call(make(4, 2), 7)
    yield Call(make(2, 2, 2), 7)
    yield Call(make(2, 2, 3), 7)
    yield Call(make(2), 7)


def written_through_a_view(input, src, *args, **kwargs):
    """PyTorch's own op passes ``input`` the gradient of just those elements that it overwrites."""
    expected = torch.as_strided_scatter(input.detach(), src.detach(), *args, **kwargs)
    result = input.clone()
    result.as_strided(*args, **kwargs).copy_(src)
    assert torch.equal(result, expected)
    return result


TestViewScatters = suite(
    Row("select_scatter", selections, dtypes=MOVED),
    Row("slice_scatter", slices, dtypes=MOVED, symbolic=BATCH),
    Row(
        "diagonal_scatter",
        diagonals,
        dtypes=MOVED,
        symbolic=lambda make: Call(make(FREE, FREE), make(FREE)),
    ),
    Row(
        "as_strided_scatter",
        reference=written_through_a_view,
        symbolic=lambda make: Call(make(FREE, 2), make(FREE), [FREE], [2], 1),
    ),
    Row("fill_diagonal", fillings, torch.Tensor.fill_diagonal_, MOVED),
)
