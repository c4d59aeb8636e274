"""Elementwise arithmetic and elementary functions."""
