"""What an optimizer's rule is written in: one parameter's arrays, and the numbers of a step."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import jax
from jax import Array

from jaxnative._core.dtypes import DType
from jaxnative._core.types import Scalar
from jaxnative._core.value_checks import is_traced

Arrays: TypeAlias = dict[str, Array]
"""A parameter under ``"param"``, and its slots under their names."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Coefficients:
    """A step's scalars, read as attributes. Floats are traced; ints, bools and None are static."""

    numbers: dict[str, Any]
    choices: tuple[tuple[str, Any], ...] = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Coefficients:
        choices = {key: x for key, x in values.items() if isinstance(x, int | str | None)}
        return cls({k: x for k, x in values.items() if k not in choices}, tuple(choices.items()))

    def including(self, **numbers: Any) -> Coefficients:
        return Coefficients(self.numbers | numbers, self.choices)

    def __getattr__(self, name: str) -> Any:
        known = dict(vars(self).get("choices", ()), **vars(self).get("numbers", {}))
        if name not in known:
            raise AttributeError(name)
        return known[name]


def is_on(option: Any) -> bool:
    """Whether a switch or a number may be other than False or 0."""
    return is_traced(option) or bool(option)


def gradient_terms(
    lr: Scalar, weight_decay: Scalar, *, decoupled: bool, maximize: bool
) -> dict[str, Any]:
    """The coefficients that every formula has, which ``Leaf`` applies."""
    return {
        "lr": lr,
        "grad_factors": (-1.0,) if maximize else (),
        "coupled_decay": weight_decay if not decoupled and is_on(weight_decay) else None,
        "shrink": 1 - lr * weight_decay if decoupled else None,
    }


class Leaf(dict[str, Array]):
    """A parameter and its slots, in the dtype that they compute in. A formula assigns each once.

    Attributes:
        grad: The gradient, unscaled, with its sign and any coupled weight decay.
        dtype: The dtype that the parameter is stored in.
        assigned: The names that have been assigned, in order.
    """

    def __init__(
        self, values: Arrays, grad: Array, dtype: DType, c: Coefficients, settled: Arrays
    ) -> None:
        """``settled`` has new values that are known already, and stand for what is assigned."""
        super().__init__(values)
        self.grad = grad if c.coupled_decay is None else grad + values["param"] * c.coupled_decay
        self.dtype, self._shrink, self._settled = dtype, c.shrink, settled
        self.assigned: list[str] = []

    def __setitem__(self, name: str, value: Array) -> None:
        super().__setitem__(name, self._settled.get(name, value))
        self.assigned.append(name)

    def descend(self, update: Array) -> None:
        """Subtracts ``update`` from the parameter, after any decoupled weight decay."""
        param = self["param"]
        self["param"] = (param if self._shrink is None else param * self._shrink) - update


class Formula(NamedTuple):
    """One rule's arithmetic.

    Attributes:
        update: Steps a leaf. It needs no scratch memory if, as in code that works in place, it
            never uses what a name held before it was assigned.
        per_parameter: From the coefficients, a vector of step counts (this step included) and the
            vectors of any scalar slots, gives more coefficients and those slots' new values.
        elementwise: Whether each element is stepped without regard to the others.
    """

    update: Callable[[Leaf, Coefficients], None]
    per_parameter: Callable[..., Arrays] | None = None
    elementwise: bool = True
