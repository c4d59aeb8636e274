"""Ops that combine elements along dimensions."""
