"""Classifies images with a saved PyTorch model, and needs no torch.

python -m examples.classify.save writes the model's file.
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from examples.classify import DEFAULT_FILE, SIDE
from jaxnative import export

MARGIN = 1 / 16
"""The share of each edge that is cut off, as in ImageNet's evaluation."""


def read_image(path: Path) -> NDArray[np.uint8]:
    """The square in the middle of the picture, upright and in RGB."""
    with Image.open(path) as image:
        upright = ImageOps.exif_transpose(image).convert("RGB")
    return np.asarray(ImageOps.fit(upright, (SIDE, SIDE), bleed=MARGIN))


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.classify", description=__doc__)
    parser.add_argument("images", nargs="+", type=Path, metavar="IMAGE")
    parser.add_argument("--file", type=Path, default=DEFAULT_FILE, help="default: %(default)s")
    options = parser.parse_intermixed_args(argv)
    if not options.file.exists():
        parser.error(f"there is no {options.file}; write it with python -m examples.classify.save")
    try:
        model = export.load(options.file)
        labels = json.loads(options.file.with_suffix(".json").read_bytes())
        images = [read_image(path) for path in options.images]
    except (OSError, ValueError) as error:
        parser.error(str(error))

    for path, image in zip(options.images, images, strict=True):
        [probabilities] = np.asarray(model(image[None]))
        print(path)
        for index in np.argsort(-probabilities)[:3]:
            print(f"{probabilities[index]:8.1%}  {labels[index]}")


if __name__ == "__main__":
    main()
