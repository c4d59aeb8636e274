"""Samplers. Each takes a key first."""
