"""Turns a pure graph into arrays, or into Python source."""
