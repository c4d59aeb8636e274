"""Lets ordinary PyTorch code through ``torch.export``, and notes what that would lose unsaid."""

from __future__ import annotations

import contextlib
import functools
import inspect
import traceback
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch

_ABSENT = object()


@contextlib.contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    before = vars(owner).get(name, _ABSENT)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if before is _ABSENT:
            delattr(owner, name)
        else:
            setattr(owner, name, before)


def _shortcuts() -> list[tuple[Any, str, Any]]:
    """Parts of PyTorch that cannot be exported, each with a stand-in that changes no result."""
    from torch.distributions import Distribution
    from torch.nn.modules import transformer
    from torch.utils.checkpoint import CheckpointFunction

    return [
        # These two branch on values: to check them, and to choose a faster kernel.
        (Distribution, "_validate_args", False),
        (transformer, "_detect_is_causal_mask", lambda _, hint=None, size=None: hint is True),
        # It runs the block under no_grad, and the export would keep only that run.
        (CheckpointFunction, "apply", lambda block, keeps_rng, *args: block(*args)),
    ]


@contextlib.contextmanager
def _attributes_kept(module: torch.nn.Module) -> Iterator[None]:
    """Removes the attributes that ``forward`` adds, if they hold tensors without values.

    Others stay: one may record that hooks were installed, which stay too.
    """
    from torch._subclasses import FakeTensor
    from torch.utils._pytree import tree_leaves

    before = {each: set(vars(each)) for each in module.modules()}
    try:
        yield
    finally:
        for each, names in before.items():
            for name in vars(each).keys() - names:
                if any(isinstance(x, FakeTensor) for x in tree_leaves(vars(each)[name])):
                    del vars(each)[name]


def keywords_named(
    module: torch.nn.Module, names: Iterable[str]
) -> contextlib.AbstractContextManager[None]:
    """Lists in ``forward``'s signature the keywords that its ``**kwargs`` would take.

    With free sizes, the export counts each of those twice, and fails.
    """
    forward = module.forward
    signature = inspect.signature(forward)
    listed = [each for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD]
    extra = [name for name in names if name not in signature.parameters]
    if not extra or len(listed) == len(signature.parameters):
        return contextlib.nullcontext()

    @functools.wraps(forward)
    def named(*args: Any, **kwargs: Any) -> Any:
        return forward(*args, **kwargs)

    added = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in extra]
    vars(named)["__signature__"] = signature.replace(parameters=[*listed, *added])
    return _replaced(module, "forward", named)


def _is_tangled(size: Any) -> bool:
    """Whether it is made of two free sizes that were each padded to a multiple, as Swin's are.

    PyTorch reasons about such a size for minutes.
    """
    from torch.utils._sympy.functions import Mod, PythonMod

    remainders = () if isinstance(size, int) else size.node.expr.atoms(Mod, PythonMod)
    return len({frozenset(each.free_symbols) for each in remainders}) > 1


def _watcher(lost: set[str], may_give_up: bool) -> contextlib.AbstractContextManager[Any]:
    import torch
    from torch._subclasses import FakeTensor

    data: Any = torch.Tensor.data
    applying = vars(torch.autograd.Function)["apply"].__func__.__code__

    class Watcher(torch.overrides.TorchFunctionMode):
        def __torch_function__(
            self, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            if func == data.__get__ and isinstance(args[0], FakeTensor):
                return args[0].detach()
            if func == data.__set__ and isinstance(args[0], FakeTensor):
                raise NotImplementedError(
                    "an assignment to a tensor's .data is not recorded; write x.data.copy_(value)"
                )
            if func is torch.Tensor.register_hook:
                lost.add("a tensor's hook")
            if not torch.is_grad_enabled():  # As it always is inside an autograd.Function.
                frames = (frame for frame, _ in traceback.walk_stack(None))
                kinds = (each.f_locals["cls"] for each in frames if each.f_code is applying)
                lost.update(f"{kind.__name__}.backward" for kind in kinds)
            result = func(*args, **kwargs or {})
            is_tensor = isinstance(result, FakeTensor) and not result.is_nested
            if may_give_up and is_tensor and any(map(_is_tangled, result.shape)):
                raise NotImplementedError("too many sizes are free")
            return result

    return Watcher()


@contextlib.contextmanager
def accommodated(module: torch.nn.Module, *, may_give_up: bool) -> Iterator[set[str]]:
    """Surrounds an export. The set then names the backward code that its graph lacks.

    With ``may_give_up``, it raises where the export would be far quicker with fewer free sizes.
    """
    lost = {
        f"the backward hook of {name or 'the top module'}"
        for name, owner in (*module.named_modules(), *module.named_parameters())
        if owner._backward_hooks or getattr(owner, "_backward_pre_hooks", None)
    }
    with contextlib.ExitStack() as stack:
        for shortcut in _shortcuts():
            stack.enter_context(_replaced(*shortcut))
        stack.enter_context(_attributes_kept(module))
        stack.enter_context(_watcher(lost, may_give_up))
        yield lost
