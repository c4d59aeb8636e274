"""The two calls of a model that generation needs, as PyTorch code to be converted.

Each takes the module as its ``self``, so the weights keep the names that ``from_torch`` gives them.
A cache is in the plain form of ``interop._caches``.
"""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any

from jaxnative.export._capture.caches import whole_windows
from jaxnative.interop._caches import PARTS, is_cache, plain_cache, rebuilt_cache

if TYPE_CHECKING:
    from torch import Tensor

SELF, CROSS = PARTS


def parameters_of(module: Any) -> frozenset[str]:
    """Those of ``forward``. A model of PEFT hands on to its base model those that it lacks."""
    base = module.get_base_model() if hasattr(module, "get_base_model") else module
    return frozenset(inspect.signature(base.forward).parameters)


def _decoder_inputs(module: Any, ids: Tensor, mask: Tensor, positions: Tensor) -> dict[str, Any]:
    if module.config.is_encoder_decoder:
        inputs = {"decoder_input_ids": ids, "decoder_attention_mask": mask.long()}
    else:
        inputs = {"input_ids": ids, "attention_mask": mask.long(), "position_ids": positions}
    taken = parameters_of(module)
    return {name: x for name, x in inputs.items() if name in taken} | {"use_cache": True}


def prefill(
    module: Any, ids: Tensor, mask: Tensor, positions: Tensor, last: Tensor, context: dict[str, Any]
) -> tuple[Tensor, list[Any], dict[str, Any]]:
    """Reads a prompt, which may be followed by padding.

    Args:
        last: The place of the prompt's last token, in a vector of one element.
        context: The model's other inputs, such as its encoder's.

    Returns:
        The logits at ``last``, the layers of the cache, and what each step needs of the encoder.
    """
    inputs = _decoder_inputs(module, ids, mask, positions) | context
    if "logits_to_keep" in parameters_of(module):
        inputs["logits_to_keep"] = last
    with whole_windows(is_continued=True):
        outputs = module(**inputs, return_dict=True)
        cache = plain_cache(_cache_in(module, outputs))
    logits = outputs.logits if "logits_to_keep" in inputs else outputs.logits.index_select(1, last)
    if not module.config.is_encoder_decoder:
        return logits[:, 0].float(), cache["layers"], {}
    encoded = {CROSS: cache[CROSS], "hidden_state": outputs.encoder_last_hidden_state}
    encoded |= {name: x for name, x in context.items() if name == "attention_mask"}
    return logits[:, 0].float(), cache[SELF]["layers"], encoded


def step(
    module: Any,
    tokens: Tensor,
    mask: Tensor,
    positions: Tensor,
    length: Tensor,
    layers: list[Any],
    encoded: dict[str, Any],
) -> tuple[Tensor, list[Any]]:
    """Reads one token of each row into place ``length`` of the cache. Returns logits and layers."""
    from transformers.modeling_outputs import BaseModelOutput

    inputs: dict[str, Any] = _decoder_inputs(module, tokens[:, None], mask, positions[:, None])
    plain: dict[str, Any] = {"layers": [each and each | {"length": length} for each in layers]}
    if encoded:
        plain = {SELF: plain, CROSS: encoded[CROSS]}
        hidden: Any = encoded["hidden_state"]
        inputs["encoder_outputs"] = BaseModelOutput(hidden)
        inputs |= {name: x for name, x in encoded.items() if name == "attention_mask"}
    # The argument has had both names.
    name = "cache" if "cache" in parameters_of(module) else "past_key_values"
    cache = inputs[name] = rebuilt_cache(plain)
    logits = module(**inputs, return_dict=True).logits
    updated = plain_cache(getattr(cache, SELF, cache))["layers"]
    return logits[:, 0].float(), [x and {"keys": x["keys"], "values": x["values"]} for x in updated]


def _cache_in(module: Any, outputs: Any) -> Any:
    for value in filter(is_cache, outputs.values()):
        return value
    raise TypeError(
        f"a {type(module).__name__} returns no cache of keys and values, only {list(outputs)}"
    )
