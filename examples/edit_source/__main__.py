"""Adds an adapter to each block of a printed GPT-2, and trains those. It needs no torch.

Run `python -m examples.edit_source.save` first, where torch is installed.
"""

import argparse
import difflib
import re
import runpy
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array
from safetensors.flax import load_file, save_file
from tokenizers import Tokenizer
from tqdm import trange

from examples.edit_source import DEFAULT_FOLDER, SOURCE, TOKENIZER, WEIGHTS
from examples.gpt.corpus import HELD_OUT_SHARE, language_reference, windows
from jaxnative import ops, optim
from jaxnative.nn import functional as F
from jaxnative.nn import init

Params = dict[str, Array]

ADAPTER = """def adapter(p, x):
    return x + ops.linear(ops.gelu(ops.linear(x, p["down"])), p["up"])


"""
ADAPTER_WIDTH, BATCH = 16, 4


def edited(source: str) -> str:
    """What its owner would type: one new function, and a call of it at the start of a block."""
    block = r"(?m)^def gpt2_block\(p, (\w+).*\n"
    return re.sub(block, rf'{ADAPTER}\g<0>    \1 = adapter(p["adapter"], \1)\n', source)


def new_adapters(key: Array, weights: Params) -> Params:
    """They start as the identity, so that the edited model starts as the published one."""
    adapters = {}
    for index, name in enumerate(name for name in weights if name.endswith(".ln_1.weight")):
        block, width = name.removesuffix("ln_1.weight"), len(weights[name])
        shape = (ADAPTER_WIDTH, width)
        adapters[f"{block}adapter.down"] = init.kaiming_normal_(
            jax.random.fold_in(key, index), shape
        )
        adapters[f"{block}adapter.up"] = ops.zeros(shape[::-1])
    return adapters


def train(apply: Callable[..., Any], weights: Params, tokens: Any, options: Any) -> Params:
    optimizer = optim.AdamW(lr=options.lr)

    @jax.jit
    def loss_of(adapters: Params, weights: Params, ids: Array) -> Array:
        logits = apply(adapters, weights, ids[:, :-1])[0]["logits"]
        return F.cross_entropy(ops.flatten(logits, 0, 1), ids[:, 1:].ravel())

    @jax.jit
    def step(adapters: Params, state: Any, weights: Params, ids: Array) -> tuple[Params, Any]:
        return optimizer.step(adapters, jax.grad(loss_of)(adapters, weights, ids), state)

    start = -int(len(tokens) * HELD_OUT_SHARE)
    held_out = windows(tokens[start:], 2 * BATCH, options.length, (0,))
    adapters = new_adapters(jax.random.key(0), weights)
    state, before = optimizer.init(adapters), loss_of(adapters, weights, held_out)
    for index in trange(options.steps, unit="step"):
        ids = windows(tokens[:start], BATCH, options.length, (0, index))
        adapters, state = step(adapters, state, weights, ids)
    after = loss_of(adapters, weights, held_out)
    print(f"Held-out loss {after:.4f}; before training it was {before:.4f}.")
    return adapters


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.edit_source", description=__doc__)
    add, default = parser.add_argument, "default: %(default)s"
    add(
        "--folder",
        type=Path,
        default=DEFAULT_FOLDER,
        help=f"yours, since its code is run; {default}",
    )
    add("--steps", type=int, default=60, help=default)
    add("--length", type=int, default=64, help=f"of a sequence, in tokens; {default}")
    add("--lr", type=float, default=2e-3, help=default)
    options = parser.parse_args(arguments)
    folder = options.folder
    if not all((folder / name).is_file() for name in (SOURCE, WEIGHTS, TOKENIZER)):
        parser.error(f"{folder} has no printed model; run python -m examples.edit_source.save")
    source = (folder / SOURCE).read_text("utf-8")
    if (new := edited(source)) == source:
        parser.error(f"{folder / SOURCE} has no gpt2_block to edit")
    (folder / "edited.py").write_text(new, "utf-8")
    print(
        "".join(
            difflib.unified_diff(
                source.splitlines(True), new.splitlines(True), SOURCE, "edited.py", n=2
            )
        )
    )

    apply = runpy.run_path(str(folder / "edited.py"))["apply"]
    tokens = Tokenizer.from_file(str(folder / TOKENIZER)).encode(language_reference()).ids
    adapters = train(apply, load_file(folder / WEIGHTS), np.array(tokens, np.int32), options)
    save_file(adapters, folder / "adapters.safetensors")
    print(f"Saved the edited model and its adapters in {folder}.")


if __name__ == "__main__":
    main()
