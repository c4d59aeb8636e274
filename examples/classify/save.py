"""Saves a Hugging Face image classifier as a .pt2 file, and its labels beside it as JSON.

Needs torch and transformers. The default model is downloaded on first use (100 MB).
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

import torch
import transformers

from examples.classify import DEFAULT_FILE, SIDE


class Classifier(torch.nn.Module):
    """From RGB bytes to probabilities, so that the file holds the normalisation too."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.network = transformers.AutoModelForImageClassification.from_pretrained(name)
        settings, _ = transformers.ImageProcessingMixin.get_image_processor_dict(name)
        self.mean, self.std = (torch.tensor(settings[key]) for key in ("image_mean", "image_std"))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        pixels = (images / 255 - self.mean) / self.std
        return torch.softmax(self.network(pixels.permute(0, 3, 1, 2)).logits, 1)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.classify.save", description=__doc__)
    parser.add_argument("--model", default="microsoft/resnet-50", help="a hub name or a folder")
    parser.add_argument("--file", type=Path, default=DEFAULT_FILE, help="default: %(default)s")
    options = parser.parse_args(argv)
    try:
        module = Classifier(options.model).eval()
        example = torch.zeros(2, SIDE, SIDE, 3, dtype=torch.uint8)
        program = torch.export.export(
            module, (example,), dynamic_shapes=[{0: torch.export.Dim.AUTO}]
        )
        labels = [label for _, label in sorted(module.network.config.id2label.items())]
        options.file.parent.mkdir(parents=True, exist_ok=True)
        options.file.with_suffix(".json").write_text(json.dumps(labels))
        torch.export.save(program, options.file)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    print(f"Saved {options.file}. Now run python -m examples.classify, which needs no torch.")


if __name__ == "__main__":
    main()
