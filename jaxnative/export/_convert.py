"""The two ways to a model: from a module or a program in memory, and from a file."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxnative._core.errors import BAD_INPUT, entry_point
from jaxnative.export._capture.example import Example, example_for
from jaxnative.export._capture.recapture import Recapture
from jaxnative.export._capture.tracing import Captured, NeedsValues, capture
from jaxnative.export._control.stacking import stack_layers
from jaxnative.export._ir.program import Program, Role
from jaxnative.export._ir.sizes import Sizes, symbols_of
from jaxnative.export._model import Model, from_arrays
from jaxnative.export._passes.bind import UnsupportedError
from jaxnative.export._passes.pipeline import STEP_COUNTER, lower
from jaxnative.export._prepare import checked_losses, prepare
from jaxnative.export._read.archive import opened
from jaxnative.export._read.fx import read_exported
from jaxnative.export._read.recording import Recording, Stored
from jaxnative.export._running import trace, usual_case
from jaxnative.export.runtime._registry import REGISTERED
from jaxnative.interop._stacking import stack

if TYPE_CHECKING:
    import torch


@entry_point
def from_torch(
    module: Callable[..., Any] | torch.export.ExportedProgram,
    args: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    *,
    share: Model | None = None,
    autocast: DTypeLike | None = None,
    allow: str | Iterable[str] = (),
) -> Model:
    """Converts a module as it is now, in train or eval mode, and leaves it unchanged.

    Args:
        module: Or a bound method of one, such as ``module.encode``; or an ``ExportedProgram``,
            which needs no example.
        args: With ``kwargs``, an example of the inputs, as tensors or arrays. A size that is 1
            there stays 1, and whatever is no tensor stays as it is.
        dynamic_shapes: As for ``torch.export.export``. By default every size is free that
            the model lets be.
        share: A model of the same module, whose arrays this one takes in place of a new copy.
        autocast: ``jnp.bfloat16`` or ``jnp.float16``, for the dtypes of ``torch.autocast`` on a
            GPU. The weights stay as they are.
        allow: What may be lost, where the model would else be refused. ``"python_state"`` and
            ``"python_random"`` freeze Python's attributes and draws as one call has them.
            ``"lost_writes"`` keeps a write to a parameter or an input within each call.
            ``"graph_gradient"`` differentiates a program that has lost some of its gradient.

    Returns:
        A model that shares no memory with the module.

    >>> import torch
    >>> net = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.GELU(), torch.nn.Linear(8, 2))
    >>> model = export.from_torch(net, (torch.ones(4, 3),))
    >>> model(jnp.ones((10, 3))).shape, list(model.params)
    ((10, 2), ['0.weight', '0.bias', '2.weight', '2.bias'])
    """
    import torch

    check_torch_version()
    if not isinstance(share, Model | None):
        raise TypeError(f"share must be a Model, got a {type(share).__name__}")
    losses = checked_losses(allow)
    if isinstance(module, torch.export.ExportedProgram):
        if any(each is not None for each in (args, kwargs, dynamic_shapes, autocast)):
            raise TypeError("an ExportedProgram takes no args, kwargs, dynamic_shapes or autocast")
        recording = read_exported(module, REGISTERED)
        program = prepare(recording, REGISTERED, losses)
    else:
        module, example = example_for(module, args, kwargs, autocast)
        program, (recording, _) = program_of(module, example, dynamic_shapes, losses)
    if share is None:
        return make_model(program, recording.stored)
    return _sharing(program, recording.stored, share)


@entry_point
def load(path: str | os.PathLike[str], *, allow: str | Iterable[str] = ()) -> Model:
    """Converts a file of ``torch.export.save``. It needs no torch, and unpickles nothing.

    Args:
        allow: As for ``from_torch``.

    >>> import tempfile, torch
    >>> program = torch.export.export(torch.nn.Linear(3, 2), (torch.ones(4, 3),))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     torch.export.save(program, f"{folder}/model.pt2")
    ...     model = export.load(f"{folder}/model.pt2")
    >>> model(jnp.ones((4, 3))).shape
    (4, 2)
    """
    losses = checked_losses(allow)
    with opened(path) as recording:
        return make_model(validated(recording, losses), recording.stored)


def program_of(
    module: torch.nn.Module, example: Example, dynamic_shapes: Any, allow: frozenset[str]
) -> tuple[Program, Captured]:
    """If the model needs values that no graph can leave open, it takes the example's."""
    arguments = module, example, dynamic_shapes, allow, REGISTERED
    with contextlib.suppress(NeedsValues):
        captured = capture(*arguments)
        program = prepare(captured.recording, REGISTERED, allow)
        if not _padding_refusal(program):
            recapture = Recapture(*arguments[:4]) if program.signature.example else None
            return dataclasses.replace(program, recapture=recapture), captured
    captured = capture(*arguments, fixes_values=True)
    program = prepare(captured.recording, REGISTERED, allow)
    if refusal := _padding_refusal(program):
        raise refusal
    return program, captured


