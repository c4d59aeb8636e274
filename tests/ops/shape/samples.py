"""What the tests of the shape and indexing ops share."""

import jax
import torch

from tests.harness import Call

aten = torch.ops.aten
LARGE = 5000
# These ops only move elements. OpInfo's samples add int64, bool, bfloat16 and complex64.
MOVED = (torch.float32,)


def copies(make):
    yield Call(make(2, 3))
    yield Call(make.special())
    yield Call(make())
    if make.dtype != torch.bool:  # With no elements, PyTorch forgets that it cannot negate bools.
        yield Call(make(0, 2))


def matrices(make):
    yield Call(make(2, 3))
    yield Call(make.special())
    yield Call(make())
    yield Call(make(2, 0, 3))


def like(view, function):
    """PyTorch gives some copies no gradient, so the reference for that is the matching view's."""

    def reference(first, *args, **kwargs):
        return view(first) if first.requires_grad else function(first, *args, **kwargs)

    return reference


def exported(function, *shapes):
    """``function`` of float32 arrays, traced once with symbolic shapes such as ``"n, 3"``."""
    scope = jax.export.SymbolicScope()
    specs = [jax.ShapeDtypeStruct(jax.export.symbolic_shape(s, scope=scope), "f4") for s in shapes]
    return jax.export.export(jax.jit(function))(*specs).call
