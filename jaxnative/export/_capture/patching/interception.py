"""Sees each call of a torch function that a module makes, before the tracer does."""

from __future__ import annotations

import contextlib
import functools
from typing import Any

from jaxnative.export._capture.patching import autograd, numbers
from jaxnative.export._capture.patching.markers import markers
from jaxnative.export._capture.patching.recurrent import with_free_length
from jaxnative.export._capture.recorder import Recorder
from jaxnative.export._capture.repeatability import refuse_draw
from jaxnative.export._ir.graph import leaves, mapped
from jaxnative.export._rules.rule import is_operator


class TooManyFreeSizes(Exception):
    """The export would be far quicker with fewer."""


def _is_tangled(size: Any) -> bool:
    """Whether it is made of two free sizes that were each padded to a multiple, as Swin's are.

    PyTorch reasons about such a size for minutes.
    """
    from torch.utils._sympy.functions import Mod, PythonMod

    remainders = () if isinstance(size, int) else size.node.expr.atoms(Mod, PythonMod)
    return len({frozenset(each.free_symbols) for each in remainders}) > 1


@functools.cache
def dropouts() -> frozenset[Any]:
    """Each takes its input, then ``p``, then whether it trains."""
    import torch

    names = "dropout alpha_dropout feature_alpha_dropout".split()
    functional = [*names, "dropout1d", "dropout2d", "dropout3d"]
    found = [getattr(torch.nn.functional, name) for name in functional]
    return frozenset(found + [getattr(torch, name) for name in (*names, "feature_dropout")])


class _History:
    """Stands in for a tensor's ``grad_fn``, whose hooks are not recorded."""

    def __init__(self, recorder: Recorder, tensor: Any, node: Any) -> None:
        self._recorder, self._tensor, self._node = recorder, tensor, node

    def __getattr__(self, name: str) -> Any:
        if name in ("register_hook", "register_prehook", "next_functions"):
            remedy = "use a tensor's register_hook, or a module's register_full_backward_hook"
            autograd.refuse_gradient(self._recorder, "a hook on a grad_fn", self._tensor, remedy)
        return getattr(self._node, name)


def intercepting(
    recorder: Recorder, *, may_give_up: bool, refuses_draws: bool
) -> contextlib.AbstractContextManager[Any]:
    """With ``may_give_up``, it raises ``TooManyFreeSizes`` where that is so."""
    import torch
    from torch._library.custom_ops import OPDEFS
    from torch._subclasses import FakeTensor

    tensor: Any = torch.Tensor
    # The leaves that have had requires_grad. Turning it on again keeps their earlier uses.
    tracked: dict[int, Any] = {}

    def replacement(argument: Any) -> Any:
        if isinstance(argument, torch.Generator):
            if refuses_draws and argument is not torch.default_generator:
                raise refuse_draw("draws from a generator with a seed of its own", recorder.line())
            return None
        # A weight that the model also keeps in a list or a closure is still the real tensor.
        return recorder.fakes.get(id(argument), argument)

    def of_tensor(function: Any, x: Any, /, *args: Any, **kwargs: Any) -> Any:
        """What stands in for a method or a property of a traced tensor, if anything does."""
        if function == tensor.data.__get__:
            return x.detach()
        if function == tensor.data.__set__:
            raise NotImplementedError(
                "an assignment to a tensor's .data is not recorded; write x.data.copy_(value)"
            )
        if function is tensor.register_hook:
            autograd.hook(recorder, f"the hook at {recorder.line()}", x, *args, *kwargs.values())
            return autograd.Handle()
        if function == tensor.grad_fn.__get__:
            return x.grad_fn and _History(recorder, x, x.grad_fn)
        if function in (torch.equal, torch.allclose, tensor.equal, tensor.allclose):
            return numbers.comparison(function, x, *args, **kwargs)
        if function is torch.nn.functional.batch_norm and numbers.is_unknown(
            kwargs.get("momentum")
        ):
            return numbers.batch_norm(x, *args, **kwargs)
        if function in (torch.narrow, tensor.narrow) and any(map(torch.is_tensor, args)):
            return numbers.narrow(x, *args, **kwargs)
        if function in dropouts():
            # The export would record a dense copy, where PyTorch returns the input itself.
            p, is_on, *_ = *args, *kwargs.values(), True
            if "p" in kwargs or len(args) > 1:
                return x if p == 0 or not is_on else NotImplemented
        if function in (tensor.requires_grad_, tensor.requires_grad.__set__) and x.is_leaf:
            markers().set_requires_grad(x, flag := bool([*args, *kwargs.values(), True][0]))
            if x.requires_grad:
                tracked[id(x)] = x
            elif flag and id(x) not in tracked:
                recorder.rename(x)
        return NotImplemented

    def lists_tensors(item: Any) -> bool:
        """PyTorch would read the values of such a sequence, to make one tensor of them."""
        is_listed = isinstance(item, list | tuple)
        return is_listed and any(isinstance(x, FakeTensor) for x in leaves(item))

    def of_operator(function: Any, args: Any, kwargs: Any) -> Any:
        """An operator outside ATen may have a backward of its own."""
        overload = getattr(function, "default", function)
        count, result = recorder.operators_with_backward, function(*args, **kwargs)
        if (
            not hasattr(overload, "_schema")
            or is_operator(str(overload))
            or overload.namespace == "jaxnative"
        ):
            return result
        if definition := OPDEFS.get(overload._schema.name):
            if definition._backward_fn:
                return autograd.apply_operator(recorder, definition, args, kwargs, result)
        elif recorder.operators_with_backward > count:
            return autograd.refused_operator(recorder, overload._schema.name, result)
        return result

    class Interceptor(torch.overrides.TorchFunctionMode):
        def __torch_function__(
            self, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            kwargs = kwargs or {}
            # Dynamo traces the branches of torch.cond, and would trace this too.
            if torch.compiler.is_dynamo_compiling() or recorder.entry is None:
                return func(*args, **kwargs)
            if any(
                id(x) in recorder.fakes or isinstance(x, torch.Generator)
                for x in leaves([args, kwargs])
            ):
                args, kwargs = mapped(
                    replacement, (torch.Tensor, torch.Generator), (tuple(args), kwargs)
                )
            is_traced = bool(args) and isinstance(args[0], FakeTensor)
            if is_traced and (result := of_tensor(func, *args, **kwargs)) is not NotImplemented:
                return result
            if func is torch.tensor and args and lists_tensors(args[0]):
                return numbers.tensor_of(*args, **kwargs)
            if func in (tensor.__getitem__, tensor.__setitem__) and type(args[1]) is tuple:
                index = tuple(numbers.tensor_of(x) if lists_tensors(x) else x for x in args[1])
                args = (args[0], index, *args[2:])
            if isinstance(func, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
                return of_operator(func, args, kwargs)
            result = with_free_length(func, args, kwargs)(*args, **kwargs)
            is_tensor = isinstance(result, FakeTensor) and not result.is_nested
            if may_give_up and is_tensor and any(map(_is_tangled, result.shape)):
                raise TooManyFreeSizes
            return result

    return Interceptor()
