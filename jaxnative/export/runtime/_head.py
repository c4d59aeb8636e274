"""The gradient of a language model's loss, without all of its logits in memory."""

import jax
from jax import Array

from jaxnative import ops
from jaxnative._xla.cutting import known_at_least

# A chunk of an eighth of the rows, with its gradient, takes under half the size of the logits.
_CHUNKS, _FEWEST_ROWS = 8, 256


@jax.custom_jvp
def _if_differentiated(chunked: Array, plain: Array) -> Array:
    return plain


_if_differentiated.defjvp(lambda values, tangents: (values[0], tangents[0]))


def chunked_gradient(
    loss: Array,
    input: Array,
    weight: Array,
    bias: Array | None,
    target: Array,
    reduction: int,
    ignore_index: int,
    label_smoothing: float,
) -> Array:
    """``loss``, which is the cross entropy of a linear layer's result.

    Where it is differentiated, it is computed again a chunk of rows at a time. XLA then drops the
    first computation, and the logits too unless something else reads them.
    """
    if not known_at_least(input.shape[0], 2 * _FEWEST_ROWS):
        return loss
    chunked = ops.linear_cross_entropy(
        input,
        weight,
        target,
        linear_bias=bias,
        reduction="mean" if reduction == 1 else "sum",
        ignore_index=ignore_index,
        label_smoothing=label_smoothing,
        options=max(len(input) // _CHUNKS, _FEWEST_ROWS),
        dtype=loss.dtype,
    )
    result: Array = _if_differentiated(chunked, loss)
    return result
