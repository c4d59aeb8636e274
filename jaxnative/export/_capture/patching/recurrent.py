"""Keeps the length of a recurrent layer's input free.

To find the layer's shapes PyTorch runs it step by step, which fixes the length. So during an
export its operator is replaced by a stand-in that only states them, and is read back as ATen's.
"""

import functools
from typing import Any

from jaxnative.export._read.fx import STAND_INS


def _results(input: Any, hx: Any, *options: Any) -> tuple[Any, ...]:
    *_, bidirectional, batch_first = options
    states = list(hx) if isinstance(hx, list | tuple) else [hx]
    width = states[0].shape[-1] * (1 + bidirectional)
    output = input.new_empty(input.shape[int(batch_first)], states[0].shape[1], width)
    return output.transpose(0, int(batch_first)), *(input.new_empty(x.shape) for x in states)


@functools.cache
def stand_ins() -> dict[Any, Any]:
    import torch

    table = {}
    for name in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
        schema = str(getattr(torch.ops.aten, name).input._schema)
        torch.library.define(f"{STAND_INS}::{name}.input", schema[schema.index("(") :])
        torch.library.register_fake(f"{STAND_INS}::{name}.input", _results)
        table[getattr(torch, name)] = getattr(getattr(torch.ops, STAND_INS), name).input
    return table


def with_free_length(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The stand-in for a call of a recurrent layer whose length is free, and else ``function``."""
    import torch

    # The overload for packed sequences has a list in the fourth place.
    if function not in stand_ins() or kwargs or not isinstance(args[3], bool):
        return function
    input, batch_first = args[0], args[-1]
    is_free = isinstance(input.shape[int(batch_first)], torch.SymInt)
    is_autocast = torch.is_autocast_enabled(input.device.type)
    return stand_ins()[function] if is_free and not is_autocast else function
