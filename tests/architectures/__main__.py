"""Runs the sweep, and writes its page of the manual. A run that was stopped goes on."""

import argparse
import gc
import importlib.metadata
import json
import subprocess
import time
from pathlib import Path

import jax
import torch
import transformers

from tests.architectures import page
from tests.architectures.catalog import TASKS
from tests.architectures.trial import Outcome, Status, trial
from tests.harness import compiler


def read_outcomes(path):
    """The latest for each architecture."""
    records = map(json.loads, path.read_text().splitlines() if path.exists() else [])
    return {x["name"]: Outcome(Status(x["status"]), x["detail"]) for x in records}


def run(names, path):
    commit = subprocess.check_output(["git", "describe", "--always"], text=True).strip()
    path.parent.mkdir(parents=True, exist_ok=True)
    for count, name in enumerate(names, 1):
        start = time.process_time()
        outcome = trial(name)
        seconds = round(time.process_time() - start, 1)
        record = {"name": name, **outcome._asdict(), "commit": commit, "seconds": seconds}
        with path.open("a") as file:
            print(json.dumps(record), file=file)
        print(f"{name}: {outcome.status} in {seconds} s", flush=True)
        if count % 10 == 0:
            jax.clear_caches()
            gc.collect()


def write_page(path):
    outcomes = {name: x for name, x in read_outcomes(path).items() if name in TASKS}
    versions = (
        f"{name} {importlib.metadata.version(name).partition('+')[0]}"
        for name in ("torch", "transformers", "diffusers")
    )
    page.PATH.write_text(page.render(outcomes, ", ".join(versions)), "utf-8")


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.architectures", description=__doc__)
    parser.add_argument("names", nargs="*", help="classes to run, even if they have a result")
    parser.add_argument("--results", type=Path, default=Path("out/architectures.jsonl"))
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - TASKS.keys():
        parser.error(f"the sweep has no {', '.join(sorted(unknown))}")

    compiler.set_quick(True)
    compiler.set_quick_tracing(True)
    # Train mode often gives the program of eval mode, and one architecture that of another.
    jax.config.update("jax_compilation_cache_dir", str(arguments.results.with_suffix(".cache")))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)

    done = read_outcomes(arguments.results)
    run(arguments.names or [name for name in TASKS if name not in done], arguments.results)
    if not arguments.names:
        write_page(arguments.results)


if __name__ == "__main__":
    main()
