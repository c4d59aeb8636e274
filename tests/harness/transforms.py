"""Checks an op under ``vmap``, with symbolic sizes, and in its derived forms."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from jaxnative import interop, ops
from jaxnative._core.errors import BAD_INPUT
from jaxnative._core.op import declaration_of
from tests.harness.refusals import answer
from tests.harness.rows import BATCH, FREE
from tests.harness.samples import Call, Maker
from tests.harness.values import verifier


def add_vmap(program, row, call, dtype):
    """Maps over the call and a twin whose first tensor is reversed."""
    reversed_first = [t.flatten().flip(0).reshape(t.shape) for t in call.tensors[:1]]
    twin = call.apply(Call, reversed_first + call.tensors[1:])
    expected = [answer(row.oracle, each) for each in (call, twin)]
    function = row.traceable(call, expected[0])
    # With a size that depends on values, the twin's result need not fit the call's.
    members = list(zip((call, twin), expected, strict=True))[: 1 if row.sizing else 2]

    def verify(results):
        for index, (each, wanted) in enumerate(members):
            own = jax.tree.map(lambda x, i=index: jnp.asarray(np.asarray(x)[i]), results)
            verifier(row, each, dtype, wanted, "under vmap")(own)

    batch = [torch.stack(pair) for pair in zip(call.tensors, twin.tensors, strict=True)]
    note = f"vmap of {row.name}: {call}"
    program.add(jax.vmap(function, axis_size=2), interop.from_torch(batch), verify, note)


def _symbolic_shapes(row, call):
    """The shapes of the call's tensors, and what stands for ``FREE``."""
    scope = jax.export.SymbolicScope()
    symbol = functools.cache(lambda n: jax.export.symbolic_shape(f"n{n}", scope=scope)[0])

    def is_free(axis, size):
        if row.symbolic is BATCH:
            return axis == 0 and size == len(call.tensors[0])
        return size == FREE if callable(row.symbolic) else size > 1

    shapes = [
        tuple(symbol(size) if is_free(axis, size) else size for axis, size in enumerate(t.shape))
        for t in call.tensors
    ]
    return shapes, symbol(FREE)


def add_export(program, row, call, dtype):
    """Exports for every platform with symbolic sizes, and runs what was exported."""
    if callable(row.symbolic):
        call = row.symbolic(Maker(dtype))
    expected, arrays = answer(row.oracle, call), call.arrays()
    shapes, free = _symbolic_shapes(row, call)
    # The extra array gives a value to a symbol that is in no other shape.
    carrier = jnp.zeros(FREE, bool)
    specs = [jax.ShapeDtypeStruct(s, x.dtype) for s, x in zip(shapes, arrays, strict=True)]
    specs.append(jax.ShapeDtypeStruct((free,), bool))

    def with_free_ints(*args, **kwargs):
        args, kwargs = jax.tree.map(
            lambda x: free if type(x) is int and x == FREE else x, (args, kwargs)
        )
        return row.op(*args, **kwargs)

    function = row.traceable(call, expected, with_free_ints if callable(row.symbolic) else None)
    structures = []

    def flat(arrays):
        leaves, structure = jax.tree.flatten(function(arrays[:-1]))
        structures.append(structure)
        return leaves

    export = jax.export.export(jax.jit(flat), platforms=row.platforms)
    is_symbolic = any(jax.export.is_symbolic_dim(size) for shape in shapes for size in shape)
    if isinstance(row.symbolic, str):
        if is_symbolic:
            with pytest.raises(BAD_INPUT, match=f"^{row.op.__name__}: "):
                export(specs)
        specs = [*arrays, carrier]
    else:
        assert is_symbolic or callable(row.symbolic), "no size is free: give the row's `symbolic`"
    exported = export(specs)
    verify = verifier(row, call, dtype, expected, "exported")
    program.add(
        exported.call,
        [*arrays, carrier],
        lambda leaves: verify(structures[-1].unflatten(leaves)),
        f"export of {row.name}: {call}",
    )


def _assert_written(results):
    for got, want, target in zip(*map(jax.tree.leaves, results), strict=True):
        np.testing.assert_array_equal(got, np.asarray(want).astype(target.dtype), strict=True)


def _blank(x):
    """Of the wrong shape, and of a dtype that floats must be cast to."""
    return jnp.zeros(0, jnp.float16 if x.dtype == jnp.float32 else x.dtype)


def add_forms(program, row, call, dtype):
    """A derived form gives the op's result in the dtype of what it stands for writing."""
    row = dataclasses.replace(row, invariants=None)
    expected, derived = answer(row.oracle, call), ops._namespace.forms
    function, name = row.traceable(call, expected), row.public.__name__
    if getattr(ops, name, None) is not row.public:
        return

    def leading(result, count):
        several = hasattr(result, "_fields") or (count > 1 and isinstance(result, tuple))
        return list(result[:count]) if several else [result]

    def with_outs(arrays):
        count = len(derived[f"{name}_out"].outs)
        wanted = leading(function(arrays), count)
        outs = jax.tree.map(_blank, wanted)
        if declaration_of(row.public).dtype_from_out:
            typed = functools.partial(row.public, dtype=outs[0].dtype)
            typed = row.adapted(functools.wraps(row.public)(typed))
            wanted = leading(row.traceable(call, expected, typed)(arrays), count)
        form = row.adapted(getattr(ops, f"{name}_out"), *outs, *[None] * (count - len(outs)))
        return leading(row.traceable(call, expected, form)(arrays), count), wanted, outs

    def in_place(arrays):
        result = row.traceable(call, expected, row.adapted(getattr(ops, f"{name}_")))(arrays)
        return leading(result, 1), leading(function(arrays), 1), target(arrays)

    def target(arrays):
        first = lambda *args, **kwargs: args[0]  # noqa: E731
        return call.apply_jax(
            functools.partial(row.adapter, first) if row.adapter else first, arrays
        )

    if f"{name}_out" in derived:
        program.add(with_outs, call.arrays(), _assert_written, f"{name}_out: {call}")
    if f"{name}_" in derived:
        program.add(in_place, call.arrays(), _assert_written, f"{name}_: {call}")
