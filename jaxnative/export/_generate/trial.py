"""Runs the two calls once in PyTorch, to check them against the model's own ``generate``.

A model whose code reads positions off the size of its cache goes wrong with a cache of fixed size,
and raises nothing. So does one whose ``generate`` prepares its inputs in a way of its own.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from jaxnative.export._capture.patching.torch_patches import quiet
from jaxnative.export._capture.state import Snapshot
from jaxnative.export._generate import calls

if TYPE_CHECKING:
    from torch import Tensor

_PADDING, _STEPS = 3, 2
_MOST_CAPACITY = 4096
_IDS = [[5, 9, 4, 11, 7], [3, 6, 10, 8, 12]]


def default_example(module: Any) -> dict[str, Tensor]:
    """Two rows of inputs for ``module.generate``, of which one is padded."""
    import torch

    name, config = module.main_input_name, module.config
    encoder = getattr(config, "encoder", config)
    if name == "input_ids":
        ids = torch.tensor(_IDS) % config.get_text_config().vocab_size
        mask = torch.tensor([[1, 1, 1, 1, 1], [0, 0, 1, 1, 1]])
        return {name: ids, "attention_mask": mask.flip(1) if config.is_encoder_decoder else mask}
    shape: tuple[int, ...]
    if name == "input_features" and hasattr(encoder, "num_mel_bins"):
        shape = encoder.num_mel_bins, 2 * encoder.max_source_positions
    elif name == "pixel_values" and hasattr(encoder, "image_size"):
        size = encoder.image_size
        shape = encoder.num_channels, *((size, size) if isinstance(size, int) else size)
    else:
        raise TypeError(f"the shape of {name} is not known; pass example={{{name!r}: ...}}")
    values = torch.randn(2, *shape, generator=torch.Generator().manual_seed(0))
    return {name: values.to(module.dtype)}


def checked_examples(
    module: Any, example: Mapping[str, Tensor], max_length: int
) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """The arguments of a ``prefill`` and of a ``step``, once they have given the right logits."""
    import torch

    context = {name: x.to(module.device) for name, x in example.items()}
    if len(rows := next(iter(context.values()))) < 2:
        raise ValueError(f"example must have at least 2 rows, got {len(rows)}")
    given: dict[str, Any]
    if module.config.is_encoder_decoder:
        start = module.generation_config.decoder_start_token_id or 0
        ids = torch.tensor([[start, _IDS[0][0]]] * len(rows), device=module.device)
        mask, given = torch.ones_like(ids), {"decoder_input_ids": ids}
        given["decoder_start_token_id"] = start
    else:
        ids = context.pop("input_ids")
        mask = context.pop("attention_mask", torch.ones_like(ids))
        given = {"input_ids": ids, "attention_mask": mask}
    snapshot = Snapshot(module)
    try:
        with torch.no_grad(), quiet():
            first = _prefill_arguments(ids, mask, context)
            prefilled = calls.prefill(module, *first)
            expected = _generated(module, given | context)
            tokens = expected.sequences[:, ids.shape[1] :]
            least = first[0].shape[1] + _STEPS
            capacity = max(min(max_length, _MOST_CAPACITY), least)
            found = _stepped(module, prefilled, first, tokens, capacity)[0]
            later = _stepped(module, prefilled, first, tokens[:, :1], least)[1]
    finally:
        snapshot.restore()
    _check_close(module, torch.stack(found), torch.stack(expected.logits), max_length)
    return first, later


def _padded(x: Tensor, length: int, axis: int = 1) -> Tensor:
    import torch

    return torch.nn.functional.pad(x, (0, 0) * (x.ndim - axis - 1) + (0, length - x.shape[axis]))


def _prefill_arguments(ids: Tensor, mask: Tensor, context: dict[str, Tensor]) -> tuple[Any, ...]:
    """Padded on the right, as the generator pads them, and so is an encoder's text."""
    length = ids.shape[1]
    ids, mask = (_padded(x, length + _PADDING) for x in (ids, mask))
    if "input_ids" in context:
        text = {"attention_mask": context["input_ids"] * 0 + 1} | context
        names, size = ("input_ids", "attention_mask"), text["input_ids"].shape[1] + _PADDING + 1
        context = context | {name: _padded(text[name], size) for name in names}
    return ids, mask.bool(), (mask.cumsum(1) - 1) * mask, ids.new_tensor([length - 1]), context


def _generated(module: Any, inputs: dict[str, Any]) -> Any:
    """Greedily, and with no loop that the model has put around it, as Whisper has."""
    from transformers import GenerationMixin

    base = module.get_base_model() if hasattr(module, "get_base_model") else module
    plain = {"do_sample": False, "num_beams": 1, "num_return_sequences": 1, "stop_strings": None}
    lengths = dict.fromkeys(("max_new_tokens", "min_new_tokens"), _STEPS + 1)
    outputs = {"return_dict_in_generate": True, "output_logits": True, "use_cache": True}
    generate: Any = GenerationMixin.generate
    return generate(base, **inputs, **plain, **lengths, **outputs, cache_implementation=None)


def _stepped(
    module: Any, prefilled: tuple[Any, ...], first: tuple[Any, ...], tokens: Tensor, capacity: int
) -> tuple[list[Tensor], tuple[Any, ...]]:
    """The logits before each of ``tokens``, and the arguments of the step after the last."""
    (logits, layers, encoded), (_, mask, positions, [last], _) = prefilled, first
    layers = [each and {n: _padded(x, capacity, 2) for n, x in each.items()} for each in layers]
    found, mask = [logits], _padded(mask, capacity)
    for count, column in enumerate(tokens.T, 1):
        mask[:, last + count] = True
        arguments = column, mask, positions[:, last] + count, last + count, layers, encoded
        if count < tokens.shape[1]:
            logits, layers = calls.step(module, *arguments)
            found.append(logits)
    return found, arguments


def _check_close(module: Any, found: Tensor, expected: Tensor, max_length: int) -> None:
    import torch

    is_half = torch.finfo(module.dtype).bits < 32 or torch.is_autocast_enabled(module.device.type)
    found, expected = (x.nan_to_num(0, 0, 0).clamp(-1e4) for x in (found, expected))
    error = float((found - expected).norm() / expected.norm())
    if error > (0.1 if is_half else 1e-4):
        raise ValueError(
            f"a {type(module).__name__} gives other logits with a cache of a fixed {max_length} "
            f"positions than in its own generate (a relative error of {error:.1g})"
        )
