"""The optimizers' updates."""
