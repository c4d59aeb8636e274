"""The cases for sparse and nested tensors, and for the ops with which PyTorch tests itself."""

import torch

from benchmarks.sweep.case import case, near
from benchmarks.sweep.inputs import Input, integers, normal

aten = torch.ops.aten


def _coo(side: int, count: int) -> Input:
    def make() -> torch.Tensor:
        # All of one size have the same entries, as a gradient and its result do.
        indices = torch.randint(side, (2, count), generator=torch.Generator().manual_seed(0))
        return torch.sparse_coo_tensor(indices, torch.randn(count), (side, side))

    return Input(f"COO [{side}x{side}] of {count}", make)


def _coalesced(x: Input) -> Input:
    return x.then("coalesced", torch.Tensor.coalesce)


_RAW, _MANY = _coo(20_000, 300_000), _coo(100_000, 1_000_000)
_COO, _STORED = _coalesced(_RAW), _coalesced(_MANY)
_CSR, _STORED_CSR = (x.then("CSR of", torch.Tensor.to_sparse_csr) for x in (_COO, _STORED))
_STORED_CSC = _STORED.then("CSC of", torch.Tensor.to_sparse_csc)
_ROW_SUMS = _COO.then("row sums of", lambda x: torch.sparse.sum(x, 1))
_OFFSETS = Input("-2..2", lambda: torch.arange(-2, 3))

SPARSE = [
    *(
        case(f"{part}_copy", x, pytorch=getattr(torch.Tensor, part), view=True)
        for x, parts in [(_MANY, ("_indices", "_values")), (_STORED, ("indices", "values"))]
        for part in parts
    ),
    *(case(op, _STORED_CSR) for op in ("crow_indices_copy", "col_indices_copy")),
    *(case(op, _STORED_CSC) for op in ("ccol_indices_copy", "row_indices_copy")),
    case("sparse_broadcast_to_copy", _COO, [3, 20_000, 20_000], pytorch=aten._sparse_broadcast_to),
    case("to_dense", _coalesced(_coo(2000, 300_000))),
    case("to_sparse", normal(1000, 1000).then("a tenth of", lambda x: x * (x > 1.28))),
    case("spdiags", normal(5, 100_000), _OFFSETS, [100_000, 100_000]),
    case("resize_as_sparse", _STORED, _coo(200_000, 1)),
    case("sparse_sum", _RAW, check=near(1e-3)),
    *(case("sparse_sum", x, [dim]) for x, dim in [(_COO, 0), (_COO, 1), (_RAW, 1)]),
    case("sparse_sum_backward", _ROW_SUMS, _COO, [1]),
    *(
        case(op, _CSR, [dim], True)
        for op in ("sparse_csr_sum", "sparse_csr_prod")
        for dim in (0, 1)
    ),
    *(case("native_norm", x) for x in (_COO, _RAW)),
    *(case("sparse_softmax", x, dim) for x, dim in [(_COO, 0), (_COO, 1), (_RAW, 1)]),
    case("sparse_log_softmax", _COO, 1),
    case("sparse_softmax_backward_data", _COO, _COO, 1, _COO),
    case("sparse_log_softmax_backward_data", _COO, _COO, 1, _COO),
]

_LENGTHS = torch.arange(64) * 2 + 130
_PADDED = normal(64, 256, 256)
_SEQUENCES = Input("64 of [130..256x256]", lambda: [torch.randn(n, 256) for n in _LENGTHS.tolist()])
_NESTED = _SEQUENCES.then("nested", torch._nested_tensor_from_tensor_list)
_SIZES = Input("[64x2]", lambda: torch.stack([_LENGTHS, torch.full((64,), 256)], 1))
_MASK = Input("bool [64x256]", lambda: torch.arange(256) < _LENGTHS[:, None])

NESTED = [
    case("nested_tensor_from_tensor_list", _SEQUENCES),
    case("to_padded_tensor", _NESTED, 0.0),
    case("nested_tensor_from_mask", _PADDED, _MASK),
    case("nested_tensor_from_mask_left_aligned", _PADDED, _MASK),
    case("nested_from_padded", _PADDED, _SIZES),
    case("nested_from_padded_and_nested_example", _PADDED, _NESTED),
]

_BIG = normal(2000, 2000)

DIAGNOSTICS = [
    case("_foobar", _BIG, view=True),
    case("_test_warn_in_autograd", _BIG),
    case("_test_autograd_multiple_dispatch", _BIG),
    case("_test_autograd_multiple_dispatch_view_copy", _BIG),
    # These take a Python number for each element.
    case("_test_optional_intlist", integers(0, 9, 4), [1, 2, 3, 4]),
    case("_test_optional_filled_intlist", integers(0, 9, 2), 1),
    case("_test_optional_floatlist", normal(4), [0.5] * 4),
    case("has_compatible_shallow_copy_type", normal(4), normal(4)),
]

CASES = [*SPARSE, *NESTED, *DIAGNOSTICS]
