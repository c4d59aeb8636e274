"""The calls on which the sparse ops are tested, and their oracles."""

import dataclasses
import functools
import inspect
import math
from collections.abc import Callable

import torch

from jaxnative import ops
from tests.harness import (
    Call,
    Maker,
)
from tests.harness.sparse import coo, scattered

aten = torch.ops.aten

INF, NAN = math.inf, math.nan
X, HYBRID = coo(), coo(shape=(4, 5, 2, 3))
SORTED = X.coalesce()
CSR, CSC = SORTED.to_sparse_csr(), SORTED.to_sparse_csc()
EMPTY = coo([[], []])
POINT = coo(torch.zeros(0, 2), ())
# Too many cells for a table, so that entries are grouped by sorting.
VAST = scattered((200, 3, 200), 40, pool=3)
EXTREME = coo(
    [[0, 0, 1, 1, 2, 2, 3, 3], [0, 1] * 4], values=[INF, 1, -INF, -INF, NAN, 1, -INF, 1e30]
)
TIED = coo(values=[1, -2, 0, 1, 2, 0, 0, 2])
OTHER = coo([[3, 1, 0, 3, 2], [0, 1, 4, 0, 1]], seed=1)


def stored_norm(x, p=2, dim=None, keepdim=False, dtype=None):
    """PyTorch has only the norm of everything. Zeros, or infinities, change no norm."""
    if dim is None:
        values = x.coalesce().values()
        norm = torch.linalg.vector_norm(values, p, dtype=dtype)
        return norm.reshape([1] * x.ndim) if keepdim else norm
    pattern = coo(x._indices(), x.shape, values=torch.ones(x._values().shape)).to_dense() > 0
    dense = torch.where(pattern, x.to_dense(), INF if p < 0 else 0)
    norms = torch.linalg.vector_norm(dense, p, dim, keepdim, dtype=dtype)
    return torch.where(pattern.any(dim, keepdim), norms, 0)


def native_norm(x, *args, **kwargs):
    return (stored_norm if kwargs or len(args) > 1 else torch.native_norm)(x, *args, **kwargs)


def csr_reduction(function):
    def oracle(x, dim, keepdim=False, **kwargs):
        result = function(x, dim, True, **kwargs)
        if keepdim:
            return result
        result = result.to_sparse()
        return torch._sparse_sum(result, dim) if len(dim) == 1 else torch._sparse_sum(result)

    return oracle


def overloaded(packet):
    """The packet alone would read ``half_to_float`` as a dtype."""
    return lambda x, dim, last=None: (packet.default if last is False else packet.int)(x, dim, last)


def spdiags(diagonals, offsets, shape, layout=None):
    return aten._spdiags(diagonals, offsets, shape, layout and getattr(torch, layout))


def backward_calls(forward):
    def call(grad, x, dim):
        return Call(grad, forward(x, dim), dim, x)

    hybrid = coo([[3, 1, 0], [0, 1, 4]], HYBRID.shape, seed=1)
    far = scattered(VAST.shape, 40, pool=3).coalesce()
    return [
        call(OTHER, X, 1),
        call(hybrid, HYBRID, 3),  # PyTorch takes a negative dense dim for another one.
        call(coo(seed=1).coalesce(), X, 0),
        call(hybrid, HYBRID, 0),
        call(coo(far._indices()[:, ::2], VAST.shape), VAST, 1),
        call(EMPTY, X, 1),
        Call(OTHER, X, 1, X),
    ]


def sum_backward_call(x, dim):
    result = torch._sparse_sum(x, dim)
    if result.is_sparse and dim:  # Leaves one entry out, and repeats another.
        result = coo(result._indices()[:, [1, 2, 1]], result.shape, seed=1)
    return Call(result, x, dim)


def softmax_calls():
    return [
        Call(X, 1),
        Call(SORTED, -2, False),
        Call(EXTREME, 1),
        Call(HYBRID, 2),
        Call(VAST, 1),
        Call(VAST.coalesce(), 2),
        Call(HYBRID, 0),
        Call(EMPTY, 0),
        Call(coo(dtype=torch.int32), 1, torch.float32),
        Call(coo([[3, 1, 3]], (5,)), 0),
    ]


def csr_calls():
    zeros = TIED.coalesce().to_sparse_csr()
    narrow = torch.sparse_csr_tensor(
        CSR.crow_indices().int(), CSR.col_indices().int(), CSR.values(), CSR.shape
    )
    long = scattered((3, 2000), 900).coalesce()
    long = coo(long.indices(), long.shape, values=1 + long.values() / 400).coalesce()
    return [
        Call(CSR, [0], True),
        Call(zeros, [-1], True),
        Call(CSR, [1, 0]),
        Call(CSR, [], True),
        Call(CSR, [1]),
        Call(zeros, [0]),
        Call(narrow, [1], True, dtype=torch.int16),
        Call(EMPTY.to_sparse_csr(), [0], True),
        Call(EMPTY.to_sparse_csr(), [1], True),
        Call(EXTREME.to_sparse_csr(), [1], True),
        Call(long.to_sparse_csr(), [1], True),
        Call(scattered((3, 2**20), 30, pool=9).to_sparse_csr(), [0], True),
    ]


DIAGONALS = Maker(torch.float32)(3, 4)
OFFSETS = torch.tensor([0, -1, 2])


