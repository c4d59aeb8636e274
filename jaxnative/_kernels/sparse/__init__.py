"""Algorithms on the entries of sparse tensors."""
