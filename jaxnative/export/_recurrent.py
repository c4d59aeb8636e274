"""Keeps the length of a recurrent layer's input free.

To find the layer's shapes PyTorch runs it step by step, which fixes the length. So during an
export its operator is replaced by a stand-in that only states them, and is read back as ATen's.
"""

import contextlib
import functools
import warnings
from collections.abc import Iterator
from typing import Any

STAND_INS = "jaxnative"
"""The namespace of the stand-ins, which have ATen's names and schemas."""


def _results(input: Any, hx: Any, *options: Any) -> tuple[Any, ...]:
    *_, bidirectional, batch_first = options
    states = list(hx) if isinstance(hx, list | tuple) else [hx]
    width = states[0].shape[-1] * (1 + bidirectional)
    output = input.new_empty(input.shape[int(batch_first)], states[0].shape[1], width)
    return output.transpose(0, int(batch_first)), *(input.new_empty(x.shape) for x in states)


@functools.cache
def _stand_ins() -> dict[Any, Any]:
    import torch

    table = {}
    for name in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
        schema = str(getattr(torch.ops.aten, name).input._schema)
        torch.library.define(f"{STAND_INS}::{name}.input", schema[schema.index("(") :])
        torch.library.register_fake(f"{STAND_INS}::{name}.input", _results)
        table[getattr(torch, name)] = getattr(getattr(torch.ops, STAND_INS), name).input
    return table


@contextlib.contextmanager
def free_lengths() -> Iterator[None]:
    import torch

    stand_ins = _stand_ins()

    class Replacing(torch.overrides.TorchFunctionMode):
        def __torch_function__(
            self, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            # The overload for packed sequences has a list in the fourth place.
            if func in stand_ins and not kwargs and isinstance(args[3], bool):
                input, batch_first = args[0], args[-1]
                is_free = isinstance(input.shape[int(batch_first)], torch.SymInt)
                if is_free and not torch.is_autocast_enabled(input.device.type):
                    func = stand_ins[func]
            return func(*args, **kwargs or {})

    with Replacing(), warnings.catch_warnings():
        # These layers keep a list of their parameters, which the export takes for lost state.
        warnings.filterwarnings("ignore", r"The tensor attributes (\S+\._flat_weights\S+ )+were")
        yield
