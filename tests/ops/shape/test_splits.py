"""The ops that cut an array into pieces, against PyTorch."""

import pytest
import torch

from jaxnative import ops
from tests.harness import (
    BATCH,
    FREE,
    Call,
    OpInfo,
    Row,
    assert_matches,
    suite,
)
from tests.ops.shape.samples import MOVED, exported


def splits(make):
    yield Call(make(2, 5), 2, -1)
    yield Call(make(0), 0)
    yield Call(make(3), 2**40)
    for size in (0, -1):
        yield Call(make(3), size)
    yield Call(make(), 1)


def listed_sizes(make):
    yield Call(make(2, 5), [2, 0, 3], -1)
    yield Call(make(0), [])
    for sizes in ([1, 1], [4, -1]):
        yield Call(make(3), sizes)


def chunks(make):
    yield Call(make(2, 5), 4, -1)
    yield Call(make(0), 3)
    yield Call(make(3), 0)


def sections(make):
    yield Call(make(2, 5), 3, 1)
    yield Call(make(5), [3, 1, -1, 9])
    yield Call(make(2), 3)
    yield Call(make(2), [])
    yield Call(make(2), 0)


def slicings(make):
    return [Call(make(2, 3), -1), Call(make(0, 2))]


def with_known_cuts(op, input, given, *rest, cuts=None):
    return op(input, given if cuts is None else cuts, *rest)


def known_cuts(call, expected):
    return {"cuts": call.args[1].tolist()} if len(call.tensors) > 1 else {}


def rows(names, samples):
    """The number of pieces cannot depend on a symbolic size."""
    return [Row(name, samples, dtypes=MOVED, symbolic=BATCH) for name in names.split()]


TestSplits = suite(
    *rows("split unsafe_split split_copy", splits),
    *rows("split_with_sizes split_with_sizes_copy unsafe_split_with_sizes", listed_sizes),
    *rows("chunk unsafe_chunk", chunks),
    *rows("unbind unbind_copy", slicings),
    Row(
        "tensor_split",
        sections,
        dtypes=MOVED,
        opinfo=OpInfo(adapter=with_known_cuts, sizing=known_cuts),
    ),
    Row("hsplit", symbolic=lambda make: Call(make(FREE, 4), 2)),
    Row("vsplit", symbolic=lambda make: Call(make(FREE, 4), [2])),
    Row("dsplit", symbolic=lambda make: Call(make(FREE, 1, 4), 2)),
)


def test_a_symbolic_size_splits_if_the_number_of_pieces_is_known():
    def pieces(x):
        return ops.chunk(x, 3), ops.split(x, x.size // 3), ops.split(x, [1, x.size - 1])

    x = torch.arange(6.0)
    assert_matches(exported(pieces, "3 * n")(x.numpy()), (x.chunk(3), x.split(2), x.split([1, 5])))
    with pytest.raises(ValueError, match="chunk: the number of pieces must be known"):
        exported(lambda x: ops.chunk(x, 3), "n")
