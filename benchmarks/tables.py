"""Measurements as Markdown tables."""

import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence

import jax
import torch

from benchmarks.harness import Measurement, Workload, torch_device

PEERS = {"pytorch": "PyTorch", "stock": "stock"}
CORE_GROUPS = ("adam", "foreach", "reductions", "networks", "ordering", "samplers")
AVERAGES: dict[str, Callable[[Sequence[float]], float]] = {
    "Geometric mean": statistics.geometric_mean,
    "Median": statistics.median,
}


def machine() -> str:
    return (
        f"JAX {jax.__version__} on {jax.devices()[0].device_kind}, PyTorch {torch.__version__} on "
        f"{torch_device()} with {torch.get_num_threads()} threads. "
        "A ratio above 1 means that jaxnative is faster.\n"
    )


def line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def header(first: str, *numeric: str) -> str:
    return f"{line(first, *numeric)}\n|---|{'--:|' * len(numeric)}"


def pair(values: Iterable[float], digits: int = 2) -> str:
    return ", ".join(f"{value:.{digits}f}" for value in values)


DETAIL_HEADER = header(
    "Workload",
    "Time (ms)",
    *(f"vs {peer}" for peer in PEERS.values()),
    "Share of floor",
    "Compile (s), stock's",
    "Scratch (MB), stock's",
)


def detail_line(name: str, result: Measurement) -> str:
    return line(
        name,
        f"{result.seconds['jaxnative'] * 1e3:.3g}",
        *(f"{result.speedup_over(peer):.2f}" for peer in PEERS),
        f"{result.speedup_over('floor'):.0%}" if "floor" in result.seconds else "",
        pair(result.compile_seconds.values()),
        pair((size / 1e6 for size in result.scratch_bytes.values()), 1),
    )


def scales_header(scales: Sequence[float]) -> str:
    ratios = (f"At {scale:g}x: vs PyTorch, stock" for scale in scales)
    return header("Workload", *ratios, "Longest compile (s)")


def scales_line(workload: Workload, results: Mapping[float, Measurement]) -> str:
    limit = workload.largest_scale
    ratios = (
        pair(map(result.speedup_over, PEERS)) + (f" (at {limit:g}x)" if scale > limit else "")
        for scale, result in results.items()
    )
    longest = max(result.compile_seconds["jaxnative"] for result in results.values())
    return line(workload.name, *ratios, f"{longest:.2f}")


def _standing(group: Sequence[Measurement], peer: str) -> tuple[str, str]:
    ratios = [result.speedup_over(peer) for result in group]
    return pair(average(ratios) for average in AVERAGES.values()), str(sum(r < 1 for r in ratios))


def means(results: Mapping[Workload, Measurement]) -> str:
    """Means, medians and losses for each group, for the core groups together, and for all rows."""
    groups: dict[str, list[Measurement]] = {}
    for workload, result in results.items():
        groups.setdefault(workload.group, []).append(result)
    groups["core"] = [result for name in CORE_GROUPS for result in groups.get(name, [])]
    groups["all"] = list(results.values())
    columns = (
        column
        for peer in PEERS.values()
        for column in (f"vs {peer}: geometric mean, median", f"Rows behind {peer}")
    )
    lines = [header("Group", "Rows", *columns)]
    for name, group in groups.items():
        if group:
            cells = (cell for peer in PEERS for cell in _standing(group, peer))
            lines.append(line(name, str(len(group)), *cells))
    return "\n".join(lines)
