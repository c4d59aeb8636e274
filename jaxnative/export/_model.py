"""A converted model."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
from jax import Array

from jaxnative._core.errors import entry_point, named_errors
from jaxnative.export._description import describe
from jaxnative.export._graph import Ref
from jaxnative.export._inputs import bind
from jaxnative.export._program import Group, Program, Stored
from jaxnative.export._running import check_tree, is_key, run_compiled
from jaxnative.export._support import obstacles


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A PyTorch model as a pytree of its weights. ``from_torch`` and ``load`` make one.

    Calling it runs it, jitted, with its own weights. ``dataclasses.replace(model, params=...)``
    gives one with others.

    Attributes:
        params: The parameters that require a gradient, by PyTorch's dotted names. A tied weight
            is one leaf, under its first name.
        buffers: The buffers and the frozen parameters.

    >>> import torch
    >>> export.from_torch(torch.nn.Linear(3, 2).eval(), (torch.ones(4, 3),))
    Model(
      inputs: input: float32[a, 3]
      outputs: float32[a, 2]
      mode: eval
      parameters: 8 in 2 arrays, and 0 buffers
    )
    """

    params: dict[str, Array]
    buffers: dict[str, Array]
    _constants: dict[str, Array]
    _program: Program = dataclasses.field(metadata={"static": True})

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """The outputs of ``apply`` with the model's own weights."""
        return self.apply(self.params, self.buffers, *args, **kwargs)[0]

    def apply(
        self, params: dict[str, Array], buffers: dict[str, Array], /, *args: Any, **kwargs: Any
    ) -> tuple[Any, dict[str, Array]]:
        """A pure function that returns the outputs, and the buffers as the call leaves them.

        The other arguments are those of the export, of which constants may be left out; and
        ``key=``, a PRNG key, if the model draws random numbers.

        >>> import torch
        >>> model = export.from_torch(torch.nn.BatchNorm1d(2), (torch.ones(4, 2),))
        >>> _, buffers = model.apply(model.params, model.buffers, jnp.full((3, 2), 10.0))
        >>> buffers["running_mean"]
        Array([1., 1.], dtype=float32)
        """
        program, key = self._program, None
        with named_errors("Model"):
            # Attention modules have an input of that name.
            if "key" not in program.signature.arguments or is_key(kwargs.get("key")):
                key = kwargs.pop("key", None)
            if key is not None and not is_key(key):
                raise TypeError(f"key must be a PRNG key, such as jax.random.key(0), got {key!r}")
            inputs, sizes = bind(program.signature, args, kwargs)
            weights = self._weights(params, buffers)
        results, written = run_compiled(program, sizes, weights, inputs, key)
        remaining = iter(results)
        leaves = (next(remaining) if isinstance(x, Ref) else x for x in program.graph.outputs)
        return program.outputs.build(leaves), weights["buffers"] | written

    @entry_point
    def state_dict(
        self, params: dict[str, Array] | None = None, buffers: dict[str, Array] | None = None
    ) -> dict[str, Array]:
        """What the module's ``load_state_dict`` takes, once ``interop.to_torch`` has copied it.

        A tied weight is there under each of its names. By default the weights are the model's.

        >>> import torch
        >>> module = torch.nn.Linear(3, 2)
        >>> model = export.from_torch(module, (torch.ones(4, 3),))
        >>> module.load_state_dict(interop.to_torch(model.state_dict()))
        <All keys matched successfully>
        """
        weights = self._weights(
            self.params if params is None else params, self.buffers if buffers is None else buffers
        )
        kept = (weight for weight in self._program.weights if weight.in_state_dict)
        return {weight.name: weights[weight.group][weight.leaf] for weight in kept}

    def _weights(self, params: Any, buffers: Any) -> dict[Group, dict[str, Array]]:
        return {
            "params": check_tree(self._program, "params", params),
            "buffers": check_tree(self._program, "buffers", buffers),
            "constants": self._constants,
        }

    def __repr__(self) -> str:
        return "\n  ".join(["Model(", *describe(self._program)]) + "\n)"


def make_model(program: Program, stored: Sequence[Stored]) -> Model:
    """Refuses what cannot run before it reads any weight."""
    if problems := obstacles(program):
        raise ValueError(f"the model cannot be converted.\n{problems}")
    loaders = {each.name: each.load for each in stored}
    groups: tuple[Group, ...] = ("params", "buffers", "constants")
    params, buffers, constants = (
        {weight.leaf: loaders[weight.leaf]() for weight in program.leaves(group)}
        for group in groups
    )
    return Model(params, buffers, constants, program)
