"""The parts of torch that are replaced while a module is traced. Each is put back afterwards."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import inspect
import logging
import random
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxnative.export._capture.patching import autocast, autograd, flex_attention, transforms
from jaxnative.export._capture.recorder import Recorder, author_of, is_models_call
from jaxnative.export._capture.repeatability import UnusedDraw, refuse_draw

if TYPE_CHECKING:
    import torch

Patch = tuple[Any, str, Any]
"""An object, the name of one of its attributes, and the replacement."""

_ABSENT = object()
# These implement torch's operators, beneath what the tracer records.
_INTERNAL_FUNCTIONS = (
    "torch._higher_order_ops",
    "torch._library",
    "torch._functorch",
    "torch._subclasses",
)


@contextlib.contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    before = vars(owner).get(name, _ABSENT)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if before is _ABSENT:
            if name in vars(owner):
                delattr(owner, name)
        else:
            setattr(owner, name, before)


def keywords_named(
    module: torch.nn.Module, forward: Callable[..., Any], names: Iterable[str]
) -> list[Patch]:
    """Shows the export the signature of ``forward``, with the keywords for ``**kwargs``.

    With free sizes, the export counts each of those twice, and fails.
    """
    signature = inspect.signature(forward)
    listed = [each for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD]
    extra = [name for name in names if name not in signature.parameters]
    if not extra or len(listed) == len(signature.parameters):
        return [] if forward == module.forward else [(module, "forward", forward)]

    @functools.wraps(forward)
    def named(*args: Any, **kwargs: Any) -> Any:
        return forward(*args, **kwargs)

    added = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in extra]
    vars(named)["__signature__"] = signature.replace(parameters=[*listed, *added])
    return [(module, "forward", named)]


def for_nodes(recorder: Recorder, call_top: Callable[..., Any]) -> list[Patch]:
    """Stamps each node, and notes each branch on a size.

    Args:
        call_top: Is handed the call of the top module, and its arguments.
    """
    import torch

    create_node = torch.fx.proxy.TracerBase.create_node
    call_module: Callable[..., Any] = torch.nn.Module._call_impl

    def stamping(tracer: Any, *args: Any, **kwargs: Any) -> Any:
        node = create_node(tracer, *args, **kwargs)
        recorder.stamp(tracer, node)
        return node

    def scoped(module: Any, /, *args: Any, **kwargs: Any) -> Any:
        path = None if torch.compiler.is_dynamo_compiling() else recorder.path_of(module)
        if path == "" and recorder.entry is None:
            return call_top(functools.partial(call_module, module), args, kwargs)
        if not path:
            return call_module(module, *args, **kwargs)
        with recorder.within(path, type(module).__name__, sys._getframe()):
            recorder.mark("arguments", (args, kwargs))
            result = call_module(module, *args, **kwargs)
            recorder.mark("result", result)
            return result

    def noting(convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def call(size: Any) -> Any:
            answer = convert(size)
            if is_models_call():
                recorder.note_branch(size, answer)
            return answer

        return call

    conversions = [
        (torch.SymBool, "__bool__"),
        (torch.SymBool, "__int__"),
        (torch.SymInt, "__int__"),
        (torch.SymInt, "__index__"),
        (torch.SymFloat, "__bool__"),
        (torch.SymFloat, "__float__"),
    ]
    return [
        (torch.fx.proxy.TracerBase, "create_node", stamping),
        (torch.nn.Module, "_call_impl", scoped),
        *((kind, name, noting(getattr(kind, name))) for kind, name in conversions),
    ]


def for_transforms(recorder: Recorder) -> list[Patch]:
    """Where a release of PyTorch lacks one of these names, its own export is left to try."""
    replacements: dict[str, dict[str, Any]] = {
        "torch.autograd": {"grad": transforms.autograd_grad},
        "torch.autograd.functional": {"_grad_preprocess": transforms.prepared_inputs},
        "torch._functorch.vmap": {
            "_flat_vmap": functools.partial(transforms.vmap, recorder),
            "lazy_load_decompositions": lambda: None,
        },
        "torch._functorch.eager_transforms": {
            "grad_and_value_impl": transforms.grad_and_value,
            "_vjp_with_argnums": transforms.vjp,
            "_jvp_with_argnums": transforms.jvp,
        },
        "torch._higher_order_ops.associative_scan": {
            "generic_associative_scan": functools.partial(transforms.associative_scan, recorder)
        },
        "torch._dynamo._trace_wrapped_higher_order_op": {"mod_index": flex_attention.index},
        "torch.nn.attention.flex_attention": {
            "flex_attention_hop": flex_attention.attend,
            "_FLEX_ATTENTION_DISABLE_COMPILE_DEBUG": True,
            "_validate_device": lambda *_: None,  # PyTorch has no gradient for it on a CPU.
        },
    }
    return [
        (module, name, value)
        for path, values in replacements.items()
        if importlib.util.find_spec(path) and (module := importlib.import_module(path))
        for name, value in values.items()
        if hasattr(module, name)
    ]


def for_gradients(recorder: Recorder) -> list[Patch]:
    """Keeps custom backward passes, the hooks of modules, and checkpoints."""
    import torch
    from torch._dynamo.variables.misc import AutogradFunctionVariable
    from torch.utils import checkpoint

    in_dynamo = AutogradFunctionVariable.call_apply

    def apply_in_dynamo(variable: Any, *args: Any, **kwargs: Any) -> Any:
        """Dynamo traces the bodies of ``torch.cond`` and its like, and keeps no backward."""
        if not variable.fn_cls.__module__.startswith(_INTERNAL_FUNCTIONS):
            recorder.lost_gradient = (
                f"{variable.fn_cls.__name__} is applied in the body of a loop or a cond, "
                "where the export loses its backward; apply it outside"
            )
        return in_dynamo(variable, *args, **kwargs)

    # Beneath Function.apply, so that it also serves a function that was bound as Round.apply.
    base: Any = torch.autograd.function._SingleLevelFunction

    def apply(kind: Any, *args: Any, **kwargs: Any) -> Any:
        if recorder.entry is None or kind.__module__.startswith(_INTERNAL_FUNCTIONS):
            recorder.operators_with_backward += kind.__name__.startswith("GeneratedBackwardFor")
            return super(base, kind).apply(*args, **kwargs)
        if kind is not checkpoint.CheckpointFunction:
            return autograd.apply_function(recorder, kind, args, kwargs)
        block, _, *operands = args
        with recorder.checkpoint():
            return block(*operands)

    def without_reentry(*args: Any, **kwargs: Any) -> Iterator[None]:
        with recorder.checkpoint():
            yield

    return [
        (base, "apply", classmethod(apply)),
        (AutogradFunctionVariable, "call_apply", apply_in_dynamo),
        (checkpoint, "_checkpoint_without_reentrant_generator", without_reentry),
        (
            torch.nn.modules.module,
            "BackwardHook",
            functools.partial(autograd.ModuleHooks, recorder),
        ),
    ]


def for_modules(recorder: Recorder) -> list[Patch]:
    import torch

    move: Callable[..., Any] = torch.nn.Module._apply

    def moving(module: Any, function: Callable[[Any], Any], recurse: bool = True) -> Any:
        """A ``module.to(dtype)`` in a call fails on traced weights, even if it changes nothing."""
        tensors = (*module.parameters(recurse), *module.buffers(recurse))
        is_idle = recorder.entry and all(function(each) is each for each in tensors)
        return module if is_idle else move(module, function, recurse)

    return [(torch.nn.Module, "_apply", moving)]


def for_autocast() -> list[Patch]:
    from torch.fx.experimental.proxy_tensor import ProxyTorchDispatchMode as Tracing

    return [(Tracing, "__torch_dispatch__", autocast.as_on_gpu(Tracing.__torch_dispatch__))]


def for_checks() -> list[Patch]:
    """Replaces code of torch's own that branches on values with code that can be recorded."""
    import torch
    from torch.distributions import constraints
    from torch.nn.modules import transformer

    def asserted(valid: Any) -> bool:
        scope = sys._getframe(1).f_locals
        what = f"the parameter {scope['param']}" if "param" in scope else "a value"
        limit = type(scope.get("constraint", scope.get("support"))).__name__.lstrip("_")
        owner = type(scope.get("self")).__name__
        torch._assert_async(valid.all(), f"{what} of {owner} must satisfy {limit}")
        return True

    def symmetric(self: Any, value: Any) -> Any:
        return torch.isclose(value, value.mT, atol=1e-6).all(-1).all(-1)

    def semidefinite(self: Any, value: Any) -> Any:
        return symmetric(self, value) & (torch.linalg.eigvalsh(value) >= 0).all(-1)

    def definite(self: Any, value: Any) -> Any:
        return symmetric(self, value) & (torch.linalg.cholesky_ex(value).info == 0)

    return [
        (torch, "_is_all_true", asserted),
        (constraints._Symmetric, "check", symmetric),
        (constraints._PositiveSemidefinite, "check", semidefinite),
        (constraints._PositiveDefinite, "check", definite),
        # It reads the mask only to choose a faster kernel.
        (transformer, "_detect_is_causal_mask", lambda _, hint=None, size=None: hint is True),
    ]


