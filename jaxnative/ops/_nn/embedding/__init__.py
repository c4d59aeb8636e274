"""Lookups in a table of vectors."""
