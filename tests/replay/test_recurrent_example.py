"""The recurrent DQN runs, and needs its memory."""

import re

import pytest

from tests.support import ROOT, python


def mean_return(*flags, cwd):
    output = python(ROOT / "examples" / "recurrent_dqn.py", *flags, cwd=cwd).stdout
    return float(re.search(r"Mean return over 400 episodes: (\S+)", output)[1])


@pytest.mark.slow
def test_it_only_guesses_after_two_eager_updates(tmp_path):
    assert abs(mean_return("--eager", "--updates", 2, cwd=tmp_path)) < 0.2


@pytest.mark.extended
def test_it_recalls_the_cue_which_a_feed_forward_network_cannot(tmp_path):
    assert mean_return(cwd=tmp_path) == 1
    assert abs(mean_return("--forget", cwd=tmp_path)) < 0.2
