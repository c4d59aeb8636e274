"""Lets an op take a ``NamedTensor``, and names in place of its dims."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, Protocol, TypeVar, cast, overload

import jax

from jaxnative._core.arguments import admit_static
from jaxnative._core.containers import is_structured
from jaxnative._core.dims import wrap_dim, wrap_dims
from jaxnative._core.errors import BAD_INPUT, name_error
from jaxnative._core.op import pass_on_to_derived
from jaxnative.tensors._named import NamedTensor, Names

P = ParamSpec("P")
R = TypeVar("R", covariant=True)

_DIM_PARAMETERS = ("dim", "axis", "dim0", "dim1")


class TakesNames(Protocol[P, R]):
    """An op that also has a call form for a ``NamedTensor``."""

    @overload
    def __call__(self, input: NamedTensor, *args: Any, **kwargs: Any) -> Any: ...
    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...


def takes_names(function: Callable[P, R]) -> TakesNames[P, R]:
    """Runs an op, or a form derived from it, on the array of a named ``input``.

    The op's signature says what becomes of the names: ``dim0`` and ``dim1`` swap theirs, and a
    result of lower rank has lost those in ``dim``. The names of an out argument have no effect.
    """
    parameters = tuple(inspect.signature(function).parameters)

    def call_by_name(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        given = dict(zip(parameters, args, strict=False)) | kwargs
        input = given.get("input")
        names = _names_of(input) if isinstance(input, NamedTensor) else None
        dims = {key: given[key] for key in _DIM_PARAMETERS if key in given}
        if names is not None:
            dims = {key: _positions(key, value, names) for key, value in dims.items()}

        def plain(key: str, value: Any) -> Any:
            return value.array if isinstance(value, NamedTensor) else dims.get(key, value)

        args = (*map(plain, parameters, args), *args[len(parameters) :])
        result = function(*args, **{key: plain(key, value) for key, value in kwargs.items()})
        if names is None:
            return result
        return jax.tree.map(lambda x: _name_result(x, names, dims), result, is_leaf=is_structured)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        for value in (*args, *kwargs.values()) if kwargs else args:
            if type(value) is NamedTensor:
                break
        else:
            return function(*args, **kwargs)
        try:
            return call_by_name(args, kwargs)
        except BAD_INPUT as error:
            name_error(error, call.__name__)
            raise

    pass_on_to_derived(call, takes_names)
    return cast(TakesNames[P, R], call)


def _names_of(input: NamedTensor) -> Names:
    if len(input.names) != input.ndim:
        raise ValueError(
            f"input has the names {input.names} but shape {input.shape}; vmap and scan add and "
            "remove dimensions but not names, so map over the array and name it inside"
        )
    return input.names


def _positions(key: str, dims: Any, names: Names) -> Any:
    """``dims`` with each name turned into its position. The op judges anything else."""
    if isinstance(dims, str):
        if dims not in names:
            raise ValueError(f"{key} must be among the names {names}, got {dims!r}")
        return names.index(dims)
    if not isinstance(dims, list | tuple):
        return dims
    positions = tuple(_positions(key, dim, names) for dim in dims)
    axes = [wrap_dim(dim, len(names), key) for dim in positions if type(dim) is int]
    if len(set(axes)) < len(axes):
        raise ValueError(f"{key} must not repeat a dimension of {names}, got {dims}")
    return positions


def _name_result(result: Any, names: Names, dims: Mapping[str, Any]) -> NamedTensor:
    rank, ndim = len(names), len(result.shape)
    kept = list(range(rank if ndim else 0))
    if ndim and "dim0" in dims:
        first, second = (wrap_dim(admit_static(key, dims[key]), rank) for key in ("dim0", "dim1"))
        kept[first], kept[second] = second, first
    elif 0 < ndim < rank:
        reduced = wrap_dims(admit_static("dim", dims.get("dim", dims.get("axis"))), rank)
        kept = [axis for axis in kept if axis not in reduced]
    return NamedTensor._build(array=result, names=tuple(names[axis] for axis in kept))
