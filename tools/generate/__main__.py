"""Writes each file in a process of its own, since the forms are read from the first."""

import importlib
import subprocess
import sys

WRITERS = ("overloads", "stub", "reference")


def main() -> None:
    if len(sys.argv) == 1:
        for name in WRITERS:
            subprocess.run([sys.executable, "-m", __package__, name], check=True)
        return
    writer = importlib.import_module(f"{__package__}.{sys.argv[1]}")
    writer.PATH.write_text(writer.render(), "utf-8")


if __name__ == "__main__":
    main()
