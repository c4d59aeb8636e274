"""Describes a .pt2 file, or prints its model as JAX source. It needs no torch."""

import argparse
import math
import sys

from jaxnative.export._convert import make_model, validated
from jaxnative.export._description import describe
from jaxnative.export._ir.program import Program
from jaxnative.export._ir.sizes import Sizes
from jaxnative.export._prepare import LOSSES
from jaxnative.export._read.archive import opened


def _summary(program: Program) -> str:
    types = [weight.value.tensor for weight in program.weights.values()]
    size = sum(math.prod(Sizes({}).shape(each.shape)) * each.dtype.itemsize for each in types)
    targets = [node.origin.target for node in program.graph.walk()]
    lines = [
        *describe(program),
        f"size: {size / 1e6:,.1f} MB of weights, and {len(targets):,} calls",
        *([f"note: {program.lost_gradient}"] if program.lost_gradient else []),
        f"All {len(set(targets))} of its operators are supported.",
    ]
    return "\n".join(lines) + "\n"


def main(argv: list[str] | None = None) -> int:
    """0 if the model converts, and 1 if it does not."""
    parser = argparse.ArgumentParser(prog="python -m jaxnative.export", description=__doc__)
    parser.add_argument("file", help="written by torch.export.save")
    parser.add_argument("--source", action="store_true", help="print the model as a Python module")
    parser.add_argument(
        "--allow", action="append", default=[], choices=LOSSES[:2], help="as for export.load"
    )
    options = parser.parse_args(argv)
    try:
        with opened(options.file) as recording:
            program = validated(recording, frozenset(options.allow))
            if options.source:
                text = make_model(program, recording.stored).source()
            else:
                text = _summary(program)
    except (OSError, ValueError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    print(text, end="")
    return 0


if __name__ == "__main__":
    sys.exit(main())
