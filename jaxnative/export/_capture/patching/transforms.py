"""Records ``torch.vmap``, ``torch.autograd.grad`` and the transforms of ``torch.func``.

A mapped function is called once, on stand-in rows between two markers. A derivative is one marker,
which names its inputs and outputs. PyTorch builds its Jacobians and Hessians from these.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from jaxnative.export._capture.patching.autograd import is_differentiable
from jaxnative.export._capture.patching.markers import markers
from jaxnative.export._capture.recorder import Recorder

if TYPE_CHECKING:
    from torch import Tensor


def _over_rows(
    recorder: Recorder, kind: str, arrays: list[Tensor], function: Callable[[Any], Sequence[Tensor]]
) -> list[Tensor]:
    """``kind`` is ``"associative_scan"``, or for ``vmap`` its ``randomness``."""
    name = "associative_scan" if kind == "associative_scan" else "torch.vmap"
    with recorder.span(f"the function of {name}"):
        outputs = function(markers().begin_rows(arrays))
        results: list[Tensor] = markers().end_rows(arrays[0], outputs, kind)
    return results


def vmap(
    recorder: Recorder,
    function: Callable[..., Any],
    count: Any,
    dims: list[int | None],
    leaves: list[Any],
    nesting: Any,
    out_dims: Any,
    randomness: str,
    /,
    **kwargs: Any,
) -> Any:
    """Stands in for what ``torch.vmap`` calls, once it has checked and flattened its arguments."""
    import torch
    from torch.utils._pytree import _broadcast_to_and_flatten, tree_flatten, tree_unflatten

    result: Any = None

    def call(rows: list[Tensor]) -> list[Tensor]:
        nonlocal result
        remaining = iter(rows)
        args = [x if dim is None else next(remaining) for x, dim in zip(leaves, dims, strict=True)]
        result = function(*tree_unflatten(args, nesting), **kwargs)
        return list(filter(torch.is_tensor, tree_flatten(result)[0]))

    arrays = [_moved(x, dim, 0) for x, dim in zip(leaves, dims, strict=True) if dim is not None]
    if type(count) is int and count == 1:
        stacked = iter([x[None] for x in call([x[0] for x in arrays])])
    else:
        stacked = iter(_over_rows(recorder, randomness, arrays, call))
    outputs, nesting = tree_flatten(result)
    if torch.is_tensor(result) and isinstance(out_dims, tuple):
        [out_dims] = out_dims
    if (places := _broadcast_to_and_flatten(out_dims, nesting)) is None:
        raise ValueError(f"vmap: out_dims must match the function's result, got {out_dims}")
    for index, dim in enumerate(places):
        if torch.is_tensor(outputs[index]):
            outputs[index] = next(stacked)[0] if dim is None else _moved(next(stacked), 0, dim)
        elif dim is not None:
            raise ValueError(f"vmap: the function must return tensors, got {outputs[index]!r}")
    return tree_unflatten(outputs, nesting)


def _moved(x: Tensor, source: int, destination: int) -> Tensor:
    return x if source == destination else x.movedim(source, destination)


def associative_scan(
    recorder: Recorder, combine: Callable[..., Any], leaves: list[Tensor], **_: Any
) -> list[Tensor]:
    """Stands in for PyTorch's recursion along the first dimension, which would fix its size."""
    from torch.utils._pytree import tree_leaves

    def call(rows: list[Tensor]) -> list[Tensor]:
        return [x[0] for x in tree_leaves(combine(*(row[None] for row in rows)))]

    return _over_rows(recorder, "associative_scan", [*leaves, *leaves], call)


def _pull_back(
    outputs: Sequence[Tensor], inputs: Sequence[Tensor], vectors: Sequence[Tensor]
) -> list[Tensor]:
    pairs = [(y, x) for y, x in zip(outputs, vectors, strict=True) if is_differentiable(y)]
    cast = [x if x.dtype == y.dtype else x.to(y.dtype) for y, x in pairs]
    gradients: list[Tensor] = markers().derivative([y for y, _ in pairs], inputs, cast, False)
    return gradients


