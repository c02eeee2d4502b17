"""Running one function in each of MindSpore's modes, and comparing nests."""

import os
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
    """Equal structure, shapes and values."""
    if isinstance(expected, dict):
        assert got.keys() == expected.keys()
        for key in expected:
            assert_same(got[key], expected[key], tolerance)
    elif isinstance(expected, tuple):
        assert isinstance(got, tuple)
        for got_part, expected_part in zip(got, expected, strict=True):
            assert_same(got_part, expected_part, tolerance)
    else:
        got, expected = np.asarray(numpy(got), float), np.asarray(numpy(expected), float)
        assert got.shape == expected.shape
        np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance)


def python(*arguments, cwd, check=True):
    """Run a fresh interpreter that can import this checkout."""
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert not check or done.returncode == 0, done.stdout + done.stderr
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
