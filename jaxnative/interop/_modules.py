"""Splits a module's tensors into those that are trained and the rest."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch


def module_tensors(
    module: torch.nn.Module,
) -> tuple[dict[str, torch.Tensor], dict[str, torch.Tensor]]:
    """The parameters that require a gradient, and then the frozen ones with the buffers.

    Each tensor comes once, under the first of its names.
    """
    named: dict[str, torch.Tensor] = dict(module.named_parameters())
    params = {name: tensor for name, tensor in named.items() if tensor.requires_grad}
    frozen = {name: tensor for name, tensor in named.items() if not tensor.requires_grad}
    return params, frozen | dict(module.named_buffers())
