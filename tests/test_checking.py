"""`check_env`."""

import re

import pytest

from mindspore_envs import check_env
from tests.scripted import Counter
from tests.scripted.faulty import (
    BlowsUp,
    ChangesWithItsThread,
    FixesItsSeed,
    IgnoresSeeds,
    Misshapen,
    NeedsItsThread,
    Strays,
)
from tests.scripted.teams import Skirmish


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "problem"),
    [
        (Strays, "observation held .*outside its bounds 0.0 to 2.0"),
        (Misshapen, r"observation must have shape \(3,\)"),
        (BlowsUp, "reward held nan"),
        (IgnoresSeeds, "The seed is ignored"),
        (FixesItsSeed, "play the same episode"),
        (NeedsItsThread, "fails only in a graph.*no context"),
        (ChangesWithItsThread, "A graph and PyNative mode differ"),
    ],
)
def test_each_fault_is_found_alone(source, problem, capsys):
    (finding,) = check_env(source, 20)
    assert re.search(problem, finding.problem)
    assert finding.remedy in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("source", [Counter, Skirmish, "Blackjack-v1"])
def test_a_sound_environment_has_no_findings(source):
    assert check_env(source, 20) == []
