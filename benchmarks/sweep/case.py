"""One call of an op, checked against PyTorch's and timed beside it."""

import dataclasses
import functools
import inspect
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch

import jaxnative
from benchmarks.sweep.inputs import made
from jaxnative import interop

Check = Callable[[np.ndarray[Any, Any], np.ndarray[Any, Any]], None]

# PyTorch's threads spin for a while after a call, and would take a core from JAX.
_SETTLE_SECONDS = 0.02
_TURN_SECONDS = 0.015


def near(tolerance: float) -> Check:
    """Allows a relative error, and for an element near 0 that of a typical one."""

    def check(result: np.ndarray[Any, Any], expected: np.ndarray[Any, Any]) -> None:
        if np.array_equal(result, expected):
            return
        sizes = np.abs(expected[np.isfinite(expected)])
        rtol = tolerance if expected.dtype.kind in "fc" else 0
        np.testing.assert_allclose(result, expected, rtol, rtol * sizes.mean() if sizes.size else 0)

    return check


def same_moments(result: np.ndarray[Any, Any], expected: np.ndarray[Any, Any]) -> None:
    """Compares the first two moments of ``asinh`` of the draws, which heavy tails have too."""
    for power in (1, 2):
        ours, theirs = (np.arcsinh(x.astype(np.float64)) ** power for x in (result, expected))
        error = np.sqrt(2 * theirs.var() / theirs.size)
        np.testing.assert_allclose(ours.mean(), theirs.mean(), rtol=0, atol=6 * error)


@dataclasses.dataclass(frozen=True)
class Case:
    """A line of the sweep.

    Attributes:
        pytorch: The peer, if it is not found under the op's name.
        check: How to compare each array of the result, if not as is usual for its dtype.
        view: PyTorch returns a view, of which it is made to take a contiguous copy.
        stock: The plain JAX equivalent, as a function of the call's arrays alone.
    """

    op: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    pytorch: Callable[..., Any] | None
    check: Check | None
    view: bool
    stock: Callable[..., Any] | None

    @property
    def function(self) -> Any:
        root = jaxnative if "." in self.op else jaxnative.ops
        return functools.reduce(getattr, self.op.split("."), root)

    @property
    def name(self) -> str:
        shown = [*map(repr, self.args), *(f"{k}={v!r}" for k, v in self.kwargs.items())]
        listed = ", ".join(shown if len(shown) <= 6 else [*shown[:3], "..."])
        return f"{self.op}({listed}){', against a copy of the view' * self.view}"


def case(
    op: str,
    *args: Any,
    pytorch: Callable[..., Any] | None = None,
    check: Check | None = None,
    view: bool = False,
    stock: Callable[..., Any] | None = None,
    **kwargs: Any,
) -> Case:
    """``ops.<op>(*args, **kwargs)``, or a dotted name under ``jaxnative``. A key is left out."""
    return Case(op, args, kwargs, pytorch, check, view, stock)


@dataclasses.dataclass(frozen=True)
class Timing:
    """Seconds for the best call, and what the first call took beyond that.

    With so few calls, page faults and scheduling move a median tenfold.
    """

    seconds: float
    pytorch_seconds: float
    compile_seconds: float
    stock_speedup: float | None

    @property
    def speedup(self) -> float:
        return self.pytorch_seconds / self.seconds


def _peer(case: Case) -> Callable[..., Any]:
    *path, name = case.op.split(".")
    places: list[tuple[Any, str]] = [(functools.reduce(getattr, path, torch), name)]
    places += [(torch.nn.functional, name), (torch.Tensor, name)]
    places += [(torch.ops.aten, f"_{name}"), (torch.ops.aten, name)]
    peer: Callable[..., Any] = case.pytorch or next(getattr(*p) for p in places if hasattr(*p))
    if not case.view:
        return peer
    return lambda *args, **kwargs: peer(*args, **kwargs).clone(
        memory_format=torch.contiguous_format
    )


def _tensors(result: Any) -> list[torch.Tensor]:
    if isinstance(result, tuple | list):
        return [tensor for item in result for tensor in _tensors(item)]
    if result is None:
        return []
    tensor = torch.as_tensor(result)
    if tensor.is_nested:
        return list(tensor.unbind())
    if tensor.layout == torch.strided:
        return [tensor]
    entries = tensor.to_sparse().coalesce()
    return [entries.indices(), entries.values()]


def _compare(result: Any, expected: Any, check: Check | None) -> None:
    for ours, theirs in zip(_tensors(interop.to_torch(result)), _tensors(expected), strict=True):
        np.testing.assert_equal(tuple(ours.shape), tuple(theirs.shape))
        half = theirs.dtype in (torch.float16, torch.bfloat16)
        arrays = ((x.float() if half else x).numpy(force=True) for x in (ours, theirs))
        (check or near(2e-2 if half else 1e-4))(*arrays)


def _turn(run: Callable[[], Any]) -> float:
    time.sleep(_SETTLE_SECONDS)
    samples: list[float] = []
    while sum(samples) < _TURN_SECONDS or len(samples) < 2:
        start = time.perf_counter()
        run()
        samples.append(time.perf_counter() - start)
    return min(samples)


def _against_stock(op: Any, stock: Callable[..., Any], arguments: Any, turns: int) -> float:
    """Both are jitted over the arrays, as they would be in a user's program."""
    leaves, structure = jax.tree.flatten(arguments)
    arrays = [leaf for leaf in leaves if isinstance(leaf, jax.Array)]

    def ours(*arrays: jax.Array) -> Any:
        traced = iter(arrays)
        filled = (next(traced) if isinstance(leaf, jax.Array) else leaf for leaf in leaves)
        args, kwargs = jax.tree.unflatten(structure, filled)
        return op(*args, **kwargs)

    def runner(function: Callable[..., Any]) -> Callable[[], Any]:
        program = jax.jit(function).lower(*arrays).compile()
        return lambda: jax.block_until_ready(program(*arrays))

    runs = runner(ours), runner(stock)
    seconds, stock_seconds = np.min([list(map(_turn, runs)) for _ in range(turns)], 0)
    return float(stock_seconds / seconds)


def measure(case: Case, turns: int) -> Timing:
    """Calls both eagerly, so each checks its arguments' values and sizes its result exactly."""
    op = case.function
    args, kwargs = made((case.args, case.kwargs))
    arrays, keywords = interop.from_torch((args, kwargs))
    check = case.check
    if next(iter(inspect.signature(op).parameters), None) == "key":
        arrays, check = (jax.random.key(0), *arrays), check or same_moments

    def ours() -> Any:
        return jax.block_until_ready(op(*arrays, **keywords))

    theirs = functools.partial(_peer(case), *args, **kwargs)
    start = time.perf_counter()
    result = ours()
    first_call = time.perf_counter() - start
    _compare(result, theirs(), check)

    seconds, pytorch_seconds = np.min([(_turn(ours), _turn(theirs)) for _ in range(turns)], 0)
    against_stock = (
        _against_stock(op, case.stock, (arrays, keywords), turns) if case.stock else None
    )
    return Timing(seconds, pytorch_seconds, max(first_call - seconds, 0), against_stock)
