"""Runs one op with 64-bit dtypes while ``jax_enable_x64`` is off.

``with jax.enable_x64(True)`` alone holds only while the op is first traced. ``grad`` and ``vmap``
come back to it later, outside that block, and would then narrow it. So the op is wrapped in a
primitive, each of whose rules turns the setting on again.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.interpreters import ad, batching, mlir

from jaxnative._core.value_checks import collect_verdicts, raise_or_defer

_Flat = Callable[..., Sequence[Any]]


def x64(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """``function(*args, **kwargs)`` as with x64 on. It must not close over a traced value.

    >>> import numpy as np
    >>> export.runtime.x64(ops.mul, np.array([2**31]), 4).tolist()
    [8589934592]
    """
    given, structure = jax.tree.flatten((args, kwargs))
    places = [index for index, x in enumerate(given) if isinstance(x, Array | np.ndarray)]
    arrays = [given[index] for index in places]
    fixed = [None if index in places else x for index, x in enumerate(given)]
    shapes = []

    def flat(*arrays: Array) -> list[Any]:
        traced = dict(zip(places, arrays, strict=True))
        args, kwargs = jax.tree.unflatten(
            structure, [traced.get(i, x) for i, x in enumerate(fixed)]
        )
        with collect_verdicts() as verdicts:
            results, shape = jax.tree.flatten((function(*args, **kwargs), verdicts))
        shapes.append(shape)
        return results

    results = _bind(flat, arrays)
    result, verdicts = jax.tree.unflatten(shapes[0], results)
    raise_or_defer(verdicts, "x64")
    return result


def _bind(function: _Flat, arrays: Sequence[Any]) -> list[Any]:
    with jax.enable_x64(True):
        types = tuple(jax.make_jaxpr(function)(*arrays).out_avals)
        return list(_primitive().bind(*arrays, function=function, types=types))


def _run(*arrays: Any, function: _Flat, types: Any) -> list[Any]:
    with jax.enable_x64(True):
        return [jnp.asarray(x) for x in function(*arrays)]


def _lower(context: Any, *operands: Any, **params: Any) -> Any:
    with jax.enable_x64(True):
        return mlir.lower_fun(_run, multiple_results=True)(context, *operands, **params)


def _batch(arrays: Any, axes: Any, *, function: _Flat, types: Any) -> tuple[list[Any], list[int]]:
    return _bind(jax.vmap(function, tuple(axes)), arrays), [0] * len(types)


def _of_some(function: _Flat, arrays: Sequence[Any], places: Sequence[int]) -> _Flat:
    """``function`` of its arguments at ``places``, with ``arrays`` for the others."""

    def call(*some: Any) -> Sequence[Any]:
        given = dict(zip(places, some, strict=True))
        return function(*(given.get(index, x) for index, x in enumerate(arrays)))

    return call


def _differentiate(arrays: Any, tangents: Any, *, function: _Flat, types: Any) -> Any:
    moving = [index for index, each in enumerate(tangents) if type(each) is not ad.Zero]
    inexact = [index for index, each in enumerate(types) if jnp.issubdtype(each.dtype, jnp.inexact)]
    count = len(arrays)

    def linear(*operands: Any) -> list[Any]:
        point = tuple(operands[index] for index in moving)
        _, results = jax.jvp(_of_some(function, operands[:count], moving), point, operands[count:])
        return [results[index] for index in inexact]

    operands = [*arrays, *(tangents[index] for index in moving)]
    found = dict(zip(inexact, _bind(linear, operands), strict=True)) if inexact else {}
    zeros = [ad.Zero(each.to_tangent_aval()) for each in types]
    return _bind(function, arrays), [found.get(index, zero) for index, zero in enumerate(zeros)]


def _transpose(cotangents: Any, *arrays: Any, function: _Flat, types: Any) -> list[Any]:
    linear = [index for index, x in enumerate(arrays) if ad.is_undefined_primal(x)]
    known = [index for index in range(len(arrays)) if index not in linear]
    shapes = [arrays[index].aval for index in linear]
    count = len(arrays)

    def transposed(*operands: Any) -> list[Any]:
        given = dict(zip(known, operands, strict=False))
        of_linear = _of_some(function, [given.get(index) for index in range(count)], linear)
        return list(jax.linear_transpose(of_linear, *shapes)(list(operands[len(known) :])))

    with jax.enable_x64(True):
        operands = [*(arrays[index] for index in known), *map(ad.instantiate_zeros, cotangents)]
    found = dict(zip(linear, _bind(transposed, operands), strict=True))
    return [found.get(index) for index in range(count)]


@functools.cache
def _primitive() -> Any:
    from jax.extend.core import Primitive  # Slow to import, so left until needed.

    primitive = Primitive("x64")
    primitive.multiple_results = True
    primitive.def_impl(_run)
    primitive.def_abstract_eval(lambda *arrays, function, types: types)
    mlir.register_lowering(primitive, _lower)
    batching.primitive_batchers[primitive] = _batch
    ad.primitive_jvps[primitive] = _differentiate
    ad.primitive_transposes[primitive] = _transpose
    return primitive
