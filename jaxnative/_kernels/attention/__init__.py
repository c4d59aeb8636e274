"""Softmax attention on arrays of shape ``[..., length, size]``, whose leading sizes broadcast.

The queries have all of the leading sizes.
"""
