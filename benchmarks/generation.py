"""Greedy decoding of published models, beside their own generate."""

import argparse
import functools
import statistics
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import torch
import transformers

from benchmarks import tables
from benchmarks.conversion import timed
from jaxnative import export

MODELS = {"SmolLM2": "HuggingFaceTB/SmolLM2-135M-Instruct", "GPT-2": "openai-community/gpt2"}
TEXT = "Once upon a time, in a village by the sea, a fisherman told his daughter about the stars."


def medians(calls: Mapping[str, Callable[[], Any]], turns: int) -> dict[str, float]:
    """The seconds of each call. They take turns, so that a busy spell slows all alike."""
    times = zip(*([timed(call)[1] for call in calls.values()] for _ in range(turns)), strict=True)
    return dict(zip(calls, map(statistics.median, times), strict=True))


def readers(module: torch.nn.Module) -> dict[str, Callable[[], Any]]:
    """Two ways to read as many bytes as the weights have. The faster is a step's floor."""
    rows = sum(x.nbytes for x in module.parameters()) // 4096
    tensor, array = torch.ones(rows, 1024), jnp.ones((rows, 1024), jnp.float32)
    return {"sum": tensor.sum, "product": functools.partial(jnp.dot, array, array[0])}


def row(
    module: Any, generator: export.Generator, ids: torch.Tensor, new: int, turns: int
) -> list[str]:
    def both(count: int) -> tuple[Callable[[], Any], Callable[[], Any]]:
        options: dict[str, Any] = {"max_new_tokens": count, "min_new_tokens": count}
        options |= {"do_sample": False, "pad_token_id": 0}
        mask = torch.ones_like(ids)
        return (
            functools.partial(
                generator.generate, ids.numpy(), attention_mask=mask.numpy(), **options
            ),
            functools.partial(module.generate, ids, attention_mask=mask, **options),
        )

    (ours, theirs), (our_first, their_first) = both(new), both(1)
    jax.clear_caches()
    tokens, first_call = timed(ours)
    if module.dtype == torch.float32 and tokens.tolist() != theirs().tolist():
        raise AssertionError("the tokens differ from those of the model's own generate")
    our_first()
    calls = {"ours": ours, "theirs": theirs, "our first": our_first, "their first": their_first}
    seconds = medians(calls | readers(module), turns)
    step = (seconds["ours"] - seconds["our first"]) / (new - 1)
    return [
        tables.pair((len(ids) * new / seconds[name] for name in ("ours", "theirs")), 1),
        f"{seconds['theirs'] / seconds['ours']:.2f}",
        f"{min(seconds['sum'], seconds['product']) / step:.0%}" if len(ids) == 1 else "",
        tables.pair((1e3 * seconds[name] for name in ("our first", "their first")), 0),
        f"{first_call - seconds['ours']:.1f}",
    ]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.generation", description=__doc__)
    parser.add_argument("--models", nargs="+", default=list(MODELS), help="or a name on the Hub")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 8])
    parser.add_argument("--prompt", type=int, default=32, help="tokens")
    parser.add_argument("--new", type=int, default=64, help="tokens")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--turns", type=int, default=5)
    options = parser.parse_args(argv)
    print(tables.machine())
    columns = "Tokens a second, generate's", "Ratio", "Share of floor"
    times = "First token (ms), generate's", "Compiling (s)", "Converting (s)"
    print(tables.header("Model", *columns, *times))
    for name in options.models:
        source = MODELS.get(name, name)
        module = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=options.dtype)
        words = transformers.AutoTokenizer.from_pretrained(source)(TEXT)["input_ids"]
        generator, converting = timed(export.generator, module, options.prompt + options.new)
        for batch in options.batches:
            places = torch.arange(batch)[:, None] + torch.arange(options.prompt)
            ids = torch.tensor(words)[places % len(words)]
            cells = row(module, generator, ids, options.new, options.turns)
            print(tables.line(f"{name}, batch {batch}", *cells, f"{converting:.0f}"), flush=True)


if __name__ == "__main__":
    main()
