"""Tests the kernels on JAX's default device, and times them beside PyTorch and torch.compile.

It needs no network and installs nothing. Each result is added to the report as it comes.
"""

import argparse
import multiprocessing
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks import tables
from benchmarks.accelerator import worker
from benchmarks.accelerator.rows import ROWS
from jaxnative._xla.whole_loops import core_count

ROOT = Path(__file__).parents[2]
TESTS = [
    "tests/kernels/test_variants.py",
    "tests/kernels/test_fused_attention.py::TestOnOneDevice",
    "tests/xla/test_accuracy_on_accelerators.py::test_quotients_are_correctly_rounded[0]",
]
PROCESSES = multiprocessing.get_context("forkserver")
PEERS = ("PyTorch", "torch.compile")
# Several processes share the device, and JAX would take most of its memory in the first.
ENVIRONMENT = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "HF_HUB_OFFLINE": "1"}


def parse_options(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accelerator", description=__doc__)
    add, default = parser.add_argument, "default: %(default)s"
    add("pattern", nargs="?", default="", help="a regex for the rows to time")
    add("--report", type=Path, default=Path("out/accelerator.md"), metavar="FILE", help=default)
    add("--seconds", type=float, default=570, help=f"after which what is left fails; {default}")
    add("--jobs", type=int, default=core_count(), help=f"rows to compile at once; {default}")
    add("--rounds", type=int, default=15, help=f"timed calls of each contender; {default}")
    add("--profile", type=Path, metavar="FOLDER", help="for each row's kernel times and HLO")
    add("--tiny", action="store_true", help="sizes for a CPU, to check that the command works")
    add("--no-compile", action="store_true", help="leave out torch.compile")
    add("--no-tests", action="store_true", help="only time")
    options = parser.parse_args(arguments)
    for name in ("seconds", "jobs", "rounds"):
        if not getattr(options, name) > 0:
            parser.error(f"--{name} must be positive, got {getattr(options, name)}")
    try:
        options.rows = [name for name in ROWS if re.search(options.pattern, name)]
    except re.error as error:
        parser.error(f"{options.pattern!r} is no regex: {error}")
    if not options.rows:
        parser.error(f"no row matches {options.pattern!r}; they are: {'; '.join(ROWS)}")
    # This process keeps off the device, since a TPU serves only one at a time.
    PROCESSES.set_forkserver_preload([worker.__name__])
    with ProcessPoolExecutor(1, PROCESSES) as pool:
        options.platform, options.machine = pool.submit(worker.machine).result()
    if options.platform == "cpu" and not options.tiny:
        parser.error("JAX has no accelerator here; --tiny checks the command on a CPU")
    options.jobs = 1 if options.platform == "tpu" else options.jobs
    return options


def start_tests(log: Path, platform: str, tiny: bool) -> subprocess.Popen[bytes]:
    """Without the suite's settings, which simulate CPU devices and need more packages."""
    others = ["cpu", "tpu" if platform == "cuda" else "cuda"]
    chosen = "every_variant" if tiny else " and ".join(f"not {name}]" for name in others)
    workers = ["-n", "4"] if platform == "cuda" else []
    command = [sys.executable, "-m", "pytest", "--noconftest", "-q", "-k", chosen, *workers, *TESTS]
    with log.open("wb") as output:
        return subprocess.Popen(command, cwd=ROOT, stdout=output, stderr=subprocess.STDOUT)


def measured(
    options: argparse.Namespace, left: Callable[[], float], before_timing: Callable[[], None]
) -> Iterator[tuple[str, worker.Result | str]]:
    """Each row's result, or the text of its failure."""

    def receive(pipe: Any, seconds: float) -> Any:
        try:
            return pipe.recv() if pipe.poll(seconds) else "It ran out of time."
        except EOFError:
            return "Its process died."

    for first in range(0, len(options.rows), options.jobs):
        group = {}
        for name in options.rows[first : first + options.jobs]:
            pipe, end = PROCESSES.Pipe()
            settings = name, options.tiny, not options.no_compile, options.rounds, options.profile
            process = PROCESSES.Process(target=worker.serve, args=(end, *settings))
            process.start()
            end.close()
            group[name] = process, pipe
        try:
            # One slow compilation must leave time to measure the other rows.
            reserve = left() / 5
            states = {
                name: receive(pipe, max(left() - reserve, 0)) for name, (_, pipe) in group.items()
            }
            for name, (process, _) in group.items():
                if states[name] != worker.READY:
                    process.kill()
            before_timing()
            for name, (process, pipe) in group.items():
                if states[name] == worker.READY:
                    pipe.send(None)
                    states[name] = receive(pipe, left())
                process.kill()
                process.join()
                yield name, states[name]
        finally:
            for process, _ in group.values():
                process.kill()


def line_for(name: str, result: worker.Result, tiny: bool) -> str:
    row, ours = ROWS[name], result.seconds["jaxnative"]

    def speedup(peer: str, target: float | None) -> str:
        if peer not in result.seconds:
            return "-"
        ratio = result.seconds[peer] / ours
        is_missed = target is not None and ratio < target and not tiny
        return f"{ratio:.2f}" + f" (target {target})" * is_missed

    return tables.line(
        f"{name}, {'tiny' if tiny else row.size}",
        f"{ours * 1e3:.3g}",
        *map(speedup, PEERS, (row.eager_target, row.compiled_target)),
        tables.pair((size / 1e6 for size in result.peak_bytes.values()), 0),
        tables.pair(result.compile_seconds.values(), 0),
    )


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 1 if a test or a row failed. A missed target is only reported."""
    start = time.monotonic()
    os.environ.update(ENVIRONMENT)
    options = parse_options(arguments)
    options.report.parent.mkdir(parents=True, exist_ok=True)
    options.report.write_text("")

    def write(text: str) -> None:
        print(text, flush=True)
        with options.report.open("a") as report:
            print(text, file=report)

    def left() -> float:
        return max(float(options.seconds) - (time.monotonic() - start), 0)

    write(f"{options.machine}. A ratio above 1 means that jaxnative is faster.\n")
    log, failed, notes = options.report.with_suffix(".tests.log"), False, []
    tests = None if options.no_tests else start_tests(log, options.platform, options.tiny)
    columns = "Time (ms)", *(f"vs {peer}" for peer in PEERS), "Peak (MB), the peers'"
    pending = [tables.header("Row", *columns, "Compile (s), torch.compile's")]

    def before_timing() -> None:
        nonlocal failed
        if tests and pending:
            try:
                tests.wait(left() / 2)
            except subprocess.TimeoutExpired:
                tests.terminate()
            failed = tests.wait() != 0
            summary = "".join(log.read_text().strip().splitlines()[-1:])
            write(f"Tests {'FAILED' if failed else 'passed'}: {summary}. See {log}.\n")
        while pending:
            write(pending.pop())

    if options.platform == "tpu":
        before_timing()
    for name, result in measured(options, left, before_timing):
        if isinstance(result, str):
            failed = True
            write(tables.line(name, "FAILED", *[""] * 4))
            notes.append(f"{name} failed:\n```\n{result}\n```")
        else:
            write(line_for(name, result, options.tiny))
            notes += [f"- {name}: {note}" for note in result.notes]
    write("\n".join(["", *notes]))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
