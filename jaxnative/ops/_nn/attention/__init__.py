"""Attention, and the transformer's fused layers."""
