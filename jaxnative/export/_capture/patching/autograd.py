"""Records custom backward passes and hooks, by running each once on stand-in gradients."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from jaxnative.export._capture.patching.markers import markers
from jaxnative.export._capture.recorder import Recorder, Refusal, autocast_dtypes

if TYPE_CHECKING:
    from torch import Tensor

Backward = Callable[[list[Any], list[Any]], Sequence[Any]]
"""From stand-ins for the outputs and for their gradients, to a gradient for each input."""


def is_differentiable(x: Any) -> bool:
    import torch

    return torch.is_tensor(x) and (x.is_floating_point() or x.is_complex())


def attach(
    recorder: Recorder,
    name: str,
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    backward: Backward,
    *,
    is_hook: bool = False,
) -> list[Tensor]:
    """``outputs``, with ``backward`` as their gradient. If that fails, only its use is refused."""
    import torch

    stand_ins = markers().begin_backward([*outputs, *outputs])
    gradients, failure = [], ""
    try:
        if recorder.in_backward:
            raise NotImplementedError("it is called by another backward, for a second derivative")
        with contextlib.ExitStack() as stack:
            for context in (torch.no_grad(), recorder.running_backward(True), recorder.span(name)):
                stack.enter_context(context)
            for device in autocast_dtypes():
                stack.enter_context(torch.autocast(device, enabled=False))
            found = backward(stand_ins[: len(outputs)], stand_ins[len(outputs) :])
            gradients = [_fitted(each, x) for each, x in zip(found, inputs, strict=True)]
    except Exception as error:
        failure = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]:.300}"
    results: list[Tensor] = markers().end_backward(
        inputs, outputs, gradients, name, failure, is_hook
    )
    return results


def _fitted(gradient: Tensor | None, x: Tensor) -> Tensor | None:
    """Autograd sums a gradient to its input's shape, and casts it."""
    if gradient is None:
        return None
    gradient = gradient.real if gradient.is_complex() and not x.is_complex() else gradient
    gradient = gradient if gradient.dtype == x.dtype else gradient.to(x.dtype)
    # As text, since to compare a free size would add a guard on it.
    return gradient if str(gradient.shape) == str(x.shape) else gradient.sum_to_size(x.shape)


def hook(recorder: Recorder, name: str, tensor: Tensor, function: Callable[[Any], Any]) -> None:
    def backward(_: list[Any], gradients: list[Any]) -> list[Any]:
        changed = function(gradients[0])
        return gradients if changed is None else [changed]

    attach(recorder, name, [tensor], [tensor], backward, is_hook=True)


def refuse_gradient(recorder: Recorder, name: str, tensor: Tensor, remedy: str) -> None:
    def fail(_: Any) -> None:
        raise NotImplementedError(remedy)

    hook(recorder, name, tensor, fail)


class Handle:
    """What registering a hook returns during a capture."""

    def remove(self) -> None:
        raise Refusal("the model removes a hook that it has registered; register it only if needed")


class Context:
    """What a ``torch.autograd.Function`` knows as ``ctx``."""

    def __init__(self, args: Sequence[Any]) -> None:
        # In JAX any floating-point input may be differentiated.
        self.needs_input_grad = tuple(map(is_differentiable, args))
        self.saved_tensors: tuple[Any, ...] = ()
        self.dirty_tensors: tuple[Any, ...] = ()
        self.non_differentiable: tuple[Any, ...] = ()
        self.materialize_grads = True

    def save_for_backward(self, *tensors: Any) -> None:
        self.saved_tensors = tensors

    def save_for_forward(self, *tensors: Any) -> None:
        """Forward mode is refused, as JAX does for any custom backward."""

    def mark_dirty(self, *tensors: Any) -> None:
        self.dirty_tensors = tensors

    def mark_non_differentiable(self, *tensors: Any) -> None:
        self.non_differentiable = tensors

    def set_materialize_grads(self, value: bool) -> None:
        self.materialize_grads = value

    @property
    def saved_variables(self) -> tuple[Any, ...]:
        return self.saved_tensors


def _place_of(item: Any, items: Sequence[Any]) -> int | None:
    return next((index for index, each in enumerate(items) if each is item), None)


