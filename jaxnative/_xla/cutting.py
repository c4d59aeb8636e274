"""Whether a fast path may take an array in pieces, and whether the array is large enough."""

import jax
from jax import Array
from jax.export import is_symbolic_dim

CUTTABLE = "fixed sizes with no explicit mesh"
"""What ``may_cut`` asks, in the words of a variant's needs."""


def reaches(size: int, least: int) -> bool:
    """``size >= least``, for choosing an algorithm. A symbolic size counts as small."""
    return not is_symbolic_dim(size) and size >= least


def may_cut(x: Array, axis: int | None = None) -> bool:
    """Whether ``x`` may be sliced along ``axis``, or without one regrouped and looped over.

    Sizes must be known, and a mesh with explicit axes refuses to cut across shards. Under ``vmap``
    a sharded axis may be hidden, so regrouping needs there to be no such mesh at all.
    """
    sharding = jax.typeof(x).sharding
    if axis is not None:
        return sharding.spec[axis] is None and not is_symbolic_dim(x.shape[axis])
    return not sharding.mesh.explicit_axes and not any(map(is_symbolic_dim, x.shape))


def is_on_one_device(*arrays: Array) -> bool:
    """Whether no mesh of any kind is in use, as far as their types and the context show."""
    meshes = [jax.sharding.get_abstract_mesh(), *(jax.typeof(x).sharding.mesh for x in arrays)]
    return all(mesh.empty for mesh in meshes)
