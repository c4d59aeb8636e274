"""Workarounds for the compiler, each with its reason. Nothing here knows of ops."""
