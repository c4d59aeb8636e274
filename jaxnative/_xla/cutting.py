"""Whether a fast path may take an array in pieces, and whether the array is large enough."""

import jax
from jax import Array
from jax.export import is_symbolic_dim

CUTTABLE = "fixed sizes with no explicit mesh"
"""The condition of ``can_slice``, worded as a key of ``Variant.needs``."""


def known_at_least(size: int, least: int) -> bool:
    """``size >= least``, for choosing an algorithm. A symbolic size counts as small."""
    return not is_symbolic_dim(size) and size >= least


def can_slice(x: Array, axis: int | None = None) -> bool:
    """Whether ``x`` may be sliced along ``axis``, or with no axis reshaped and looped over.

    Sizes must not be symbolic, and JAX refuses to slice an axis that an explicit mesh shards.
    ``vmap`` can hide a sharded axis, so reshaping requires a mesh with no explicit axes at all.
    """
    sharding = jax.typeof(x).sharding
    if axis is not None:
        return sharding.spec[axis] is None and not is_symbolic_dim(x.shape[axis])
    return not sharding.mesh.explicit_axes and not any(map(is_symbolic_dim, x.shape))


def is_on_one_device(*arrays: Array) -> bool:
    """Whether no mesh is in use, as far as the arrays' types and the context show."""
    meshes = [jax.sharding.get_abstract_mesh(), *(jax.typeof(x).sharding.mesh for x in arrays)]
    return all(mesh.empty for mesh in meshes)
