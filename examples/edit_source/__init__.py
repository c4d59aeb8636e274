"""Prints a language model as JAX source, then edits and trains that without PyTorch."""

from pathlib import Path

DEFAULT_FOLDER = Path("out/printed")
SOURCE, WEIGHTS, TOKENIZER = "model.py", "weights.safetensors", "tokenizer.json"
