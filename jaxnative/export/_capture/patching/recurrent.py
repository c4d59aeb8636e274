"""Keeps the length of a recurrent layer's input free, and those of packed sequences unknown.

To find the layer's shapes PyTorch runs it step by step, which fixes the length. So during an
export its operator is replaced by a stand-in that only states them, and is read back as ATen's.
Packing and unpacking are recorded as the selections by a mask that they are.
"""

import functools
from typing import Any

from jaxnative.export._read.fx import STAND_INS

_BATCH = "jaxnative_batch"
"""The attribute in which traced ``batch_sizes`` have their first element, as a size."""


def _results(input: Any, hx: Any, *options: Any) -> tuple[Any, ...]:
    *_, bidirectional, batch_first = options
    states = list(hx) if isinstance(hx, list | tuple) else [hx]
    width = states[0].shape[-1] * (1 + bidirectional)
    output = input.new_empty(input.shape[int(batch_first)], states[0].shape[1], width)
    return output.transpose(0, int(batch_first)), *(input.new_empty(x.shape) for x in states)


def _packed_results(data: Any, batch_sizes: Any, hx: Any, *options: Any) -> tuple[Any, ...]:
    states = list(hx) if isinstance(hx, list | tuple) else [hx]
    output = data.new_empty(data.shape[0], states[0].shape[-1] * (1 + options[-1]))
    return output, *(data.new_empty(x.shape) for x in states)


@functools.cache
def stand_ins() -> dict[Any, Any]:
    import torch

    table = {}
    for name in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
        for overload, results in (("input", _results), ("data", _packed_results)):
            schema = str(getattr(getattr(torch.ops.aten, name), overload)._schema)
            torch.library.define(f"{STAND_INS}::{name}.{overload}", schema[schema.index("(") :])
            torch.library.register_fake(f"{STAND_INS}::{name}.{overload}", results)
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


def _state(condition: Any) -> None:
    """Tells the export what holds of sizes, which it then asserts."""
    import torch

    torch._check(condition)  # type: ignore[no-untyped-call]


def _pack(input: Any, lengths: Any, batch_first: bool) -> tuple[Any, Any]:
    import torch

    steps = input.transpose(0, 1) if batch_first else input
    time, batch = steps.shape[:2]
    _state(lengths.shape[0] == batch)
    fits, falls = (lengths > 0) & (lengths <= time), lengths <= lengths.cummin(0).values
    torch._assert_async(fits.all(), "lengths must be from 1 to the length of the input")
    torch._assert_async(falls.all(), "lengths must be in decreasing order, if enforce_sorted")
    is_real = torch.arange(time, device=lengths.device)[:, None] < lengths
    sizes = is_real.sum(1)
    batch_sizes = sizes[sizes > 0]
    _state(batch_sizes.shape[0] <= time)
    setattr(batch_sizes, _BATCH, batch)
    return steps[is_real.to(input.device)], batch_sizes


def _unpack(data: Any, batch_sizes: Any, batch_first: bool, value: float, time: Any) -> Any:
    import torch

    batch = getattr(batch_sizes, _BATCH)
    is_real = torch.arange(batch, device=batch_sizes.device) < batch_sizes[:, None]
    places = is_real.to(data.device).nonzero(as_tuple=True)
    _state(places[0].shape[0] == data.shape[0])
    steps = data.new_full((time, batch, *data.shape[1:]), value).index_put(places, data)
    return steps.transpose(0, 1) if batch_first else steps, is_real.sum(0)


def _run_packed(layer: Any, packed: Any, hx: Any) -> Any:
    """The layer's own code would read the size of the batch from ``batch_sizes``."""
    import torch

    layer._update_flat_weights()
    data, batch_sizes, order, inverse = packed
    if hx is None:
        outer = layer.num_layers * (1 + layer.bidirectional), getattr(batch_sizes, _BATCH)
        hx = data.new_zeros(*outer, layer.proj_size or layer.hidden_size)
        hx = (hx, data.new_zeros(*outer, layer.hidden_size)) if layer.mode == "LSTM" else hx
    else:
        hx = layer.permute_hidden(hx, order)
    options = layer.bias, layer.num_layers, layer.dropout, layer.training, layer.bidirectional
    operator = getattr(getattr(torch.ops, STAND_INS), layer.mode.lower()).data
    output, *states = operator(data, batch_sizes, hx, layer._flat_weights, *options)
    hidden = layer.permute_hidden(tuple(states) if layer.mode == "LSTM" else states[0], inverse)
    return packed._replace(data=output), hidden


def for_packed_sequences() -> list[tuple[Any, str, Any]]:
    """The patches that record sequences which the model itself packs."""
    import torch

    functions: Any = torch._VF
    unpack_others = functions._pad_packed_sequence

    def unpack(data: Any, batch_sizes: Any, *options: Any) -> Any:
        function = _unpack if hasattr(batch_sizes, _BATCH) else unpack_others
        return function(data, batch_sizes, *options)

    def taking_packed(forward: Any) -> Any:
        @functools.wraps(forward)
        def call(self: Any, input: Any, hx: Any = None) -> Any:
            is_packed = hasattr(getattr(input, "batch_sizes", None), _BATCH)
            return (_run_packed if is_packed else forward)(self, input, hx)

        return call

    layers = (torch.nn.RNN, torch.nn.LSTM, torch.nn.GRU)
    return [
        (functions, "_pack_padded_sequence", _pack),
        (functions, "_pad_packed_sequence", unpack),
        *((layer, "forward", taking_packed(layer.forward)) for layer in layers),
    ]
