"""Sorting, selection, searching and grouping."""
