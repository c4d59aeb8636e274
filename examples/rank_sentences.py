"""Ranks sentences by how near their meaning is to a query's, with a published BERT model.

Each of the model's layers is one call of ops.transformer_encoder_layer_fwd. The default model
is downloaded from the Hugging Face hub on first use (90 MB).
"""

import argparse
import dataclasses
import io
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import charset_normalizer
import huggingface_hub
import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from jax import Array
from numpy.typing import NDArray
from tokenizers import Tokenizer

from jaxnative import ops

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
DEFAULT_QUERY = "How do I look after a young dog?"
DEFAULT_SENTENCES = (
    "The central bank raised interest rates again.",
    "Puppies need four small meals a day and short walks.",
    "Knead the dough until it is smooth, then let it rise.",
    "Cats spend most of the day asleep.",
    "The compiler fuses elementwise operations into one loop.",
)
BATCH_SIZE = 32

REQUIRED_FILES = ("config.json", "model.safetensors", "tokenizer.json")
OPTIONAL_FILES = ("sentence_bert_config.json", "1_Pooling/config.json")
SUPPORTED = {
    "model_type": "bert",
    "hidden_act": "gelu",
    "position_embedding_type": "absolute",
    "pooling_mode_mean_tokens": True,
}
EMBEDDINGS = {
    "words": "word_embeddings.weight",
    "segments": "token_type_embeddings.weight",
    "positions": "position_embeddings.weight",
    "scale": "LayerNorm.weight",
    "shift": "LayerNorm.bias",
}
LAYER_MODULES = {
    "proj_{}": "attention.output.dense",
    "norm_{}_1": "attention.output.LayerNorm",
    "ffn_{}_1": "intermediate.dense",
    "ffn_{}_2": "output.dense",
    "norm_{}_2": "output.LayerNorm",
}
"""The op's parameters, and the modules of a BERT layer that hold them."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Bert:
    embeddings: dict[str, Array]
    layers: list[dict[str, Any]]
    eps: float
    heads: int = dataclasses.field(metadata={"static": True})


def find_model(model: str) -> Path:
    """The folder of ``model``, which is a local one or a name on the hub."""
    folder = Path(model).expanduser()
    if not folder.is_dir():
        files = [*REQUIRED_FILES, *OPTIONAL_FILES]
        try:
            folder = Path(huggingface_hub.snapshot_download(model, allow_patterns=files))
        except (OSError, ValueError) as error:
            raise ValueError(f"{model} is not a folder, and the hub says: {error}") from error
    if missing := [name for name in REQUIRED_FILES if not (folder / name).is_file()]:
        raise ValueError(f"the model {model} lacks {', '.join(missing)}")
    return folder


def read_config(folder: Path) -> dict[str, Any]:
    """The settings of the network and of its pooling, which must be ones that ``encode`` has."""
    config: dict[str, Any] = {}
    for path in filter(Path.exists, (folder / name for name in ("config.json", *OPTIONAL_FILES))):
        try:
            config |= json.loads(path.read_bytes())
        except ValueError as error:
            raise ValueError(f"{path} is not valid JSON: {error}") from error
    for name, supported in SUPPORTED.items():
        if config.get(name, supported) != supported:
            raise ValueError(f"the model's {name} must be {supported!r}, got {config[name]!r}")
    return config


def layer_parameters(weights: dict[str, Array], prefix: str) -> dict[str, Array]:
    parameters = {}
    for kind in ("weight", "bias"):
        names = (f"{prefix}.attention.self.{part}.{kind}" for part in ("query", "key", "value"))
        parameters[f"qkv_{kind}"] = jnp.concatenate([weights[name] for name in names])
        for parameter, module in LAYER_MODULES.items():
            parameters[parameter.format(kind)] = weights[f"{prefix}.{module}.{kind}"]
    return parameters


def load(folder: Path) -> tuple[Bert, Tokenizer]:
    config = read_config(folder)
    weights = {
        name.removeprefix("bert."): jnp.asarray(array, jnp.float32)
        for name, array in safetensors.numpy.load_file(folder / "model.safetensors").items()
    }
    try:
        layers = range(config["num_hidden_layers"])
        bert = Bert(
            {name: weights[f"embeddings.{stored}"] for name, stored in EMBEDDINGS.items()},
            [layer_parameters(weights, f"encoder.layer.{index}") for index in layers],
            config["layer_norm_eps"],
            config["num_attention_heads"],
        )
    except KeyError as error:
        raise ValueError(f"the model in {folder} lacks {error}") from error
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(config.get("max_seq_length") or len(bert.embeddings["positions"]))
    return bert, tokenizer


@jax.jit
def encode(bert: Bert, tokens: Array, padding: Array) -> Array:
    """A unit vector for each row of ``tokens``: the mean of its outputs outside the padding."""
    table = bert.embeddings
    x = table["words"][tokens] + table["segments"][0] + table["positions"][: tokens.shape[1]]
    x = jax.nn.standardize(x, epsilon=bert.eps) * table["scale"] + table["shift"]
    for layer in bert.layers:
        x = ops.transformer_encoder_layer_fwd(
            x,
            x.shape[-1],
            bert.heads,
            use_gelu=True,
            norm_first=False,
            eps=bert.eps,
            mask=padding,
            mask_type=1,
            **layer,
        )
    pooled = jnp.mean(x, axis=1, where=~padding[:, :, None])
    return pooled / ops.norm(pooled, dim=1, keepdim=True)


def embed(bert: Bert, tokenizer: Tokenizer, sentences: Sequence[str]) -> NDArray[np.float32]:
    """Embeds any number of sentences, in batches of like length."""
    rows = [encoding.ids for encoding in tokenizer.encode_batch(list(sentences))]
    order = sorted(range(len(rows)), key=lambda index: -len(rows[index]))
    longest, width = bert.embeddings["positions"].shape
    vectors = np.empty((len(rows), width), np.float32)
    for start in range(0, len(rows), BATCH_SIZE):
        batch = order[start : start + BATCH_SIZE]
        lengths = np.array([len(rows[index]) for index in batch])
        # Each new shape compiles anew, so lengths are rounded up.
        padding = np.arange(min(-(-lengths[0] // 32) * 32, longest)) >= lengths[:, None]
        tokens = np.zeros(padding.shape, np.int32)
        tokens[~padding] = np.concatenate([rows[index] for index in batch])
        vectors[batch] = encode(bert, tokens, padding)
    return vectors


def read_sentences(path: Path) -> list[str]:
    """The lines of a text file that are not blank."""
    text = charset_normalizer.from_path(path).best()
    if text is None:
        raise ValueError(f"{path} is not a text file")
    if sentences := [line.strip() for line in str(text).splitlines() if line.strip()]:
        return sentences
    raise ValueError(f"{path} has no sentences")


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.rank_sentences", description=__doc__)
    parser.add_argument("query", nargs="?", default=DEFAULT_QUERY)
    parser.add_argument("sentences", nargs="*", help="what to rank (default: a few samples)")
    parser.add_argument("--file", type=Path, help="a text file of sentences, one on each line")
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a name on the hub, or a folder")
    parser.add_argument("--top", type=int, default=10, help="how many to show (default: 10)")
    options = parser.parse_intermixed_args(argv)
    if options.top < 1:
        parser.error(f"--top must be at least 1, got {options.top}")
    try:
        from_file = read_sentences(options.file) if options.file else []
        bert, tokenizer = load(find_model(options.model))
    except (OSError, ValueError, safetensors.SafetensorError) as error:
        parser.error(str(error))

    sentences = [*options.sentences, *from_file] or DEFAULT_SENTENCES
    vectors = embed(bert, tokenizer, [options.query, *sentences])
    similarities = vectors[1:] @ vectors[0]
    print(f"Cosine similarity to: {options.query}")
    for index in np.argsort(-similarities, kind="stable")[: options.top]:
        print(f"{similarities[index]:6.3f}  {sentences[index]}")


if __name__ == "__main__":
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack a sentence's letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    main()
