"""Runs a module, and its exported graph, in PyTorch, for a model to be compared with."""

from __future__ import annotations

import contextlib
import copy
import inspect
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from jaxnative.export._capture.example import Example
from jaxnative.export._capture.patching.interception import dropouts
from jaxnative.export._capture.state import Snapshot
from jaxnative.export._capture.top_call import held_tensors
from jaxnative.export._ir.graph import leaves

if TYPE_CHECKING:
    import torch

_DROPOUT_PLACE_IN_ATTENTION, _DROPOUT_PLACE_IN_RECURRENCE = 4, -4


@contextlib.contextmanager
def restoring(module: torch.nn.Module) -> Iterator[None]:
    """Undoes what calls of the module change. A copy would not do, as a closure may hold it."""
    import torch

    snapshot = Snapshot(module)
    tensors = [*held_tensors(module).values(), *filter(torch.is_tensor, snapshot.leaves.values())]
    saved = [
        (x, x.detach().clone(), x.requires_grad, x.grad if x.is_leaf else None)
        for x in {id(x): x for x in tensors}.values()
    ]
    try:
        for tensor, *_ in saved:
            if tensor.is_leaf:
                tensor.grad = None
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        snapshot.restore()
        for tensor, value, requires_grad, grad in saved:
            if not torch.equal(tensor, value) and 0 not in tensor.stride():
                tensor.data.copy_(value)
            if tensor.is_leaf:
                tensor.requires_grad_(requires_grad).grad = grad


class Dropouts:
    """Turns every dropout off, since JAX cannot be made to drop the same elements.

    Attributes:
        were_on: Whether any was.
    """

    def __init__(self) -> None:
        self.were_on = False

    def off(self) -> contextlib.AbstractContextManager[Any]:
        import torch

        functional, owner = torch.nn.functional, self
        multi_head = functional.multi_head_attention_forward
        places = {
            **dict.fromkeys(dropouts(), ("p", 1)),
            functional.scaled_dot_product_attention: ("dropout_p", _DROPOUT_PLACE_IN_ATTENTION),
            multi_head: (
                "dropout_p",
                list(inspect.signature(multi_head).parameters).index("dropout_p"),
            ),
        }
        recurrent = (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)
        places |= dict.fromkeys(recurrent, ("dropout", _DROPOUT_PLACE_IN_RECURRENCE))

        class Mode(torch.overrides.TorchFunctionMode):
            def __torch_function__(
                self, func: Any, types: Any, args: Any = (), kwargs: Any = None
            ) -> Any:
                args, kwargs = list(args), dict(kwargs or {})
                if func in places:
                    name, place = places[func]
                    holder, key = (kwargs, name) if name in kwargs else (args, place)
                    if holder is kwargs or place < len(args):
                        owner.were_on |= bool(holder[key]) and kwargs.get("training", True)
                        holder[key] = 0.0
                return func(*args, **kwargs)

        return Mode()


@contextlib.contextmanager
def recording_draws() -> Iterator[list[torch.Tensor]]:
    """The list then has what each sampler gave, in order."""
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode

    drawn: list[torch.Tensor] = []

    class Mode(TorchDispatchMode):  # type: ignore[no-untyped-call]
        def __torch_dispatch__(
            self, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            result = func(*args, **kwargs or {})
            if torch.Tag.nondeterministic_seeded in func.tags and torch.is_tensor(result):
                drawn.append(result.detach().clone())
            return result

    with Mode():  # type: ignore[no-untyped-call]
        yield drawn


def results_of_nodes(exported: Any, example: Example) -> dict[str, torch.Tensor]:
    """What each node of the exported graph gives in PyTorch, by the name of its value."""
    import torch

    results: dict[str, torch.Tensor] = {}

    def keep(name: str, value: Any) -> None:
        if isinstance(value, list | tuple):
            for index, item in enumerate(value):
                keep(f"{name}[{index}]", item)
        elif isinstance(value, torch.Tensor):
            results[name] = value.detach().clone()

    class Interpreter(torch.fx.Interpreter):
        backwards = 0

        def run_node(self, node: torch.fx.Node) -> Any:
            target = str(node.target)
            self.backwards += ("begin_backward" in target) - ("end_backward" in target)
            if (
                "end_backward" in target
            ):  # The gradients between the markers have not been computed.
                result = [self.env[each].clone() for each in leaves(node.args[1])]
            elif self.backwards and not (node.op == "get_attr" or "sym_size" in target):
                # Later code may name a tensor by an op here that returned it.
                return next((self.env[each] for each in node.all_input_nodes), None)
            else:
                result = super().run_node(node)
            keep(node.name, result if node.op == "call_function" else None)
            return result

    stored = {**exported.constants, **exported.state_dict}
    specs = [
        spec for spec in exported.graph_signature.input_specs if spec.kind.name != "USER_INPUT"
    ]
    tensors = copy.deepcopy([stored[spec.target].detach() for spec in specs])
    with torch.no_grad():
        Interpreter(exported.graph_module).run(
            *tensors, *torch.utils._pytree.tree_leaves(copy.deepcopy(example[:2]))
        )
    return results
