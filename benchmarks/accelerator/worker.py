"""Measures one row in a process of its own: it compiles beside the others, and is timed alone."""

import itertools
import math
import statistics
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import jax
import torch

from benchmarks.accelerator.profile import kernel_times
from benchmarks.accelerator.rows import ROWS
from benchmarks.harness import torch_device
from jaxnative._xla.dispatch import host_platform

READY = "ready"
# bfloat16 has 8 bits, and the two sides drop different elements.
_TOLERANCE = 0.05


class Result(NamedTuple):
    """Each dict is by contender. PyTorch's memory is known only on a GPU."""

    seconds: dict[str, float]
    peak_bytes: dict[str, int]
    compile_seconds: dict[str, float]
    notes: list[str]


def machine() -> tuple[str, str]:
    """JAX's platform, and a line on the device and the versions."""
    versions = f"JAX {jax.__version__}; PyTorch {torch.__version__} on {torch_device()}"
    return host_platform(), f"{jax.devices()[0].device_kind}; {versions}"


def serve(
    pipe: Connection, name: str, tiny: bool, with_compile: bool, rounds: int, profile: Path | None
) -> None:
    """Sends ``READY``, waits for its turn, and sends a ``Result``; or else a failure's text."""

    def wait() -> None:
        pipe.send(READY)
        pipe.recv()

    try:
        pipe.send(measure(name, tiny, with_compile, rounds, wait, profile))
    except Exception:
        pipe.send(traceback.format_exc())


def measure(
    name: str,
    tiny: bool,
    with_compile: bool,
    rounds: int,
    wait: Callable[[], None],
    profile: Path | None = None,
) -> Result:
    """Until ``wait`` returns, the device holds only weights and state, which leaves others room."""
    torch.manual_seed(0)
    job = ROWS[name].build(tiny)
    ours = job.jitted()
    compile_seconds = {"jaxnative": ours.compile()[0]}
    notes = list(map(str, job.attention()))
    runs, firsts, held = {}, {}, {}
    for contender in ["PyTorch", *["torch.compile"] * with_compile]:
        start, before = time.perf_counter(), torch.cuda.memory_allocated()
        try:
            run = job.pytorch(contender == "torch.compile")
            firsts[contender] = job.score(run())
        except Exception as error:
            if contender == "PyTorch":
                raise
            notes.append(f"torch.compile failed: {error!r:.300}")
            continue
        if contender == "torch.compile":
            compile_seconds[contender] = time.perf_counter() - start
        runs[contender], held[contender] = run, torch.cuda.memory_allocated() - before
        torch.cuda.empty_cache()
    wait()

    seconds, peak_bytes = {}, {"jaxnative": ours.peak_bytes}
    for contender, run in runs.items():
        seconds[contender], extra = _timed_in_pytorch(run, rounds)
        if extra is not None:
            peak_bytes[contender] = held[contender] + extra
    first = job.score(jax.tree.leaves(ours())[0])
    if not math.isclose(first, firsts["PyTorch"], rel_tol=_TOLERANCE):
        raise AssertionError(f"the first result is {first}, and PyTorch's is {firsts['PyTorch']}")
    seconds["jaxnative"] = _median_seconds(ours, rounds)
    if profile is not None:
        profile.mkdir(parents=True, exist_ok=True)
        (profile / f"{name}.tsv").write_text(kernel_times(ours))
        (profile / f"{name}.hlo").write_text(ours.program())
    return Result(seconds, peak_bytes, compile_seconds, notes)


def _timed_in_pytorch(run: Callable[[], Any], rounds: int) -> tuple[float, int | None]:
    """The seconds of a call, and on a GPU the most bytes that it adds to those in use."""
    if torch_device().type != "cuda":
        return _median_seconds(run, rounds), None

    def finished() -> None:
        run()
        torch.cuda.synchronize()

    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    seconds = _median_seconds(finished, rounds)
    extra = torch.cuda.max_memory_allocated() - before
    torch.cuda.empty_cache()
    return seconds, extra


def _median_seconds(run: Callable[[], Any], rounds: int) -> float:
    """``run`` must wait for the device. The first call, which warms it, is not counted."""
    ends = []
    for _ in range(rounds + 1):
        run()
        ends.append(time.perf_counter())
    return statistics.median(later - earlier for earlier, later in itertools.pairwise(ends))
