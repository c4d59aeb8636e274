"""What it costs to convert and to load distilgpt2, and how tracing grows with a Llama's depth."""

import argparse
import functools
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
    """The seconds for ``from_torch`` and each step of a first call. Saves the program too."""
    jax.clear_caches()
    free = {"input_ids": dict.fromkeys((0, 1), torch.export.Dim.AUTO), "use_cache": None}
    export_alone = functools.partial(torch.export.export, dynamic_shapes=free)
    program, exporting = timed(export_alone, module, (ids,), {"use_cache": False})
    model, converting = timed(export.from_torch, module, (ids,), {"use_cache": False})
    lowered, tracing = timed(jax.jit(export.Model.__call__).lower, model, interop.from_torch(ids))
    _, compiling = timed(lowered.compile)
    if not path.exists():
        torch.export.save(program, path)
    return {
        "`torch.export` alone": exporting,
        "`from_torch`, which includes it": converting,
        "Tracing and lowering in JAX": tracing,
        "Compiling in XLA": compiling,
    }


def tracing_by_depth(layers: int, rounds: int) -> list[float]:
    """The seconds to trace and lower a small Llama's logits and their gradient, from cold."""
    sizes = {
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_attention_heads": 4,
        "vocab_size": 256,
    }
    config = transformers.LlamaConfig(num_hidden_layers=layers, **sizes)  # type: ignore[arg-type]
    ids = torch.zeros(2, 16, dtype=torch.int64)
    module: Any = transformers.LlamaForCausalLM(config)
    model = export.from_torch(module.eval(), (ids,), {"use_cache": False})

    def total(params: Any, ids: Any) -> Any:
        return model.apply(params, model.buffers, ids)[0]["logits"].sum()

    def seconds(function: Callable[..., Any]) -> float:
        jax.clear_caches()
        return timed(jax.jit(function).lower, model.params, interop.from_torch(ids))[1]

    return [
        statistics.median(seconds(each) for _ in range(rounds)) for each in (total, jax.grad(total))
    ]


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
        f"{peak / weights:.2f} times the {weights / 1e6:.0f} MB of weights.\n"
    )
    print(tables.header("Layers of a Llama", "Tracing (s)", "With the gradient (s)"))
    for layers in (2, 48):
        print(
            tables.line(
                str(layers), *(f"{each:.2f}" for each in tracing_by_depth(layers, options.rounds))
            )
        )


if __name__ == "__main__":
    main()
