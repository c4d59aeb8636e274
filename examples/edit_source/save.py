"""Writes a GPT-2 of the Hugging Face hub as JAX source, with its weights and its tokenizer.

Needs torch and transformers. The default model is downloaded on first use (350 MB).
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import torch
import transformers
from safetensors.flax import save_file

from examples.edit_source import DEFAULT_FOLDER, SOURCE, TOKENIZER, WEIGHTS
from jaxnative import export


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m examples.edit_source.save", description=__doc__
    )
    parser.add_argument("--model", default="distilbert/distilgpt2", help="default: %(default)s")
    parser.add_argument("--folder", type=Path, default=DEFAULT_FOLDER, help="default: %(default)s")
    options = parser.parse_args(arguments)
    try:
        module = transformers.AutoModelForCausalLM.from_pretrained(
            options.model, dtype=torch.float32
        )
        tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    except (OSError, ValueError) as error:
        parser.error(f"cannot load {options.model} as a language model: {error}")

    ids = torch.zeros(2, 8, dtype=torch.int64)
    model = export.from_torch(module, (ids,), {"use_cache": False})

    options.folder.mkdir(parents=True, exist_ok=True)
    (options.folder / SOURCE).write_text(model.source(), "utf-8")
    save_file(model.params | model.buffers, options.folder / WEIGHTS)
    tokenizer.backend_tokenizer.save(str(options.folder / TOKENIZER))
    print(f"Saved {options.folder / SOURCE}. Now run: python -m examples.edit_source")


if __name__ == "__main__":
    main()
