"""Runs, on a mesh with explicit axes, layers for which JAX's own sharding rules fall short."""

import math
from collections.abc import Callable
from typing import Any

import jax
from jax import Array


def on_batch_shards(function: Callable[[Any, Any], Any], batch: Any, shared: Any, axis: int) -> Any:
    """``function(batch, shared)``, which each device calls on its share of the examples.

    The arrays of ``batch`` and of the result have the examples along ``axis``, where they are
    sharded as the first array of ``batch`` is. ``shared`` is replicated.
    """
    meshes = [jax.typeof(x).sharding.mesh for x in jax.tree.leaves((batch, shared))]
    mesh = next((each for each in meshes if each.explicit_axes), None)
    if mesh is None:
        return function(batch, shared)
    names = jax.typeof(jax.tree.leaves(batch)[0]).sharding.spec[axis]
    spec = jax.P(*[None] * axis, names)
    shardings = jax.NamedSharding(mesh, spec), jax.NamedSharding(mesh, jax.P())
    operands = jax.sharding.reshard((batch, shared), shardings)
    if mesh.manual_axes:  # JAX cannot lower the gradient of one shard_map inside another.
        return function(*operands)
    local = jax.shard_map(function, mesh=mesh, in_specs=(spec, jax.P()), out_specs=spec)
    return local(*operands)


def is_sharded_beyond(x: Array, axis: int) -> bool:
    """Whether an explicit mesh axis splits ``x`` along ``axis`` or a later one."""
    return any(jax.typeof(x).sharding.spec[axis:])


def with_automatic_axes(
    function: Callable[..., Array], x: Array, *others: Any, shape: tuple[int, ...]
) -> Array:
    """``function(x, *others)``, of ``shape``, sharded like ``x`` along the axes where it can be."""
    sharding = jax.typeof(x).sharding
    pairs = zip(sharding.spec, shape, strict=True)
    spec = jax.P(
        *(None if size % count_of(sharding.mesh, names) else names for names, size in pairs)
    )
    with jax.sharding.use_abstract_mesh(sharding.mesh):
        result: Array = jax.sharding.auto_axes(
            function, axes=sharding.mesh.explicit_axes, out_sharding=spec
        )(x, *others)
    return result


def count_of(mesh: Any, names: str | tuple[str, ...] | None) -> int:
    """The number of shards that one entry of a ``PartitionSpec`` makes."""
    return math.prod(mesh.shape[name] for name in jax.tree.leaves(names))


def rows_spec(sharding: Any, ndim: int = 1) -> jax.P:
    """Shards the first of ``ndim`` dimensions as ``sharding`` does, and no other."""
    return jax.P(*sharding.spec[: min(ndim, 1)])
