"""Reads the state of the Python frames that are running a model."""
