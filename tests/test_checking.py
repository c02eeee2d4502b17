"""`check_env`."""

import re
from functools import partial

import numpy as np
import pytest

from mindspore_envs import Wrapper, check_env
from tests.scripted import Counter
from tests.scripted.compiled import CompiledCounter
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


class NeverDraws(CompiledCounter):
    def reset(self, state, rng):
        state.draw = 0.5


class DrawsElsewhere(CompiledCounter):
    def reset(self, state, rng):
        state.draw = np.random.random()  # noqa: NPY002


@pytest.mark.slow
def test_a_compiled_environment_is_pointed_to_its_rng():
    (finding,) = check_env(NeverDraws(jit=False), 3)
    assert "same episode" in finding.problem
    assert "the rng that reset and step receive" in finding.remedy
    assert "np_random" not in finding.remedy
    with pytest.raises(TypeError, match="Draw from the rng that reset and step are given"):
        check_env(DrawsElsewhere(jit=False), 3)
    assert check_env(CompiledCounter(jit=False), 3) == []


@pytest.mark.slow
def test_an_environment_tied_to_its_thread_passes_on_workers():
    assert check_env(NeedsItsThread, 3, backend="process", num_workers=1) == []


@pytest.mark.slow
@pytest.mark.slow
def test_a_dm_env_is_told_to_take_its_seed_in_the_factory():
    import dm_env

    class Die(dm_env.Environment):
        def __init__(self, seed=None):
            self.rng = np.random.default_rng(seed)

        def observation_spec(self):
            return dm_env.specs.Array((), float)

        def action_spec(self):
            return dm_env.specs.DiscreteArray(2)

        def reset(self):
            return dm_env.restart(self.rng.random())

        def step(self, action):
            return dm_env.termination(0.0, 0.0)

    (finding,) = check_env(Die, 3)
    assert "a list of factories" in finding.remedy
    assert check_env([partial(Die, 0), partial(Die, 1)], 3) == []


@pytest.mark.slow
def test_a_final_observation_is_checked_too():
    class EndsOutside(Counter):
        def step(self, action):
            observation, reward, terminated, truncated, info = super().step(action)
            sign = -1 if terminated or truncated else 1
            return sign * observation, reward, terminated, truncated, info

    (finding,) = check_env(EndsOutside, 5)
    assert "outside its bounds" in finding.problem


def test_what_is_built_already_is_refused_and_left_open(build):
    env = build(Counter, 2)
    for source in (env, Wrapper(env), env.to_gymnasium(), Counter(), [Counter()]):
        with pytest.raises(TypeError, match="built already") as refusal:
            check_env(source)
    assert env.reset().shape == (2, 3)
    assert eval(str(refusal.value).split("`")[1]) == []
