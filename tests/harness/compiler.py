"""Switches XLA's code generator between its own settings and ones that compile five times sooner.

Nearly all of the suite's time is compilation, of programs that run once. XLA's rewrites of the
graph are the same either way.
"""

import contextlib
import os

import jax
import torch._dynamo

_FRAMES = jax.config.jax_traceback_in_locations_limit
_OWN_FLAGS = os.environ.get("XLA_FLAGS", "")
# XLA aborts on a flag that it does not know, and a later one may not know these.
_CAN_SWITCH = jax.__version_info__[:2] == (0, 10)


def set_quick(quick):
    """Takes effect from the next compilation. The first call must precede the backend's start."""
    if _CAN_SWITCH:
        os.environ["XLA_FLAGS"] = (
            f"{_OWN_FLAGS} --xla_flags_reset=true"
            f" --xla_cpu_use_fusion_emitters={str(not quick).lower()}"
            f" --xla_backend_optimization_level={0 if quick else 3}"
            f" --xla_cpu_parallel_codegen_split_count={1 if quick else 32}"
        )


def set_quick_tracing(quick):
    """Leaves out two kinds of bookkeeping, neither of which changes a result.

    JAX writes the whole Python stack into each operation that it lowers. PyTorch caches each
    operation on fake tensors, which with free sizes costs more than a model of few layers gains.
    """
    jax.config.update("jax_traceback_in_locations_limit", 0 if quick else _FRAMES)
    torch._dynamo.config.fake_tensor_cache_enabled = not quick


@contextlib.contextmanager
def optimised():
    """Compiles as it does for users."""
    before = os.environ.get("XLA_FLAGS", "")
    set_quick(False)
    try:
        yield
    finally:
        os.environ["XLA_FLAGS"] = before
