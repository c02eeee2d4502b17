"""A script that runs several examples in one process, to share MindSpore's start among them.

Each argument is `folder: example.py flags...`. The example's files go into that folder, and so
does what it prints, as printed.txt.
"""

import contextlib
import runpy
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(folder, example, *flags):
    folder.mkdir()
    sys.argv = [str(EXAMPLES / example), *flags, "--out", str(folder)]
    with open(folder / "printed.txt", "w") as file, contextlib.redirect_stdout(file):
        runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        name, command = argument.split(":", 1)
        run(Path(name), *command.split())
