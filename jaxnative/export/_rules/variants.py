"""The operators that are one kernel for an op, which a decomposed or a GPU's program may call.

Each becomes the plain operator. Its further results serve only PyTorch's backward pass.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from jaxnative.export._ir.graph import Value


class Variant(NamedTuple):
    """``arguments`` gives those of the operator ``plain`` from the variant's ``parameters``."""

    plain: str
    parameters: str
    arguments: Callable[..., dict[str, Any]] = dict


def _attention(query: Value, key: Value, **given: Any) -> dict[str, Any]:
    kept = {name: given[name] for name in ("value", "dropout_p", "is_causal", "scale")}
    mask = given.get("attn_bias") or given.get("attn_mask")
    is_grouped = query.tensor.shape[-3:-2] != key.tensor.shape[-3:-2]
    return {"query": query, "key": key, "attn_mask": mask, "enable_gqa": is_grouped, **kept}


def _flash_attention(query: Value, key: Value, **given: Any) -> dict[str, Any]:
    if given["is_causal"] and query.tensor.shape[-2] != key.tensor.shape[-2]:
        raise ValueError(
            "with is_causal it must have as many keys as queries, since it aligns them at their "
            "ends; give scaled_dot_product_attention the mask"
        )
    return _attention(query, key, **given)


_QKV = "Tensor query, Tensor key, Tensor value"
_BIASED = f"{_QKV}, Tensor? attn_bias, bool compute_log_sumexp"
_CAUSAL = "float dropout_p=0., bool is_causal=False"
_DEBUGGED = f"{_CAUSAL}, bool return_debug_mask=False, *, float? scale=None"
_SDPA = "aten.scaled_dot_product_attention.default"
_LIMITS = "int quant_min, int quant_max"

VARIANTS = {
    "aten._scaled_dot_product_cudnn_attention.default": Variant(
        _SDPA, f"{_BIASED}, {_DEBUGGED}", _attention
    ),
    "aten._scaled_dot_product_efficient_attention.default": Variant(
        _SDPA, f"{_BIASED}, {_CAUSAL}, *, float? scale=None", _attention
    ),
    "aten._scaled_dot_product_flash_attention.default": Variant(
        _SDPA, f"{_QKV}, {_DEBUGGED}", _flash_attention
    ),
    "aten._scaled_dot_product_flash_attention_for_cpu.default": Variant(
        _SDPA, f"{_QKV}, {_CAUSAL}, *, Tensor? attn_mask=None, float? scale=None", _attention
    ),
    "aten.fake_quantize_per_tensor_affine_cachemask.default": Variant(
        "aten.fake_quantize_per_tensor_affine.default",
        f"Tensor self, float scale, int zero_point, {_LIMITS}",
    ),
    "aten.fake_quantize_per_channel_affine_cachemask.default": Variant(
        "aten.fake_quantize_per_channel_affine.default",
        f"Tensor self, Tensor scale, Tensor zero_point, int axis, {_LIMITS}",
    ),
    "aten._is_all_true.default": Variant("aten.all.default", "Tensor self"),
    "aten._is_any_true.default": Variant("aten.any.default", "Tensor self"),
}
