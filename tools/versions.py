"""Run the contract suite on each stack of versions, and open each stack's files on the others.

    python tools/versions.py [stack ...]

Each stack gets its own environment in .venv-versions/, on the Python that runs this script.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# What a stack leaves out is the newest that pyproject.toml allows, unless it asks for the lowest.
STACKS = {
    # The newest SciPy, which MindSpore would bring, rules out the oldest NumPy.
    "oldest": ["mindspore==2.7.1", "scipy>=1.11.4", "--resolution=lowest-direct"],
    "2.7": ["mindspore==2.7.2", "gymnasium==1.1.1", "numba==0.62.*", "numpy==1.26.*"],
    "2.8": ["mindspore==2.8.*", "gymnasium==1.2.*", "numba==0.64.*"],
    "2.9": ["mindspore==2.9.*", "gymnasium==1.3.*", "numba==0.66.*"],
    "newest": ["mindspore==2.10.*"],
}
TEST_TOOLS = ["pytest>=8.3", "pytest-timeout>=2.3", "pytest-xdist>=3.6"]
REPORTED = ("mindspore", "gymnasium", "numba", "numpy", "onnx", "onnxruntime")


def passes(*command: object) -> bool:
    variables = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.run(list(map(str, command)), cwd=ROOT, env=variables).returncode == 0


def uv(*arguments: object) -> str:
    command = [sys.executable, "-m", "uv", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout


def installed(name: str) -> Path:
    """The interpreter of a new environment, since one that was kept might hold other versions."""
    folder = ROOT / ".venv-versions" / name
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    wanted = ["-r", "pyproject.toml", "--extra=host", "--extra=compiled", *TEST_TOOLS]
    uv("venv", "--quiet", "--clear", "--python", sys.executable, folder)
    uv("pip", "install", "--quiet", "--python", python, "--no-build", *wanted, *STACKS[name])
    found = uv("pip", "freeze", "--quiet", "--python", python).split()
    print(f"{name}:", *(each for each in found if each.split("==")[0] in REPORTED), flush=True)
    return python


def exchange_files(pythons: dict[str, Path]) -> dict[str, bool]:
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        for verb, (name, python) in itertools.product(("write", "open"), pythons.items()):
            writers = [name] if verb == "write" else pythons
            folders = [Path(folder, writer) for writer in writers]
            results[f"{name}: {verb} files"] = passes(python, "tools/exchange.py", verb, *folders)
    return results


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("stacks", nargs="*", help=f"any of {', '.join(STACKS)}; by default all")
    names = parser.parse_args().stacks or list(STACKS)
    if unknown := set(names) - set(STACKS):
        parser.error(f"There is no stack {min(unknown)}. Choose from {', '.join(STACKS)}.")
    pythons = {name: installed(name) for name in names}
    results = exchange_files(pythons) if len(pythons) > 1 else {}
    suite = ["-m", "pytest", "-q", "-m", "contract"]
    results |= {f"{name}: contract suite": passes(pythons[name], *suite) for name in pythons}
    for check, has_passed in results.items():
        print(check, "passed" if has_passed else "FAILED")
    return not all(results.values())


if __name__ == "__main__":
    sys.exit(main())
