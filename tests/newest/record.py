"""Saves a sample call of every op, with the right answer, in a form that needs no torch."""

import functools
import pickle
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import torch
from torch import nn

from jaxnative import NamedTensor, NestedTensor, SparseCOO, interop, ops
from jaxnative._core.op import declaration_of
from tests.harness import KEY, Call, compiler, jax_dtype
from tests.harness.compare import TOLERANCES, flatten
from tests.harness.opinfo import leading_call
from tests.harness.refusals import answer
from tests.harness.table import all_rows
from tests.newest.replay import Sample, find, first_weights
from tests.optim.family import FULL

POSITIVE = np.linspace(0.3, 40, 12, dtype=np.float32).reshape(3, 4)
IMAGES = {rank: np.resize(POSITIVE, (2, *[5] * rank)) for rank in (1, 2, 3)}
REPEATS = np.int32([[3, 1], [3, 1], [0, 3]])
COO = SparseCOO([[2, 0, 2, 2], [1, 3, 1, 0]], POSITIVE[0] / 9, (3, 1000))
SORTED, CSR, CSC = COO.coalesce(), COO.to_csr(), COO.to_csc()
NESTED = NestedTensor.from_dense(POSITIVE, [2, 0, 3])

# Ops that have no row that can be pickled. On the newest JAX they must repeat this one's answer.
WITHOUT_ORACLE = {
    **dict.fromkeys(["_unique", "_unique2"], Call(REPEATS, size=8)),
    **dict.fromkeys(["unique_dim", "unique_dim_consecutive"], Call(REPEATS, 0, size=3)),
    "hash_tensor": Call(REPEATS),
    "nn.functional.triplet_margin_with_distance_loss": Call(POSITIVE, POSITIVE[::-1], -POSITIVE),
    "linalg_check_errors": Call(0 * REPEATS, "inv", is_matrix=False),
    **{f"adaptive_max_pool{rank}d_with_indices": Call(IMAGES[rank], 2) for rank in (1, 2, 3)},
    **{
        f"fractional_max_pool{rank}d_with_indices": Call(KEY, IMAGES[rank], 2, 2) for rank in (2, 3)
    },
    "has_compatible_shallow_copy_type": Call(POSITIVE, REPEATS),
    **dict.fromkeys(["_indices_copy", "_values_copy", "native_norm"], Call(COO)),
    **dict.fromkeys(["indices_copy", "values_copy"], Call(SORTED)),
    **dict.fromkeys(["crow_indices_copy", "col_indices_copy"], Call(CSR)),
    **dict.fromkeys(["ccol_indices_copy", "row_indices_copy"], Call(CSC)),
    **dict.fromkeys(["sparse_csr_prod", "sparse_csr_sum"], Call(CSR, 0, True, size=4)),
    **dict.fromkeys(["sparse_log_softmax", "sparse_softmax", "sparse_sum"], Call(COO, 1, size=4)),
    **dict.fromkeys(
        ["sparse_log_softmax_backward_data", "sparse_softmax_backward_data"],
        Call(COO, SORTED, 1, COO),
    ),
    "to_sparse": Call(REPEATS, size=6),
    "to_dense": Call(COO),
    "resize_as_sparse": Call(COO, SORTED),
    "sparse_broadcast_to_copy": Call(COO, (2, 3, 1000)),
    "sparse_sum_backward": Call(ops.sparse_sum(COO, 1), SORTED, 1),
    "spdiags": Call(POSITIVE, np.int32([0, -1, 2]), (4, 4), "sparse_csr", size=12),
    **dict.fromkeys(
        ["nested_tensor_from_mask", "nested_tensor_from_mask_left_aligned"],
        Call(POSITIVE[..., None], POSITIVE < 20),
    ),
    "nested_from_padded": Call(POSITIVE, REPEATS[:, :1]),
    "nested_from_padded_and_nested_example": Call(POSITIVE, NESTED),
    "nested_tensor_from_tensor_list": Call([POSITIVE, REPEATS]),
    "to_padded_tensor": Call(NESTED, 0.5, (4, 3)),
}

# Ops that have a sample of plain arrays already, and take a container too.
SEQUENCES = NestedTensor.from_dense(POSITIVE.reshape(2, 3, 2) / 40, [2, 0])
WEIGHT, BIAS = POSITIVE.reshape(6, 2) / 40, POSITIVE.ravel()[:6] / 40
OTHER_KINDS = [
    ("std", Call(NamedTensor(POSITIVE, ["row", None]), "row")),
    (
        "native_multi_head_attention",
        Call(*[SEQUENCES] * 3, 2, 1, WEIGHT, BIAS, WEIGHT[:2], BIAS[:2], size=2),
    ),
]


