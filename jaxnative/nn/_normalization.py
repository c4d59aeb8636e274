"""The norms whose arguments ``torch.nn.functional`` orders and checks otherwise than ``torch``."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from jaxnative import ops
from jaxnative._core.op import op
from jaxnative._core.types import Scalar, Tensor
from jaxnative._core.value_checks import is_traced


@op(jit=False)
def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: Scalar = 0.1,
    eps: Scalar = 1e-5,
) -> Any:
    """Standardises each channel of ``[N, C, ...]``, then scales and shifts it.

    In training with running statistics, returns ``(output, running_mean, running_var)`` with their
    new values. Otherwise returns the output alone.

    Args:
        running_mean: ``[C]``, like the next three. All may be float32 for a half-precision input.
        running_var: Follows the unbiased variance, though the batch is divided by the biased one.
        training: Whether to use the batch's statistics, or the running ones.
        momentum: The weight of the batch in the new statistics: 1 minus Flax's momentum.

    >>> x, mean, var = jnp.array([[0.0], [4.0]]), jnp.zeros(1), jnp.ones(1)
    >>> _, mean, var = F.batch_norm(x, mean, var, training=True, momentum=0.5)
    >>> mean, var
    (Array([1.], dtype=float32), Array([4.5], dtype=float32))
    """
    shape = np.shape(input)
    if training and math.prod(shape[:1] + shape[2:]) == 1:
        raise ValueError(f"input must have more than 1 value in a channel, got shape {shape}")
    if not is_traced(eps) and (eps <= 0 if training else eps < 0):
        raise ValueError(f"eps must be positive, or out of training at least 0, got {eps}")
    return ops.batch_norm(input, weight, bias, running_mean, running_var, training, momentum, eps)


@op(jit=False)
def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: Scalar = 0.1,
    eps: Scalar = 1e-5,
) -> Any:
    """Like ``batch_norm``, with statistics for each channel of each sample.

    With ``use_input_stats`` and running statistics, returns ``(output, running_mean,
    running_var)``, which have moved toward the mean over the samples. Otherwise returns the output.

    >>> F.instance_norm(jnp.array([[[0.0, 4.0], [3.0, 1.0]]]), eps=0.0)
    Array([[[-1.,  1.],
            [ 1., -1.]]], dtype=float32)
    """
    shape = np.shape(input)
    if use_input_stats and math.prod(shape[2:]) == 1:
        raise ValueError(f"input must have more than 1 position, got shape {shape}")
    parameters = (weight, bias, running_mean, running_var)
    return ops.instance_norm(input, *parameters, use_input_stats, momentum, eps)
