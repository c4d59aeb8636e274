"""Traces a function of the epoch in 64 bits, where its arithmetic is nearly always Python's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.dtypes import canonical
from jaxnative._core.settings import own_settings
from jaxnative._core.value_checks import is_traced
from jaxnative._xla.arithmetic import exact_quotient

ARGUMENT_DTYPES = ("float64", "int64")
"""The epoch's dtypes, in the order to try.

A float allows negative powers and never wraps around, but cannot be used as an index.
"""


class Formula:
    """A function as a jaxpr. ``trace`` makes one."""

    def __init__(self, closed_jaxpr: Any, dtype: str) -> None:
        self._closed, self.dtype = closed_jaxpr, dtype

    @property
    def reads_tracers(self) -> bool:
        """Whether the function closes over a traced value, such as a rate that is vmapped."""
        return any(map(is_traced, self._closed.consts))

    @property
    def constant(self) -> float | None:
        """The function's result, if that is a Python number."""
        (result,) = self._closed.jaxpr.outvars
        return float(result.val) if hasattr(result, "val") else None

    def at(self, epoch: Array, *, log: bool = False) -> Array:
        """The result or its logarithm, or NaN if the result is not finite. It has no gradient."""
        dtype = canonical(float)
        with jax.enable_x64(True), own_settings():
            (value,) = _evaluate(self._closed, [epoch.astype(self.dtype)])
            value = jnp.asarray(value, "float64")
            value = jnp.where(jnp.isfinite(value), value, jnp.nan)
            return (jnp.log(value) if log else value).astype(dtype)


def trace(function: Callable[[Any], Any], epoch: Array, dtype: str) -> Formula | None:
    """None if ``function`` does not give a real scalar for a traced ``epoch`` of that dtype."""
    with jax.enable_x64(True), own_settings():
        try:
            closed, result = jax.make_jaxpr(lambda x: function(x), return_shape=True)(
                epoch.astype(dtype)
            )
        except Exception:  # A mistake in the function is raised when it is called on an int.
            return None
    is_real = getattr(result, "shape", None) == () and result.dtype.kind != "c"
    return Formula(closed, dtype) if is_real else None


def _evaluate(closed: Any, arguments: Sequence[Any]) -> list[Any]:
    """Evaluates a jaxpr as it is written, with its constants hidden and its quotients exact.

    XLA would multiply by 1 / 49 to divide by 49, and so ``floor(epoch / 49)`` would be 0 at 49.
    """
    jaxpr = closed.jaxpr
    constants = [lax.stop_gradient(x) if is_traced(x) else x for x in closed.consts]
    values = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*constants, *arguments), strict=True))

    def read(variable: Any) -> Any:
        if hasattr(variable, "val"):
            return lax.optimization_barrier(jnp.asarray(variable.val, variable.aval.dtype))
        return values[variable]

    for equation in jaxpr.eqns:
        primitive, operands = equation.primitive, list(map(read, equation.invars))
        if "call_jaxpr" in equation.params:  # A custom derivative cannot be rebound.
            results = _evaluate(equation.params["call_jaxpr"], operands)
        elif primitive.name == "div" and operands[0].dtype.kind == "f":
            results = [exact_quotient(*operands)]
        else:
            results = primitive.bind(*operands, **equation.params)
            results = results if primitive.multiple_results else [results]
        values.update(zip(equation.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))
