"""Compiles, checks and times the three contenders of a workload, in turn, in one process."""

import dataclasses
import itertools
import math
import random
import statistics
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch
from jax.extend.core import Jaxpr

from jaxnative import interop

# PyTorch's threads spin for a while after a call, and would take a core from the next contender.
_SETTLE_SECONDS = 0.02
_SHORTEST_SAMPLE_SECONDS = 0.02


def torch_device() -> torch.device:
    """The device that JAX runs on, if PyTorch has it too."""
    on_gpu = jax.default_backend() == "gpu" and torch.cuda.is_available()
    return torch.device("cuda" if on_gpu else "cpu")


def tensors_of(arrays: Any) -> Any:
    """Copies of a pytree of arrays for PyTorch."""
    return jax.tree.map(lambda tensor: tensor.to(torch_device()), interop.to_torch(arrays))


class Jitted:
    """A JAX contender: ``jax.jit(function)`` called on ``args``.

    The first ``carried`` arguments are donated, and the first results replace them. A call of the
    contender makes ``repeats`` calls of the function.
    """

    def __init__(
        self, function: Callable[..., Any], *args: Any, carried: int = 0, repeats: int = 1
    ) -> None:
        self._function = jax.jit(function, donate_argnums=range(carried))
        self._args = list(args)
        self._carried, self.repeats = carried, repeats
        self.peak_bytes = 0
        """Once compiled: the arguments, the results that do not replace one, and scratch."""

    def compile(self) -> tuple[float, int]:
        """Returns the seconds to trace and compile, and the bytes of scratch memory."""
        start = time.perf_counter()
        memory = self._function.lower(*self._args).compile().memory_analysis()
        seconds, scratch = time.perf_counter() - start, memory.temp_size_in_bytes if memory else 0
        if memory:
            fresh = memory.output_size_in_bytes - memory.alias_size_in_bytes
            self.peak_bytes = memory.argument_size_in_bytes + fresh + scratch
        return seconds, scratch

    def jaxpr(self) -> Jaxpr:
        traced: Jaxpr = self._function.trace(*self._args).jaxpr.jaxpr
        return traced

    def program(self) -> str:
        """The optimised HLO."""
        return self._function.lower(*self._args).compile().as_text() or ""

    def __call__(self) -> Any:
        for _ in range(self.repeats):
            result = self._function(*self._args)
            if self._carried:
                self._args[: self._carried] = result[: self._carried]
        jax.block_until_ready(result)
        return result[0] if self._carried else result


def close(rtol: float = 1e-4, atol: float = 1e-5) -> Callable[[Any, Any], None]:
    """A check that a JAX result equals PyTorch's."""

    def check(result: Any, expected: Any) -> None:
        tensors = [expected] if torch.is_tensor(expected) else jax.tree.leaves(list(expected))
        for array, tensor in zip(jax.tree.leaves(result), tensors, strict=True):
            reference = tensor.detach().cpu().double().numpy()
            np.testing.assert_allclose(np.asarray(array, np.float64), reference, rtol, atol)

    return check


@dataclasses.dataclass(frozen=True)
class Contest:
    """One job done three ways.

    Attributes:
        check: Raises unless a JAX contender's first result agrees with PyTorch's.
        stock_check: For the stock contender, where its numbers differ by design.
        floor: A program that does only what limits the job: moving its bytes, or its products.
        torch_compile: PyTorch's job under ``torch.compile``. Its first call counts as compiling.
        pytorch_bytes: What PyTorch holds between calls.
    """

    jaxnative: Jitted
    stock: Jitted
    pytorch: Callable[[], Any]
    check: Callable[[Any, Any], None] = dataclasses.field(default_factory=close)
    stock_check: Callable[[Any, Any], None] | None = None
    floor: Jitted | None = None
    torch_compile: Callable[[], Any] | None = None
    pytorch_bytes: int = 0


@dataclasses.dataclass(frozen=True)
class Workload:
    """A row of the benchmark. ``build`` takes a factor on the number of elements."""

    group: str
    name: str
    build: Callable[[float], Contest]
    largest_scale: float = math.inf
    """The most by which the row can grow in 20 GB of memory."""


@dataclasses.dataclass(frozen=True)
class Measurement:
    """Median seconds a call, and for the JAX contenders compile seconds and scratch bytes."""

    seconds: dict[str, float]
    compile_seconds: dict[str, float]
    scratch_bytes: dict[str, int]

    def speedup_over(self, peer: str) -> float:
        return self.seconds[peer] / self.seconds["jaxnative"]


def _time(run: Callable[[], Any], calls: int) -> float:
    time.sleep(_SETTLE_SECONDS)
    start = time.perf_counter()
    for _ in range(calls):
        run()
        if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            torch.cuda.synchronize()
    return (time.perf_counter() - start) / calls


def measure(contest: Contest, rounds: int) -> Measurement:
    """Checks the contenders against each other, then times ``rounds`` turns of each."""
    jitted = {"jaxnative": contest.jaxnative, "stock": contest.stock}
    compiled = {name: contender.compile() for name, contender in jitted.items()}
    expected = contest.pytorch()
    contest.check(contest.jaxnative(), expected)
    (contest.stock_check or contest.check)(contest.stock(), expected)

    runs: dict[str, Callable[[], Any]] = {**jitted, "pytorch": contest.pytorch}
    compile_seconds = {name: seconds for name, (seconds, _) in compiled.items()}
    if contest.torch_compile:
        start = time.perf_counter()
        first = contest.torch_compile()
        compile_seconds["torch.compile"] = time.perf_counter() - start
        contest.check(first, expected)
        runs["torch.compile"] = contest.torch_compile
    if contest.floor:
        contest.floor()
        runs["floor"] = contest.floor
    calls = {name: int(_SHORTEST_SAMPLE_SECONDS / _time(run, 1)) + 1 for name, run in runs.items()}
    # Each contender leaves the caches and the allocator in its own state, so the order varies.
    orders = list(itertools.permutations(runs))
    random.Random(0).shuffle(orders)
    turns = [
        {name: _time(runs[name], calls[name]) for name in order}
        for order in itertools.islice(itertools.cycle(orders), rounds)
    ]
    return Measurement(
        {name: statistics.median(turn[name] for turn in turns) for name in runs},
        compile_seconds,
        {name: scratch for name, (_, scratch) in compiled.items()},
    )
