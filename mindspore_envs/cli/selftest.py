"""The `selftest` command: it runs each check eagerly and compiled, and prints a report."""

import collections
import contextlib
import importlib.metadata
import importlib.util
import itertools
import os
import platform
import tempfile
import textwrap
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import mindspore as ms

import mindspore_envs
from mindspore_envs.cli.selftest_checks import CHECKS, Check, Compile

_EXTRAS = {"host": ("onnx", "onnxruntime"), "compiled": ("numba",)}
_ERROR_LINES = 12
_numbers = itertools.count()


def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    # MindSpore would warn, in the midst of the report, that a function of this name is known.
    function.__name__ += f"_{next(_numbers)}"
    return ms.jit(function, backend="ms_backend")


MODES: dict[str, Compile] = {"eager": lambda function: function, "compiled": _compiled}


def selftest(device: str | None) -> bool:
    """Run every check, print a report, and return whether all that could run have passed."""
    _print_versions()
    try:
        if device:
            ms.set_device(device)
        print(f"Device: {ms.get_context('device_target')}\n", flush=True)
        ms.ops.ones(1).asnumpy()
    except Exception as error:
        print(f"FAILED: MindSpore cannot use the device. Try --device CPU.\n{_described(error)}")
        return False
    with _in_scratch_folder():
        results = [_run(name, check, mode) for name, check in CHECKS.items() for mode in MODES]
    counts = collections.Counter(results)
    print(f"\n{counts['ok']} passed, {counts['FAILED']} failed, {counts['not run']} not run")
    return not counts["FAILED"]


def _print_versions() -> None:
    print(f"mindspore_envs {mindspore_envs.__version__}, MindSpore {ms.__version__}")
    print(f"Python {platform.python_version()} on {platform.platform()}")
    print(", ".join(map(_version, ("numpy", "gymnasium", "numba", "onnx", "onnxruntime"))))


def _version(package: str) -> str:
    try:
        return f"{package} {importlib.metadata.version(package)}"
    except importlib.metadata.PackageNotFoundError:
        return f"no {package}"


def _run(name: str, check: Check, mode: str) -> str:
    # The name comes first, so that it shows which check it was if the process dies.
    print(f"{name + ', ' + mode:<44}", end="", flush=True)
    if check.extra and not all(map(importlib.util.find_spec, _EXTRAS[check.extra])):
        print(f"not run: it needs mindspore_envs[{check.extra}]")
        return "not run"
    start = time.perf_counter()
    try:
        check.run(MODES[mode])
    except Exception as error:
        print(f"FAILED\n{_described(error)}", flush=True)
        return "FAILED"
    print(f"ok ({time.perf_counter() - start:.1f} s)", flush=True)
    return "ok"


def _described(error: Exception) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    text = f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}: {error}"
    lines = [line for line in text.splitlines() if line.strip("- ")]
    return textwrap.indent("\n".join(lines[:_ERROR_LINES]), "    ")


@contextlib.contextmanager
def _in_scratch_folder() -> Iterator[None]:
    """Run the block in a temporary folder.

    A check writes a checkpoint, and MindSpore writes files when a graph fails to compile.
    """
    before = os.getcwd()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        os.chdir(folder)
        try:
            yield
        finally:
            os.chdir(before)
