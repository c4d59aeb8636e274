"""Compiles many calls as one program, and watches what JAX compiles."""

import contextlib

import jax

from jaxnative._core.value_checks import collect_verdicts


@contextlib.contextmanager
def strict_promotion():
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        yield


class Program:
    """Gathers calls in a ``with`` block, at whose end they are compiled, run and verified.

    They are traced under strict promotion. An op's checks on values must all hold, as they would
    have to in an eager call.
    """

    def __init__(self):
        self._jobs = []

    def add(self, function, inputs, verify, note):
        self._jobs.append((function, inputs, verify, note))

    def __enter__(self):
        return self

    def __exit__(self, error_type, *_):
        if error_type or not self._jobs:
            return
        with strict_promotion():
            outcomes = jax.jit(self._trace)([inputs for _, inputs, _, _ in self._jobs])
        for (_, _, verify, note), (result, verdicts) in zip(self._jobs, outcomes, strict=True):
            for verdict in verdicts:
                assert verdict.holds, f"{note} was refused: {verdict.message}"
            verify(result)

    def _trace(self, all_inputs):
        outcomes = []
        for (function, _, _, note), inputs in zip(self._jobs, all_inputs, strict=True):
            try:
                with collect_verdicts() as verdicts:
                    outcomes.append((function(inputs), verdicts))
            except Exception as error:
                error.add_note(note)
                raise
        return outcomes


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
