"""An optimizer's state: which leaves it covers, its slots, their order, and migrations.

Adam's state classes are defined here because stored pickles name this module.
"""

from typing import NamedTuple

from jax import Array

from jaxnative._core.types import Tree


class AdamState(NamedTuple):
    """The state of Adam or AdamW. Its layout is a stored format, version 1.

    Attributes:
        count: An int32 scalar, the number of calls to ``step``, skipped ones too.
        steps: An int32 vector with each parameter's number of updates, in the order of the leaves
            of ``exp_avg``. If that is not a ``dict``'s order and the counts differ, they are in a
            ``dict``'s order, each as ``-1 - n``.
        exp_avg: First moments, in a tree like the parameters.
        exp_avg_sq: Second moments, likewise.
        max_exp_avg_sq: AMSGrad's maxima, with None for a parameter that does not use it, or
            None as a whole if none does.
    """

    count: Array  # type: ignore[assignment]  # Optax's name for it, though tuples have a count().
    steps: Array
    exp_avg: Tree
    exp_avg_sq: Tree
    max_exp_avg_sq: Tree


class KahanAdamState(NamedTuple):
    """The state of Adam or AdamW with ``kahan_sum=True``: ``AdamState``'s fields, and one more.

    Attributes:
        compensation: For each half-precision parameter, what rounding has dropped from it, as
            int16 65,536ths of its last digit. None for any other.
    """

    count: Array  # type: ignore[assignment]
    steps: Array
    exp_avg: Tree
    exp_avg_sq: Tree
    max_exp_avg_sq: Tree
    compensation: Tree
