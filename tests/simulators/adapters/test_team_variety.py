"""PettingZoo environments that depart from today's API, and the games that SMAC launches."""

import numpy as np
import pytest
from gymnasium import spaces
from mpe2 import simple_spread_v4
from pettingzoo.utils import BaseParallelWrapper, turn_based_aec_to_parallel

from mindspore_envs import EnvFailure, evaluate, make
from tests.scripted.teams import CHARGE, SHOOT, STOP, Relay, Skirmish, Unreliable
from tests.support import assert_same, numpy

DIGIT = spaces.Discrete(9)


class Pair:
    """Each agent observes its own action. It has PettingZoo's methods, and not its base class."""

    possible_agents = ["left", "right"]

    def __init__(self, left=DIGIT, right=DIGIT):
        self.spaces = {"left": left, "right": right}

    def observation_space(self, agent):
        return self.spaces[agent]

    action_space = observation_space

    def reset(self, seed, options):
        self.agents = ["left", "right"]
        return {agent: space.sample() for agent, space in self.spaces.items()}, {}

    def step(self, actions):
        self.actions, no = actions, dict.fromkeys(actions, False)
        return actions, dict.fromkeys(actions, 1.0), no, no, {}

    def close(self):
        pass


def test_no_possible_agents_is_named(build):
    members = {name: part for name, part in vars(Pair).items() if name != "possible_agents"}
    nameless = type("Nameless", (), members)
    with pytest.raises(TypeError, match=r"PettingZoo's methods but no possible_agents.*set poss"):
        make(nameless)
    nameless.possible_agents = ["right", "left"]
    assert build(nameless).reset()["alive"].shape == (2,)


def test_turns_in_disguise_are_refused(build):
    with pytest.raises(TypeError, match=r"drops the moves.*environment itself"):
        make(lambda: turn_based_aec_to_parallel(simple_spread_v4.env()))
    assert build(simple_spread_v4.env).turn_based


def test_agents_parts_are_matched_by_name_and_keep_the_first_order(build):
    parts = [("z", DIGIT), ("a", DIGIT)]
    env = build(lambda: Pair(spaces.Dict(parts), spaces.Dict(parts[::-1])))
    env.reset()
    seen = numpy(env.step({"a": [1, 2], "z": [7, 8]})[0])["observation"]
    assert env.get_attr("actions") == {"left": {"z": 7, "a": 1}, "right": {"z": 8, "a": 2}}
    assert [(key, part.tolist()) for key, part in seen.items()] == [("z", [7, 8]), ("a", [1, 2])]


@pytest.mark.parametrize(
    ("odd", "kind", "message"),
    [
        (spaces.Dict(a=DIGIT), ValueError, "same keys"),
        (spaces.Box(0, 1), ValueError, "one kind and rank"),
        (spaces.Text(3), TypeError, "no fixed tensor form"),
    ],
)
def test_a_pettingzoo_wrapper_mends_spaces_that_cannot_be_stacked(build, odd, kind, message):
    class Digits(BaseParallelWrapper):
        def observation_space(self, agent):
            return DIGIT

        action_space = observation_space

        def reset(self, seed=None, options=None):
            return dict.fromkeys(super().reset(seed, options)[0], 4), {}

    with pytest.raises(kind, match=f"{message}.*PettingZoo wrapper in the factory"):
        make(lambda: Pair(right=odd))
    assert_same(build(lambda: Digits(Pair(right=odd))).reset()["observation"], [4, 4])


def test_a_reset_may_give_observations_alone(build):
    class Bare(Relay):
        def reset(self, seed=None, options=None):
            return super().reset()[0]

    assert_same(build(Bare).reset(), numpy(build(Relay).reset()))


def test_the_earliest_api(build):
    class Early:
        possible_agents = ["left", "right"]
        observation_spaces = action_spaces = dict.fromkeys(possible_agents, DIGIT)

        def seed(self, seed=None):
            self.start = seed

        def reset(self):
            self.agents = list(self.possible_agents)
            return dict.fromkeys(self.agents, self.start)

        def step(self, actions):
            infos = {"left": {"TimeLimit.truncated": True, "at": {"cell": [1, 2]}}}
            return actions, actions, dict.fromkeys(actions, True), infos

    env = build(Early, seed=6, info={"at": spaces.Dict(cell=spaces.Box(0, 9, (2, 2)))})
    assert_same(env.reset()["observation"], [6, 6])
    _, reward, done, info = env.step_with_info([1, 2])
    assert_same((reward, done, info["at"]), ([1, 2], True, {"cell": [[1, 2], [0, 0]]}))
    assert_same((info["agent_truncated"], info["agent_terminated"]), ([1, 0], [0, 1]))


def test_set_attr_passes_a_wrapper_that_only_forwards(build):
    class Forwards:
        def __init__(self, env):
            self.env = env

        def __getattr__(self, name):
            return getattr(self.env, name)

    game = Skirmish()
    env = build(Forwards(game))
    env.reset()
    env.set_attr("wounds", 2)
    assert game.wounds == 2


class Launching(Skirmish):
    """As SMAC does, it launches a game at each reset until it has counted an episode."""

    def __init__(self):
        super().__init__()
        self._episode_count, self._sc2_proc, self.running, self.fails = 0, None, [], False

    def reset(self):
        if self._episode_count == 0:
            self._sc2_proc = object()
            self.running.append(self._sc2_proc)
        assert not self.fails
        return super().reset()

    def close(self):
        self.running = [game for game in self.running if game is not self._sc2_proc]


@pytest.mark.parametrize("earlier", ["none", "in the factory", "failed"])
def test_smac_runs_one_game_an_instance(earlier):
    game = Launching()
    if earlier == "in the factory":
        game.reset()
    with make(game) as env:
        if earlier == "failed":
            game.fails = True
            with pytest.raises(EnvFailure):
                env.reset()
            game.fails = False
        env.reset()
        (first,) = game.running
        env.step(np.full(2, STOP))
        env.reset()
        assert game.running == [first]
    assert not game.running


def test_smacs_lost_connection_is_a_failure_and_reset_goes_on(python_env):
    env = python_env(Unreliable, 2)
    env.reset()
    with pytest.raises(EnvFailure, match=r"Instance 1 .* lost its connection.*max_restarts"):
        env.step([[STOP, STOP], [SHOOT, STOP]])
    env.reset()
    assert numpy(env.step([[CHARGE, STOP]] * 2)[1]).tolist() == [1, 1]


def test_with_restarts_smacs_lost_connection_is_a_lost_episode(build):
    env = build(Unreliable, 2, backend="process", num_workers=2, max_restarts=1)
    env.reset()
    info = numpy(env.step_with_info([[STOP, STOP], [SHOOT, STOP]])[3])
    assert info["restarted"].tolist() == [False, True]
    assert not info["terminated"].any() and not info["agent_terminated"].any()


def test_smac_starts_again_if_it_lost_its_connection_in_a_reset(build):
    env = build(Unreliable)
    env.reset()
    env.step([CHARGE, STOP])
    env.set_attr("failing_resets", 1)
    assert numpy(env.reset())["alive"].all()
    env.set_attr("failing_resets", 2)
    with pytest.raises(EnvFailure, match="lost its connection"):
        env.reset()


def test_a_game_like_smac_that_never_gives_info_has_lost_nothing(build):
    class Silent(Skirmish):
        def step(self, actions):
            return *super().step(actions)[:2], {}

    assert evaluate(build(Silent), lambda _: [STOP, STOP], 2).lengths.tolist() == [4, 4]