def apply_function(
    recorder: Recorder, kind: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """Stands in for ``kind.apply``."""
    import torch

    context = Context(args)
    with torch.no_grad(), recorder.running_backward(False):
        if kind.setup_context is torch.autograd.Function.setup_context:
            result = kind.forward(context, *args, **kwargs)
        else:
            result = kind.forward(*args, **kwargs)
            kind.setup_context(context, args, result)
    backward = kind.vjp if kind.backward is torch.autograd.Function.backward else kind.backward
    return with_backward(recorder, f"{kind.__name__}.backward", context, args, result, backward)


def with_backward(
    recorder: Recorder,
    name: str,
    context: Context,
    args: Sequence[Any],
    result: Any,
    backward: Callable[..., Any],
) -> Any:
    """``result`` of a forward pass on ``args``, with ``backward(context, *gradients)``."""
    import torch

    given = list(result) if isinstance(result, tuple) else [result]
    inputs = list(filter(is_differentiable, args))
    places = [
        place
        for place, each in enumerate(given)
        if is_differentiable(each) and _place_of(each, context.non_differentiable) is None
    ]
    places *= bool(recorder.records_gradients and inputs)
    for place, each in enumerate(given):
        if is_differentiable(each) and place not in places:
            given[place] = each.detach()  # It may be an input, which has a gradient of its own.
    if not places:
        return tuple(given) if isinstance(result, tuple) else given[0]
    outputs = [given[place] for place in places]

    def run(stand_ins: list[Any], gradients: list[Any]) -> list[Any]:
        context.saved_tensors = tuple(
            each if (index := _place_of(each, outputs)) is None else stand_ins[index]
            for each in context.saved_tensors
        )
        fills = context.materialize_grads
        every = [torch.zeros_like(x) if fills and torch.is_tensor(x) else None for x in given]
        for place, gradient in zip(places, gradients, strict=True):
            every[place] = gradient
        found = backward(context, *every)
        found = found if isinstance(found, tuple | list) else (found,)
        if len(found) < len(args) or any(each is not None for each in found[len(args) :]):
            raise ValueError(f"it must return {len(args)} gradients, and returned {len(found)}")
        return [each for each, x in zip(found, args, strict=False) if is_differentiable(x)]

    for place, attached in zip(places, attach(recorder, name, inputs, outputs, run), strict=True):
        is_dirty = _place_of(given[place], context.dirty_tensors) is not None
        given[place] = given[place].copy_(attached) if is_dirty else attached
    return tuple(given) if isinstance(result, tuple) else given[0]


def apply_operator(recorder: Recorder, definition: Any, args: Any, kwargs: Any, result: Any) -> Any:
    """Gives the result of a custom operator the backward of its ``register_autograd``."""
    import torch
    from torch._library.utils import fill_defaults

    schema = definition._opoverload._schema
    names = [each.name for each in schema.arguments if not each.kwarg_only]
    given = dict(zip(names, args, strict=False)) | kwargs
    args = [
        given.pop(each.name, each.default_value) for each in schema.arguments if not each.kwarg_only
    ]
    args, kwargs = fill_defaults(schema, tuple(args), given)  # type: ignore[no-untyped-call]
    context, backward = Context(args), definition._backward_fn
    if any(isinstance(x, list) and any(map(torch.is_tensor, x)) for x in (*args, result)):
        return refused_operator(recorder, schema.name, result)
    if definition._setup_context_fn:
        extra = {"keyword_only_inputs": kwargs} if kwargs else {}
        with torch.no_grad():
            definition._setup_context_fn(ctx=context, inputs=args, output=result, **extra)
    return with_backward(
        recorder, f"the backward of {schema.name}", context, args, result, backward
    )


def refused_operator(recorder: Recorder, name: str, result: Any) -> Any:
    from torch.utils._pytree import tree_leaves

    remedy = "define the operator with torch.library.custom_op, on tensors and not lists of them"
    for each in filter(is_differentiable, tree_leaves(result)):
        refuse_gradient(recorder, f"the backward of {name}", each, remedy)
    return result


class ModuleHooks:
    """Stands in for torch's ``BackwardHook``, which runs a module's full backward hooks.

    A hook sits at the module's inputs, and also reads the gradients of its outputs. Those reach it
    as the gradients of zeros, which it is a hook of too.
    """

    def __init__(
        self, recorder: Recorder, module: Any, hooks: list[Any], pre_hooks: list[Any]
    ) -> None:
        self._recorder, self._module, self._hooks, self._pre_hooks = (
            recorder,
            module,
            hooks,
            pre_hooks,
        )
        self._name = f"the backward hook of {recorder.path_of(module) or 'the top module'}"
        self._args: tuple[Any, ...] = ()

    def setup_input_hook(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """Gives the module views, so that the hook sees none of the gradient from other uses."""
        self._args = tuple(x.view(x.shape) if is_differentiable(x) else x for x in args)
        return self._args if self._recorder.records_gradients else args

    def setup_output_hook(self, result: Any) -> Any:
        import torch

        given = result if isinstance(result, tuple) else (result,)
        outputs, inputs = (list(filter(is_differentiable, each)) for each in (given, self._args))
        if not (outputs and self._recorder.records_gradients):
            return result
        zeros = [torch.zeros(x.shape, dtype=x.dtype, device=x.device) for x in outputs]

        def at_outputs(_: list[Any], gradients: list[Any]) -> list[Any]:
            current = _spread(gradients, given)
            for each in self._pre_hooks:
                current = each(self._module, current) or current
            return _gathered(current, given) * 2

        def at_inputs(_: list[Any], gradients: list[Any]) -> list[Any]:
            current = _spread(gradients[: len(inputs)], self._args)
            for each in self._hooks:
                current = (
                    each(self._module, current, _spread(gradients[len(inputs) :], given)) or current
                )
            return [*_gathered(current, self._args), *gradients[len(inputs) :]]

        attached = iter(attach(self._recorder, self._name, [*outputs, *zeros], outputs, at_outputs))
        if inputs and self._hooks:
            hooked = [*inputs, *zeros]
            attach(self._recorder, self._name, hooked, hooked, at_inputs, is_hook=True)
        items = [next(attached) if is_differentiable(x) else x for x in given]
        if not isinstance(result, tuple):
            return items[0]
        return tuple(items) if type(result) is tuple else type(result)(*items)


def _spread(gradients: list[Any], items: Sequence[Any]) -> tuple[Any, ...]:
    remaining = iter(gradients)
    return tuple(next(remaining) if is_differentiable(x) else None for x in items)


def _gathered(gradients: Sequence[Any], items: Sequence[Any]) -> list[Any]:
    return [each for each, x in zip(gradients, items, strict=True) if is_differentiable(x)]
