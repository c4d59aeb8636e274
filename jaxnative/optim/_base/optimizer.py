"""What every optimizer shares: groups, schedules, skipped steps and Optax's protocol."""

from __future__ import annotations

import abc
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxnative._core.compilation import compiled
from jaxnative._core.dtypes import canonical
from jaxnative._core.errors import named_errors
from jaxnative._core.marks import mark_results_unless
from jaxnative._core.promotion import one_element
from jaxnative._core.step_checks import check_leaf, real_number
from jaxnative._core.types import Scalar, Static, Tensor, Tree
from jaxnative._core.value_checks import is_traced
from jaxnative._kernels.optim.formula import Arrays, Coefficients, Formula, gradient_terms
from jaxnative._kernels.optim.scaling import Factors, reciprocal
from jaxnative._kernels.optim.stepping import update_leaves
from jaxnative.optim._base.optax import Transformation, as_transformation
from jaxnative.optim._groups import LearningRate, ParamGroup, overrides, refuse_empty_groups
from jaxnative.optim._options.checks import Check, optional, switch
from jaxnative.optim._options.hyperparameters import CHECKS, freeze_lists, read_options
from jaxnative.optim._schedules.functions import rate_at
from jaxnative.optim._schedules.scheduler import LRScheduler
from jaxnative.optim._state.parameters import Parameters
from jaxnative.optim._state.slots import Contents, Grouping, Options, S, Slots

Rates: TypeAlias = LearningRate | Sequence[Scalar]
"""The optimizer's own rate, or a list with the rate that each group steps at."""


class GradFactors(NamedTuple):
    """Passed as ``grad_scale``: gradient multipliers whose product one float might not hold."""

    factors: Factors


