"""The two ways to a model: from a module or a program in memory, and from a file."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from jaxnative._core.errors import BAD_INPUT, entry_point
from jaxnative.export._capture.example import example_for
from jaxnative.export._capture.recapture import Recapture
from jaxnative.export._capture.tracing import capture
from jaxnative.export._ir.program import Program
from jaxnative.export._ir.sizes import Sizes
from jaxnative.export._model import Model, make_model
from jaxnative.export._prepare import checked_losses, prepare
from jaxnative.export._read.archive import opened
from jaxnative.export._read.fx import read_exported
from jaxnative.export._read.recording import Recording
from jaxnative.export._running import outlined, trace, usual_case
from jaxnative.export.runtime._registry import REGISTERED

if TYPE_CHECKING:
    import torch


@entry_point
def from_torch(
    module: torch.nn.Module | torch.export.ExportedProgram,
    args: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    *,
    allow: str | Iterable[str] = (),
) -> Model:
    """Converts a module as it is now, in train or eval mode, and leaves it unchanged.

    Args:
        module: Or an ``ExportedProgram``, which needs no example.
        args: With ``kwargs``, an example of the inputs, as tensors or arrays. A size that is 1
            there stays 1, and whatever is no tensor stays as it is.
        dynamic_shapes: As for ``torch.export.export``. By default every size is free that
            the model lets be.
        allow: What may be lost, where the model would else be refused. ``"python_state"`` and
            ``"python_random"`` freeze Python's attributes and draws as one call has them.
            ``"lost_writes"`` keeps a write to a parameter or an input within each call.
            ``"graph_gradient"`` differentiates a program that has lost some of its gradient.

    Returns:
        A model with its own copy of the weights.

    >>> import torch
    >>> net = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.GELU(), torch.nn.Linear(8, 2))
    >>> model = export.from_torch(net, (torch.ones(4, 3),))
    >>> model(jnp.ones((10, 3))).shape, list(model.params)
    ((10, 2), ['0.weight', '0.bias', '2.weight', '2.bias'])
    """
    import torch

    losses, recapture = checked_losses(allow), None
    if isinstance(module, torch.export.ExportedProgram):
        if any(each is not None for each in (args, kwargs, dynamic_shapes)):
            raise TypeError("an ExportedProgram takes no args, kwargs or dynamic_shapes")
        recording = read_exported(module, REGISTERED)
    else:
        example = example_for(module, args, kwargs)
        recording = capture(module, example, dynamic_shapes, losses, REGISTERED).recording
        if recording.signature.example:
            recapture = Recapture(module, example, dynamic_shapes, losses)
    program = dataclasses.replace(prepare(recording, REGISTERED, losses), recapture=recapture)
    return _finished(program, recording)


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
        return _finished(validated(recording, losses), recording)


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


def _finished(program: Program, recording: Recording) -> Model:
    """Runs the passes for the usual case, so that they refuse now what they are going to."""
    model = make_model(program, recording.stored)
    held = {name: x.dtype for name, x in (model.params | model.buffers).items()}
    outlined(program, usual_case(program, held))
    return model
