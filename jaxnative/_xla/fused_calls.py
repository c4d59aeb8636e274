"""Calls a vendor's fused kernel wherever it can serve, and a fallback everywhere else.

Such a kernel has a gradient, but no forward mode and no second derivative. It cannot be exported,
and XLA cannot split it among devices. A trace shows none of that, so a primitive holds both the
kernel and the fallback, and its rules and its lowering choose.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.interpreters import ad, batching, mlir

from jaxnative._xla.meshes import count_of

Settings: TypeAlias = Callable[[], contextlib.AbstractContextManager[None]]
Fallback: TypeAlias = Callable[[str], Callable[..., Any]]
"""From the text of the kernel's unmet need to the function to call instead."""

_FIRST_ORDER = "reverse mode, and no higher derivative"


def call(
    fused: Callable[..., Any], *operands: Any, fallback: Fallback, settings: Settings, stacks: bool
) -> Any:
    """``fused(*operands)`` or the fallback's result. Neither may close over a traced value.

    ``stacks`` says that the operands are stacks of matrices, whose leading sizes broadcast to the
    first operand's. Such a kernel also runs under ``vmap`` and on a mesh, and its result is sharded
    like the first operand.
    """
    arrays, structure = jax.tree.flatten(operands)
    sharding = jax.typeof(arrays[0]).sharding
    if any(sharding.spec[-2:]) or len(set(sharding.mesh.axis_types)) > 1:
        return fallback("whole matrices on each device, and mesh axes of one type")(*operands)

    def flat(function: Callable[..., Any]) -> Callable[..., Array]:
        def run(*arrays: Array) -> Any:
            with settings():
                return function(*jax.tree.unflatten(structure, arrays))

        return run

    pair = _Pair(flat(fused), lambda need: flat(fallback(need)), settings, stacks)
    if not stacks:
        return pair.apply(*arrays)
    arrays = [lax.broadcast_to_rank(x, arrays[0].ndim) for x in arrays]
    if sharding.mesh.explicit_axes:
        return _on_each_shard(pair.apply, arrays, sharding.spec)
    if sharding.mesh.auto_axes and sharding.mesh.size > 1:
        if (spec := _guess_spec(arrays[0].shape[:-2], sharding.mesh)) is None:
            return fallback("leading sizes that the mesh divides")(*operands)
        return _on_each_shard(pair.apply, arrays, spec)
    return pair.apply(*arrays)


def _guess_spec(leading: Sequence[int], mesh: Any) -> list[tuple[str, ...]] | None:
    """Assigns each mesh axis to the first leading size that it divides. None if one has none.

    This guesses data parallelism, since a trace does not show how XLA will shard an array on
    automatic axes. If the guess is wrong, XLA moves the data.
    """
    spec: list[tuple[str, ...]] = [()] * len(leading)
    for name in mesh.axis_names:
        fits = (i for i, size in enumerate(leading) if size % count_of(mesh, (*spec[i], name)) == 0)
        if (axis := next(fits, None)) is None:
            return None
        spec[axis] += (name,)
    return spec


def _on_each_shard(function: Callable[..., Array], arrays: list[Array], spec: Any) -> Array:
    mesh = jax.typeof(arrays[0]).sharding.mesh
    specs = tuple(
        jax.P(
            *(names if names and n > 1 else None for names, n in zip(spec, x.shape, strict=False))
        )
        for x in arrays
    )
    if mesh.explicit_axes:
        arrays = jax.sharding.reshard(arrays, [jax.NamedSharding(mesh, each) for each in specs])
    local = jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=specs[0], check_vma=False)
    result: Array = local(*arrays)
    return result


@dataclasses.dataclass(frozen=True)
class _Pair:
    """The kernel and its fallback, as functions of arrays."""

    fused: Callable[..., Array]
    fallback: Fallback
    settings: Settings
    stacks: bool

    def apply(self, *arrays: Array) -> Array:
        arrays = _varying_alike(arrays)
        try:
            traced = self.trace(lambda *arrays: [self.fused(*arrays)], arrays)
        except (NotImplementedError, RuntimeError) as error:  # The library is missing or too old.
            result: Array = self.fallback(f"support from its library ({error})")(*arrays)
            return result
        return _Primal(self).bind(traced, arrays)[0]

    def trace(self, function: Callable[..., Any], arrays: Sequence[Any]) -> Any:
        with self.settings():
            return jax.make_jaxpr(function)(*arrays)


