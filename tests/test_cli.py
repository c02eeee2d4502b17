"""`check_env`, and the `mindspore-envs` command."""

import re
import threading

import numpy as np
import pytest
from gymnasium import spaces

from mindspore_envs import check_env
from mindspore_envs.cli import main
from tests.scripted import Counter
from tests.scripted_teams import Skirmish
from tests.support import python


class Strays(Counter):
    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Box(0, 2, (3,))


class Misshapen(Counter):
    def step(self, action):
        return np.zeros(2), 0.0, False, False, {}


class BlowsUp(Counter):
    def step(self, action):
        return super().step(action)[0], np.nan, False, False, {}


class IgnoresSeeds(Counter):
    def reset(self, *, seed=None, options=None):
        return super().reset()


class FixesItsSeed(Counter):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=42)


class NeedsItsThread(Counter):
    def step(self, action):
        assert threading.current_thread() is threading.main_thread(), "no context"
        return super().step(action)


class ChangesWithItsThread(Counter):
    def step(self, action):
        return super().step(action * (threading.current_thread() is threading.main_thread()))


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


@pytest.mark.parametrize("source", [Counter, Skirmish, "Blackjack-v1"])
def test_a_sound_environment_has_no_findings(source):
    assert check_env(source, 20) == []


def test_check_takes_a_factory_from_the_working_folder(tmp_path):
    (tmp_path / "mine.py").write_text("from tests.scripted import Counter as build")
    done = python(
        "-m", "mindspore_envs", "check", "mine:build", "--env-kwargs", '{"limit": 5}', cwd=tmp_path
    )
    assert re.search(r"observation +\(3,\) +float32 +Box", done.stdout)
    assert (done.stdout.splitlines()[-1], done.stderr) == ("No problems found.", "")


def test_bench_names_the_backend_that_it_found_fastest(tmp_path):
    done = python("-m", "mindspore_envs", "bench", "CartPole-v1", "--seconds", 0.2, cwd=tmp_path)
    rates = {
        name: int(rate.replace(",", ""))
        for name, rate in re.findall(r"(\w+) +([\d,]+) steps/s", done.stdout)
    }
    assert list(rates) == ["serial", "process", "compiled", "envpool"]
    assert done.stdout.endswith(f'make("CartPole-v1", 16, backend="{max(rates, key=rates.get)}")\n')
    assert done.stderr == ""


@pytest.mark.parametrize(
    "arguments", [["check", "tests.test_cli:Strays"], ["check", "None-v0"], ["bench", "None-v0"]]
)
def test_a_failure_is_a_non_zero_exit(arguments):
    assert main(arguments) == 1


@pytest.mark.parametrize("command", ["check", "bench"])
def test_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert "module:factory" in capsys.readouterr().out
