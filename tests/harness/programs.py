"""Watches what JAX compiles."""

import contextlib

import jax


@contextlib.contextmanager
def count_compiles():
    """Yields a list that gains an item for each program that is lowered."""
    events = []

    def record(event, duration, **details):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            events.append(details)

    jax.monitoring.register_event_duration_secs_listener(record)
    try:
        yield events
    finally:
        jax.monitoring.unregister_event_duration_listener(record)
