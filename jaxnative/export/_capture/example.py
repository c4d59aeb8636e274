"""The example inputs of a module, as ``torch.export`` needs them."""

from __future__ import annotations

import inspect
import itertools
import types
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from jaxnative.export._capture.caches import made_plain, with_plain_caches
from jaxnative.interop import to_torch

if TYPE_CHECKING:
    import torch


class Example(NamedTuple):
    """Arguments that share no memory with the user's.

    Attributes:
        positional: How many of them ``forward`` would also take by position.
        defaults: Those of ``forward``'s parameters, by name.
        shared: The places, among the leaves, of the tensors that shared memory with another.
        method: The function that is called in place of the module, with that as its ``self``.
        autocast: The half-precision dtype that the call runs in, as on a GPU.
        sliding: If plain containers among them stand for caches of ``transformers``, whether each
            of their layers has a sliding window.
        tracked: The places, among the leaves, of the tensors that autograd had as leaves.
        trims_windows: Whether a cache that the model makes drops what leaves its sliding window.
    """

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    positional: int
    defaults: dict[str, Any]
    shared: frozenset[int]
    method: Callable[..., Any] | None = None
    autocast: torch.dtype | None = None
    sliding: tuple[bool, ...] | None = None
    tracked: frozenset[int] = frozenset()
    trims_windows: bool = False

    def callee(self, module: torch.nn.Module) -> Callable[..., Any]:
        return types.MethodType(self.method, module) if self.method else module

    def plain(self, forward: Callable[..., Any]) -> Callable[..., Any]:
        """``forward`` as it takes these arguments, and gives only what a graph can."""
        return with_plain_caches(forward, self.sliding, trims=self.trims_windows)


def _half_precision(dtype: Any) -> torch.dtype | None:
    import torch

    name = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")
    if dtype is not None and name not in ("bfloat16", "float16"):
        raise ValueError(f"autocast must be jnp.bfloat16 or jnp.float16, got {dtype!r}")
    return None if dtype is None else getattr(torch, name)


def example_for(
    callee: Any, args: Any, kwargs: Mapping[str, Any] | None, autocast: Any = None
) -> tuple[torch.nn.Module, Example]:
    """``callee`` is a module or a bound method of one."""
    import torch
    from torch.utils._pytree import tree_leaves, tree_map_only

    module, method = (
        (callee.__self__, callee.__func__) if inspect.ismethod(callee) else (callee, None)
    )
    if not isinstance(module, torch.nn.Module) or isinstance(module, torch.jit.ScriptModule):
        kind = type(module).__name__
        raise TypeError(
            f"module must be a plain nn.Module, a method of one or an ExportedProgram, got a {kind}"
        )
    for name, each in module.named_modules():
        if isinstance(each, torch.jit.ScriptModule):
            raise TypeError(f"{name} is TorchScript; put the module that it came from in its place")
    if args is None and kwargs is None:
        raise TypeError("a module needs an example of its inputs, as args or kwargs")
    if not isinstance(kwargs, Mapping | None):
        raise TypeError(f"kwargs must be a mapping, got a {type(kwargs).__name__}")
    args = () if args is None else tuple(args) if isinstance(args, tuple | list) else (args,)
    parameters = inspect.signature(callee if method else module.forward).parameters
    rank = {name: index for index, name in enumerate(parameters)}
    named = dict(sorted((kwargs or {}).items(), key=lambda item: rank.get(item[0], len(rank))))
    following = itertools.takewhile(
        lambda each: each.kind == each.POSITIONAL_OR_KEYWORD and each.name in named,
        list(parameters.values())[len(args) :],
    )
    with torch.inference_mode(False):
        given, sliding = made_plain((args, named))
        given = to_torch(given)
        # Given one tensor twice, as with labels=input_ids, the export would read only one input.
        args, named = tree_map_only(
            torch.Tensor, lambda x: x.detach().clone(memory_format=torch.contiguous_format), given
        )
    storages = [torch.is_tensor(x) and x.untyped_storage().data_ptr() for x in tree_leaves(given)]
    shared = frozenset(i for i, each in enumerate(storages) if each and storages.count(each) > 1)
    defaults = {name: x.default for name, x in parameters.items() if x.default is not x.empty}
    positional = len(args) + len(list(following))
    tensors = {i: x for i, x in enumerate(tree_leaves(given)) if torch.is_tensor(x)}
    tracked = frozenset(i for i, x in tensors.items() if x.requires_grad and x.is_leaf)
    return module, Example(
        args,
        named,
        positional,
        defaults,
        shared,
        method,
        _half_precision(autocast),
        sliding,
        tracked,
    )
