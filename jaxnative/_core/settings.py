"""Keeps the user's debugging and strictness settings, meant for their code, out of an op's body."""

import contextlib
from collections.abc import Iterator

import jax


def is_jit_disabled() -> bool:
    return bool(jax.config.jax_disable_jit)  # type: ignore[attr-defined]


@contextlib.contextmanager
def own_settings() -> Iterator[None]:
    """The JAX settings for an op's body: implicit promotion and broadcasting, and ``jit`` on."""
    with (
        jax.numpy_dtype_promotion("standard"),
        jax.numpy_rank_promotion("allow"),
        jax.disable_jit(False),
    ):
        yield
