"""Fine-tunes a Hugging Face language model in JAX, and generates with the result.

Needs torch and transformers. The default model is downloaded on first use (350 MB).
"""

import argparse
import dataclasses
import functools
import math
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch
import transformers
from jax import Array
from numpy.typing import NDArray
from tqdm import tqdm

from examples.gpt.corpus import (
    HELD_OUT_SHARE,
    InputError,
    Tokens,
    language_reference,
    read_text,
    windows,
)
from examples.gpt.plot import plot_losses
from jaxnative import export, interop, optim

Params = dict[str, Array]

HELD_OUT_BATCH = 8
REPORTS = 5
PROMPT_TOKENS, NEW_TOKENS = 12, 48


def option_parser(name: str, description: str | None, lr: float) -> argparse.ArgumentParser:
    """The options of every example that fine-tunes a language model on a text."""
    parser = argparse.ArgumentParser(prog=f"python -m examples.{name}", description=description)
    add, default = parser.add_argument, "default: %(default)s"
    plot = Path(f"out/{name.replace('_', '-')}.png")
    add("--model", default="distilbert/distilgpt2", help=f"a hub name or a folder; {default}")
    add("--text", type=Path, metavar="FILE", help="default: Python's language reference")
    add("--encoding", help="of the text, such as cp1252; default: a guess")
    add("--steps", type=int, default=100, help=default)
    add("--batch", type=int, default=4, help=default)
    add("--length", type=int, default=64, help=f"of a sequence, in tokens; {default}")
    add("--lr", type=float, default=lr, help=default)
    add("--prompt", help="to generate from; default: the start of the held-out text")
    add("--seed", type=int, default=0, help=default)
    add("--plot", type=Path, default=plot, metavar="FILE", help=default)
    add("--save", type=Path, metavar="DIR", help="a folder for from_pretrained to read")
    return parser


def parse_options(
    parser: argparse.ArgumentParser, arguments: Sequence[str] | None, **more_minimums: int
) -> argparse.Namespace:
    options = parser.parse_args(arguments)
    minimums = {"steps": 1, "batch": 1, "length": 2, "lr": 0, "seed": 0} | more_minimums
    for name, least in minimums.items():
        if not (value := getattr(options, name)) >= least:
            parser.error(f"--{name} must be at least {least}, got {value}")
    if options.save and options.save.is_file():
        parser.error(f"--save must be a folder, got the file {options.save}")
    return options


def load(name: str) -> tuple[Any, Any]:
    try:
        module = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        return module, transformers.AutoTokenizer.from_pretrained(name)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot load {name} as a language model: {error}") from None


def read_inputs(options: argparse.Namespace) -> tuple[str, Any, Any]:
    """The text, the module and its tokenizer."""
    text = read_text(options.text, options.encoding) if options.text else language_reference()
    module, tokenizer = load(options.model)
    if options.length > (room := positions_of(module)):
        raise InputError(f"--length may be at most {room} for this model, got {options.length}")
    return text, module, tokenizer


def positions_of(module: Any) -> int:
    return getattr(module.config, "max_position_embeddings", sys.maxsize)


def split(ids: Sequence[int], length: int) -> tuple[Tokens, Tokens]:
    """The tokens to train on, and those after them, which are held out."""
    if len(ids) < 2 * length:
        raise InputError(f"the text has {len(ids)} tokens; --length {length} needs {2 * length}")
    tokens, start = np.array(ids, np.int32), -max(length, int(len(ids) * HELD_OUT_SHARE))
    return tokens[:start], tokens[start:]


def convert(module: Any, length: int) -> export.Model:
    ids = torch.zeros(2, length, dtype=torch.int64)
    return export.from_torch(module, (ids,), {"labels": ids, "use_cache": False})


def loss_of(params: Params, model: export.Model, ids: Array, key: Array | None = None) -> Array:
    outputs, _ = model.apply(params, model.buffers, ids, labels=ids, key=key)
    loss: Array = outputs["loss"]
    return loss


