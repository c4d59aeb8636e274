"""Prints a .pt2 file's inputs, outputs, size and unsupported operators, without torch."""

import argparse
import math
import sys

from jaxnative.export._archive import opened
from jaxnative.export._description import describe
from jaxnative.export._support import obstacles


def main(argv: list[str] | None = None) -> int:
    """0 if the model converts, and 1 if it does not."""
    parser = argparse.ArgumentParser(prog="python -m jaxnative.export", description=__doc__)
    parser.add_argument("file", help="written by torch.export.save")
    try:
        with opened(parser.parse_args(argv).file) as (program, _):
            lines, problems = describe(program), obstacles(program)
    except (OSError, ValueError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    specs = [
        program.graph.specs[each.placeholder] for each in program.weights if each.name == each.leaf
    ]
    size = sum(math.prod(map(int, spec.shape)) * spec.dtype.itemsize for spec in specs)
    nodes = [node for _, node in program.graph.walk()]
    lines += [
        f"size: {size / 1e6:,.1f} MB of weights, and {len(nodes):,} calls",
        problems or f"All {len({node.target for node in nodes})} of its operators are supported.",
    ]
    print("\n".join(lines))
    return int(bool(problems))


if __name__ == "__main__":
    sys.exit(main())