def _varying_alike(arrays: Sequence[Array]) -> tuple[Array, ...]:
    """Under ``shard_map``, makes each array vary over every mesh axis that any of them does."""
    own = [jax.typeof(x).manual_axis_type.varying for x in arrays]
    every = frozenset().union(*own)
    return tuple(
        x if axes == every else lax.pcast(x, tuple(every - axes), to="varying")
        for x, axes in zip(arrays, own, strict=True)
    )


def _restricted_to(
    function: Callable[..., Any], arrays: Sequence[Any], moving: Sequence[int]
) -> Any:
    """``function`` of only the arguments at the positions ``moving``, and their values."""

    def partial(*given: Array) -> Any:
        return function(*(dict(enumerate(arrays)) | dict(zip(moving, given, strict=True))).values())

    return partial, [arrays[index] for index in moving]


def _nonzero_positions(tangents: Sequence[Any]) -> list[int]:
    return [index for index, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]


@dataclasses.dataclass(frozen=True, eq=False)
class _Step:
    """One use of the primitive. A transform takes the fallback, unless a subclass has a rule."""

    pair: _Pair

    def fallback(self, need: str, *arrays: Array) -> list[Array]:
        raise NotImplementedError

    def bind(self, traced: Any, arrays: Sequence[Array]) -> list[Array]:
        # As a parameter, the jaxpr also tells JAX to lower with the devices, which cuDNN needs.
        results: list[Array] = _primitive().bind(*arrays, step=self, fused=traced)
        return results

    def result_types(self, fused: Any, *types: Any) -> list[Any]:
        return list(fused.out_avals)

    def jvp(self, arrays: Sequence[Array], tangents: Sequence[Any]) -> Any:
        return self.fallback_jvp(_FIRST_ORDER, arrays, tangents)

    def fallback_jvp(self, need: str, arrays: Sequence[Array], tangents: Sequence[Any]) -> Any:
        moving = _nonzero_positions(tangents)
        function, given = _restricted_to(functools.partial(self.fallback, need), arrays, moving)
        results, changes = jax.jvp(function, given, [tangents[index] for index in moving])
        return results, [
            ad.Zero(jax.typeof(x).to_tangent_aval()) if t.dtype == jax.dtypes.float0 else t
            for x, t in zip(results, changes, strict=True)
        ]

    def batch(self, arrays: Sequence[Array], axes: Sequence[int | None]) -> list[Array]:
        function = functools.partial(self.fallback, "to be outside this vmap")
        results: list[Array] = jax.vmap(function, tuple(axes))(*arrays)
        return results


class _Primal(_Step):
    """From the operands to the result."""

    def fallback(self, need: str, *arrays: Array) -> list[Array]:
        return [self.pair.fallback(need)(*arrays)]

    def batch(self, arrays: Sequence[Array], axes: Sequence[int | None]) -> list[Array]:
        """For a kernel that takes stacks of matrices, ``vmap`` adds one more leading axis."""
        if not self.pair.stacks:
            return super().batch(arrays, axes)
        first, *others = (
            x[None] if axis is None else jnp.moveaxis(x, axis, 0)
            for x, axis in zip(arrays, axes, strict=True)
        )
        size = next(
            len(x) for x, axis in zip((first, *others), axes, strict=True) if axis is not None
        )
        return [self.pair.apply(jnp.broadcast_to(first, (size, *first.shape[1:])), *others)]

    def jvp(self, arrays: Sequence[Array], tangents: Sequence[Any]) -> Any:
        moving, structures = _nonzero_positions(tangents), []

        def forward(*arrays: Array) -> list[Array]:
            function, given = _restricted_to(self.pair.fused, arrays, moving)
            result, pull = jax.vjp(function, *given)
            residuals, structure = jax.tree.flatten(pull)
            structures.append(structure)
            return [result, *residuals]

        try:
            traced = self.pair.trace(forward, arrays)
        except NotImplementedError as error:  # The library's gradient has stricter limits.
            return self.fallback_jvp(f"a gradient from its library ({error})", arrays, tangents)
        result, *residuals = _Forward(self.pair, traced.out_avals[1:]).bind(traced, arrays)
        linear = _Tangent(self.pair, moving, len(arrays), structures[0], jax.typeof(result))
        return [result], linear.bind(None, [*arrays, *residuals, *(tangents[i] for i in moving)])


