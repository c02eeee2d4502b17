"""The planning examples run as they stand, and play well."""

import re

import pytest

from tests.support import ROOT, script

pytestmark = pytest.mark.slow


def output_of(folder, *commands):
    """They share one fresh interpreter, where a warning that comes only once still shows."""
    text = f"""
        import os, runpy, sys
        for command in {commands}:
            sys.argv = command.split()
            runpy.run_path(os.path.join({str(ROOT / "examples")!r}, sys.argv[0]), None, "__main__")
    """
    done = script(text, folder)
    assert "[WARNING]" not in done.stderr
    return done.stdout


def mean_return(output):
    return float(re.search(r"episodes: (\S+)", output)[1])


@pytest.mark.parametrize(
    ("search", "control", "share"),
    [
        ("--games 32 --rounds 10", "--samples 64", 0.9),
        pytest.param("", "", 0.95, marks=pytest.mark.extended),
    ],
)
def test_they_win_connect_four_and_swing_pendulum_up(search, control, share, tmp_path):
    output = output_of(tmp_path, f"tree_search.py {search}", f"sampling_control.py {control}")
    wins, games = map(int, re.search(r"won (\d+) of (\d+) games", output).groups())
    assert wins >= share * games
    assert mean_return(output) > -250  # Random actions score about -1,200.


@pytest.mark.extended
def test_sampling_control_runs_half_cheetah(tmp_path):
    flags = "--env HalfCheetah-v5 --episodes 1 --samples 64 --horizon 10 --max-steps 200"
    # Random actions score below 0.
    assert mean_return(output_of(tmp_path, f"sampling_control.py {flags}")) > 200
