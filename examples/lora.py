"""Trains LoRA adapters for a Hugging Face language model in JAX, and saves them for peft.

Needs torch, transformers and peft. The default model is downloaded on first use (350 MB). Try also
--model HuggingFaceTB/SmolLM2-135M.
"""

import argparse
import dataclasses
import functools
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import jax
import numpy as np
import peft
import torch
from jax import Array
from transformers.pytorch_utils import Conv1D

from examples.fine_tune import (
    HELD_OUT_BATCH,
    Params,
    option_parser,
    parse_options,
    print_sample,
    read_inputs,
    train_and_plot,
)
from examples.gpt.corpus import HELD_OUT_SHARE, InputError, Tokens
from jaxnative import export, interop, optim

Rows: TypeAlias = Sequence[Sequence[int]]
Batch: TypeAlias = dict[str, Tokens]

IGNORED = -100
"""The label that Hugging Face's losses pass over."""


def paragraphs(text: str, tokenizer: Any, length: int) -> tuple[Rows, Rows]:
    """The paragraphs to train on and those held out, cut into rows of at most ``length`` tokens."""
    encoded = tokenizer(re.split(r"\n\s*\n", text), verbose=False).input_ids
    # A row needs two tokens, for one to be predicted from the other.
    rows = [ids[i : i + length] for ids in encoded for i in range(0, len(ids) - 1, length)]
    if len(rows) < 2:
        raise InputError(
            f"the text must fill at least 2 rows of --length {length}, got {len(rows)}"
        )
    start = -max(1, int(len(rows) * HELD_OUT_SHARE))
    return rows[:start], rows[start:]


def padded_batch(rows: Rows, count: int, length: int, seed: tuple[int, ...]) -> Batch:
    """``count`` random rows. Every batch is padded to ``length``, so the step compiles once."""
    labels = np.full((count, length), IGNORED, np.int32)
    for place, index in enumerate(np.random.default_rng(seed).integers(len(rows), size=count)):
        labels[place, : len(rows[index])] = rows[index]
    mask = (labels != IGNORED).astype(np.int32)
    return {"input_ids": labels * mask, "attention_mask": mask, "labels": labels}


def with_adapters(module: Any, options: argparse.Namespace) -> Any:
    torch.manual_seed(options.seed)
    config = peft.LoraConfig(
        task_type="CAUSAL_LM",
        r=options.rank,
        lora_alpha=2 * options.rank,
        target_modules="all-linear",
        fan_in_fan_out=any(isinstance(x, Conv1D) for x in module.modules()),
    )
    return peft.get_peft_model(module, config)


def convert(module: Any, length: int, share: export.Model | None = None) -> export.Model:
    """A model whose ``params`` are the adapters. The frozen base is in its ``buffers``."""
    batch = padded_batch([[0] * length, [0]], 2, length, (0,))
    tensors = {name: torch.tensor(x, dtype=torch.int64) for name, x in batch.items()}
    return export.from_torch(module, (), tensors | {"use_cache": False}, share=share)


def with_remat(model: export.Model, module: Any) -> export.Model:
    """A model that keeps only each block's input, and recomputes the rest for the gradient."""
    lists = {name: len(x) for name, x in module.named_modules() if type(x) is torch.nn.ModuleList}
    blocks = max(lists, key=lists.__getitem__)  # It ends in "h" in GPT-2, and "layers" in Llama.
    return model.remat(f"{blocks}.*")


def make_step(model: export.Model, optimizer: optim.Optimizer[Any]) -> Callable[..., Any]:
    """A step that reads the frozen weights where they are.

    Closing over them would compile them into the step, and returning them would copy them.
    """

    @functools.partial(jax.jit, donate_argnums=(0, 1))
    def step(params: Params, state: Any, buffers: Params, batch: Batch, key: Array) -> Any:
        def loss_of(params: Params) -> tuple[Array, Params]:
            outputs, updated = model.apply(params, buffers, **batch, key=key)
            return outputs["loss"], {name: updated[name] for name in model.written}

        (loss, written), grads = jax.value_and_grad(loss_of, has_aux=True)(params)
        params, state = optimizer.step(params, optim.clip_grad_norm(grads, 1.0)[0], state)
        return params, state, written, loss

    return step


def train_adapters(
    module: Any, train: Rows, held_out: Rows, options: argparse.Namespace
) -> tuple[export.Model, Any]:
    """The model with its trained adapters, and each step's loss."""
    training = with_remat(convert(module.train(), options.length), module)
    evaluating = convert(module.eval(), options.length, share=training)
    optimizer = optim.AdamW(lr=lambda count: options.lr * (1 - count / options.steps))
    step = make_step(training, optimizer)
    params, buffers, state = training.params, training.buffers, optimizer.init(training.params)
    unseen = padded_batch(held_out, HELD_OUT_BATCH, options.length, (options.seed,))

    @jax.jit
    def held_out_loss(params: Params, buffers: Params) -> Any:
        return evaluating.apply(params, buffers, **unseen)[0]["loss"]

    def advance(index: int, key: Array) -> Any:
        nonlocal params, state, buffers
        batch = padded_batch(train, options.batch, options.length, (options.seed, index))
        params, state, written, loss = step(params, state, buffers, batch, key)
        buffers = buffers | written
        return loss

    losses = train_and_plot(advance, lambda: held_out_loss(params, buffers), options)
    return dataclasses.replace(training, params=params, buffers=buffers), losses


def read_options(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = option_parser("lora", __doc__, lr=1e-3)
    parser.add_argument("--rank", type=int, default=8, help="of each adapter; default: %(default)s")
    parser.set_defaults(save=Path("out/lora"))
    return parse_options(parser, arguments, rank=1)


def main(arguments: Sequence[str] | None = None) -> None:
    options = read_options(arguments)
    text, base, tokenizer = read_inputs(options)
    train, held_out = paragraphs(text, tokenizer, options.length)
    print(f"{len(train):,} rows to train on, and {len(held_out):,} held out.")
    module = with_adapters(base, options)
    module.print_trainable_parameters()

    tuned, _ = train_adapters(module, train, held_out, options)

    module.load_state_dict(interop.to_torch(tuned.params), strict=False)
    module.save_pretrained(options.save, save_embedding_layers=False)
    print(f"Saved the adapters in {options.save}, for peft.PeftModel.from_pretrained.")
    print_sample(module, tuned, tokenizer, held_out[0], options)


if __name__ == "__main__":
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        main()
    except InputError as error:
        sys.exit(f"error: {error}")
