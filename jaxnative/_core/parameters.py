"""Reads from a function's annotations which parameters are traced, and checks their arguments."""

import collections.abc
import inspect
import types
import typing
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import jax
import numpy as np
from jax.export import is_symbolic_dim
from jax.typing import DTypeLike

from jaxnative._core.containers import Container, refuse_container
from jaxnative._core.types import Role

_PLAIN_TYPES = (bool, int, str)
_STATIC_TYPES = (*_PLAIN_TYPES, np.dtype, type, *typing.get_args(DTypeLike))
_COLLECTIONS = (tuple, list, dict, collections.abc.Sequence)


class Parameter(NamedTuple):
    """What an annotation says of its argument."""

    role: Role
    optional: bool = False
    exact_type: type | None = None

    def check(self, name: str, value: Any) -> None:
        """Refuses an argument, as a trace sees it, that does not fit."""
        if value is None and self.optional:
            return
        if self.role is Role.TENSOR and not isinstance(value, jax.Array):
            refuse_container(name, value)
            raise TypeError(f"{name} must be an array, got {_describe(value)}")
        if self.role is Role.SCALAR and not (isinstance(value, jax.Array) and value.ndim == 0):
            raise TypeError(f"{name} must be a number or a 0-dim array, got {_describe(value)}")
        actual = int if is_symbolic_dim(value) else type(value)
        if self.exact_type not in (None, actual):
            raise TypeError(f"{name} must be of type {self.exact_type.__name__}, got {value!r}")


_READ: dict[tuple[str, Any], Parameter] = {}


def read_parameters(function: Callable[..., Any]) -> dict[str, Parameter]:
    """Refuses an annotation that does not say whether its argument is traced."""
    scope = inspect.unwrap(function).__globals__
    parameters = {}
    for name, parameter in inspect.signature(function).parameters.items():
        annotation = parameter.annotation
        key = (scope["__name__"], annotation)
        if key not in _READ:
            try:
                hint = eval(annotation, scope) if isinstance(annotation, str) else annotation
                _READ[key] = _read(hint)
            except (NameError, TypeError) as error:
                raise TypeError(
                    f"{function.__name__}: the annotation of {name}, {annotation!r}, does not say "
                    "whether it is traced; use Tensor, Scalar or Tree if so, and else Static[...]"
                ) from error
        parameters[name] = _READ[key]
    return parameters


def _read(hint: Any) -> Parameter:
    is_union = typing.get_origin(hint) in (typing.Union, types.UnionType)
    members = typing.get_args(hint) if is_union else (hint,)
    choices = [member for member in members if member is not type(None)]
    exact_type = choices[0] if len(choices) == 1 and choices[0] in _PLAIN_TYPES else None
    return Parameter(_common_role(choices), len(choices) < len(members), exact_type)


def _common_role(hints: collections.abc.Iterable[Any]) -> Role:
    roles = set(map(_role, hints))
    return roles.pop() if len(roles) == 1 else Role.TREE


def _role(hint: Any) -> Role:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        return Role(arguments[-1])
    if hint in _STATIC_TYPES or origin in _STATIC_TYPES:
        return Role.STATIC
    if origin in _COLLECTIONS:
        items = [_read(item).role for item in arguments if item is not ...]
        return Role.STATIC if set(items) == {Role.STATIC} else Role.TREE
    if isinstance(hint, typing.TypeVar) and hint.__constraints__:
        return _common_role(hint.__constraints__)
    cls = origin or hint
    if isinstance(cls, type) and issubclass(cls, jax.Array | np.ndarray | Container):
        return Role.TREE
    raise TypeError(f"{hint} is neither traced nor static")


def _describe(value: Any) -> str:
    if isinstance(value, jax.Array):
        return f"an array of shape {value.shape}"
    return "None" if value is None else f"a {type(value).__name__}"
