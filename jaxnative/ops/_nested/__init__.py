"""Ops on nested tensors."""