def portable(leaf):
    """The leaf with NumPy arrays for tensors, inside containers too. Replay traces those."""
    if torch.is_tensor(leaf) or isinstance(leaf, jax.Array):
        return jax.tree.map(np.asarray, interop.from_torch(leaf))
    return jax_dtype(leaf) if isinstance(leaf, torch.dtype) else leaf


def from_row(row):
    """With PyTorch's answer, unless the row has its own way to call or to compare."""
    row, call = leading_call(row)
    expected, given = answer(row.oracle, call), {}

    @functools.wraps(row.public)
    def capture(*args, **kwargs):
        given.update(args=args, kwargs=kwargs)
        return row.adapter and row.public(*args, **kwargs)  # An adapter may go on with it.

    row.traceable(call, expected, row.adapted(capture))(call.arrays())
    if row.compare or row.invariants or row.adapter:
        return from_this_jax(row.name, **given)._replace(platforms=row.platforms)
    # Under jit a Python number comes back as an array.
    expected = [jnp.asarray(x) if isinstance(x, int | float) else x for x in flatten(expected)]
    args, kwargs, expected = jax.tree.map(portable, (*given.values(), expected))
    tolerance = row.tolerance.get(row.main_dtype, TOLERANCES[torch.float32])
    return Sample(row.name, args, kwargs, expected, tolerance, row.platforms)


def from_this_jax(name, args, kwargs):
    result = jax.device_get(flatten(find(name)(*args, **kwargs)))
    args, kwargs = jax.tree.map(portable, (args, kwargs))
    return Sample(name, args, kwargs, result, (1e-5, 1e-5))


def own_name(name):
    """For an alias, the name of the op that it stands for."""
    function = find(name)
    declaration = declaration_of(function)
    is_alias = declaration and declaration.alias_of
    return own_name(declaration.alias_of) if is_alias else function.__name__


def samples():
    found = {
        row.name: from_row(row) for row in reversed(all_rows()) if row.name not in WITHOUT_ORACLE
    }
    found |= {
        name: from_this_jax(name, call.args, call.kwargs) for name, call in WITHOUT_ORACLE.items()
    }
    covered = {own_name(name) + suffix for name in found for suffix in ("", "_", "_out")}
    missing = sorted({own_name(name) for name in ops._namespace.declared} - covered)
    assert not missing, f"no sample for {missing}"
    others = [from_this_jax(name, call.args, call.kwargs) for name, call in OTHER_KINDS]
    return [tuple(sample) for sample in (*found.values(), *others)]


def record_model(path):
    """A .pt2 file, and beside it PyTorch's output, gradients and new buffers."""
    torch.manual_seed(0)
    module = nn.Sequential(
        *(nn.Conv1d(3, 4, 3), nn.BatchNorm1d(4), nn.ReLU(True), nn.MaxPool1d(2)),
        nn.TransformerEncoderLayer(4, 2, 8, dropout=0.0, batch_first=True),
        nn.Linear(4, 2),
    )
    example, free = (torch.ones(2, 3, 10),), [{0: torch.export.Dim.AUTO}]
    torch.export.save(torch.export.export(module, example, dynamic_shapes=free), path)
    input = torch.randn(5, 3, 10)
    output = module(input)
    output.square().sum().backward()
    arrays = {name: x.grad for name, x in module.named_parameters()} | dict(module.named_buffers())
    np.savez(path.with_suffix(".npz"), input=input, output=output.detach(), **arrays)


def training_runs():
    """Where each of PyTorch's optimizers ends in ``replay.train``."""
    for rule, options in FULL.items():
        options = options | {"lr": 0.125} | ({"eps": (1e-3, 1e-3)} if rule == "Adafactor" else {})
        weights = interop.to_torch(first_weights("float32")).clone()
        optimizer = getattr(torch.optim, rule)([weights], **options)
        for _ in range(2):
            weights.grad = weights.clone()
            nn.utils.clip_grad_norm_(weights, 1.0)
            optimizer.step()
        yield rule, "float32", options, weights.numpy()
        yield rule, "bfloat16", options | {"kahan_sum": True}, weights.numpy()


if __name__ == "__main__":
    compiler.set_quick(True)
    compiler.set_quick_tracing(True)
    Path(sys.argv[1]).with_suffix(".runs").write_bytes(pickle.dumps(list(training_runs())))
    record_model(Path(sys.argv[1]).with_suffix(".pt2"))
    with open(sys.argv[1], "wb") as file:
        pickle.dump(samples(), file)
