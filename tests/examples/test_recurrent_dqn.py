"""The recurrent DQN runs, and needs its memory."""

import argparse
import re
import runpy

import pytest

from tests.support import ROOT, python

EXAMPLE = ROOT / "examples" / "recurrent_dqn.py"


def mean_return(output):
    return float(re.search(r"Mean return over 400 episodes: (\S+)", output)[1])


@pytest.mark.slow
def test_it_only_guesses_after_two_eager_updates(capsys):
    args = argparse.Namespace(eager=True, updates=2, forget=False, seed=0)
    runpy.run_path(str(EXAMPLE))["main"](args)
    assert abs(mean_return(capsys.readouterr().out)) < 0.2


@pytest.mark.extended
def test_it_recalls_the_cue_which_a_feed_forward_network_cannot(tmp_path):
    recurrent, forgetful = (python(EXAMPLE, *x, cwd=tmp_path) for x in ([], ["--forget"]))
    assert mean_return(recurrent.stdout) == 1
    assert abs(mean_return(forgetful.stdout)) < 0.2
    assert "[WARNING]" not in recurrent.stderr
