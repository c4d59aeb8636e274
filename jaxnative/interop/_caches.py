"""The caches of ``transformers`` as plain containers of tensors, and back.

A cache is ``{"layers": [...]}``, and an encoder-decoder's has one of those under each of
``"self_attention_cache"`` and ``"cross_attention_cache"``. A layer has ``"keys"`` and ``"values"``
of shape ``[batch, heads, positions, size]``, and a static one also the ``"length"`` that is filled.
"""

from __future__ import annotations

import sys
from typing import Any

PARTS = ("self_attention_cache", "cross_attention_cache")


def is_cache(value: Any) -> bool:
    """Without importing transformers."""
    library = sys.modules.get("transformers.cache_utils")
    return library is not None and isinstance(value, library.Cache)


def is_plain_cache(value: Any) -> bool:
    return isinstance(value, dict) and set(value) in ({"layers"}, set(PARTS))


def plain_cache(cache: Any) -> dict[str, Any]:
    """Refuses a cache that holds anything but keys and values."""
    from transformers import cache_utils

    if type(cache) is cache_utils.EncoderDecoderCache:
        return {part: plain_cache(getattr(cache, part)) for part in PARTS}
    kinds = cache_utils.Cache, cache_utils.DynamicCache, cache_utils.StaticCache
    if type(cache) not in kinds:
        raise _unsupported(cache)
    return {"layers": list(map(_plain_layer, cache.layers))}


def _plain_layer(layer: Any) -> dict[str, Any] | None:
    """Empty if it is yet to be filled, and None if it never is."""
    import torch
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    kind = type(layer).__name__
    if kind == "DummyLayer":
        return None
    if kind not in ("DynamicLayer", "DynamicSlidingWindowLayer", "StaticLayer"):
        raise _unsupported(layer)
    if not layer.is_initialized:
        if kind == "StaticLayer":
            raise TypeError("a StaticCache has no tensors until its early_initialization is called")
        return {}
    tensors = {"keys": layer.keys, "values": layer.values}
    if kind == "StaticLayer":
        return tensors | {"length": layer.get_seq_length()}
    # A sliding layer drops what has left its window. The model's mask hides these zeros.
    dropped = layer.get_seq_length() - layer.keys.shape[-2]
    if kind == "DynamicSlidingWindowLayer" and not statically_known_true(dropped == 0):
        return {name: torch.nn.functional.pad(x, (0, 0, dropped, 0)) for name, x in tensors.items()}
    return tensors


def _unsupported(part: Any) -> TypeError:
    return TypeError(
        f"a cache with a {type(part).__name__} is not supported; "
        "those that hold only attention's keys and values are"
    )


def rebuilt_cache(plain: dict[str, Any]) -> Any:
    """The inverse of ``plain_cache``. To update the result does not change ``plain``."""
    from transformers import cache_utils

    if "layers" not in plain:
        return cache_utils.EncoderDecoderCache(*(rebuilt_cache(plain[part]) for part in PARTS))
    cache = cache_utils.DynamicCache()
    cache.layers = list(map(_rebuilt_layer, plain["layers"]))
    return cache


def _rebuilt_layer(plain: dict[str, Any] | None) -> Any:
    import torch
    from transformers import cache_utils

    library: Any = cache_utils
    if not plain:
        return library.DummyLayer() if plain is None else library.DynamicLayer()
    keys, values = plain["keys"], plain["values"]
    for axis in (0, -2):  # PyTorch's attention does not check this, and may crash.
        torch._check(keys.shape[axis] == values.shape[axis])  # type: ignore[no-untyped-call]
    if "length" in plain:
        layer = library.StaticLayer(keys.shape[-2])
        keys, values, layer.cumulative_length = keys.clone(), values.clone(), plain["length"] + 0
    else:
        layer = library.DynamicLayer()
    layer.keys, layer.values, layer.is_initialized = keys, values, True
    layer.dtype, layer.device = keys.dtype, keys.device
    return layer
