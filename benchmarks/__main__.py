"""Runs the benchmark and prints Markdown tables."""

import argparse
import importlib
import pkgutil
import re
from pathlib import Path

import jax

from benchmarks import chart, tables, workloads
from benchmarks.harness import Measurement, Workload, measure


def all_workloads() -> list[Workload]:
    names = (module.name for module in pkgutil.iter_modules(workloads.__path__))
    modules = (importlib.import_module(f"{workloads.__name__}.{name}") for name in names)
    return [workload for module in modules for workload in module.WORKLOADS]


def run(workload: Workload, scale: float, rounds: int) -> Measurement:
    return measure(workload.build(min(scale, workload.largest_scale)), rounds)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regex for 'group: name'")
    parser.add_argument(
        "--scale", type=float, nargs="+", default=[1.0], help="factors on each row's size"
    )
    parser.add_argument("--rounds", type=int, default=15, help="timed turns for each contender")
    parser.add_argument("--chart", type=Path, help="an image file to draw the ratios in")
    options = parser.parse_args()
    chosen = [w for w in all_workloads() if re.search(options.pattern, f"{w.group}: {w.name}")]
    if not chosen:
        parser.error(f"no workload matches {options.pattern!r}")
    if options.chart and len(options.scale) > 1:
        parser.error(f"--chart draws one scale, got {options.scale}")

    title = "other sizes" if len(options.scale) > 1 else "operators and optimizers"
    print(f"# Results: {title}\n\n{tables.machine()}")
    if len(options.scale) > 1:
        print(tables.scales_header(options.scale))
        for workload in chosen:
            by_scale = {scale: run(workload, scale, options.rounds) for scale in options.scale}
            print(tables.scales_line(workload, by_scale), flush=True)
            jax.clear_caches()  # The next row may need the memory that these programs hold.
        return

    print(tables.DETAIL_HEADER)
    results = {}
    for workload in chosen:
        results[workload] = run(workload, options.scale[0], options.rounds)
        print(tables.detail_line(workload.name, results[workload]), flush=True)
    print(f"\n{tables.means(results)}")
    if options.chart:
        chart.draw(results, options.chart)


if __name__ == "__main__":
    main()
