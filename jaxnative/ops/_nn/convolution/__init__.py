"""Convolutions, and the patches that they read."""
