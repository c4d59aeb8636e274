"""Runs the benchmark and prints a Markdown table."""

import argparse
import collections
import importlib
import os
import pkgutil
import re
import statistics

import jax
import torch

from benchmarks import workloads
from benchmarks.harness import Measurement, Workload, measure, torch_device

HEADER = (
    "| Workload | Time (ms) | vs PyTorch | vs stock | Compile (s), stock's "
    "| Scratch (MB), stock's |\n|---|--:|--:|--:|--:|--:|"
)


def all_workloads() -> list[Workload]:
    names = (module.name for module in pkgutil.iter_modules(workloads.__path__))
    modules = (importlib.import_module(f"{workloads.__name__}.{name}") for name in names)
    return [workload for module in modules for workload in module.WORKLOADS]


def table_row(name: str, result: Measurement) -> str:
    cells = (
        name,
        f"{result.seconds['jaxnative'] * 1e3:.3g}",
        f"{result.speedup_over('pytorch'):.2f}",
        f"{result.speedup_over('stock'):.2f}",
        ", ".join(f"{seconds:.2f}" for seconds in result.compile_seconds.values()),
        ", ".join(f"{size / 1e6:.1f}" for size in result.scratch_bytes.values()),
    )
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regex for 'group: name'")
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on each row's size")
    parser.add_argument("--rounds", type=int, default=15, help="timed turns for each contender")
    options = parser.parse_args()
    chosen = [w for w in all_workloads() if re.search(options.pattern, f"{w.group}: {w.name}")]
    if not chosen:
        parser.error(f"no workload matches {options.pattern!r}")

    print(
        f"JAX {jax.__version__} on {jax.devices()[0].device_kind}, PyTorch {torch.__version__} on "
        f"{torch_device()}, {os.cpu_count()} cores. A ratio above 1 means jaxnative is faster.\n"
    )
    print(HEADER)
    groups = collections.defaultdict(list)
    for workload in chosen:
        result = measure(workload.build(options.scale), options.rounds)
        groups[workload.group].append(result)
        print(table_row(workload.name, result), flush=True)

    print("\n| Geometric mean | vs PyTorch | vs stock |\n|---|--:|--:|")
    groups["all"] = [result for results in groups.values() for result in results]
    for group, results in groups.items():
        means = (
            statistics.geometric_mean(result.speedup_over(peer) for result in results)
            for peer in ("pytorch", "stock")
        )
        print(f"| {group} | {' | '.join(f'{mean:.2f}' for mean in means)} |")


if __name__ == "__main__":
    main()
