"""A linear map with a transpose of its own, for the tangent in a derivative rule.

``custom_vjp`` has no forward mode, and ``linear_call`` no ``vmap``. This primitive has both, and it
traces only the direction that a program uses, when that is lowered.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
from jax import Array
from jax.interpreters import ad, batching, mlir

A = TypeVar("A")
B = TypeVar("B")
P = TypeVar("P")
_Flat = Callable[[Sequence[Array], Sequence[Array]], list[Array]]
"""From the arrays that a map depends on, and those that it is linear in, to its results."""


def with_transpose(
    push: Callable[[P, A], B],
    plain: Callable[[P, A], B],
    *,
    pull: Callable[[P, B], A],
    at: P,
    tangents: A,
    like: B,
) -> B:
    """``push(at, tangents)``, which is linear in ``tangents``, and whose transpose is ``pull``.

    ``plain`` is the same map in a form that JAX can transpose, for higher derivatives. No function
    may close over a traced value. The result has the types of ``like``.
    """
    (point, of_point), (given, of_given), (results, of_results) = (
        jax.tree.flatten(tree) for tree in (at, tangents, like)
    )

    def flat(function: Callable[[Any, Any], Any], structure: Any) -> _Flat:
        return lambda point, linear: jax.tree.leaves(
            function(jax.tree.unflatten(of_point, point), jax.tree.unflatten(structure, linear))
        )

    functions = flat(push, of_given), flat(plain, of_given), flat(pull, of_results)
    types = [jax.typeof(x) for x in results]
    pushed = _Map(*functions, len(point), types, jax.enable_x64.value).bind(*point, *given)
    result: B = jax.tree.unflatten(of_results, pushed)
    return result


@dataclasses.dataclass(frozen=True, eq=False)
class _Map:
    """One use of the primitive, whose first ``count`` operands are those that the map depends on.

    Attributes:
        types: Of its results.
        x64: The setting that it was made with, which may have changed by the time it is traced.
    """

    push: _Flat
    plain: _Flat
    pull: _Flat
    count: int
    types: Sequence[Any]
    x64: bool

    def bind(self, *arrays: Array) -> list[Array]:
        with jax.enable_x64(self.x64):
            return list(_primitive().bind(*arrays, map=self))

    def call(self, function: _Flat, *arrays: Array) -> list[Array]:
        with jax.enable_x64(self.x64):
            return function(arrays[: self.count], arrays[self.count :])

    def transpose(self, cotangents: Sequence[Any], *arrays: Any) -> list[Array | None]:
        point, linear = arrays[: self.count], arrays[self.count :]
        types = [x.aval if ad.is_undefined_primal(x) else jax.typeof(x) for x in linear]

        def plain(point: Sequence[Array], cotangents: Sequence[Array]) -> list[Array]:
            forward = functools.partial(self.plain, point)
            return list(jax.linear_transpose(forward, types)(list(cotangents))[0])

        transposed = _Map(self.pull, plain, self.push, self.count, types, self.x64)
        gradients = transposed.bind(*point, *map(ad.instantiate_zeros, cotangents))
        pairs = zip(linear, gradients, strict=True)
        return [None] * self.count + [g if ad.is_undefined_primal(x) else None for x, g in pairs]

    def jvp(self, arrays: Sequence[Array], tangents: Sequence[Any]) -> Any:
        moving = {i: t for i, t in enumerate(tangents) if not isinstance(t, ad.Zero)}

        def along(given: dict[int, Array]) -> list[Array]:
            return self.call(self.plain, *(dict(enumerate(arrays)) | given).values())

        return self.bind(*arrays), jax.jvp(along, [{i: arrays[i] for i in moving}], [moving])[1]

    def batch(self, arrays: Sequence[Array], axes: Sequence[int | None]) -> Any:
        # Every linear operand gets the batch, since its gradient will have it.
        linear = jax.vmap(lambda *arrays: arrays[self.count :], tuple(axes))(*arrays)
        point, point_axes = tuple(arrays[: self.count]), tuple(axes[: self.count])

        def batched(function: _Flat) -> _Flat:
            return lambda point, linear: jax.vmap(function, (point_axes, 0))(tuple(point), linear)

        push, plain, pull = map(batched, (self.push, self.plain, self.pull))
        types = jax.make_jaxpr(functools.partial(self.call, push))(*point, *linear).out_avals
        results = _Map(push, plain, pull, self.count, types, self.x64).bind(*point, *linear)
        return results, [0] * len(results)


@functools.cache
def _primitive() -> Any:
    from jax.extend.core import Primitive  # Slow to import, so left until needed.

    def push(*arrays: Array, map: _Map) -> list[Array]:
        return map.call(map.push, *arrays)

    def lower(context: Any, *operands: Any, map: _Map) -> Any:
        with jax.enable_x64(map.x64):
            return mlir.lower_fun(push)(context, *operands, map=map)

    primitive = Primitive("jaxnative_linear_map")
    primitive.multiple_results = True
    primitive.def_impl(push)
    primitive.def_abstract_eval(lambda *types, map: map.types)
    ad.primitive_jvps[primitive] = lambda arrays, tangents, map: map.jvp(arrays, tangents)
    ad.primitive_transposes[primitive] = lambda given, *arrays, map: map.transpose(given, *arrays)
    batching.primitive_batchers[primitive] = lambda arrays, axes, map: map.batch(arrays, axes)
    mlir.register_lowering(primitive, lower)
    return primitive
