"""What an eager call on a small array costs, beyond a bare ``jax.jit`` of the same function."""

import functools
import statistics
import timeit
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxnative import ops

CALLS, ROUNDS = 1000, 25


def microseconds(call: Callable[[], Any]) -> float:
    return timeit.timeit(lambda: jax.block_until_ready(call()), number=CALLS) / CALLS * 1e6


def main() -> None:
    x, whole = jnp.ones(8), jnp.arange(1, 9)
    calls: dict[str, tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]] = {
        "tanh(x)": (ops.tanh, (x,), {}),
        "sub(x, x, alpha=2.0)": (ops.sub, (x, x), {"alpha": 2.0}),
        "pow(x, x)": (ops.pow, (x, x), {}),
        "where(mask, x, 0.0)": (ops.where, (x > 0, x, 0.0), {}),
        "foreach_add([x, x], [x, x])": (ops.foreach_add, ([x, x], [x, x]), {}),
        "remainder(ints, ints), which checks values": (ops.remainder, (whole, whole), {}),
    }
    print("| Eager call | Time (µs) | Beyond a bare jit (µs) |\n|---|--:|--:|")
    for label, (op, args, kwargs) in calls.items():
        eager, bare = (functools.partial(f, *args, **kwargs) for f in (op, jax.jit(op)))
        turns = [(microseconds(eager), microseconds(bare)) for _ in range(ROUNDS)]
        time = statistics.median(ours for ours, _ in turns)
        print(f"| `{label}` | {time:.1f} | {statistics.median(a - b for a, b in turns):.1f} |")


if __name__ == "__main__":
    main()
