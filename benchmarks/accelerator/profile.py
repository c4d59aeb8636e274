"""Where the device's time goes in one call."""

import collections
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

_CALLS = 3


def kernel_times(run: Callable[[], Any]) -> str:
    """A line for each kernel that ``run`` launches, longest first. ``run`` waits for the device."""
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            for _ in range(_CALLS):
                run()
        profile = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    durations = collections.defaultdict(list)
    for plane in profile.planes:
        for line in plane.lines:
            for event in line.events:
                stats = dict(event.stats)
                if "hlo_op" in stats:
                    durations[event.name[:100], stats.get("name", "")].append(event.duration_ns)
    rows = sorted(((sum(ns), len(ns), *names) for names, ns in durations.items()), reverse=True)
    lines = (
        f"{ns / _CALLS / 1e3:.1f}\t{count / _CALLS:g}\t{kernel}\t{source}"
        for ns, count, kernel, source in rows
    )
    return "\n".join(["Microseconds\tLaunches\tKernel\tSource", *lines, ""])
