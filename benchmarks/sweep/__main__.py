"""Times every op against PyTorch on the CPU, and prints a Markdown table with the worst first."""

import argparse
import ctypes
import platform
import re
import statistics
import warnings

import jax
from tqdm import tqdm

from benchmarks import tables
from benchmarks.sweep.case import Timing, measure
from benchmarks.sweep.table import FAMILIES, untimed

FAR_BEHIND = 3


def keep_freed_memory() -> None:
    """Stops glibc from unmapping a freed result, as it does at random to either contender.

    Mapping the pages again takes several times as long as a cheap op.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, arena_max = -1, -4, -8
        for option, value in ((trim_threshold, 2**31 - 1), (mmap_max, 0), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(option, value)


def report(timings: dict[str, Timing]) -> None:
    speedups = [timing.speedup for timing in timings.values()]
    slowest = max(timings, key=lambda name: timings[name].compile_seconds)
    print(
        f"{len(speedups)} cases, with a geometric mean of "
        f"{statistics.geometric_mean(speedups):.2f} and a median of "
        f"{statistics.median(speedups):.2f}. {sum(x > 1 for x in speedups)} are ahead, and "
        f"{sum(x * FAR_BEHIND < 1 for x in speedups)} are over {FAR_BEHIND} times behind.\n"
        f"The slowest compile takes {timings[slowest].compile_seconds:.2f} s: `{slowest}`.\n"
    )
    print("| Case | Best time (ms) | vs PyTorch | vs stock | Compile (s) |")
    print("|---|--:|--:|--:|--:|")
    for name, timing in sorted(timings.items(), key=lambda item: item[1].speedup):
        stock = f"{timing.stock_speedup:.2f}" if timing.stock_speedup else ""
        figures = f"{timing.seconds * 1e3:.3g} | {timing.speedup:.2f} | {stock}"
        print(f"| `{name}` | {figures} | {timing.compile_seconds:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regex for 'family: name'")
    parser.add_argument("--turns", type=int, default=3, help="timed turns for each contender")
    options = parser.parse_args()
    chosen = [
        case
        for family, cases in FAMILIES.items()
        for case in cases
        if re.search(options.pattern, f"{family}: {case.name}")
    ]
    if not chosen:
        parser.error(f"no case matches {options.pattern!r}")

    keep_freed_memory()
    jax.config.update("jax_platforms", "cpu")
    warnings.filterwarnings(
        "ignore", r"at::\w+ is deprecated|.*(beta state|prototype stage|invariant)"
    )
    print(
        f"# Results: every operator\n\n{tables.machine()}Arrays are float32 unless marked. "
        "Indices and counts are int32 here, and int64 in PyTorch.\n"
    )
    timings = {}
    for case in tqdm(chosen, leave=False, disable=None):
        try:
            timings[case.name] = measure(case, options.turns)
        except Exception as error:
            error.add_note(f"in {case.name}")
            raise
    report(timings)
    if not options.pattern and (missing := untimed()):
        print(f"\nThese ops have no case: {', '.join(missing)}.")


if __name__ == "__main__":
    main()
