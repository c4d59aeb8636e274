"""Chats with a Hugging Face model, whose answers are generated in JAX and printed as they come.

Needs torch and transformers. The default model is downloaded on first use (270 MB).
"""

import argparse
import sys
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import transformers

from examples.fine_tune import load
from examples.gpt.corpus import InputError
from jaxnative import export

Messages = list[dict[str, str]]


def prompt_for(messages: Messages, tokenizer: Any, room: int) -> list[int] | None:
    """The tokens of as many of the latest turns as fit. None if the last does not."""
    for first in range(0, len(messages), 2):
        turns = messages[first:]
        ids: list[int] = tokenizer.apply_chat_template(turns, add_generation_prompt=True).input_ids
        if len(ids) <= room:
            return ids
    return None


def answer(generator: export.Generator, tokenizer: Any, prompt: list[int], **options: Any) -> str:
    printer: Any = transformers.TextStreamer(tokenizer, skip_special_tokens=True)
    ids, tokens = np.array([prompt]), []
    for token in generator.stream(ids, attention_mask=np.ones_like(ids), **options):
        printer.put(token)
        tokens += token.tolist()
    printer.end()
    return str(tokenizer.decode(tokens, skip_special_tokens=True))


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.chat", description=__doc__)
    add, default = parser.add_argument, "default: %(default)s"
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help=f"or a folder; {default}")
    add("--max-length", type=int, default=1024, help=f"tokens that it remembers; {default}")
    add("--max-new-tokens", type=int, default=256, help=f"in an answer; {default}")
    add("--temperature", type=float, default=0.3, help=f"0 is greedy; {default}")
    add("--seed", type=int, default=0, help=default)
    options = parser.parse_args(arguments)
    if not (0 < options.max_new_tokens < options.max_length and options.temperature >= 0):
        parser.error("--max-new-tokens must be from 1 to under --max-length, --temperature from 0")

    module, tokenizer = load(options.model)
    if not tokenizer.chat_template:
        raise InputError(f"{options.model} has no chat template; choose a model that is for chat")
    print("Converting the model, which may take a minute.")
    generator = export.generator(module, options.max_length)
    del module
    settings = {"max_new_tokens": options.max_new_tokens, "do_sample": options.temperature > 0}
    settings["temperature"] = options.temperature

    messages: Messages = []
    print("Type a message. The first answer waits for a compilation.\n> ", end="", flush=True)
    for line in sys.stdin:
        asked = [*messages, {"role": "user", "content": line.strip()}]
        if prompt := prompt_for(asked, tokenizer, options.max_length - options.max_new_tokens):
            key = jax.random.fold_in(jax.random.key(options.seed), len(messages))
            text = answer(generator, tokenizer, prompt, key=key, **settings)
            messages = [*asked, {"role": "assistant", "content": text}]
        else:
            print("That message is too long for --max-length.")
        print("> ", end="", flush=True)
    print()


if __name__ == "__main__":
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        main()
    except InputError as error:
        sys.exit(f"error: {error}")
