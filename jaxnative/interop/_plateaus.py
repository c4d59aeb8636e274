"""Converts the state of ``torch.optim.lr_scheduler.ReduceLROnPlateau``."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp

from jaxnative._core.errors import entry_point
from jaxnative._xla.host import to_host
from jaxnative.optim.lr_scheduler import ReduceLROnPlateau

_SETTINGS = ("mode", "factor", "patience", "threshold", "threshold_mode", "cooldown", "eps")
_COUNTERS = ("num_bad_epochs", "cooldown_counter", "last_epoch")


@entry_point
def plateau_from_torch(state_dict: Mapping[str, Any]) -> ReduceLROnPlateau:
    """The scheduler that ``state_dict`` describes, to lower the rates from where they are now.

    Args:
        state_dict: What the ``state_dict()`` of PyTorch's ``ReduceLROnPlateau`` gave.

    Returns:
        A scheduler with the same options, best metric and counters, and no reductions yet.

    >>> import torch
    >>> saved = torch.optim.lr_scheduler.ReduceLROnPlateau(torch.optim.SGD([torch.ones(1)]), "max")
    >>> interop.plateau_from_torch(saved.state_dict()).mode
    'max'
    """
    if not isinstance(state_dict, Mapping):
        raise TypeError(f"state_dict must be a dict, got a {type(state_dict).__name__}")
    for key in ("best", "min_lrs", *_SETTINGS, *_COUNTERS):
        if key not in state_dict:
            raise ValueError(f"state_dict has no {key!r}, only {list(state_dict)}")
    settings = {key: state_dict[key] for key in _SETTINGS}
    floors = state_dict["min_lrs"]
    plateau = ReduceLROnPlateau(min_lr=floors if len(set(floors)) > 1 else floors[0], **settings)
    counters = {key: jnp.int32(state_dict[key]) for key in _COUNTERS}
    return plateau._replace(best=jnp.float32(state_dict["best"]), **counters)


def plateau_progress(plateau: ReduceLROnPlateau) -> dict[str, Any]:
    """The part of PyTorch's ``state_dict`` that steps change."""
    return {key: to_host(getattr(plateau, key)).item() for key in ("best", *_COUNTERS)}
