"""Resizing, and sampling on a grid."""
