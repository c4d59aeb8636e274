"""Adam and AdamW."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxnative._core.compilation import compiled
from jaxnative._core.dtypes import canonical
from jaxnative._core.errors import named_errors
from jaxnative._core.promotion import one_element
from jaxnative._core.types import Scalar, Static, Tensor, Tree
from jaxnative._core.value_checks import is_traced
from jaxnative._kernels.optim.adam import Slots, Variant
from jaxnative._kernels.optim.scaling import Factors, reciprocal
from jaxnative.ops._fused.adam_update import check_leaf, prepare, update_leaves
from jaxnative.optim._groups import (
    HYPERPARAMETERS,
    LearningRate,
    ParamGroup,
    check_hyperparameters,
    overrides,
    warn_of_idle_groups,
)
from jaxnative.optim._optax import Transformation, as_transformation
from jaxnative.optim._state import AdamState, Parameters


class GradFactors(NamedTuple):
    """Stands for a ``grad_scale`` that one float might not hold. They multiply the gradients."""

    factors: Factors


@dataclasses.dataclass(frozen=True)
class Adam:
    """``torch.optim.Adam`` as a pure function of parameters, gradients and state.

    Args:
        lr: A number, or a schedule: a function of how often ``step`` has been called before.
        groups: Overrides for some of the parameters.
        moment_dtype: The moments' dtype for real parameters, if not each parameter's own.
        foreach, capturable, differentiable, fused: PyTorch's choice of kernel. No effect.

    >>> opt = optim.Adam(lr=0.1)
    >>> params = {"w": jnp.ones(2)}
    >>> params, state = opt.step(params, {"w": jnp.array([3.0, -3.0])}, opt.init(params))
    >>> params
    {'w': Array([0.9, 1.1], dtype=float32)}
    """

    lr: LearningRate = 1e-3
    betas: tuple[Scalar, Scalar] = (0.9, 0.999)
    eps: Scalar = 1e-8
    weight_decay: Scalar = 0.0
    amsgrad: bool = False
    _: dataclasses.KW_ONLY
    maximize: bool = False
    decoupled_weight_decay: bool = False
    groups: Sequence[ParamGroup] = ()
    moment_dtype: DTypeLike | None = None
    foreach: bool | None = dataclasses.field(default=None, repr=False)
    capturable: bool = dataclasses.field(default=False, repr=False)
    differentiable: bool = dataclasses.field(default=False, repr=False)
    fused: bool | None = dataclasses.field(default=None, repr=False)

    def __post_init__(self) -> None:
        with named_errors(type(self).__name__):
            check_hyperparameters(**_defaults(self))
            # As tuples, they let the optimizer be a static argument of jit.
            object.__setattr__(self, "betas", tuple(self.betas))
            object.__setattr__(self, "groups", tuple(self.groups))
            for group in self.groups:
                if not isinstance(group, ParamGroup):
                    raise TypeError(f"groups must hold ParamGroup objects, got {group!r}")

    def init(self, params: Tree) -> AdamState:
        """Zero state for the float and complex arrays in ``params``, sharded as they are.

        Warns of a group that selects none of them.
        """
        with named_errors(f"{type(self).__name__}.init"):
            model = Parameters(params)
            if not model.leaves:
                raise ValueError(f"params must hold a float or complex array, got {params!r}")
            membership, settings = resolve_groups(self, model)
            warn_of_idle_groups(len(self.groups), membership, model.names())
            return zero_state(model, membership, settings)

    def step(
        self,
        params: Tree,
        grads: Tree,
        state: AdamState,
        *,
        found_inf: Tensor | None = None,
        grad_scale: Tensor | None = None,
        lr: LearningRate | None = None,
    ) -> tuple[Tree, AdamState]:
        """Returns the new parameters and state. Donate the old ones to update them in place.

        Args:
            grads: A tree like ``params``. A parameter whose gradient is None is left alone.
                For a complex parameter, pass the conjugate of what ``jax.grad`` gives.
            found_inf: If not 0, nothing changes but the state's call count.
            grad_scale: Divides the gradients.
            lr: Replaces the optimizer's ``lr`` in this step. A group's own ``lr`` stands.
        """
        with named_errors(f"{type(self).__name__}.step"):
            if not isinstance(state, AdamState):
                raise TypeError(f"state must be an AdamState, got a {type(state).__name__}")
            if lr is not None:
                check_hyperparameters(lr=lr)
            model = Parameters(params)
            gradients = model.match_gradients(grads)
            membership, settings = resolve_groups(self, model, lr)
            slots = _gather(model, gradients, state, [settings[group] for group in membership])
            rates, variants = zip(*(_prepare(s, state.count) for s in settings), strict=True)
            factors: Factors = ()
            if isinstance(grad_scale, GradFactors):
                factors, grad_scale = grad_scale.factors, None
            slots, count, steps = _step(
                slots,
                gradients,
                state.count,
                state.steps,
                rates,
                grad_scale,
                factors,
                found_inf,
                tuple(model.positions_in(state.exp_avg)),
                membership,
                variants,
            )
            new_params, means, squares, peaks = ([leaf[i] for leaf in slots] for i in range(4))
            maxima = None if state.max_exp_avg_sq is None else model.build(peaks)
            state = AdamState(count, steps, model.build(means), model.build(squares), maxima)
            return model.merge(new_params), state

    def as_optax(self) -> Transformation:
        """This optimizer as an ``(init, update)`` pair, which works without Optax too.

        ``update`` needs ``params``. It takes ``step``'s keywords, and ignores any others. Its
        updates are the change in each parameter, so adding them rounds once more than ``step``.
        """

        def init(params: Tree) -> AdamState:
            if jax.tree.leaves(params):
                return self.init(params)
            # Optax passes a tree without leaves to probe the state, and for an empty partition.
            model = Parameters(params)
            return zero_state(model, *resolve_groups(self, model))

        return as_transformation(type(self).__name__, init, self.step)


@dataclasses.dataclass(frozen=True)
class AdamW(Adam):
    """``torch.optim.AdamW``: Adam whose weight decay shrinks the parameters directly."""

    weight_decay: Scalar = 1e-2
    decoupled_weight_decay: bool = dataclasses.field(default=True, init=False, repr=False)


def _defaults(optimizer: Adam) -> dict[str, Any]:
    return {name: getattr(optimizer, name) for name in HYPERPARAMETERS}


def resolve_groups(
    optimizer: Adam, model: Parameters, lr: LearningRate | None = None
) -> tuple[tuple[int, ...], list[dict[str, Any]]]:
    """Each parameter's group, and each group's hyperparameters. The last takes the unclaimed."""
    groups = optimizer.groups
    defaults = _defaults(optimizer) | ({} if lr is None else {"lr": lr})
    membership = tuple(
        next((i for i, group in enumerate(groups) if group.select(name, leaf)), len(groups))
        for name, leaf in zip(model.names(), model.leaves, strict=True)
    )
    return membership, [*(defaults | overrides(group) for group in groups), defaults]


def zero_state(
    model: Parameters, membership: Sequence[int], settings: list[dict[str, Any]]
) -> AdamState:
    """The state before any step, for groups as ``resolve_groups`` gives them."""
    own = [settings[group] for group in membership]
    peaks = model.map(lambda p, s: _zero_moment(p, s) if s["amsgrad"] else None, own)
    return AdamState(
        count=jnp.zeros((), jnp.int32),
        steps=jnp.zeros(_steps_shape(model), jnp.int32),
        exp_avg=model.build(model.map(_zero_moment, own)),
        exp_avg_sq=model.build(model.map(_zero_moment, own)),
        max_exp_avg_sq=model.build(peaks) if any(s["amsgrad"] for s in own or settings) else None,
    )


def _steps_shape(model: Parameters) -> tuple[int]:
    return (max(len(model.leaves), 1),)  # Orbax cannot save an empty array.


def _zero_moment(param: Array, settings: dict[str, Any]) -> Array:
    own = settings["moment_dtype"] is None or jnp.iscomplexobj(param)
    dtype = canonical(param.dtype if own else settings["moment_dtype"])
    if is_traced(param):
        # Under automatic mesh axes, zeros are sharded like an array only if computed from it.
        return (param.real < param.real).astype(dtype)
    return jnp.zeros_like(param, dtype)


def _prepare(settings: dict[str, Any], count: Array) -> tuple[Tree, Variant]:
    return prepare(
        lr=settings["lr"](count) if callable(settings["lr"]) else settings["lr"],
        beta1=settings["betas"][0],
        beta2=settings["betas"][1],
        eps=settings["eps"],
        weight_decay=settings["weight_decay"],
        decoupled=settings["decoupled_weight_decay"],
        maximize=settings["maximize"],
    )


def _gather(
    model: Parameters, grads: list[Any], state: AdamState, settings: list[dict[str, Any]]
) -> list[Slots]:
    """Each parameter with its moments, once they are known to fit."""
    means = model.match("state.exp_avg", state.exp_avg)
    squares = model.match("state.exp_avg_sq", state.exp_avg_sq)
    peaks = model.match("state.max_exp_avg_sq", state.max_exp_avg_sq, allow_none=True)
    if state.steps.shape != (shape := _steps_shape(model)):
        raise ValueError(f"state.steps must have shape {shape}, got {state.steps.shape}")

    def gather(param: Array, grad: Any, own: dict[str, Any], *moments: Any) -> Slots:
        slots = Slots(param, *moments)
        check_leaf(grads=grad, **slots._asdict())
        if own["amsgrad"] != (slots.max_exp_avg_sq is not None):
            raise ValueError(f"amsgrad is {own['amsgrad']}, but was not when state was made")
        return slots

    return model.map(gather, grads, settings, means, squares, peaks)


@compiled(name="step")
def _step(
    slots: Tree,
    grads: Tree,
    count: Tensor,
    steps: Tensor,
    rates: Tree,
    grad_scale: Tensor | None,
    factors: Tree,
    found_inf: Tensor | None,
    positions: tuple[int, ...],
    membership: tuple[int, ...],
    variants: Static[tuple[Variant, ...]],
) -> tuple[list[Slots], Array, Array]:
    skip = None if found_inf is None else one_element("found_inf", found_inf) != 0
    if grad_scale is not None:
        factors = reciprocal(one_element("grad_scale", grad_scale).astype(canonical(float)))
    # An OrderedDict and a dict with the same keys match, but their leaves come in other orders.
    if list(positions) != sorted(positions):
        steps = steps[np.array(positions)]
    present = np.array([grad is not None for grad in grads], bool)
    advanced = _increment(steps, present) if grads else steps
    slots = list(slots)
    for group, variant in enumerate(variants):
        members = np.flatnonzero(present & (np.array(membership) == group))
        own_slots, own_grads = [slots[i] for i in members], [grads[i] for i in members]
        stepped = update_leaves(
            own_slots, own_grads, advanced[members], rates[group], variant, factors, skip
        )
        for index, leaf in zip(members, stepped, strict=True):
            slots[index] = leaf
    return slots, _increment(count), advanced if skip is None else jnp.where(skip, steps, advanced)


def _increment(count: Array, where: Tensor = True) -> Array:
    """Stops at the largest integer, and does not wrap."""
    return count + (where & (count < jnp.iinfo(count.dtype).max))
