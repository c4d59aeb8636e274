"""Saves an image classifier where PyTorch is, and runs it where only JAX is."""

from pathlib import Path

DEFAULT_FILE = Path("out/classifier.pt2")
SIDE = 224
