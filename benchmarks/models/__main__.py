"""Times inference, a training step and a loop of steps of whole models, as Markdown tables."""

import argparse
import functools
import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch

from benchmarks import tables
from benchmarks.harness import Contest, Measurement, measure
from benchmarks.models import contests
from benchmarks.models.modules import SUBJECTS
from benchmarks.sweep.__main__ import keep_freed_memory

JOBS: dict[str, Callable[..., Contest]] = {
    "inference": contests.inference,
    "step": contests.training,
    "loop": functools.partial(contests.training, steps=contests.STEPS_IN_A_LOOP),
}


def peak_allocated(run: Callable[[], Any]) -> int:
    """The most bytes that the tensors which PyTorch makes in a call take at once."""
    with torch.profiler.profile(profile_memory=True) as profile:
        run()
    events = profile.profiler.kineto_results.events()
    changes = sorted((e.start_ns(), e.nbytes()) for e in events if e.name() == "[memory]")
    return int(max(itertools.accumulate(size for _, size in changes)))


def report(name: str, contest: Contest, result: Measurement, peers: Sequence[str]) -> str:
    peaks = contest.jaxnative.peak_bytes, contest.pytorch_bytes + peak_allocated(contest.pytorch)
    return tables.line(
        f"{name}, {SUBJECTS[name].size}",
        f"{result.seconds['jaxnative'] * 1e3 / contest.stock.repeats:.3g}",
        *(f"{result.speedup_over(peer):.2f}" for peer in peers),
        f"{result.speedup_over('floor'):.0%}",
        tables.pair(result.compile_seconds.values(), 1),
        tables.pair((size / 1e6 for size in (*peaks, contest.stock.peak_bytes)), 0),
    )


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.models", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regex for 'job: model'")
    parser.add_argument("--rounds", type=int, default=9, help="timed turns for each contender")
    parser.add_argument(
        "--compile", action="store_true", help="time torch.compile too, which needs a C++ compiler"
    )
    parser.add_argument(
        "--keep-memory",
        action="store_true",
        help="have glibc keep what is freed, for every contender, so that no call faults pages in",
    )
    options = parser.parse_args(arguments)
    if options.keep_memory:
        keep_freed_memory()
    chosen = {
        job: [name for name in SUBJECTS if re.search(options.pattern, f"{job}: {name}")]
        for job in JOBS
    }
    if not any(chosen.values()):
        parser.error(f"no model matches {options.pattern!r}")
    peers = tables.PEERS | ({"torch.compile": "torch.compile"} if options.compile else {})
    compilers = "Compile (s), stock's" + ", torch.compile's" * options.compile
    columns = "Time (ms)", *(f"vs {peer}" for peer in peers.values()), "Products", compilers

    print(f"# Results: whole models\n\n{tables.machine()}")
    for job in filter(chosen.get, JOBS):
        print(tables.header(job.capitalize(), *columns, "Peak (MB), PyTorch's, stock's"))
        results = []
        for name in chosen[job]:
            contest = JOBS[job](SUBJECTS[name], options.compile)
            results.append(measure(contest, options.rounds))
            print(report(name, contest, results[-1], list(peers)), flush=True)
        for name, average in tables.AVERAGES.items():
            ratios = (average([result.speedup_over(peer) for result in results]) for peer in peers)
            print(tables.line(name, "", *(f"{ratio:.2f}" for ratio in ratios), "", "", ""))
        print()


if __name__ == "__main__":
    main()
