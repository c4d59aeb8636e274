"""The models. Each maps one tensor to logits, whose classes are in dimension 1."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import transformers
from torch import Tensor, nn

# The head then has the share of the arithmetic that it has in the smallest GPT-2, a third.
VOCABULARY = 8000
BYTES, CLASSES, SEGMENTS = 256, 1000, 8
PADDING = 0
TRANSFORMER = {"hidden_size": 320, "num_hidden_layers": 4, "num_attention_heads": 5}


class Subject(NamedTuple):
    """A model, and a batch to run it on."""

    size: str
    build: Callable[[], nn.Module]
    example: Callable[[], Tensor]


class HuggingFace(nn.Module):
    """A model of ``transformers`` with random weights, and its default dropout."""

    def __init__(self, name: str, **settings: Any) -> None:
        super().__init__()
        kind = getattr(transformers, name)
        self.model = kind(kind.config_class(**settings))

    def forward(self, x: Tensor) -> Any:
        return self.model(x).logits


class Decoder(HuggingFace):
    def forward(self, x: Tensor) -> Any:
        return self.model(x, use_cache=False).logits.flatten(0, 1)


class Encoder(HuggingFace):
    def forward(self, x: Tensor) -> Any:
        return self.model(x, attention_mask=x != PADDING).logits.flatten(0, 1)


def _two_convolutions(channels: int, width: int) -> nn.Module:
    layers = (
        (nn.Conv2d(each, width, 3, padding=1, bias=False), nn.BatchNorm2d(width), nn.ReLU())
        for each in (channels, width)
    )
    return nn.Sequential(*(part for layer in layers for part in layer))


class UNet(nn.Module):
    """Gives each pixel a class."""

    def __init__(self, *widths: int) -> None:
        super().__init__()
        self.down = nn.ModuleList(map(_two_convolutions, (3, *widths), widths))
        rising = list(zip(widths[:0:-1], widths[-2::-1], strict=True))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(*pair, 2, stride=2) for pair in rising)
        self.up = nn.ModuleList(_two_convolutions(2 * width, width) for _, width in rising)
        self.head = nn.Conv2d(widths[0], SEGMENTS, 1)

    def forward(self, x: Tensor) -> Any:
        skips: list[Tensor] = []
        for down in self.down:
            skips.append(down(nn.functional.max_pool2d(skips[-1], 2) if skips else x))
        x = skips.pop()
        for grow, up in zip(self.grow, self.up, strict=True):
            x = up(torch.cat([skips.pop(), grow(x)], 1))
        return self.head(x)


class Recurrent(nn.Module):
    """Predicts the next byte."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(BYTES, width)
        self.lstm = nn.LSTM(width, width, 2, batch_first=True, dropout=0.2)
        self.head = nn.Linear(width, BYTES)

    def forward(self, x: Tensor) -> Any:
        return self.head(self.lstm(self.embedding(x))[0]).flatten(0, 1)


def _tokens() -> Tensor:
    return torch.randint(1, VOCABULARY, (6, 96))


def _padded_tokens() -> Tensor:
    return _tokens().masked_fill(torch.arange(96) >= torch.arange(96, 48, -8)[:, None], PADDING)


_TEXT: dict[str, Any] = {
    **TRANSFORMER,
    "vocab_size": VOCABULARY,
    "bos_token_id": 1,
    "eos_token_id": 1,
}
_ON_TOKENS = "4 layers of 320, 6 x 96 tokens"

SUBJECTS = {
    "GPT-2": Subject(_ON_TOKENS, lambda: Decoder("GPT2LMHeadModel", **_TEXT), _tokens),
    "Llama": Subject(
        _ON_TOKENS,
        lambda: Decoder("LlamaForCausalLM", **_TEXT, intermediate_size=864, num_key_value_heads=1),
        _tokens,
    ),
    "BERT": Subject(
        _ON_TOKENS,
        lambda: Encoder("BertForMaskedLM", **_TEXT, intermediate_size=1280),
        _padded_tokens,
    ),
    "ViT": Subject(
        "4 layers of 320, 6 images of 128",
        lambda: HuggingFace(
            "ViTForImageClassification",
            **TRANSFORMER,
            intermediate_size=1280,
            image_size=128,
            num_labels=CLASSES,
        ),
        lambda: torch.randn(6, 3, 128, 128),
    ),
    "ResNet-18": Subject(
        "3/4 of its width, 8 images of 128",
        lambda: HuggingFace(
            "ResNetForImageClassification",
            layer_type="basic",
            depths=[2, 2, 2, 2],
            embedding_size=48,
            hidden_sizes=[48, 96, 192, 384],
            num_labels=CLASSES,
        ),
        lambda: torch.randn(8, 3, 128, 128),
    ),
    "MobileNetV2": Subject(
        "8 images of 128",
        lambda: HuggingFace(
            "MobileNetV2ForImageClassification", tf_padding=False, num_labels=CLASSES
        ),
        lambda: torch.randn(8, 3, 128, 128),
    ),
    "UNet": Subject(
        "32 to 128 channels, 8 images of 64",
        lambda: UNet(32, 64, 128),
        lambda: torch.randn(8, 3, 64, 64),
    ),
    "LSTM": Subject(
        "2 layers of 384, 16 x 64 bytes",
        lambda: Recurrent(384),
        lambda: torch.randint(BYTES, (16, 64)),
    ),
}