def autograd_grad(
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> Any:
    """Stands in for ``torch.autograd.grad``."""
    import torch

    outputs, inputs = ([x] if torch.is_tensor(x) else list(x) for x in (outputs, inputs))
    given = [grad_outputs] if torch.is_tensor(grad_outputs) else grad_outputs
    given = [None] * len(outputs) if given is None else given
    if not all(map(is_differentiable, (*outputs, *inputs))):
        raise RuntimeError("torch.autograd.grad must be given tensors of floats")
    if any(x is None and y.numel() != 1 for x, y in zip(given, outputs, strict=True)):
        raise RuntimeError("torch.autograd.grad needs grad_outputs for an output that is no scalar")
    vectors = [torch.ones_like(y) if x is None else x for x, y in zip(given, outputs, strict=True)]

    def pull_back(vectors: list[Tensor]) -> list[Tensor]:
        with torch.set_grad_enabled(create_graph):
            return _pull_back(outputs, inputs, vectors)

    gradients = torch.vmap(pull_back)(vectors) if is_grads_batched else pull_back(vectors)
    # The example may require no gradient, though the model's caller has it do so.
    is_tracked = all(x.requires_grad for x in (*outputs, *inputs))
    if not allow_unused or materialize_grads or not is_tracked:
        return tuple(gradients)
    return tuple(
        x if used else None for x, used in zip(gradients, _used(outputs, inputs), strict=True)
    )


def _used(outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> list[bool]:
    """For each input, whether autograd's graph leads from it to an output."""
    import torch

    with torch._C.DisableTorchFunction():
        pending, starts = (
            [torch.autograd.graph.get_gradient_edge(x).node for x in each]
            for each in (outputs, inputs)
        )
    found = set[Any]()
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += [each for each, _ in node.next_functions if each]
    return [node in found for node in starts]


def _viewed(x: Any) -> Any:
    """A tensor of its own to differentiate by, through which an outer gradient still flows."""
    if not is_differentiable(x):
        raise TypeError(f"only tensors of floats can be differentiated, got {x!r:.80}")
    view = x.view_as(x)
    return view if view.requires_grad else view.requires_grad_()


def prepared_inputs(inputs: Sequence[Tensor], create_graph: bool, need_graph: bool) -> Any:
    """For ``torch.autograd.functional``, which would detach one that requires no gradient yet."""
    if create_graph and not need_graph:
        return tuple(x.view_as(x) for x in inputs)
    return tuple(
        _viewed(x) if create_graph else x.detach().requires_grad_(need_graph) for x in inputs
    )


class _Differentiated:
    """A call of a function for ``torch.func``, on views of its own of the chosen arguments.

    Attributes:
        inputs: With ``outputs``, the leaves that are differentiated.
        results: What the function returned, as ``(output,)`` or ``(output, aux)``.
    """

    def __init__(
        self, function: Callable[..., Any], args: Sequence[Any], argnums: Any, has_aux: bool
    ) -> None:
        import torch
        from torch.utils._pytree import tree_flatten, tree_map, tree_map_only

        args = list(args)
        places = [argnums] if isinstance(argnums, int) else argnums or range(len(args))
        with torch.enable_grad():
            for place in places:
                args[place] = tree_map(_viewed, args[place])
            result = function(*args)
        chosen = args[argnums] if isinstance(argnums, int) else tuple(args[x] for x in places)
        if has_aux and not (isinstance(result, tuple) and len(result) == 2):
            raise RuntimeError("with has_aux, the function must return a pair")
        self.results = result if has_aux else (result,)
        self.inputs, self.input_nesting = tree_flatten(chosen)
        self.outputs, self.output_nesting = tree_flatten(self.results[0])
        if not torch.is_grad_enabled():  # That holds for the outer gradient, and not the inner.
            self.results = tree_map_only(torch.Tensor, torch.Tensor.detach, self.results)

    def pull_back(self, vectors: Any, retain_graph: bool = True, create_graph: Any = None) -> Any:
        import torch
        from torch.utils._pytree import tree_unflatten

        with torch.set_grad_enabled(
            torch.is_grad_enabled() if create_graph is None else create_graph
        ):
            given = self.output_nesting.flatten_up_to(vectors)
            return tree_unflatten(_pull_back(self.outputs, self.inputs, given), self.input_nesting)


def vjp(
    function: Callable[..., Any], *primals: Any, argnums: Any = None, has_aux: bool = False
) -> Any:
    call = _Differentiated(function, primals, argnums, has_aux)
    return call.results[0], call.pull_back, *call.results[1:]


def grad_and_value(
    function: Callable[..., Any], argnums: Any, has_aux: bool, args: Any, kwargs: Any
) -> Any:
    import torch

    call = _Differentiated(lambda *xs: function(*xs, **kwargs), args, argnums, has_aux)
    if not torch.is_tensor(value := call.results[0]) or value.ndim:
        raise RuntimeError(
            f"the function of torch.func.grad must return a scalar, got {value!r:.80}"
        )
    return call.pull_back(torch.ones_like(value)), call.results if has_aux else value


def jvp(
    function: Callable[..., Any],
    primals: Any,
    tangents: Any,
    argnums: Any,
    *,
    strict: bool = False,
    has_aux: bool,
) -> Any:
    from torch.utils._pytree import tree_leaves, tree_unflatten

    call = _Differentiated(function, primals, argnums, has_aux)
    vectors = [x.to(y.dtype) for x, y in zip(tree_leaves(tangents), call.inputs, strict=True)]
    found = markers().derivative(call.outputs, call.inputs, vectors, True)
    return call.results[0], tree_unflatten(found, call.output_nesting), *call.results[1:]
