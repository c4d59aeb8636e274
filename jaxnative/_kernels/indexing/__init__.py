"""Reads and writes at positions that arrays give."""
