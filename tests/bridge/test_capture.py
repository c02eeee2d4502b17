"""Under `capture_mode="trace"` or `"bytecode"`, every host call is refused before it acts."""

import sys
from pathlib import Path

import pytest

from tests.support import python

NO_BYTECODE = pytest.mark.skipif(sys.version_info >= (3, 12), reason="MindSpore refuses it")


@pytest.mark.slow
@pytest.mark.parametrize("capture", ["trace", pytest.param("bytecode", marks=NO_BYTECODE)])
def test_host_calls_are_refused_and_other_functions_are_captured(capture, tmp_path):
    """A trace reads the source of every frame, and those of `python -m` and of xdist have none."""
    python(Path(__file__).with_name("capture_cases.py"), capture, cwd=tmp_path)
