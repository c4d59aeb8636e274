"""Writes the files that follow from the ops' declarations: ``make generate``."""
