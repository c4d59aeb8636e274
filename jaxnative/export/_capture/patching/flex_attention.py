"""``flex_attention`` in plain operators, as PyTorch computes it without ``torch.compile``."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor


def index(x: Tensor, indices: list[Tensor]) -> Tensor:
    """What ``x[i, j]`` becomes in a mask's function, so that it reads no index as a number."""
    import torch

    result: Tensor = torch.ops.aten.index.Tensor(x, indices)
    return result


def _at_each_place(function: Callable[..., Any], scores: Tensor, *, takes_score: bool) -> Tensor:
    """``function`` of each batch, head, query and key index, after the score if it takes that."""
    import torch

    for axis in reversed(range(4)):
        dims = (*[0] * takes_score, *(0 if each == axis else None for each in range(4)))
        function = torch.vmap(function, dims)
    indices = [torch.arange(size, device=scores.device) for size in scores.shape]
    result: Tensor = function(*[scores] * takes_score, *indices)
    return result


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Callable[..., Any],
    block_mask: tuple[Any, ...],
    scale: float,
    options: Any,
) -> tuple[Tensor, Tensor, Tensor]:
    """The output, and each row's log-sum-exp and largest score, both over log 2.

    The blocks of a mask only say what a kernel may skip. Its ``mask_mod`` is the mask.
    """
    import torch
    from torch.nn.attention import flex_attention

    device = query.device.type
    if torch.is_autocast_enabled(device) and query.dtype != torch.float64:
        query, key, value = (x.to(torch.get_autocast_dtype(device)) for x in (query, key, value))
    if (groups := query.shape[1] // key.shape[1]) != 1:
        key, value = (x.repeat_interleave(groups, 1) for x in (key, value))
    with torch.autocast(device, enabled=False):
        wide = query.dtype if query.dtype == torch.float64 else torch.float32
        scores = query.to(wide) @ key.to(wide).mT * scale
        if block_mask[-1] is not flex_attention.noop_mask:
            is_kept = _at_each_place(block_mask[-1], scores, takes_score=False)
        if score_mod is not flex_attention._identity:
            scores = _at_each_place(score_mod, scores, takes_score=True).to(wide)
        if block_mask[-1] is not flex_attention.noop_mask:
            scores = torch.where(is_kept, scores, -math.inf)
        # A row with no key gives 0, and must put no NaN into a gradient.
        largest = scores.detach().amax(-1, keepdim=True)
        is_empty = largest == -math.inf
        scores = scores.masked_fill(is_empty, 0)
        weights = scores.softmax(-1).masked_fill(is_empty, 0)
        total = scores.logsumexp(-1).masked_fill(is_empty[..., 0], -math.inf)
        output = weights.to(query.dtype) @ value.to(query.dtype)
    return output, total / math.log(2), largest[..., 0] / math.log(2)