def kernel_choice(default: bool | None) -> Any:
    """A field for ``foreach``, ``fused``, ``capturable`` or ``differentiable``."""
    return dataclasses.field(default=default, repr=False)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Optimizer(abc.ABC, Generic[S]):
    """What every optimizer has, beside the arguments of its namesake in ``torch.optim``.

    It is immutable, and holds no state: ``init`` makes that, and ``step`` returns a new one.
    ``lr`` may be a function of how often ``step`` has been called before. PyTorch's choices of
    kernel (``foreach``, ``fused``, ``capturable``, ``differentiable``) have no effect.

    Args:
        groups: Overrides for some of the parameters.
        scheduler: One of ``lr_scheduler``'s, which drives every group from its own rate.
        kahan_sum: Keep what rounding drops from each half-precision parameter, and add it back.
        moment_dtype: The dtype of a real parameter's slots. By default it is the parameter's, or
            with ``kahan_sum`` at least float32.
        conjugate_grads: Needed for complex parameters, since JAX's gradient is the conjugate of
            PyTorch's. True if the gradients come from ``jax.grad``, and False if they are in
            PyTorch's convention.

    >>> opt: optim.Optimizer = optim.SGD(lr=0.25, kahan_sum=True)
    >>> params = jnp.ones(1, jnp.bfloat16)
    >>> opt.step(params, params, opt.init(params))[0]
    Array([0.75], dtype=bfloat16)
    """

    groups: Sequence[ParamGroup] = ()
    scheduler: LRScheduler | None = None
    kahan_sum: bool = False
    moment_dtype: DTypeLike | None = None
    conjugate_grads: bool | None = None

    _slots: ClassVar[Slots]
    _formula: ClassVar[Formula]
    _checks: ClassVar[Mapping[str, Check]] = {}
    _decouples_decay: ClassVar[bool] = False

    @staticmethod
    @abc.abstractmethod
    def _terms(options: Options) -> dict[str, Any]:
        """The formula's coefficients, except those that ``gradient_terms`` gives."""

    @staticmethod
    def _check_parameter(param: Array) -> None:
        """Refuses a parameter that the rule cannot train."""

    def __post_init__(self) -> None:
        with named_errors(type(self).__name__):
            freeze_lists(self)
            object.__setattr__(self, "groups", tuple(self.groups))
            _group_options(self)
            optional(switch)("conjugate_grads", self.conjugate_grads)
            if not isinstance(self.scheduler, LRScheduler | None):
                kind = type(self.scheduler)
                raise TypeError(
                    "scheduler must be a jaxnative.optim.lr_scheduler.LRScheduler, got a "
                    f"{kind.__module__}.{kind.__name__}"
                )

    def init(self, params: Tree) -> S:
        """The first state for the float and complex arrays in ``params``, sharded as they are.

        Args:
            params: Any pytree. Its other leaves, and the ``buffers`` of a converted model in it,
                are not trained, and have None in the state.

        Returns:
            A named tuple of arrays, which any checkpointer can store.
        """
        with named_errors(f"{type(self).__name__}.init"):
            model = Parameters(params)
            if not model.leaves:
                raise ValueError(f"params must hold a float or complex array, got {params!r}")
            grouping = resolve_groups(self, model)
            refuse_empty_groups(self.groups, grouping.membership, model.names())
            return zero_state(self, model, grouping)

    def step(
        self,
        params: Tree,
        grads: Tree,
        state: S,
        *,
        found_inf: Tensor | None = None,
        grad_scale: Tensor | None = None,
        lr: Rates | None = None,
    ) -> tuple[Tree, S]:
        """Makes one step. Donate ``params`` and ``state`` to update them in place.

        Past the end of a schedule an eager call raises, and a traced one changes no parameter.

        Args:
            params: The tree that ``init`` was given, as it is now.
            grads: A tree like ``params``. A parameter whose gradient is None is left alone.
            state: What ``init`` or the last ``step`` returned.
            found_inf: If not 0, nothing changes but the state's call count.
            grad_scale: Divides the gradients.
            lr: A list with the rate at which each group makes this step, whatever the schedule
                says. Or, with no scheduler, one rate for the groups that have none of their own.

        Returns:
            The new parameters and the new state.
        """
        return self._advance(params, grads, state, found_inf, grad_scale, lr, keeps_params=False)

    def get_last_lr(self, state: S) -> list[Scalar]:
        """The rate that each group will have in the next step, as PyTorch's schedulers give it.

        Args:
            state: What ``init`` or the last ``step`` returned.

        Returns:
            A list with a rate for each group. The parameters that no group selects, if there are
            any, form the last group. The rates are Python floats, or under a transform may be
            traced.
        """
        with named_errors(f"{type(self).__name__}.get_last_lr"):
            count = _count_of(self, state)
            if (sizes := getattr(state, "group_sizes", None)) is not None:
                options = _group_options(self)[: max(len(sizes), len(self.groups))]
            else:
                like_params = Parameters(getattr(state, self._slots.trees[0]), "state")
                options = resolve_groups(self, like_params).options
            return [own["lr"] for own in options_at(self, options, count)]

    def as_optax(self) -> Transformation:
        """This optimizer as an ``(init, update)`` pair, which works without Optax too.

        ``update`` needs ``params``. It takes ``step``'s keywords, and ignores any others. Its
        updates are the change in each parameter, so adding them rounds once more than ``step``.
        """

        def init(params: Tree) -> S:
            if jax.tree.leaves(params):
                return self.init(params)
            # Optax passes a tree without leaves to probe the state, and for an empty partition.
            return zero_state(self, Parameters(params))

        step = functools.partial(self._advance, keeps_params=True)
        return as_transformation(type(self).__name__, init, step)

    def _advance(
        self,
        params: Tree,
        grads: Tree,
        state: S,
        found_inf: Tensor | None = None,
        grad_scale: Tensor | None = None,
        lr: Rates | None = None,
        *,
        keeps_params: bool,
    ) -> tuple[Tree, S]:
        with named_errors(f"{type(self).__name__}.step"):
            count = _count_of(self, state)
            model = Parameters(params)
            gradients = model.match_gradients(grads)
            model.map(self._check_parameter)
            model.map(lambda param, grad: check_leaf(param, grads=grad), gradients)
            gradients = model.map(self._in_pytorchs_convention, gradients)
            membership, options = resolve_groups(self, model, lr)
            current = options_at(self, options, count, keeps_rates=isinstance(lr, Sequence))
            grouping = Grouping(membership, current)
            contents = self._slots.take_apart(model, grouping, state)
            factors: Factors = ()
            if isinstance(grad_scale, GradFactors):
                factors, grad_scale = grad_scale.factors, None
            pairs = zip(contents.leaves, model.leaves, strict=True)
            count, contents = _step(
                contents._replace(leaves=[slots | {"param": x} for slots, x in pairs]),
                gradients,
                count,
                [self._coefficients(own) for own in grouping.options],
                grad_scale,
                factors,
                found_inf,
                [own["lr"] for own in current if is_traced(own["lr"])] * _may_end(self, options),
                membership,
                self._formula,
                may_be_donated=not keeps_params and any(map(is_traced, model.leaves)),
            )
            state = self._slots.assemble(model, grouping, count, contents)
            return model.merge([leaf["param"] for leaf in contents.leaves]), state

    def _in_pytorchs_convention(self, param: Array, grad: Array | None) -> Array | None:
        if grad is None or not jnp.iscomplexobj(param):
            return grad
        if self.conjugate_grads is None:
            raise ValueError(
                "the parameter is complex, and jax.grad gives the conjugate of PyTorch's gradient; "
                "make the optimizer with conjugate_grads=True for gradients from jax.grad, or "
                "False for PyTorch's"
            )
        return jnp.conj(grad) if self.conjugate_grads else grad

    def _coefficients(self, options: Options) -> Coefficients:
        shared = gradient_terms(
            options["lr"],
            options.get("weight_decay", 0.0),
            decoupled=options.get("decoupled_weight_decay", self._decouples_decay),
            maximize=options.get("maximize", False),
        )
        return Coefficients.of(shared | self._terms(options))