def fine_tune(
    module: Any, train: Tokens, held_out: Tokens, options: argparse.Namespace
) -> export.Model:
    # One has dropout and the other none. They take the same params.
    training, evaluating = (convert(module.train(mode), options.length) for mode in (True, False))
    optimizer = optim.AdamW(lr=lambda count: options.lr * (1 - count / options.steps))

    @functools.partial(jax.jit, donate_argnums=(0, 1))
    def step(params: Params, state: Any, ids: Array, key: Array) -> tuple[Params, Any, Array]:
        loss, grads = jax.value_and_grad(loss_of)(params, training, ids, key)
        return *optimizer.step(params, optim.clip_grad_norm(grads, 1.0)[0], state), loss

    unseen = windows(held_out, HELD_OUT_BATCH, options.length, (options.seed,))
    evaluate = functools.partial(jax.jit(loss_of), model=evaluating, ids=unseen)
    params, state = training.params, optimizer.init(training.params)

    def advance(index: int, key: Array) -> Any:
        nonlocal params, state
        ids = windows(train, options.batch, options.length, (options.seed, index))
        params, state, loss = step(params, state, ids, key)
        return loss

    train_and_plot(advance, lambda: evaluate(params), options)
    return dataclasses.replace(training, params=params)


def train_and_plot(
    advance: Callable[[int, Array], Array],
    evaluate: Callable[[], Array],
    options: argparse.Namespace,
) -> NDArray[np.float64]:
    """Calls ``advance(index, key)`` for each step under a progress bar, and returns its losses."""
    before = float(evaluate())
    losses, held_out_losses = np.full(options.steps, np.nan), np.full(options.steps, np.nan)
    with tqdm(range(options.steps), unit="step") as bar:
        for index in bar:
            losses[index] = advance(index, jax.random.fold_in(jax.random.key(options.seed), index))
            if not math.isfinite(losses[index]):
                raise InputError(f"the loss is {losses[index]} at step {index + 1}; lower --lr")
            if (options.steps - index - 1) % math.ceil(options.steps / REPORTS) == 0:
                held_out_losses[index] = evaluate()
                bar.set_postfix(held_out=f"{held_out_losses[index]:.3f}")

    print(f"Held-out loss {held_out_losses[-1]:.4f}; before fine-tuning it was {before:.4f}.")
    baseline = ("before fine-tuning", before)
    plot_losses(
        losses, held_out_losses, options.plot, title=options.model, unit="token", baseline=baseline
    )
    print(f"Saved the loss plot as {options.plot}.")
    return losses


def print_sample(
    module: Any, tuned: export.Model, tokenizer: Any, unseen: Sequence[int], options: Any
) -> None:
    """Generates with the weights of ``tuned``, from ``--prompt`` or the start of ``unseen``."""
    half = positions_of(module) // 2
    prompt = tokenizer(options.prompt).input_ids if options.prompt else unseen[:PROMPT_TOKENS]
    ids, new = np.array([prompt[-half:]]), min(NEW_TOKENS, half)
    generator = export.generator(module, ids.size + new, share=tuned)
    tokens = generator.generate(
        ids,
        attention_mask=np.ones_like(ids),
        max_new_tokens=new,
        do_sample=True,
        key=jax.random.key(options.seed),
    )
    print(f"\nGenerated:\n{tokenizer.decode(tokens[0].tolist(), skip_special_tokens=True)}")


def main(arguments: Sequence[str] | None = None) -> None:
    options = parse_options(option_parser("fine_tune", __doc__, lr=1e-4), arguments)
    text, module, tokenizer = read_inputs(options)
    train, held_out = split(tokenizer(text, verbose=False).input_ids, options.length)
    print(f"{len(train):,} tokens to train on, and {len(held_out):,} held out.")

    tuned = fine_tune(module, train, held_out, options)

    if options.save:
        module.load_state_dict(interop.to_torch(tuned.state_dict()))
        module.save_pretrained(options.save)
        tokenizer.save_pretrained(options.save)
        print(f"Saved the model in {options.save}.")
    print_sample(module, tuned, tokenizer, held_out.tolist(), options)


if __name__ == "__main__":
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        main()
    except InputError as error:
        sys.exit(f"error: {error}")
