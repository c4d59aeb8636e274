"""The text to train on."""

import dataclasses
import hashlib
import re
import sys
import unicodedata
from pathlib import Path
from pydoc_data.topics import topics

import charset_normalizer
import numpy as np
from numpy.typing import NDArray

Tokens = NDArray[np.int32]

HELD_OUT_SHARE = 0.1
SHORTEST_TEXT = 2000


class InputError(Exception):
    """A fault in what the user gave, with a message that says what to do."""


def language_reference() -> str:
    """Python's language reference. Its topics overlap, so each paragraph is kept just once."""
    paragraphs = re.split(r"\n{2,}", "\n\n".join(topics.values()))
    return "\n\n".join(dict.fromkeys(paragraphs))


def read_text(path: Path, encoding: str | None = None) -> str:
    """The contents of a text file, with Unix line ends. By default its encoding is guessed."""
    try:
        data = path.read_bytes()
        guess = None if encoding else charset_normalizer.from_bytes(data).best()
        used = encoding or (guess.encoding if guess else "utf-8")
        text = data.decode(used)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except LookupError:
        raise InputError(f"{encoding!r} is not the name of a text encoding") from None
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path} is not text in {used}: {error.reason} at byte {error.start:,} of "
            f"{len(data):,}. If it is whole, name its encoding with --encoding"
        ) from None
    if guess and not used.startswith(("utf", "ascii")):
        print(f"Reading {path} as {used}. If that is wrong, pass --encoding.", file=sys.stderr)
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    text = unicodedata.normalize("NFC", text)  # Or an accent may be a character of its own.
    if not text.strip():
        raise InputError(f"{path} is empty")
    if len(text) < SHORTEST_TEXT:
        raise InputError(f"{path} has {len(text)} characters; training needs {SHORTEST_TEXT}")
    return text


@dataclasses.dataclass(frozen=True)
class Corpus:
    """A text as indices into its alphabet. Its end is held out from training."""

    alphabet: str
    train: Tokens
    held_out: Tokens
    digest: str

    @classmethod
    def of(cls, text: str) -> "Corpus":
        encoded = text.encode("utf-32-le")
        codes, tokens = np.unique(np.frombuffer(encoded, "<u4"), return_inverse=True)
        train, held_out = np.split(tokens.astype(np.int32), [-int(len(text) * HELD_OUT_SHARE)])
        return cls("".join(map(chr, codes)), train, held_out, hashlib.sha256(encoded).hexdigest())

    def decode(self, tokens: Tokens) -> str:
        return "".join(self.alphabet[token] for token in tokens)

    def bigram_loss(self) -> float:
        """The held-out loss, in nats, of a model that sees just the previous character."""
        size = len(self.alphabet)
        seen = np.sort(self.train[:-1].astype(np.int64) * size + self.train[1:])
        firsts = self.held_out[:-1].astype(np.int64)
        pairs = firsts * size + self.held_out[1:]
        counts = np.searchsorted(seen, pairs, "right") - np.searchsorted(seen, pairs)
        totals = np.bincount(self.train[:-1], minlength=size)[firsts]
        return float(-np.log((counts + 1 / size) / (totals + 1)).mean())


def windows(tokens: Tokens, count: int, length: int, seed: tuple[int, ...]) -> Tokens:
    """``count`` random runs of ``length`` tokens. They depend on ``seed`` alone."""
    starts = np.random.default_rng(seed).integers(len(tokens) - length + 1, size=(count, 1))
    return np.take(tokens, starts + np.arange(length))
