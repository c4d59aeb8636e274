"""Checks on a step's arguments, which the fused ops and the optimizers share."""

from __future__ import annotations

from typing import Any

from jaxnative._core.containers import refuse_container
from jaxnative._core.dtypes import Kind, canonical, check_kind, kind_of
from jaxnative._core.types import Scalar
from jaxnative._core.value_checks import is_traced
from jaxnative._xla.host import to_host


def real_number(name: str, value: Any) -> Scalar:
    """A hyperparameter as a Python float, or as a 0-dim array if it is traced."""
    if isinstance(value, int | float):
        return float(value)
    if not hasattr(value, "dtype") or value.size != 1:
        raise TypeError(f"{name} must be a number or an array of one element, got {value!r}")
    check_kind(Kind.ORDERED, **{name: value})
    if is_traced(value):
        return value.reshape(()).astype(canonical(float))
    return float(to_host(value).item())


def check_leaf(param: Any, **partners: Any) -> None:
    """Refuses a gradient or a moment that does not fit its parameter."""
    for name, array in {"the parameter": param, **partners}.items():
        if array is None:
            continue
        refuse_container(name, array)
        check_kind(Kind.INEXACT, **{name: array})
        if array.shape != param.shape:
            raise ValueError(f"{name} has shape {array.shape}, but the parameter has {param.shape}")
        if kind_of(array.dtype) != kind_of(param.dtype):
            raise TypeError(f"{name} is {array.dtype}, but the parameter is {param.dtype}")
