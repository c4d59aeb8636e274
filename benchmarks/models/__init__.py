"""Whole models, converted by ``export``: inference, and a training step."""
