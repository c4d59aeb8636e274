"""Algorithms on matrices."""