def _padding_refusal(program: Program) -> UnsupportedError | None:
    """Why its sizes that depend on values cannot be padded, if it has any and they cannot."""
    types = (x.type for node in program.graph.walk() for x in node.results if x.type)
    if symbols_of(*(size for x in types for size in x.shape)) - program.signature.example.keys():
        try:
            lower(program, usual_case(program, {}))
        except UnsupportedError as error:
            return error
    return None


def check_torch_version() -> None:
    import torch

    if torch.__version__ < "2.10":  # It compares as a version, and not as text.
        raise ImportError(
            f"converting needs PyTorch 2.10 or later, got {torch.__version__}; it is tested with "
            "2.13, and export.load reads the files of 2.9 too"
        )


def validated(recording: Recording, allow: frozenset[str]) -> Program:
    """The program of a file, once each node has given the shape and dtype that it states."""
    program = prepare(recording, REGISTERED, allow)
    sizes = Sizes(program.signature.example)
    try:
        trace(program, sizes)
    except BAD_INPUT as error:
        if "_unnamed" not in vars(error):  # No node raised it.
            raise
        raise ValueError(f"its graph does not run: {vars(error)['_unnamed']}") from error
    return program


def make_model(program: Program, stored: Sequence[Stored]) -> Model:
    return from_arrays(program, _loaded(program, stored))


def _loaded(program: Program, stored: Sequence[Stored]) -> dict[str, Array]:
    used = (each for each in stored if each.name in program.weights)
    return {each.name: _usual_width(program, each.name, each.load()) for each in used}


def _usual_width(program: Program, name: str, array: Array) -> Array:
    """With x64 off, an int64 weight takes 32 bits if they hold it, now and after each call."""
    dtype = jax.dtypes.canonicalize_dtype(array.dtype)
    if dtype == array.dtype or dtype.kind not in "iu":
        return array
    host = np.asarray(array)
    may_grow = name in program.written and not name.endswith(STEP_COUNTER)
    if may_grow or not np.array_equal(host.astype(dtype), host):
        return array
    narrow: Array = jax.device_put(host.astype(dtype))
    return narrow


def _sharing(program: Program, stored: Sequence[Stored], share: Model) -> Model:
    """Constants that a call makes are numbered anew in each recording, so they are not shared."""
    known = share._program.aliases
    constants = {name for name, x in program.weights.items() if x.role is Role.CONSTANT}
    is_own = {name for name in constants if name not in known or "lifted_tensor" in name}
    own = _loaded(program, [each for each in stored if each.name in is_own])
    for path in share._program.scanned:
        program = stack_layers(program, path)
    arrays = share.params | share.buffers | stack(own, program.stacks)
    for name, weight in program.weights.items():
        if name not in arrays:
            raise ValueError(f"share must be a model of the same module, but it has no {name}")
        if arrays[name].shape != weight.value.tensor.shape:
            raise ValueError(
                f"share must be a model of the same module, but its {name} has shape "
                f"{arrays[name].shape}, not {weight.value.tensor.shape}"
            )
    return from_arrays(program, arrays)
