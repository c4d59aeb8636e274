"""Shows and overrides which code the ops run on each platform.

A kernel has one plain reference, and variants that are faster on a CPU, a GPU or a TPU.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from jaxnative._core.errors import entry_point
from jaxnative._xla import choices, dispatch
from jaxnative._xla.choices import Choice

__all__ = ["Choice", "explain", "reference"]


@contextlib.contextmanager
def reference(enabled: bool = True) -> Iterator[None]:
    """Makes every kernel take its reference, to rule out a fast path as the cause of a result.

    A jitted function that is called inside is traced again. The references may be far slower, and
    attention's needs memory quadratic in the length.

    >>> with jaxnative.kernels.reference():
    ...     ops.exp(jnp.zeros(2))
    Array([1., 1.], dtype=float32)
    """
    if not isinstance(enabled, bool):
        raise TypeError(f"reference: enabled must be of type bool, got {enabled!r}")
    with dispatch.reference_forced(enabled):
        yield


@entry_point
def explain(
    function: Callable[..., Any], /, *args: Any, platform: str | None = None, **kwargs: Any
) -> list[Choice]:
    """The variant that each kernel takes in ``function(*args, **kwargs)``, and why not another.

    Nothing is compiled or run, and no device of ``platform`` is needed.

    Args:
        function: An op, or anything that ``jax.jit`` can trace, such as a training step.
        args: Its arguments. Arrays, for which a ``jax.ShapeDtypeStruct`` will do, are traced with
            their shardings. Other values are passed as they are.
        platform: ``"cpu"``, ``"cuda"``, ``"rocm"`` or ``"tpu"``; by default, JAX's own.

    Returns:
        One ``Choice`` for each distinct call, so that a model's equal layers give one.

    >>> q = jax.ShapeDtypeStruct((8, 12, 1024, 64), jnp.bfloat16)
    >>> found = jaxnative.kernels.explain(F.scaled_dot_product_attention, q, q, q, platform="cuda")
    >>> [choice.variant for choice in found if choice.kernel == "attention"]
    ['cudnn']
    """
    if not callable(function):
        raise TypeError(f"function must be callable, got {function!r}")
    leaves, structure = jax.tree.flatten((args, kwargs))
    array_types = jax.Array | np.ndarray | jax.ShapeDtypeStruct
    arrays = {index: x for index, x in enumerate(leaves) if isinstance(x, array_types)}

    def call(arrays: dict[int, Any]) -> Any:
        args, kwargs = jax.tree.unflatten(structure, (dict(enumerate(leaves)) | arrays).values())
        return function(*args, **kwargs)

    with dispatch.simulate(dispatch.host_platform() if platform is None else platform):
        return choices.read(jax.jit(call).lower(arrays).as_text(debug_info=True))
