"""Has XLA's CPU back end compile a loop over arrays as one kernel, as it does a loop on scalars.

Otherwise each operation of each turn is a task of its own. The attribute that asks for this is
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
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata

from jaxnative._xla.dispatch import host_platform

R = TypeVar("R")


def as_one_kernel(results: R) -> R:
    """Takes the results of a jitted function, straight from its call."""
    tag: Any = set_xla_metadata
    marked: R = tag(results, xla_cpu_small_call="true", inlineable="false")
    return marked


def ready_together(arrays: R) -> R:
    """The same arrays, from one task. The kernels that each take some then start in their order."""
    same: R = as_one_kernel(_pass_through(arrays))
    return same


@jax.jit
def _pass_through(arrays: Any) -> Any:
    return jax.tree.map(lax.optimization_barrier, arrays)


def is_available() -> bool:
    """Whether the program is for one CPU device, whose compiler knows the attribute.

    Among several devices an array may be sharded with nothing to show for it while it is traced.
    """
    return host_platform() == "cpu" and jax.device_count() == 1 and is_honoured()


@functools.cache
def is_honoured() -> bool:
    """Whether XLA keeps a call that is so marked, and still marks a small loop so by itself."""

    @jax.jit
    def repeat(x: Array, times: Array) -> tuple[Array, Array]:
        return lax.while_loop(lambda s: s[1] > 0, lambda s: (s[0] * s[0], s[1] - 1), (x, times))

    def both(large: Array, small: Array, times: Array) -> Any:
        return as_one_kernel(repeat(large, times)), repeat(small, times)

    shapes = [((2**16,), jnp.int32), ((), jnp.int32), ((), jnp.int32)]
    compiled = jax.jit(both).lower(*(jax.ShapeDtypeStruct(*x) for x in shapes)).compile()
    main = (compiled.as_text() or "").partition("\nENTRY ")[2]
    return len(re.findall(r' call\(.*xla_cpu_small_call="true"', main)) == 2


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
