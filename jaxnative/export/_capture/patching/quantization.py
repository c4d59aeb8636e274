"""Keeps the sizes of what is fake-quantized free.

PyTorch can find the shape of these operators' results only by running them, at fixed sizes. So
during an export each is replaced by a stand-in that states it, and is read back as ATen's.
"""

import functools
from typing import Any

from jaxnative.export._read.fx import STAND_INS

_NAMES = (
    "fake_quantize_per_tensor_affine",
    "fake_quantize_per_channel_affine",
    "_fake_quantize_learnable_per_tensor_affine",
    "_fake_quantize_learnable_per_channel_affine",
)


def _stand_in(name: str) -> Any:
    import torch

    operator = getattr(torch.ops.aten, name)
    for overload in {"default", "tensor_qparams"} & set(operator.overloads()):
        schema = str(getattr(operator, overload)._schema)
        full_name = f"{STAND_INS}::{name}.{overload}".removesuffix(".default")
        torch.library.define(full_name, schema[schema.index("(") :])
        torch.library.register_fake(full_name, lambda x, *_: torch.empty_like(x))
    own = getattr(getattr(torch.ops, STAND_INS), name)

    def call(input: Any, scale: Any, *args: Any, **kwargs: Any) -> Any:
        has_tensors = torch.is_tensor(scale) and hasattr(own, "tensor_qparams")
        return (own.tensor_qparams if has_tensors else own.default)(input, scale, *args, **kwargs)

    return call


@functools.cache
def for_fake_quantization() -> list[tuple[Any, str, Any]]:
    import torch

    return [(torch, name, _stand_in(name)) for name in _NAMES]
