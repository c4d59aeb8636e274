"""``torch.signal``."""

from jaxnative.signal import windows

__all__ = ["windows"]
