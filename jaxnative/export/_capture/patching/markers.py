"""Operators that compute nothing, and put into the graph what ``torch.export`` would leave out."""

import functools
from collections.abc import Callable
from typing import Any


def _begin_backward(like: list[Any]) -> list[Any]:
    import torch

    return [torch.zeros_like(each) for each in like]


def _end_backward(inputs: list[Any], outputs: list[Any], *_: Any) -> list[Any]:
    return [each.clone() for each in outputs]


def _begin_rows(arrays: list[Any]) -> list[Any]:
    return [each.new_zeros(each.shape[1:]) for each in arrays]


def _end_rows(first: Any, outputs: list[Any], kind: str) -> list[Any]:
    return [each.new_zeros(first.shape[0], *each.shape) for each in outputs]


def _derivative(outputs: list[Any], inputs: list[Any], _: Any, is_forward: bool) -> list[Any]:
    return [each.new_zeros(each.shape) for each in (outputs if is_forward else inputs)]


def _nothing(*_: Any) -> None:
    return None


# The code that reads each says what it means.
_MARKERS: dict[str, tuple[str, Callable[..., Any]]] = {
    "begin_backward": ("(Tensor[] like) -> Tensor[]", _begin_backward),
    "end_backward": (
        "(Tensor[] inputs, Tensor[] outputs, Tensor?[] gradients, str name, str failure, "
        "bool is_hook) -> Tensor[]",
        _end_backward,
    ),
    "begin_rows": ("(Tensor[] arrays) -> Tensor[]", _begin_rows),
    "end_rows": ("(Tensor first, Tensor[] outputs, str kind) -> Tensor[]", _end_rows),
    "derivative": (
        "(Tensor[] outputs, Tensor[] inputs, Tensor[] vectors, bool is_forward) -> Tensor[]",
        _derivative,
    ),
    "fork": ("(Tensor[] values) -> ()", _nothing),
    "boundary": ("(Tensor[] tensors) -> ()", _nothing),
    "rebind": ("(Tensor buffer, Tensor value) -> ()", _nothing),
    "set_requires_grad": ("(Tensor tensor, bool flag) -> ()", _nothing),
}


@functools.cache
def markers() -> Any:
    """Their namespace in ``torch.ops``."""
    import torch

    for name, (schema, function) in _MARKERS.items():
        torch.library.define(f"jaxnative::{name}", schema)
        torch.library.impl(f"jaxnative::{name}", "default", function)
        torch.library.register_fake(f"jaxnative::{name}", function)
    return torch.ops.jaxnative