def for_state(recorder: Recorder, *, refuses_draws: bool) -> list[Patch]:
    import torch
    from torch.export import _trace

    def refusing(what: str, original: Any, needs_seed: bool) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            is_seeded = any(each is not None for each in (*args, *kwargs.values()))
            is_users = author_of(sys._getframe(1).f_code.co_filename) == "user"
            if recorder.entry and is_users and not (needs_seed and is_seeded):
                raise refuse_draw(what, recorder.line())
            return original(*args, **kwargs)

        return call

    def uniform(a: Any, b: Any, original: Any = random.uniform) -> Any:
        is_users = author_of(sys._getframe(1).f_code.co_filename) == "user"
        is_range = isinstance(a, int | float) and isinstance(b, int | float) and a < b
        is_traced = recorder.entry and is_users and is_range
        return UnusedDraw(a, b, recorder.line()) if is_traced else original(a, b)

    seeding = "sets the seed with torch.manual_seed"
    draws: list[Patch] = [
        (random, "uniform", uniform),
        (torch, "manual_seed", refusing(seeding, torch.manual_seed, False)),
        (torch.random, "manual_seed", refusing(seeding, torch.manual_seed, False)),
        (torch, "set_rng_state", refusing("resets the random seed", torch.set_rng_state, False)),
        (
            np.random,
            "default_rng",
            refusing("makes a random generator", np.random.default_rng, True),
        ),
    ]
    # The export follows an assignment only to the top module's buffers. The capture follows all.
    handle = types.SimpleNamespace(remove=lambda: None)
    return [(_trace, "register_buffer_assignment_hook", lambda *_: handle), *draws * refuses_draws]


def for_numbers_as_buffers() -> list[Patch]:
    """An attribute that is at times a number, and at times a tensor, is traced as a buffer."""
    import torch

    assign = torch.nn.Module.__setattr__

    def assigning(module: Any, name: str, value: Any) -> None:
        buffer = vars(module).get("_buffers", {}).get(name)
        if buffer is not None and isinstance(value, int | float):
            value = torch.full((), value, dtype=buffer.dtype, device=buffer.device)
        assign(module, name, value)

    return [(torch.nn.Module, "__setattr__", assigning)]


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Holds back the partial graph and the logs that torch prints of a failure, which is raised."""
    from torch.export import _trace

    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with replaced(_trace, "print", lambda *args, **kwargs: None):
            yield
    finally:
        logging.disable(before)
