"""What it costs to convert distilgpt2: the time beyond ``torch.export``, and a file's memory."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import jax
import torch
import transformers

from benchmarks import tables
from jaxnative import export, interop
from jaxnative.export._tracing import convert, example_for, trace

T = TypeVar("T")

# In a process of its own, which has no torch. Only Linux says this exactly.
LOADING = r"""
import re, sys, time
from pathlib import Path
import jax
from jaxnative import export

def memory(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])

jax.numpy.zeros(1).block_until_ready()
before, start = memory("VmRSS"), time.perf_counter()
model = jax.block_until_ready(export.load(sys.argv[1]))
seconds = time.perf_counter() - start
print(seconds, memory("VmHWM") - before, sum(x.nbytes for x in jax.tree.leaves(model)))
"""


def timed(function: Callable[..., T], *args: Any) -> tuple[T, float]:
    start = time.perf_counter()
    result = jax.block_until_ready(function(*args))
    return result, time.perf_counter() - start


def stages(module: torch.nn.Module, ids: torch.Tensor, path: Path) -> dict[str, float]:
    """The seconds for each step of ``from_torch`` and a first call. Saves the program too."""
    jax.clear_caches()
    example = example_for(module, (ids,), {"use_cache": False})
    program, exporting = timed(trace, module, example, None)
    model, converting = timed(convert, module, program, example)
    call = jax.jit(export.Model.__call__)
    lowered, tracing = timed(call.lower, model, interop.from_torch(ids))
    _, compiling = timed(lowered.compile)
    if not path.exists():
        torch.export.save(program, path)
    return {
        "`torch.export`": exporting,
        "Reading the graph and copying the weights": converting,
        "Tracing and lowering in JAX": tracing,
        "These two together": converting + tracing,
        "Compiling in XLA": compiling,
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.conversion", description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a causal language model")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    module = transformers.AutoModelForCausalLM.from_pretrained(options.model)
    ids = torch.zeros(4, 128, dtype=torch.int64)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.pt2")
        rounds = [stages(module, ids, path) for _ in range(options.rounds)]
        printed = subprocess.check_output([sys.executable, "-c", LOADING, path])
    seconds, peak, weights = map(float, printed.split())

    print(f"JAX {jax.__version__} and PyTorch {torch.__version__}\n")
    print(tables.header("Stage", "First (s)", "Median (s)"))
    for stage, first in rounds[0].items():
        median = statistics.median(each[stage] for each in rounds)
        print(tables.line(stage, f"{first:.2f}", f"{median:.2f}"))
    print(
        f"\nexport.load took {seconds:.2f} s. At its peak it had added {peak / 1e6:.0f} MB, "
        f"{peak / weights:.2f} times the {weights / 1e6:.0f} MB of weights."
    )


if __name__ == "__main__":
    main()
