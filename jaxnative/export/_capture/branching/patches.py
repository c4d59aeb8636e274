"""Replaces the methods by which Python asks for a traced value."""

from collections.abc import Callable
from typing import Any

from jaxnative.export._capture.branching.example_values import ExampleValues
from jaxnative.export._capture.branching.forks import Forks
from jaxnative.export._capture.branching.formatting import for_formatting
from jaxnative.export._capture.branching.iteration import iterating
from jaxnative.export._capture.patching import numbers
from jaxnative.export._capture.patching.torch_patches import Patch
from jaxnative.export._capture.recorder import Recorder, is_models_call
from jaxnative.export._ir.graph import leaves


def for_branches(recorder: Recorder, forks: Forks, values: ExampleValues | None) -> list[Patch]:
    """Has ``forks`` answer what depends on values, unless the example's ``values`` do."""
    import torch
    from torch.fx.experimental.sym_node import SymNode
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    of_tensor, expect_true = torch.Tensor.__bool__, SymNode.expect_true
    find_module = torch.nn.ModuleList._get_abs_string_index

    def tensor_to_bool(x: Any) -> bool:
        is_constant = getattr(x, "constant", None) is not None
        if is_constant or recorder.entry is None or not is_models_call() or x.numel() != 1:
            return of_tensor(x)
        x = recorder.fakes.get(id(x), x)
        if values and (found := values.read(x)) is not None:
            return all(leaves(found))
        return forks.decide(x)

    def number_to_bool(convert: Callable[[Any], bool]) -> Callable[[Any], bool]:
        def call(number: Any) -> bool:
            if recorder.entry is None or not numbers.is_unknown(number) or not is_models_call():
                return convert(number)
            holds = number if isinstance(number, torch.SymBool) else number != 0
            if statically_known_true(holds) or statically_known_true(torch.sym_not(holds)):  # type: ignore[no-untyped-call]
                return statically_known_true(holds)
            return forks.decide(holds)

        return call

    def expecting(node: Any, *place: Any) -> Any:
        return forks.symbols.defer(node) or expect_true(node, *place)

    return [
        (torch.Tensor, "__bool__", tensor_to_bool),
        *((x, "__bool__", number_to_bool(x.__bool__)) for x in (torch.SymBool, torch.SymFloat)),
        (torch.Tensor, "__iter__", iterating(torch.Tensor.__iter__, recorder, forks)),
        (SymNode, "expect_true", expecting),
        (torch.nn.ModuleList, "_get_abs_string_index", numbers.choosing(find_module)),
        *for_formatting(recorder),
        *_for_long_products(),
        *(_for_example(recorder, values) if values else ()),
    ]


def for_cond() -> list[Patch]:
    """Makes ``torch.cond`` a branch of Python's. Its own tracer loses a custom backward."""
    import torch

    original: Callable[..., Any] = torch.cond

    def cond(pred: Any, true_fn: Any, false_fn: Any, operands: Any = ()) -> Any:
        if torch.compiler.is_dynamo_compiling():  # In the body of a loop.
            return original(pred, true_fn, false_fn, operands)
        if isinstance(pred, torch.SymBool):  # So that the sizes stay free.
            pred = torch.scalar_tensor(pred, dtype=torch.bool)  # type: ignore[arg-type]
        return true_fn(*operands) if pred else false_fn(*operands)

    return [(torch, "cond", cond)]


def _for_long_products() -> list[Patch]:
    """The tracer rebuilds a size that it has not seen made, but multiplies only two factors."""
    from torch.fx.experimental import proxy_tensor

    build = getattr(proxy_tensor, "_build_proxy_for_sym_expr", None)

    def in_pairs(tracer: Any, size: Any, *out: Any, **kwargs: Any) -> Any:
        assert build
        if getattr(size, "is_Mul", False) and size not in tracer.sympy_expr_tracker:
            size = size.func(*size.as_two_terms(), evaluate=False)
        return build(tracer, size, *out, **kwargs)

    return [(proxy_tensor, "_build_proxy_for_sym_expr", in_pairs)] if build else []


def _for_example(recorder: Recorder, values: ExampleValues) -> list[Patch]:
    from torch._subclasses import FakeTensor
    from torch.fx.experimental.proxy_tensor import ProxyTorchDispatchMode as Tracing

    to_list = FakeTensor.tolist

    def all_at_once(x: Any) -> Any:
        found = values.to_list(x) if recorder.entry else None
        return to_list(x) if found is None else found

    return [
        (FakeTensor, "tolist", all_at_once),
        (Tracing, "__torch_dispatch__", values.fixing(Tracing.__torch_dispatch__)),
    ]
