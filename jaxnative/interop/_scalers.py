"""Converts the state of ``torch.amp.GradScaler``."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp

from jaxnative._core.errors import entry_point
from jaxnative._xla.host import to_host
from jaxnative.optim._scaler import GradScaler

_SETTINGS = ("growth_factor", "backoff_factor", "growth_interval")


@entry_point
def scaler_from_torch(state_dict: Mapping[str, Any]) -> GradScaler:
    """The scaler that ``state_dict`` describes.

    Args:
        state_dict: What ``torch.amp.GradScaler.state_dict()`` gave. A disabled scaler's is empty.

    Returns:
        A scaler with the same options and progress. A scale that has fallen below the default
        ``min_scale``, or to 0, is raised to it.

    >>> import torch
    >>> interop.scaler_from_torch(torch.amp.GradScaler("cpu", 1024.0).state_dict()).get_scale()
    1024.0
    """
    if not isinstance(state_dict, Mapping):
        raise TypeError(f"state_dict must be a dict, got a {type(state_dict).__name__}")
    if not state_dict:
        return GradScaler(enabled=False)
    for key in ("scale", "_growth_tracker", *_SETTINGS):
        if key not in state_dict:
            raise ValueError(f"state_dict has no {key!r}, only {list(state_dict)}")
    settings = {key: state_dict[key] for key in _SETTINGS}
    scale = float(state_dict["scale"])
    scaler = GradScaler(
        init_scale=max(scale, GradScaler.min_scale) if scale >= 0 else scale, **settings
    )
    return scaler._replace(growth_tracker=jnp.int32(int(state_dict["_growth_tracker"])))


def scaler_to_torch(scaler: GradScaler) -> dict[str, Any]:
    """A ``state_dict`` for ``torch.amp.GradScaler.load_state_dict``.

    Args:
        scaler: A scaler outside any transform.

    Returns:
        Its scale, progress and options, but for ``min_scale``. Empty if it is disabled.

    >>> interop.scaler_to_torch(optim.GradScaler())["scale"]
    65536.0
    """
    if not scaler.enabled:
        return {}
    settings = {key: getattr(scaler, key) for key in _SETTINGS}
    tracker = int(to_host(scaler.growth_tracker))
    return {"scale": scaler.get_scale(), **settings, "_growth_tracker": tracker}