@functools.cache
def option_names(kind: type[Optimizer[Any]]) -> tuple[str, ...]:
    """The hyperparameters of a class: PyTorch's, ``kahan_sum`` and ``moment_dtype``."""
    return tuple(field.name for field in dataclasses.fields(kind) if field.name in CHECKS)


def _group_options(optimizer: Optimizer[Any], lr: LearningRate | None = None) -> list[Options]:
    """The hyperparameters of each group, and last the optimizer's own."""
    given = {name: getattr(optimizer, name) for name in option_names(type(optimizer))}
    defaults = read_options(given | ({} if lr is None else {"lr": lr}), optimizer._checks)
    options = []
    for index, group in enumerate(optimizer.groups):
        if not isinstance(group, ParamGroup):
            raise TypeError(f"groups must hold ParamGroup objects, got {group!r}")
        own = overrides(group)
        if foreign := own.keys() - defaults.keys():
            raise TypeError(f"groups[{index}] sets {min(foreign)}, which this optimizer lacks")
        options.append(defaults | read_options(own, optimizer._checks) | _varying(given | own))
    return [*options, defaults | _varying(given)]


def _varying(given: Options) -> Options:
    """Lists the hyperparameters that are arrays, and so may be 0 now and not 0 later.

    Under Optax's ``inject_hyperparams`` one can be 0 in ``init`` and traced in a step. Its slot
    must exist from the start.
    """
    return {"varying": tuple(name for name, value in given.items() if isinstance(value, Array))}


def is_scheduled(optimizer: Optimizer[Any]) -> bool:
    """Whether a rate depends on the count."""
    return optimizer.scheduler is not None or _may_end(optimizer, [])


def _may_end(optimizer: Optimizer[Any], options: Sequence[Options]) -> bool:
    """Whether a rate comes from a schedule that may have ended."""
    rates = [own["lr"] for own in (vars(optimizer), *map(vars, optimizer.groups), *options)]
    scheduler = optimizer.scheduler
    return any(map(callable, rates)) or (scheduler is not None and scheduler._may_end)


def resolve_groups(
    optimizer: Optimizer[Any], model: Parameters, lr: Rates | None = None
) -> Grouping:
    """Each parameter's group, and each group's hyperparameters.

    The parameters that no group selects, if there are any, form one more group at the end.
    """
    if optimizer.scheduler is not None and not isinstance(lr, Sequence | None):
        raise ValueError(
            "lr is one rate, which the scheduler may or may not be meant to scale; pass a list "
            "with the rate that each group is to step at, or give the scheduler another rate to "
            "start from with dataclasses.replace(opt, lr=...)"
        )
    groups = optimizer.groups
    membership = tuple(
        next((i for i, group in enumerate(groups) if group.select(name, leaf)), len(groups))
        for name, leaf in zip(model.names(), model.leaves, strict=True)
    )
    options = _group_options(optimizer, None if isinstance(lr, Sequence) else lr)
    if membership and len(groups) not in membership:
        options.pop()
    if isinstance(lr, Sequence):
        if len(lr) != len(options):
            raise ValueError(f"lr must have a rate for each of {len(options)} groups, got {lr!r}")
        options = [own | read_options({"lr": x}, {}) for own, x in zip(options, lr, strict=True)]
    return Grouping(membership, options)


