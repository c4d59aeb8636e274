"""From a module to a model, through ``torch.export``."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import traceback
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from jaxnative._core.errors import entry_point
from jaxnative.export._accommodations import accommodated, keywords_named
from jaxnative.export._live import read_exported
from jaxnative.export._model import Model, make_model
from jaxnative.export._recurrent import free_lengths
from jaxnative.interop import to_torch
from jaxnative.interop._tensors import warn_of_ties

if TYPE_CHECKING:
    import torch


class Example(NamedTuple):
    """Arguments as ``torch.export`` needs them.

    Attributes:
        positional: How many of them ``forward`` would also take by position.
    """

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    positional: int


@entry_point
def from_torch(
    module: torch.nn.Module | torch.export.ExportedProgram,
    args: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
) -> Model:
    """Converts a module as it is now, in train or eval mode, and leaves it unchanged.

    Args:
        module: Or an ``ExportedProgram``, which needs no other argument.
        args: With ``kwargs``, an example of the inputs, as tensors or arrays. A size that is 1
            there stays 1, and whatever is no tensor stays as it is.
        dynamic_shapes: As for ``torch.export.export``. By default every size is free that
            the model lets be.

    >>> import torch
    >>> net = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.GELU(), torch.nn.Linear(8, 2))
    >>> model = export.from_torch(net, (torch.ones(4, 3),))
    >>> model(jnp.ones((10, 3))).shape, list(model.params)
    ((10, 2), ['0.weight', '0.bias', '2.weight', '2.bias'])
    """
    import torch

    if isinstance(module, torch.export.ExportedProgram):
        if any(each is not None for each in (args, kwargs, dynamic_shapes)):
            raise TypeError("an ExportedProgram takes no args, kwargs or dynamic_shapes")
        return make_model(*read_exported(module, None, 0))
    example = example_for(module, args, kwargs)
    return convert(module, trace(module, example, dynamic_shapes), example)


def convert(
    module: torch.nn.Module, exported: torch.export.ExportedProgram, example: Example
) -> Model:
    warn_of_ties(list(module.named_parameters()))
    return make_model(*read_exported(exported, module, example.positional))


def example_for(module: torch.nn.Module, args: Any, kwargs: Mapping[str, Any] | None) -> Example:
    import torch
    from torch.utils._pytree import tree_map_only

    if not isinstance(module, torch.nn.Module) or isinstance(module, torch.jit.ScriptModule):
        kind = type(module).__name__
        raise TypeError(f"module must be a plain nn.Module or an ExportedProgram, got a {kind}")
    for name, each in module.named_modules():
        if isinstance(each, torch.jit.ScriptModule):
            raise TypeError(f"{name} is TorchScript; put the module that it came from in its place")
    if args is None and kwargs is None:
        raise TypeError("a module needs an example of its inputs, as args or kwargs")
    if not isinstance(kwargs, Mapping | None):
        raise TypeError(f"kwargs must be a mapping, got a {type(kwargs).__name__}")
    args = () if args is None else tuple(args) if isinstance(args, tuple | list) else (args,)
    parameters = inspect.signature(module.forward).parameters
    rank = {name: index for index, name in enumerate(parameters)}
    named = dict(sorted((kwargs or {}).items(), key=lambda item: rank.get(item[0], len(rank))))
    following = itertools.takewhile(
        lambda each: each.kind == each.POSITIONAL_OR_KEYWORD and each.name in named,
        list(parameters.values())[len(args) :],
    )
    # Given one tensor twice, as with labels=input_ids, the export would read only one input.
    with torch.inference_mode(False):
        args, named = tree_map_only(
            torch.Tensor,
            lambda x: x.detach().clone(memory_format=torch.contiguous_format),
            to_torch((args, named)),
        )
    return Example(args, named, len(args) + len(list(following)))


def trace(
    module: torch.nn.Module, example: Example, dynamic_shapes: Any
) -> torch.export.ExportedProgram:
    import torch

    for shapes in _freedoms(example) if dynamic_shapes is None else [dynamic_shapes]:
        try:
            # Under no_grad, the export would not record the model's own no_grad regions.
            with (
                torch.inference_mode(False),
                torch.enable_grad(),
                free_lengths(),
                keywords_named(module, example.kwargs),
                accommodated(module, may_give_up=dynamic_shapes is None) as lost,
            ):
                exported = torch.export.export(
                    module, example.args, example.kwargs, dynamic_shapes=shapes, strict=False
                )
        except Exception as error:
            failure = error
        else:
            break
    else:
        raise ValueError(f"torch.export failed: {_explained(failure)}") from failure
    if lost:
        warnings.warn(
            f"torch.export drops {', '.join(sorted(lost))}, so gradients follow the forward code "
            "alone. export.compare shows whether they differ from PyTorch's",
            stacklevel=4,
        )
    return exported


def _freedoms(example: Example) -> Iterator[Any]:
    """Every size free, then only the first of each input, then none.

    Code that hands a size to NumPy, for one, fails on a free one.
    """
    import torch
    from torch.utils._pytree import tree_leaves

    for count in (None, 1, 0):
        shapes = torch.export.ShapesCollection()  # type: ignore[no-untyped-call]
        for leaf in filter(torch.is_tensor, tree_leaves((example.args, example.kwargs))):
            axes = [axis for axis, size in enumerate(leaf.shape[:count]) if size > 1]
            shapes[leaf] = dict.fromkeys(axes, torch.export.Dim.AUTO)
        yield shapes


_REMEDIES = {
    "Cache": "the model uses a cache; pass kwargs={'use_cache': False}",
    "DataDependent": (
        "the model's Python code branches on, or takes a size from, a tensor's values; "
        "write that with torch.where or torch.cond"
    ),
    "in output, which is not a known type": (
        "return tensors in tuples, lists or dicts, or use torch.export.register_dataclass"
    ),
    "found a fake tensor": "the model does what no graph records, such as torch.autograd.grad",
}


def _explained(error: Exception) -> str:
    cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
    remedy = next((f"{text}. " for sign, text in _REMEDIES.items() if sign in cause), "")
    return remedy + cause + _place(error)


def _place(error: Exception) -> str:
    """The last line that ran of the model's own code."""
    import torch

    stack = [call for call in traceback.extract_tb(error.__traceback__) if call.line]
    others = (Path(torch.__file__).parent, Path(__file__).parent, Path(contextlib.__file__))
    own = [call for call in stack if not any(map(Path(call.filename).is_relative_to, others))]
    return f"\nAt {own[-1].filename}:{own[-1].lineno}: {own[-1].line}" if own else ""
