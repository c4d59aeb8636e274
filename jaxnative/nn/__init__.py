"""The functions of ``torch.nn``: layers, losses and initialisers."""

from jaxnative.nn import functional, init

__all__ = ["functional", "init"]
