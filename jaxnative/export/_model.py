"""A converted model."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from jaxnative import ops
from jaxnative._core.arguments import admit_traced
from jaxnative._core.compilation import compiled
from jaxnative._core.errors import entry_point, named_errors
from jaxnative._core.pytrees import HasFrozenFields
from jaxnative._core.types import Static, Tree
from jaxnative.export import runtime
from jaxnative.export._control import calls, remat, replacement, stacking
from jaxnative.export._description import describe
from jaxnative.export._emit.evaluator import Watcher
from jaxnative.export._emit.source import print_source
from jaxnative.export._inputs import bind
from jaxnative.export._ir.program import Alias, Program, Role
from jaxnative.export._ir.sizes import Sizes
from jaxnative.export._passes.pipeline import lower
from jaxnative.export._running import (
    Results,
    gather,
    is_computed,
    is_key,
    outlined,
    require_all,
    run,
    usual_case,
)
from jaxnative.export._sharding import with_automatic_axes
from jaxnative.export._size_one import size_conditions, with_fitting_program
from jaxnative.export.runtime._registry import REGISTERED
from jaxnative.interop._stacking import Item, stack, unstack


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Model(HasFrozenFields):
    """A PyTorch model as a pytree of its weights. ``from_torch`` and ``load`` make one.

    Calling it runs it, jitted, with its own weights. ``dataclasses.replace(model, params=...)``
    gives one with others.

    Attributes:
        params: The parameters that require a gradient and that an output depends on, by PyTorch's
            dotted names. A tied weight is one leaf, under its first name.
        buffers: The buffers, the other parameters, and the tensors in plain attributes that are
            large or are written.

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
    _program: Program = dataclasses.field(metadata={"static": True})

    frozen_fields = ("buffers",)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """The outputs of ``apply`` with the model's own weights."""
        return self.apply(self.params, self.buffers, *args, **kwargs)[0]

    def apply(
        self, params: dict[str, Array], buffers: dict[str, Array], /, *args: Any, **kwargs: Any
    ) -> tuple[Any, dict[str, Array]]:
        """A pure function of the weights and the inputs.

        Args:
            params: With ``buffers``, the weights. Each may be in either dict, and one that the
                model does not use may be in neither. Only ``params`` get a gradient.
            args: With ``kwargs``, the arguments of the export. A constant may be left out if it
                is the module's default. ``key=`` is a PRNG key, if the model draws random numbers.

        Returns:
            The outputs, and ``buffers`` as the call leaves them.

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
            inputs, numbers = bind(program.signature, args, kwargs)
            fixed = gather(program, params, buffers, self.buffers)
            trained = {name: fixed.pop(name) for name in params if _may_train(program, name)}
            if lost := trained.keys() & set(program.written):
                raise ValueError(f"the model writes to {min(lost)}, so it belongs in buffers")
        results, written, program = _call(program, numbers, trained, fixed, inputs, key)
        return _nested(program, results), dict(buffers) | written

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
        program = self._program
        params = self.params if params is None else params
        weights = gather(
            program, params, self.buffers if buffers is None else buffers, self.buffers
        )
        aliases = {key: program.aliases[name] for key, name in program.state_dict.items()}
        require_all([alias.weight for alias in aliases.values()], weights)
        return {key: _elements(weights[alias.weight], alias) for key, alias in aliases.items()}

    @entry_point
    def source(self) -> str:
        """The model as the text of a Python module, to keep and to edit.

        It imports only JAX, NumPy and jaxnative. Its ``apply(params, buffers, *args, key=None)``
        gives what this model's does, for weights and inputs in their present dtypes.

        >>> import torch
        >>> net = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.GELU())
        >>> print(export.from_torch(net, (torch.ones(4, 3),)).source().splitlines()[-2].strip())
        x = ops.gelu(ops.linear(x, p[0]["weight"], p[0]["bias"]))
        """
        program = self._program
        held = {
            name: x.dtype
            for name, x in gather(program, self.params, self.buffers, self.buffers).items()
        }
        # A reader has no use for a second way to the loss.
        graph = lower(
            program, usual_case(program, held)._replace(skipped=frozenset({"fuse_heads"}))
        )
        REGISTERED.update(replacement.functions_of(program))
        return print_source(program, graph, size_conditions(program))

    @property
    def written(self) -> tuple[str, ...]:
        """The names of the buffers that a call changes. A jitted step should return no others."""
        return self._program.written

    @entry_point
    def astype(self, dtype: DTypeLike) -> "Model":
        """The model with its floating parameters in ``dtype``, the frozen ones too.

        Other buffers, such as running statistics and rotary frequencies, keep their precision.

        >>> import torch
        >>> model = export.from_torch(torch.nn.Linear(3, 2), (torch.ones(4, 3),))
        >>> model.astype(jnp.bfloat16)(jnp.ones((4, 3), jnp.bfloat16)).dtype
        dtype(bfloat16)
        """
        if not jnp.issubdtype(dtype, jnp.floating):
            raise TypeError(f"dtype must be a floating dtype, got {dtype!r}")

        def cast(name: str, x: Array) -> Array:
            is_cast = _may_train(self._program, name) and jnp.issubdtype(x.dtype, jnp.floating)
            return x.astype(dtype) if is_cast else x

        params, buffers = (
            {n: cast(n, x) for n, x in each.items()} for each in (self.params, self.buffers)
        )
        return checked(Model(params, buffers, self._program))

    @entry_point
    def remat(self, *patterns: str, policy: Callable[..., Any] | None = None) -> "Model":
        """The model with ``jax.checkpoint`` around each call of these submodules.

        Args:
            patterns: Dotted names, in which ``*`` stands for one part, or at the start for several.
            policy: One of ``jax.checkpoint_policies``. By default only a call's inputs are kept.

        >>> import torch
        >>> net = torch.nn.Sequential(*(torch.nn.Linear(3, 3) for _ in range(4)))
        >>> export.from_torch(net, (torch.ones(4, 3),)).remat("*")(jnp.ones((5, 3))).shape
        (5, 3)
        """
        return self._with(remat.remat(self._program, patterns, policy))

    @entry_point
    def scan(self, path: str) -> "Model":
        """The model with the layers of a list in one ``lax.scan``, which compiles one of them.

        Their weights are stacked, and have a ``*`` for the layer's number in their names. The
        layers must be equal, or repeat in a pattern of up to 8. The top module's path is ``""``.

        >>> import torch
        >>> net = torch.nn.Sequential(*(torch.nn.Linear(3, 3) for _ in range(4)))
        >>> jax.tree.map(jnp.shape, export.from_torch(net, (torch.ones(4, 3),)).scan("").params)
        {'*.bias': (4, 3), '*.weight': (4, 3, 3)}
        """
        program = stacking.scan(self._program, path)
        params, buffers = (stack(each, program.stacks) for each in (self.params, self.buffers))
        return checked(Model(params, buffers, program))

    @entry_point
    def stack(self, item: Item) -> Item:
        """Converts a dict of arrays, or an ``interop.Run``, to a scanned model's names.

        >>> import torch
        >>> net = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Linear(3, 3))
        >>> model = export.from_torch(net, (torch.ones(4, 3),))
        >>> list(model.scan("").stack(model.params))
        ['*.weight', '*.bias']
        """
        return stack(item, self._program.stacks)

    @entry_point
    def unstack(self, item: Item) -> Item:
        """The inverse of ``stack``.

        >>> import torch
        >>> net = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Linear(3, 3))
        >>> model = export.from_torch(net, (torch.ones(4, 3),)).scan("")
        >>> list(model.unstack(model.params))
        ['0.weight', '1.weight', '0.bias', '1.bias']
        """
        return unstack(item, self._program.stacks)

    @entry_point
    def capture(self, *patterns: str) -> "Model":
        """The model that returns ``(outputs, seen)``, with these submodules' results in ``seen``.

        A submodule that is called several times gives a list. ``patterns`` are as for ``remat``.

        >>> import torch
        >>> net = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.GELU(), torch.nn.Linear(8, 2))
        >>> y, seen = export.from_torch(net, (torch.ones(4, 3),)).capture("1")(jnp.ones((5, 3)))
        >>> seen["1"].shape
        (5, 8)
        """
        return self._with(calls.capture(self._program, patterns))

    @entry_point
    def replace(self, path: str, function: Callable[..., Any], params: Any = None) -> "Model":
        """The model that calls ``function(params, *inputs)`` in the place of a submodule.

        Args:
            function: Also gets those of the submodule's keyword arguments that it names. Its result
                may have another shape or dtype only if it goes straight to the model's outputs.
            params: Arrays in dicts and lists. They take the place of the submodule's weights, with
                names under ``path``.

        >>> import torch
        >>> net = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.GELU(), torch.nn.Linear(8, 2))
        >>> model = export.from_torch(net, (torch.ones(4, 3),))
        >>> model = model.replace("2", lambda p, x: x @ p["w"], {"w": jnp.ones((8, 5))})
        >>> model(jnp.ones((4, 3))).shape, list(model.params)
        ((4, 5), ['0.weight', '0.bias', '2.w'])
        """
        program, renamed = replacement.replace(self._program, path, function, params)
        arrays = {renamed.get(name, name): x for name, x in (self.params | self.buffers).items()}
        arrays |= jax.tree.map(jnp.asarray, replacement.named_leaves(path, params))
        return from_arrays(program, arrays)

    def _with(self, program: Program) -> "Model":
        return checked(Model(dict(self.params), dict(self.buffers), program))

    def __repr__(self) -> str:
        return "\n  ".join(["Model(", *describe(self._program)]) + "\n)"


def _may_train(program: Program, name: str) -> bool:
    weight = program.weights.get(name)
    return weight is not None and weight.role in (Role.PARAMETER, Role.FROZEN_PARAMETER)


def _elements(weight: Array, alias: Alias) -> Array:
    if alias.row is not None:
        weight = runtime.x64(lambda x: x[alias.row], weight)
    if alias.layouts is None:
        return weight
    own, view = alias.layouts
    found: Array = runtime.x64(
        lambda x: ops.as_strided(runtime.storage(x, *own[1:]), *view), weight
    )
    return found


@compiled(name="Model")
def _call(
    program: Static[Program],
    numbers: Static[tuple[tuple[str, int], ...]],
    trained: Tree,
    fixed: Tree,
    inputs: Tree,
    key: Array | None,
) -> tuple[list[Any], dict[str, Array], Program]:
    """The results, and the program that gave them."""
    weights = lax.stop_gradient(fixed) | trained

    def call(chosen: Program, sizes: Sizes) -> tuple[list[Any], dict[str, Array], Program]:
        if untrained := set(chosen.trained) - set(program.trained) - trained.keys():
            raise ValueError(
                f"only at these sizes does the model use {min(untrained)}; move it to params"
            )
        results: Results = with_automatic_axes(
            chosen, functools.partial(run, chosen, sizes), weights, inputs, key
        )
        return *results, chosen

    shapes = {name: x.shape for name, x in inputs.items()} | dict(numbers)
    return with_fitting_program(program, shapes, call)


def watched(
    model: Model, params: Any, buffers: Any, args: Any, kwargs: Any, watch: Watcher
) -> tuple[Any, dict[str, Array]]:
    """As ``model.apply``, but node by node, with ``watch`` seeing each."""
    inputs, numbers = bind(model._program.signature, args, kwargs)
    inputs, weights = admit_traced(
        "inputs", (inputs, gather(model._program, params, buffers, model.buffers))
    )
    inputs, weights = jax.tree.map(
        lambda x: x if isinstance(x, Array) else jax.device_put(x), (inputs, weights)
    )

    def call(chosen: Program, sizes: Sizes) -> tuple[Any, dict[str, Array]]:
        results, written = run(chosen, sizes, weights, inputs, jax.random.key(0), watch)
        return _nested(chosen, results), dict(buffers) | written

    return with_fitting_program(
        model._program, {name: x.shape for name, x in inputs.items()} | dict(numbers), call
    )


def _nested(program: Program, results: list[Any]) -> Any:
    remaining = (x.trim() if isinstance(x, runtime.Padded) else x for x in results)
    return program.outputs.build(
        next(remaining) if is_computed(x) else x for x in program.graph.outputs
    )


def from_arrays(program: Program, arrays: Mapping[str, Array]) -> Model:
    buffers = {name: arrays[name] for name in program.weights if name in arrays}
    params = {name: buffers.pop(name) for name in program.trained}
    return checked(Model(params, buffers, program))


def checked(model: Model) -> Model:
    """Runs the passes for the usual case, so that they refuse now what they are going to."""
    held = {name: x.dtype for name, x in (model.params | model.buffers).items()}
    outlined(model._program, usual_case(model._program, held))
    return model
