"""Running one function in each of MindSpore's modes, and comparing nests."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import mindspore as ms
import numpy as np
from mindspore import nn

from mindspore_envs.core.nests import map_leaves

ROOT = Path(__file__).parent.parent


class _Holder(nn.Cell):
    def __init__(self, function):
        super().__init__(auto_prefix=False)
        self.function = function

    def construct(self, *arguments):
        return self.function(*arguments)


def in_mode(mode, function):
    """`function` run eagerly, under `ms.jit`, or in a GRAPH_MODE Cell; its results as NumPy."""

    def call(*arguments):
        return function(*arguments)

    runner = {"eager": call, "jit": ms.jit(call), "graph": _Holder(function)}[mode]

    def run(*arguments):
        if mode == "graph":
            ms.set_context(mode=ms.GRAPH_MODE)
        try:
            return numpy(runner(*map(ms.mutable, arguments)))
        finally:
            if mode == "graph":
                ms.set_context(mode=ms.PYNATIVE_MODE)

    return run


def numpy(nest):
    return map_leaves(lambda leaf: leaf.asnumpy() if isinstance(leaf, ms.Tensor) else leaf, nest)


def assert_same(got, expected, tolerance=0.0):
    """Equal structure, shapes and values, and equal dtypes wherever both sides have one.

    `tolerance` is for floats. Integers are compared exactly, however large.
    """
    if isinstance(expected, dict):
        assert got.keys() == expected.keys()
        for key in expected:
            assert_same(got[key], expected[key], tolerance)
    elif isinstance(expected, tuple):
        assert isinstance(got, tuple)
        for got_part, expected_part in zip(got, expected, strict=True):
            assert_same(got_part, expected_part, tolerance)
    else:
        _assert_same_leaf(numpy(got), numpy(expected), tolerance)


def _assert_same_leaf(got, expected, tolerance):
    if hasattr(got, "dtype") and hasattr(expected, "dtype"):
        assert got.dtype == expected.dtype, f"Expected {expected.dtype}, got {got.dtype}."
    got, expected = np.asarray(got), np.asarray(expected)
    assert got.shape == expected.shape, f"Expected shape {expected.shape}, got {got.shape}."
    if tolerance and "f" in (got.dtype.kind, expected.dtype.kind):
        got, expected = got.astype(float), expected.astype(float)
        np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance)
    elif got.dtype == expected.dtype:
        np.testing.assert_array_equal(got, expected)
    else:
        # NumPy would compare them as float64, which rounds large integers. Python does not.
        np.testing.assert_array_equal(got.astype(object), expected.astype(object))


def narrowed(nest):
    """A reference's 64-bit arrays in the 32 bits that environments give by default."""
    narrow = {"float64": np.float32, "int64": np.int32}

    def convert(leaf):
        name = str(getattr(leaf, "dtype", ""))
        return leaf.astype(narrow[name]) if name in narrow else leaf

    return map_leaves(convert, nest)


def python(*arguments, cwd, check=True):
    """Run a fresh interpreter that can import this checkout."""
    paths = filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert not check or done.returncode == 0, done.stdout + done.stderr
    # Whether this is said depends on the machine's speed, and on what earlier tests have cached.
    done.stderr = re.sub(r"(?m)^mindspore_envs: compiling .*\n", "", done.stderr)
    return done


def script(text, folder, check=True):
    """MindSpore compiles only what has a source file."""
    (folder / "script.py").write_text(textwrap.dedent(text))
    return python("script.py", cwd=folder, check=check)


def counts(observation):
    return numpy(observation)[..., :2].tolist()


def moments(statistics):
    return tuple(numpy(part).copy() for part in (statistics.count, statistics.mean, statistics.var))


def moments_of(rows):
    rows = np.array(rows, float)
    return len(rows), rows.mean(0), rows.var(0)


def run_remedy(refusal, **names):
    """Run the line of code that an error spells out in backticks."""
    exec(re.search(r"`([\w.]+ = [^`]+)`[^`]*$", str(refusal.value).partition("\n")[0])[1], names)
