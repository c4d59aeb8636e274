"""Follows Python's branches on the values of tensors, by calling the module once for each path."""
