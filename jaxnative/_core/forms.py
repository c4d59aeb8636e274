"""Derives an op's out and in-place forms. Both return new arrays."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax import Array

from jaxnative._core.compilation import interface_of
from jaxnative._core.containers import Container, is_structured, refuse_container
from jaxnative._core.dtypes import can_cast, canonical, index_dtype
from jaxnative._core.op import derive
from jaxnative._core.parameters import Parameter
from jaxnative._core.trees import Layout
from jaxnative._core.types import Role, Tree


def out_form(function: Callable[..., Any], outs: Sequence[str]) -> Callable[..., Any]:
    """Derives ``name_out(out, ...)``, whose result takes the dtype of ``out``.

    The ``outs`` come first, or second after a ``key``. Each stands for one item of a tuple result,
    in order; further items are returned as they are.
    """
    signature = inspect.signature(function)
    parameters = list(signature.parameters.values())
    start = _first_operand(signature)
    stop = start + len(outs)
    dtype_from_out = vars(function)["_declaration"].dtype_from_out
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters[start:start] = [inspect.Parameter(out, kind, annotation="Tree") for out in outs]

    def form(*args: Any, **kwargs: Any) -> Any:
        targets = dict(zip(outs, args[start:stop], strict=False))
        for out in outs[len(targets) :]:
            if out not in kwargs:
                raise TypeError(f"missing a required argument: {out!r}")
            targets[out] = kwargs.pop(out)
        if dtype_from_out and kwargs.get("dtype") is None:
            kwargs["dtype"] = _dtype_for(targets[outs[0]])
        result = function(*args[:start], *args[stop:], **kwargs)
        if kwargs.get("with_length"):
            return _write(result[0], targets, keep_shape=False), result[1]
        return _write(result, targets, keep_shape=False)

    if interface := interface_of(function):
        known = {**interface.parameters, **dict.fromkeys(outs, Parameter(Role.TREE))}
        interface = interface._replace(parameters={p.name: known[p.name] for p in parameters})
    name = function.__name__
    doc = f"Like ``{name}``, with the result in the dtype of ``{', '.join(outs)}``."
    signature = signature.replace(parameters=parameters)
    return derive(form, function, f"{name}_out", doc, signature, interface)


def inplace_form(function: Callable[..., Any], *, keep_shape: bool) -> Callable[..., Any]:
    """Derives ``name_(input, ...)``, whose result keeps the dtype of ``input``."""
    signature = inspect.signature(function)
    position = _first_operand(signature)
    target = list(signature.parameters)[position]

    def form(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        written = args[position] if len(args) > position else kwargs[target]
        return _write(result, {target: written}, keep_shape=keep_shape)

    name = function.__name__
    doc = f"Like ``{name}``, and returns the new value of ``{target}``."
    return derive(form, function, f"{name}_", doc, signature, interface_of(function))


def _dtype_for(out: Any) -> Any:
    """With x64 off an int32 ``out`` may stand for an int64 one, so a sum into it must not wrap."""
    dtype = getattr(out, "dtype", None)
    return np.dtype(np.int64) if dtype is not None and dtype == index_dtype() else dtype


def _first_operand(signature: inspect.Signature) -> int:
    return int(next(iter(signature.parameters), None) == "key")


def _write(result: Any, targets: dict[str, Tree], *, keep_shape: bool) -> Any:
    """Casts ``result``, or the leading items of a tuple ``result``, to the targets' dtypes."""
    name, target = next(iter(targets.items()))
    is_record = hasattr(result, "_fields") and type(result) is not type(target)
    if not is_record and (len(targets) == 1 or not isinstance(result, tuple)):
        return _write_tree(name, target, result, keep_shape)
    items = list(result)
    for index, (name, target) in zip(range(len(items)), targets.items(), strict=False):
        items[index] = _write_tree(name, target, items[index], keep_shape)
    return result._make(items) if hasattr(result, "_fields") else tuple(items)


def _write_tree(name: str, target: Tree, result: Tree, keep_shape: bool) -> Tree:
    if result is None:
        return None
    if isinstance(result, Array) and not is_structured(target):
        refuse_container(name, target)
    layout = Layout("the result", result)

    def write(index: int, leaf: Any) -> Array | Container:
        value: Array | Container = layout.leaves[index]
        place = layout.place(index, name)
        if not hasattr(leaf, "dtype"):
            raise TypeError(f"{place} must be an array, got {leaf!r}")
        if _kind(leaf) != _kind(value):
            raise TypeError(f"{place} is {_kind(leaf)}, but the result is {_kind(value)}")
        if not can_cast(value.dtype, leaf.dtype):
            raise TypeError(f"{place} is {leaf.dtype} and cannot hold a {value.dtype} result")
        if keep_shape and isinstance(value, Array) and value.shape != leaf.shape:
            raise ValueError(f"{place} has shape {leaf.shape}, but the result has {value.shape}")
        return value.astype(canonical(leaf.dtype))

    return layout.build([write(*entry) for entry in enumerate(layout.match(name, target))])


def _kind(tensor: Any) -> str:
    return f"a {type(tensor).__name__}" if isinstance(tensor, Container) else "an array"