@dataclasses.dataclass(frozen=True, eq=False)
class _Forward(_Step):
    """From the operands to the result, and the residuals that the kernel's gradient reads."""

    residuals: Sequence[Any]

    def fallback(self, need: str, *arrays: Array) -> list[Array]:
        """The backward step falls back whenever this one does, so nothing reads the residuals."""
        unread = (
            jnp.full(x.shape, jnp.nan if jnp.issubdtype(x.dtype, jnp.floating) else 0, x.dtype)
            for x in self.residuals
        )
        return list(_varying_alike([self.pair.fallback(need)(*arrays), *unread]))


@dataclasses.dataclass(frozen=True, eq=False)
class _Tangent(_Step):
    """The linear map from the operands' tangents to the result's tangent.

    Its inputs are ``count`` operands, the residuals, and the tangents of the operands at
    ``moving``. Forward mode evaluates it, as the fallback's derivative. Reverse mode only
    transposes it.
    """

    moving: Sequence[int]
    count: int
    structure: Any
    result: Any

    def result_types(self, fused: Any, *types: Any) -> list[Any]:
        return [self.result]

    def fallback(self, need: str, *arrays: Array) -> list[Array]:
        function, given = _restricted_to(
            self.pair.fallback(need), arrays[: self.count], self.moving
        )
        return [jax.jvp(function, given, list(arrays[-len(self.moving) :]))[1]]

    def transpose(self, cotangent: Any, arrays: Sequence[Any]) -> list[Any]:
        known = [*arrays[: -len(self.moving)], ad.instantiate_zeros(cotangent)]

        def backward(*known: Array) -> list[Array]:
            return list(jax.tree.unflatten(self.structure, known[self.count : -1])(known[-1]))

        step = _Backward(self.pair, self.moving, self.count)
        gradients = step.bind(self.pair.trace(backward, known), known)
        pairs = zip(gradients, arrays[-len(self.moving) :], strict=True)
        wanted = (gradient if ad.is_undefined_primal(x) else None for gradient, x in pairs)
        return [*[None] * (len(known) - 1), *wanted]


@dataclasses.dataclass(frozen=True, eq=False)
class _Backward(_Step):
    """From the operands, the residuals and the result's gradient, to the operands' gradients."""

    moving: Sequence[int]
    count: int

    def fallback(self, need: str, *arrays: Array) -> list[Array]:
        function, given = _restricted_to(
            self.pair.fallback(need), arrays[: self.count], self.moving
        )
        with self.pair.settings():
            return list(jax.vjp(function, *given)[1](arrays[-1]))


@functools.cache
def _primitive() -> Any:
    from jax.extend.core import Primitive  # Slow to import, so left until needed.

    def batch(arrays: Any, axes: Any, *, step: _Step, fused: Any) -> Any:
        results = step.batch(arrays, axes)
        return results, [0] * len(results)

    primitive = Primitive("jaxnative_fused_call")
    primitive.multiple_results = True
    primitive.def_impl(lambda *arrays, step, fused: step.fallback("jit", *arrays))
    primitive.def_abstract_eval(lambda *types, step, fused: step.result_types(fused, *types))
    ad.primitive_jvps[primitive] = lambda arrays, tangents, step, fused: step.jvp(arrays, tangents)
    ad.primitive_transposes[primitive] = lambda cotangents, *arrays, step, fused: step.transpose(
        cotangents[0], arrays
    )
    batching.primitive_batchers[primitive] = batch
    mlir.register_lowering(primitive, _lowered)
    return primitive


def _lowered(context: Any, *arrays: Any, step: _Step, fused: Any) -> Any:
    from jax.extend.core import jaxpr_as_fun

    need = _FIRST_ORDER if fused is None else _unmet_need(context.module_context)
    function = jaxpr_as_fun(fused) if need is None else functools.partial(step.fallback, need)
    return mlir.lower_fun(function)(context, *arrays)


def _unmet_need(module: Any) -> str | None:
    """Why the kernel cannot run in the module that is being lowered, or None if it can.

    If JAX renames an attribute that is read here, the defaults select the fallback.
    """
    if getattr(module.lowering_parameters, "for_export", True):
        return "a program that is not exported"
    axes = module.axis_context
    manual = getattr(axes, "manual_axes", None)
    if getattr(axes, "num_devices", None) == 1 or (manual and manual == set(axes.mesh.axis_names)):
        return None
    return "one device, or a mesh that shows in its operands' types"
