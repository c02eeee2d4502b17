"""Games in turns, against the raw games."""

import functools

import pettingzoo
import pyspiel
import pytest
from mindspore import nn, ops
from shimmy import OpenSpielCompatibilityV0

from mindspore_envs import Actor, FrameStackEnv, RewardNormEnv, Rollout, check_env, evaluate
from mindspore_envs.checking import random_policy
from tests.backends import also_on_ray
from tests.scripted.games import Knockout
from tests.support import assert_same, in_mode, numpy

CLASSIC = [
    "chess_v6",
    "connect_four_v3",
    "go_v6",
    "hanabi_v5",
    "leduc_holdem_v4",
    "rps_v2",
    "texas_holdem_no_limit_v6",
    "texas_holdem_v4",
    "tictactoe_v3",
]


def classic(name, **kwargs):
    return functools.partial(pettingzoo.make, "aec", f"classic/{name}", **kwargs)


def open_spiel(name, **config):
    return functools.partial(OpenSpielCompatibilityV0, game_name=name, config=config)


def play_beside(env, raw, seed):
    """One whole game. Gives our returns, and what `last` told each player."""
    observation, done = numpy(env.reset()), False
    raw.reset(seed=seed)
    told = dict.fromkeys(raw.possible_agents, 0.0)
    for name in raw.agent_iter():
        seen, reward, terminated, truncated, info = raw.last()
        told[name] += reward
        assert done == (terminated or truncated)
        if done:
            raw.step(None)
            continue
        own = seen["observation"] if isinstance(seen, dict) else seen
        mask = (seen if isinstance(seen, dict) else info).get("action_mask", 1)
        assert env.agents[observation["player"]] == name
        assert (observation["observation"] == own).all()
        assert (observation["action_mask"] == mask).all()
        action = env.action_space.sample(observation["action_mask"])
        raw.step(int(action))
        observation, _, done, ours = numpy(env.step_with_info(action))
    assert observation["action_mask"].sum() == 1
    return ours["episode_return"].tolist(), list(told.values())


@pytest.mark.parametrize("name", CLASSIC)
def test_a_classic_game_equals_the_raw_one(build, name):
    factory = classic(name, board_size=9) if name == "go_v6" else classic(name)
    env = build(factory, seed=3)
    assert env.turn_based
    returns, told = play_beside(env, factory(), 3)
    assert returns == told


@also_on_ray
def test_a_game_is_the_same_on_every_backend(python_env):
    factory = classic("leduc_holdem_v4")
    returns, told = play_beside(python_env(factory, seed=1), factory(), 1)
    assert returns == told != [0, 0]


@pytest.mark.parametrize("name", ["tic_tac_toe", "backgammon", "matrix_pd"])
def test_an_openspiel_game_pays_what_openspiel_says(build, name):
    factory = open_spiel(name)
    raw = factory()
    assert play_beside(build(factory, seed=2), raw, 2)[0] == raw.game_state.returns()


@pytest.mark.parametrize(
    "name", ["kuhn_poker", "leduc_poker", "liars_dice", "tiny_hanabi", "laser_tag", "tic_tac_toe"]
)
def test_an_openspiel_game_is_played_to_its_end(build, name):
    env = build(open_spiel(name, horizon=40) if name == "laser_tag" else open_spiel(name), seed=0)
    env.action_space.seed(0)
    for _ in range(8):
        observation, done = env.reset(), False
        while not done:
            action = env.action_space.sample(observation["action_mask"])
            observation, _, done, info = numpy(env.step_with_info(action))
        state = env.get_attr("game_state")
        assert state.is_terminal() and info["terminated"] and not info["truncated"]
        assert info["episode_return"].tolist() == state.returns()


def test_an_openspiel_game_past_its_greatest_length_is_truncated(build):
    env = build(open_spiel("backgammon"), seed=0)
    observation = env.reset()
    env.get_attr("_open_spiel")._moves_left = 3
    for is_last in (False, False, True):
        action = env.action_space.sample(observation["action_mask"])
        observation, _, done, info = numpy(env.step_with_info(action))
        assert (done, info["truncated"], info["terminated"]) == (is_last, is_last, False)


