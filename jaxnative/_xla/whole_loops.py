"""Has XLA's CPU back end compile a loop over arrays as one kernel, as it does a loop on scalars.

Otherwise each operation of each iteration is a task of its own. The attribute that asks for this is
undocumented, so ``is_available`` looks at what the installed compiler makes of it.

A kernel runs on one core. Two run side by side only if they share no buffer, not even one that
they only read, nor one that XLA hands from the first to the second as scratch memory.
"""

import functools
import os
import re
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata

from jaxnative._xla.dispatch import host_platform
from jaxnative._xla.loops import read, write

R = TypeVar("R")


def as_one_kernel(results: R) -> R:
    """Marks a jitted call to be compiled as one kernel. Pass the call's results directly."""
    tag: Any = set_xla_metadata
    marked: R = tag(results, xla_cpu_small_call="true", inlineable="false")
    return marked


def ready_together(arrays: R) -> R:
    """Returns the same arrays from one task, so that their consumers start in order."""
    same: R = as_one_kernel(_pass_through(arrays))
    return same


@jax.jit
def _pass_through(arrays: Any) -> Any:
    return jax.tree.map(lax.optimization_barrier, arrays)


def is_available() -> bool:
    """Whether the program is for one CPU device, whose compiler knows the attribute.

    With several devices an array may be sharded although its traced type does not show it.
    """
    return host_platform() == "cpu" and jax.device_count() == 1 and is_honoured()


@functools.cache
def is_honoured() -> bool:
    """Whether the installed XLA makes one kernel of a marked loop, and that kernel is right.

    XLA must also put the attribute on a scalar loop by itself, which shows that it still has this
    meaning. A compiler that refuses the marked loop counts as one that does not know it.
    """

    @jax.jit
    def add_up(x: Array, y: Array) -> tuple[Array, Array]:
        def add_row(index: Array, arrays: tuple[Array, Array]) -> tuple[Array, Array]:
            x = write(arrays[0], read(arrays[0], index) + read(arrays[1], index), index)
            return x, write(arrays[1], read(x, index) + read(arrays[1], index), index)

        sums: tuple[Array, Array] = lax.fori_loop(np.int32(0), np.int32(len(x)), add_row, (x, y))
        return sums

    def both(x: Array, times: Array) -> Any:
        scalar = lax.while_loop(lambda s: s[1] > 0, lambda s: (s[0] * s[0], s[1] - 1), (times,) * 2)
        return as_one_kernel(add_up(x, x + x)), scalar

    x, times = np.arange(2**16, dtype=np.int32).reshape(-1, 64), np.int32(2)
    try:
        compiled = jax.jit(both).lower(x, times).compile()
        sums = jax.device_get(compiled(x, times)[0])
    except jax.errors.JaxRuntimeError:
        return False
    main = (compiled.as_text() or "").partition("\nENTRY ")[2]
    marked = re.findall(r' call\(.*xla_cpu_small_call="true"', main)
    return len(marked) == 2 and np.array_equal(sums, [3 * x, 5 * x])


@functools.cache
def writes_bfloat16_in_place() -> bool:
    """False in JAX 0.10, which widens the whole array to write a row, and rounds it again."""

    def fill(x: Array, row: Array) -> Any:
        return lax.fori_loop(
            0, len(x), lambda i, x: lax.dynamic_update_index_in_dim(x, row, i, 0), x
        )

    shapes = (jax.ShapeDtypeStruct(shape, jnp.bfloat16) for shape in [(512, 128), (128,)])
    program = jax.jit(fill).lower(*shapes).compile().as_text()
    return program is not None and "f32[512,128]" not in program


def core_count() -> int:
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
