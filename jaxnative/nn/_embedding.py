"""The embeddings, which in ``torch.nn.functional`` take their indices first."""

from __future__ import annotations

import numpy as np
from jax import Array

from jaxnative import ops
from jaxnative._core.op import op
from jaxnative._core.types import Scalar, Tensor
from jaxnative.ops._nn.embedding.bags import MODES, equal_bags
from jaxnative.ops._nn.embedding.lookup import limit_norms, padding_row


@op(jit=False)
def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: Scalar | None = None,
    norm_type: Scalar = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Array:
    """The rows of ``weight`` at the indices ``input``, which are not negative.

    Args:
        padding_idx: A row that gets no gradient.
        max_norm: A row with a greater norm of order ``norm_type`` is scaled down to it. PyTorch
            also writes that to ``weight``, for which there is ``ops.embedding_renorm``.
        scale_grad_by_freq: Whether to divide each row's gradient by how often it is picked.
        sparse: Has no effect: the gradient is dense.

    >>> F.embedding(jnp.array([1, 0]), jnp.array([[0.0, 1.0], [2.0, 3.0]]))
    Array([[2., 3.],
           [0., 1.]], dtype=float32)
    """
    rows = ops.embedding(weight, input, padding_row(weight, padding_idx), scale_grad_by_freq)
    return rows if max_norm is None else limit_norms(rows, max_norm, norm_type)


@op(jit=False)
def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: Scalar | None = None,
    norm_type: Scalar = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Array:
    """Reduces bags of the rows that ``embedding`` gives. An empty bag gives zeros.

    Args:
        input: A matrix with a bag in each row, or a vector that ``offsets`` cuts up.
        offsets: Where each bag starts. With ``include_last_offset``, also where the last one ends.
        mode: ``"sum"``, ``"mean"`` or ``"max"``. The first of tied maxima gets the gradient.
        per_sample_weights: A factor for each index of a sum.
        padding_idx: A row that is left out of its bag.

    >>> F.embedding_bag(jnp.array([0, 1, 1]), jnp.eye(2), jnp.array([0, 2]))
    Array([[0.5, 0.5],
           [0. , 1. ]], dtype=float32)
    """
    if mode not in MODES:
        raise ValueError(f"mode must be one of {MODES}, got {mode!r}")
    if mode == "max" and (scale_grad_by_freq or sparse):
        raise ValueError("scale_grad_by_freq and sparse must be False if mode is 'max'")
    if np.ndim(input) != (2 if offsets is None else 1):
        raise ValueError(
            "input must be a vector with offsets, or a matrix without; "
            f"got shape {np.shape(input)} with{'out' * (offsets is None)} offsets"
        )
    padding, number = padding_row(weight, padding_idx), MODES.index(mode)
    if max_norm is not None:
        weight = ops.embedding_renorm(weight, input, max_norm, norm_type)
    if offsets is None:
        return equal_bags(weight, input, scale_grad_by_freq, number, per_sample_weights, padding)
    options = (scale_grad_by_freq, number, sparse, per_sample_weights, include_last_offset)
    return ops._embedding_bag(weight, input, offsets, *options, padding)[0]
