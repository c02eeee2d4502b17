"""The planning examples run as they stand, and play well."""

import re

import pytest

from tests.support import ROOT, python

pytestmark = pytest.mark.slow


def numbers_from(name, flags, pattern, folder):
    done = python(ROOT / "examples" / f"{name}.py", *flags.split(), cwd=folder)
    assert "[WARNING]" not in done.stderr
    return map(float, re.search(pattern, done.stdout).groups())


def in_full(*values):
    return pytest.param(*values, marks=pytest.mark.extended)


@pytest.mark.parametrize(("flags", "share"), [("--games 32 --rounds 10", 0.9), in_full("", 0.95)])
def test_tree_search_beats_a_random_player(flags, share, tmp_path):
    wins, games = numbers_from("tree_search", flags, r"won (\d+) of (\d+) games", tmp_path)
    assert wins >= share * games


@pytest.mark.parametrize(
    ("flags", "least"),
    [
        # Random actions score about -1,200 on Pendulum, and below 0 on HalfCheetah.
        ("--samples 64", -250),
        in_full("", -250),
        in_full("--env HalfCheetah-v5 --episodes 1 --samples 64 --horizon 10 --max-steps 200", 200),
    ],
)
def test_sampling_control_needs_no_learning(flags, least, tmp_path):
    (mean,) = numbers_from("sampling_control", flags, r"episodes: (\S+)", tmp_path)
    assert mean > least