def options_at(
    optimizer: Optimizer[Any], options: list[Options], count: Array, *, keeps_rates: bool = False
) -> list[Options]:
    """The groups' hyperparameters after ``count`` calls, with all schedules applied.

    With ``keeps_rates``, a scheduler sets only the momentum.
    """
    current = []
    for index, own in enumerate(options):
        if callable(own["lr"]):
            own = own | {"lr": real_number("lr", rate_at(own["lr"], count))}
        if optimizer.scheduler is not None:
            momentum = own["betas"][0] if "betas" in own else own.get("momentum")
            base = {"lr": own["lr"], "momentum": momentum}
            given = optimizer.scheduler.options_at(count, base, index, len(options))
            given = given | {"lr": own["lr"]} if keeps_rates else given
            own = own | {name: real_number(name, x) for name, x in given.items()}
            own["varying"] += tuple(given)
            if "betas" in own and "momentum" in given:
                own["betas"] = own.pop("momentum"), own["betas"][1]
        current.append(own)
    return current


def zero_state(optimizer: Optimizer[S], model: Parameters, grouping: Grouping | None = None) -> S:
    """The state before any step."""
    model.map(optimizer._check_parameter)
    membership, options = grouping or resolve_groups(optimizer, model)
    # A scheduler that cycles the momentum needs its slot.
    if optimizer.scheduler is not None and model.leaves:
        options = options_at(optimizer, options, jnp.zeros((), jnp.int32))
    elif optimizer.scheduler is not None and optimizer.scheduler._cycles_momentum:
        options = [own | {"varying": ("momentum",)} for own in options]
    state: S = optimizer._slots.zeros(model, Grouping(membership, options))
    return state


def _count_of(optimizer: Optimizer[Any], state: Any) -> Array:
    optimizer._slots.check_type(state)
    count: Array = state.count
    return count


@compiled(name="step")
def _step(
    contents: Tree,
    grads: Tree,
    count: Tensor,
    coefficients: Tree,
    grad_scale: Tensor | None,
    factors: Tree,
    found_inf: Tensor | None,
    rates_that_may_end: Tree,
    membership: tuple[int, ...],
    formula: Static[Formula],
    may_be_donated: bool,
) -> tuple[Array, Contents]:
    skip = None if found_inf is None else one_element("found_inf", found_inf) != 0
    for rate in rates_that_may_end:
        skip = jnp.isnan(rate) if skip is None else skip | jnp.isnan(rate)
    if grad_scale is not None:
        factors = reciprocal(one_element("grad_scale", grad_scale).astype(canonical(float)))
    if contents.is_order_known is not None:
        coefficients = mark_results_unless(contents.is_order_known, coefficients)
    present = np.array([grad is not None for grad in grads], bool)
    steps = increment(contents.steps, present) if grads else contents.steps
    leaves: list[Arrays] = list(contents.leaves)
    scalars = contents.scalars
    for group, c in enumerate(coefficients):
        members = np.flatnonzero(present & (np.array(membership) == group))
        stepped, own_scalars = update_leaves(
            formula,
            [leaves[i] for i in members],
            [grads[i] for i in members],
            steps[members],
            {name: vector[members] for name, vector in scalars.items()},
            c,
            factors,
            skip,
            may_be_donated=may_be_donated,
        )
        scalars = {name: scalars[name].at[members].set(x) for name, x in own_scalars.items()}
        for index, leaf in zip(members, stepped, strict=True):
            leaves[index] = leaf
    if skip is not None:
        keep = functools.partial(jnp.where, skip)
        steps, scalars = jax.tree.map(keep, (contents.steps, contents.scalars), (steps, scalars))
    return increment(count), Contents(leaves, steps, scalars)


def increment(count: Array, where: Tensor = True) -> Array:
    """Adds 1 to ``count`` where ``where`` holds. It saturates at the largest integer."""
    return count + (where & (count < jnp.iinfo(count.dtype).max))
