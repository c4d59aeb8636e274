"""Ops that work on a whole pytree in one program."""