def test_a_built_openspiel_game_keeps_its_parameters(build):
    game = pyspiel.load_game("pig", {"winscore": 7})
    env = build(OpenSpielCompatibilityV0(game))
    env.reset()
    assert env.get_attr("game_state").get_game().get_parameters() == game.get_parameters()


@pytest.mark.parametrize("factory", [classic("hanabi_v5"), open_spiel("backgammon")])
def test_one_seed_fixes_later_games_too(build, factory):
    def third_game(seed):
        env = build(factory, seed=seed)
        return [numpy(env.reset())["observation"].tolist() for _ in range(4)][1:]

    assert third_game(0) == third_game(0) != third_game(1)


def test_unequal_players_are_padded_and_those_that_are_out_are_passed_over(build):
    env = build(Knockout, 1)
    first = numpy(env.reset())
    assert first["observation"].tolist() == [[3, 0, 0]]
    assert first["action_mask"].tolist() == [[True, True, False, False]]
    steps = [numpy(env.step_with_info([move])) for move in (1, 0, 3, 1, 0)]
    assert [step[0]["player"][0] for step in steps] == [1, 2, 0, 2, 0]
    assert [step[2][0] for step in steps] == [False] * 4 + [True]
    assert steps[1][1].tolist() == [[0, -1, 0]]
    assert steps[-1][3]["episode_return"].tolist() == [[2, -1, -1]]


def test_an_illegal_move_is_refused_and_nothing_moves(build):
    env = build(classic("tictactoe_v3"), 2)
    env.reset()
    env.step([4, 0])
    with pytest.raises(ValueError, match=r"action 0 is not available to player_2 in instance 1"):
        env.step([0, 0])
    assert numpy(env.step([0, 4]))[0]["observation"].sum((1, 2, 3)).tolist() == [2, 2]


class Linear(nn.Cell):
    def __init__(self, env):
        super().__init__()
        self.flatten, self.layer = env.observation_space.flatten, nn.Dense(29, 9)

    def construct(self, observation):
        return self.layer(self.flatten(observation))


@pytest.mark.slow
@pytest.mark.parametrize(("inference", "mode"), [("graph", "jit"), ("host", "eager")])
def test_a_rollout_replays_in_the_raw_game(build, inference, mode):
    env = build(classic("tictactoe_v3"), 2, backend="process", seed=0)
    rollout = Rollout(env, Actor(Linear(env), env.action_space, seed=0), 21, inference=inference)
    trajectory, raw = in_mode(mode, rollout)(env.reset())[1], classic("tictactoe_v3")()
    raw.reset()
    for time in range(21):
        seen = trajectory["observation"]["observation"][time, 1]
        assert_same(seen, raw.last()[0]["observation"])
        raw.step(trajectory["action"][time, 1])
        assert trajectory["reward"][time, 1].tolist() == list(raw.rewards.values())
        if trajectory["done"][time, 1]:
            raw.reset()
    assert trajectory["done"][:, 1].sum() >= 2


def test_evaluation_checking_and_normalised_rewards(build):
    env = RewardNormEnv(build(classic("tictactoe_v3"), 3, seed=0))
    Rollout(env, random_policy(env), 12)(env.reset())
    assert numpy(env.statistics.count) == 12 * 3 * 2
    returns = evaluate(env, random_policy(env), 12).returns
    assert returns.shape == (12, 2) and not returns.sum(1).any() and abs(returns).max() == 1
    assert check_env(classic("tictactoe_v3"), 12) == []


def test_what_would_show_one_player_anothers_view_is_refused(build):
    env, state = build(Knockout, 2), ops.zeros((2, 1))

    def policy(observation, state):
        return [1, 1], state, {}

    with pytest.raises(ValueError, match="recurrent policy cannot play"):
        Rollout(env, policy, 2)(env.reset(), state)
    with pytest.raises(ValueError, match="recurrent policy cannot play"):
        evaluate(env, policy, state=state)
    with pytest.raises(ValueError, match="what the others saw"):
        FrameStackEnv(env)
