"""One step of one parameter, shaped so that XLA updates it in place with no scratch memory.

XLA's CPU back end writes one array a pass, and stores whatever two passes share. So each pass
works its array out anew, in a form that XLA cannot merge with the last pass nor start before it.
"""

from __future__ import annotations

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.dtypes import compute_dtype
from jaxnative._kernels.optim import compensation
from jaxnative._kernels.optim.formula import Arrays, Coefficients, Formula, Leaf
from jaxnative._kernels.optim.scaling import times
from jaxnative._xla.opacity import opaque_false


@functools.partial(jax.jit, static_argnames="formula")
def update_leaf(
    formula: Formula, arrays: Arrays, grad: Array, c: Coefficients, skip: Array | None
) -> Arrays:
    """The new ``arrays``, or the old ones if ``skip`` is true."""
    if jnp.iscomplexobj(grad):
        parts = (
            update_leaf(formula, jax.tree.map(part, arrays), part(grad), c, skip)
            for part in (jnp.real, jnp.imag)
        )
        joined: Arrays = jax.tree.map(lax.complex, *parts)
        return joined

    dtype = compute_dtype(arrays["param"].dtype)
    c = jax.tree.map(lambda x: x.astype(dtype), c)

    def evaluate(written: Arrays, one: Array | None) -> Leaf:
        values, own_grad = widened(arrays, one), grad.astype(dtype)
        own_grad = times(own_grad if one is None else own_grad * one, c.grad_factors)
        settled = widened(arrays | written)
        settled = {name: settled[name] for name in settled.keys() & written.keys()}
        leaf = Leaf(values, own_grad, arrays["param"].dtype, c, settled)
        formula.update(leaf, c)
        return leaf

    leaf = evaluate({}, None)
    order = leaf.assigned
    slots = [name for name in order if name != "param"]
    is_rounded = any(arrays[name].dtype != dtype for name in slots)
    if is_rounded:
        # The parameter must see the slots before they are rounded, or float16 underflows.
        order = ["param", *reversed(slots)]

    written: Arrays = {}
    for name in order:
        if written and formula.elementwise:
            last = next(reversed(written.values()))
            leaf = evaluate(written, jnp.where(opaque_false(last), 2, 1).astype(dtype))
        # Unless it ends in a select, a pass that rounds is split in two.
        keep = opaque_false(grad) if skip is None and is_rounded and formula.elementwise else skip
        value = leaf[name]
        if name == "param" and "compensation" in arrays:
            # XLA works a quotient out once. Were the weight and its remainder each to round
            # their own copy of the value, they could fall on different sides of a tie.
            value /= jnp.where(opaque_false(value), 2, 1).astype(dtype)
        written |= rounded_to_store(arrays, name, value, keep)
    return written


def widened(arrays: Arrays, one: Array | None = None) -> Arrays:
    """The values that a formula sees. Each that takes a cast is multiplied by ``one``."""
    dtype = compute_dtype(arrays["param"].dtype)
    values = {
        name: x.astype(dtype) if one is None or x.dtype == dtype else x.astype(dtype) * one
        for name, x in arrays.items()
    }
    if "compensation" in values:
        remainder = values.pop("compensation")
        values["param"] = compensation.join(values["param"], remainder, arrays["param"].dtype)
    return values


def rounded_to_store(arrays: Arrays, name: str, value: Array, keep: Array | None) -> Arrays:
    """What to store for a new ``value``, or where ``keep`` is true, what was stored."""
    new = {name: value}
    if name == "param" and "compensation" in arrays:
        new["param"], new["compensation"] = compensation.split(value, arrays["param"].dtype)
    return {key: _select(keep, arrays[key], x) for key, x in new.items()}


def _select(keep: Array | None, old: Array, new: Array) -> Array:
    if keep is None:
        return new.astype(old.dtype)
    if old.dtype == jnp.bfloat16:  # XLA selects these in float32, and would round them twice.
        return jnp.where(keep, old.astype(new.dtype), new).astype(old.dtype)
    return jnp.where(keep, old, new.astype(old.dtype))