@dataclasses.dataclass(frozen=True)
class Case:
    """An op and its calls. CI takes the first ``in_ci``, and the first in each of ``dtypes``."""

    name: str
    oracle: Callable
    calls: list
    in_ci: int = 1
    dtypes: tuple = ()

    @property
    def op(self):
        return getattr(ops, self.name)

    @property
    def sized(self):
        """The op, with room to spare if it takes a capacity."""
        if "fill_value" not in inspect.signature(self.op).parameters:
            return self.op
        return functools.partial(self.op, size=48, fill_value=1)


def resize_as_sparse(x, template):
    return aten.resize_as_sparse_(x.clone(), template)


COPIES = [
    Case("_indices_copy", torch.Tensor._indices, [Call(X), Call(POINT), Call(EMPTY)]),
    Case("_values_copy", torch.Tensor._values, [Call(X), Call(HYBRID)]),
    Case("indices_copy", torch.Tensor.indices, [Call(SORTED)]),
    Case("values_copy", torch.Tensor.values, [Call(CSC), Call(SORTED), Call(CSR)], 2),
    Case("crow_indices_copy", torch.crow_indices_copy, [Call(CSR)]),
    Case("col_indices_copy", torch.col_indices_copy, [Call(CSR)]),
    Case("ccol_indices_copy", torch.ccol_indices_copy, [Call(CSC)]),
    Case("row_indices_copy", torch.row_indices_copy, [Call(CSC)]),
]
CASES = [
    Case(
        "sparse_broadcast_to_copy",
        aten._sparse_broadcast_to,
        [
            Call(coo([[0, 0, 0], [2, 0, 2]], (1, 3, 1)), [2, 2, 3, 4]),
            Call(coo([[0, 2], [0, 0]], (3, 1)).coalesce(), [3, 2]),
            Call(SORTED, [2, 4, 5]),
            Call(SORTED, [4, 5]),
            Call(EMPTY, [2, 4, 5]),
        ],
        1,
    ),
    Case(
        "native_norm",
        native_norm,
        [
            Call(X),
            Call(X, -1.5),
            Call(TIED, INF),
            Call(HYBRID, 3, (0, 2), True),
            Call(TIED, -INF, 1),
            *(Call(x, p) for x in (TIED, HYBRID, EXTREME) for p in (0, 1, 2, 2.5, -INF)),
            *(Call(x, p, 0) for x in (TIED, EXTREME) for p in (0, 1, 2, -2, INF)),
            Call(HYBRID, 2, 3),
            Call(HYBRID, 2, (1, 0)),
            Call(EMPTY, 2),
            Call(EMPTY, 2, 1),
            Call(POINT),
            Call(VAST, 1),
            Call(X.half(), 2, None, True, torch.float32),
        ],
        4,
    ),
    Case(
        "sparse_sum",
        torch._sparse_sum,
        [
            Call(X, [1]),
            Call(X),
            Call(HYBRID, [0, -1]),
            Call(HYBRID, [0, 1, 2]),
            Call(VAST, [1]),
            Call(X, []),
            Call(X, dtype=torch.int32),
            Call(X, [0], dtype=torch.int16),
            Call(X, [0, 1], dtype=torch.int16),
            Call(SORTED, [0]),
            Call(SORTED, [1]),
            Call(HYBRID, [2]),
            Call(VAST.coalesce(), [2]),
            Call(EXTREME, [1]),
            Call(EMPTY, [0]),
            Call(EMPTY),
            Call(POINT, []),
        ],
        4,
        (torch.bfloat16, torch.bool),
    ),
    Case(
        "sparse_sum_backward",
        aten._sparse_sum_backward,
        [
            sum_backward_call(X, [1]),
            sum_backward_call(HYBRID, [1, 0, -1]),
            sum_backward_call(VAST, [1]),
            sum_backward_call(HYBRID, [0, 2]),
            sum_backward_call(SORTED, []),
            sum_backward_call(X, [0, 1]),
        ],
        2,
    ),
    Case("sparse_csr_sum", csr_reduction(aten._sparse_csr_sum), csr_calls(), 3),
    Case("sparse_csr_prod", csr_reduction(aten._sparse_csr_prod), csr_calls(), 2, (torch.uint8,)),
    Case("sparse_softmax", overloaded(aten._sparse_softmax), softmax_calls(), 5, (torch.bfloat16,)),
    Case("sparse_log_softmax", overloaded(aten._sparse_log_softmax), softmax_calls(), 1),
    Case(
        "sparse_softmax_backward_data",
        aten._sparse_softmax_backward_data,
        backward_calls(aten._sparse_softmax),
        2,
    ),
    Case(
        "sparse_log_softmax_backward_data",
        aten._sparse_log_softmax_backward_data,
        backward_calls(aten._sparse_log_softmax),
        1,
    ),
    Case(
        "spdiags",
        spdiags,
        [
            Call(DIAGONALS, OFFSETS, [4, 5]),
            Call(DIAGONALS, OFFSETS, [4, 5], "sparse_csc"),
            Call(DIAGONALS, OFFSETS, [3, 4], "sparse_csr"),
            Call(DIAGONALS, OFFSETS, [6, 6], "sparse_coo"),
            Call(DIAGONALS[0], torch.tensor(-2), [3, 4]),
            Call(DIAGONALS[:0], OFFSETS[:0], [3, 3]),
        ],
        2,
    ),
    Case(
        "resize_as_sparse",
        resize_as_sparse,
        [
            Call(X, coo(shape=(6, 5))),
            Call(EMPTY, HYBRID),
            Call(CSR, torch.eye(3).to_sparse_csr()),
            Call(CSC, CSC),
        ],
        1,
    ),
]
