"""Where PettingZoo's games keep their rewards, and rewards with several entries for each agent."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import AECEnv
from pettingzoo.utils import BaseParallelWrapper, BaseWrapper, parallel_to_aec

from mindspore_envs import (
    EnvFailure,
    ReplayBuffer,
    RewardNormEnv,
    Rollout,
    check_env,
    evaluate,
)
from mindspore_envs.checking import random_policy
from tests.scripted.teams import Relay
from tests.support import assert_same, in_mode, numpy


class Round(AECEnv):
    """Three players move twice each. The first five moves pay the mover 1, and the next player 10.

    `habit` is how it keeps those rewards.
    """

    possible_agents = ["a", "b", "c"]

    def __init__(self, habit="usual", unit=1):
        self.habit, self.unit = habit, unit

    def observation_space(self, agent):
        return spaces.Discrete(7)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        return self.moves

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.moves = list("abc"), "a", 0
        self.rewards, self._cumulative_rewards = dict.fromkeys("abc", 0), dict.fromkeys("abc", 0)
        self.terminations = dict.fromkeys("abc", False)
        self.truncations = dict.fromkeys("abc", False)
        self.infos = {name: {} for name in "abc"}

    def step(self, action):
        mover, self.moves = self.agent_selection, self.moves + 1
        self.agent_selection = "abc"[self.moves % 3]
        if self.habit != "keeps the mover's":
            self._cumulative_rewards[mover] = 0
        if self.habit != "leaves the last" or self.moves < 6:
            self._clear_rewards()
        if self.moves < 6:
            self.rewards |= {mover: 1 * self.unit, self.agent_selection: 10 * self.unit}
            if self.habit != "never accumulates":
                self._accumulate_rewards()
        if self.habit == "clears":
            self._clear_rewards()
        self.terminations = dict.fromkeys("abc", self.moves == 6)


PAID = np.array([[1, 10, 0], [0, 1, 10], [10, 0, 1], [1, 10, 0], [0, 1, 10], [0, 0, 0]], "f4")
UNIT = np.array([1, -2], "f4")


class VectorRound(Round):
    def __init__(self, habit="usual"):
        super().__init__(habit, UNIT)

    def reward_space(self, agent):
        return spaces.Box(-99, 99, (2,))


class VectorRelay(Relay):
    """Each runner is paid its rank from 1, and -1, in the shape that it is given."""

    def __init__(self, shapes=((2,),) * 3):
        super().__init__()
        self.shapes = dict(zip(self.possible_agents, shapes, strict=True))

    def reward_space(self, agent):
        return spaces.Box(-9, 9, self.shapes[agent])

    def step(self, actions):
        seen, _, *rest = super().step(actions)
        ranks = {name: self.possible_agents.index(name) + 1 for name in actions}
        paid = {name: np.resize([ranks[name], -1], self.shapes[name]) for name in actions}
        return seen, paid, *rest


RELAYED = np.array([[1, -1], [2, -1], [3, -1]], "f4") * np.triu(np.ones((3, 3), "f4"))[..., None]


def rewards_of(env, steps):
    return numpy(Rollout(env, random_policy(env), steps)(env.reset())[1])["reward"][:, 0]


@pytest.mark.parametrize(
    "habit", ["usual", "clears", "leaves the last", "keeps the mover's", "never accumulates"]
)
@pytest.mark.parametrize("game", [Round, VectorRound])
def test_a_move_pays_what_it_earned_however_the_game_keeps_it(build, game, habit):
    expected = PAID if game is Round else PAID[..., None] * UNIT
    env = build(game, 2, env_kwargs={"habit": habit})
    assert_same(rewards_of(env, 12), np.concatenate([expected] * 2))
    assert_same(evaluate(env, random_policy(env), 1).returns[0], expected.sum(0))


def test_rewards_that_are_accumulated_late_or_early_are_paid_once(build):
    class Late(Round):
        def _accumulate_rewards(self):
            if self.moves == 5:
                self._cumulative_rewards |= {"a": 12, "b": 22, "c": 21}

    class Ante(Round):
        def reset(self, seed=None, options=None):
            super().reset()
            self._cumulative_rewards |= {"a": -1, "b": -2}

    assert_same(rewards_of(build(Late, 1), 6), PAID)
    assert rewards_of(build(Ante, 1), 6).sum(0).tolist() == [11, 20, 21]


def test_a_parallel_game_in_turns_pays_at_the_end_of_each_round(build):
    rewards = rewards_of(build(lambda: parallel_to_aec(VectorRelay()), 1), 6)
    assert_same(rewards[[2, 4, 5]], RELAYED)
    assert not rewards[[0, 1, 3]].any()


def test_a_wrapper_that_changes_only_last_is_refused(build):
    class Doubles(BaseWrapper):
        def last(self, observe=True):
            seen, reward, *rest = self.env.last(observe)
            return seen, 2 * reward, *rest

    class Doubled(gymnasium.RewardWrapper):
        def reward(self, reward):
            return 2 * reward

    with pytest.raises(EnvFailure, match=r"last\(\) pays 20 .* gymnasium.RewardWrapper"):
        rewards_of(build(lambda: Doubles(Round()), 1), 1)
    assert_same(rewards_of(build(Round, 1, wrappers=[Doubled]), 6), 2 * PAID)


def test_a_team_has_a_vector_for_each_agent(python_env):
    env = python_env(VectorRelay, 2, wrappers=[gymnasium.Wrapper])
    assert (env.reward_space.batch_shape, env.reward_space.feature_shape) == ((2, 3), (2,))
    assert_same(rewards_of(env, 3), RELAYED)
    assert_same(evaluate(env, random_policy(env), 1).returns[0], RELAYED.sum(0))


@pytest.mark.parametrize("game", [VectorRelay, VectorRound])
def test_vectors_pass_the_check_unbatched_too(build, game):
    assert len(check_env(game, 8)) == (game is VectorRelay)  # A relay has no randomness.
    env = build(game)
    assert env.step(env.action_space.sample(env.reset()["action_mask"]))[1].shape == (3, 2)


@pytest.mark.slow_to_compile
@pytest.mark.parametrize(
    ("game", "raw"), [(VectorRelay, RELAYED), (VectorRound, PAID[..., None] * UNIT)]
)
def test_each_entry_is_normalised_by_itself(build, either_mode, game, raw):
    env = RewardNormEnv(build(game, 2), discount=0)
    rollout = Rollout(env, random_policy(env), len(raw))
    reward = in_mode(either_mode, rollout)(env.reset())[1]["reward"]
    counted = raw.reshape(-1, 2) if env.turn_based else raw[raw.any(-1)]
    assert_same(numpy(env.statistics.var), counted.astype(float).var(0), 1e-3)
    spread = counted.std(0)
    assert_same(reward[-1, 0], raw[-1] / np.where(spread, spread, 1), 1e-3)


def test_a_replay_buffer_sums_each_entry(build):
    env = build(VectorRelay, 1)
    buffer = ReplayBuffer(env, 8, n_step=3, gamma=1.0, seed=0)
    buffer.add(Rollout(env, random_policy(env), 3)(env.reset())[1])
    batch = numpy(buffer.sample(16))
    times = batch["observation"]["observation"][:, 2, 0].astype(int) - 1
    assert_same(batch["reward"], np.array([RELAYED[time:].sum(0) for time in times]))


def test_shorter_vectors_are_padded_and_unequal_matrices_refused(build):
    with pytest.raises(ValueError, match="Flatten each reward"):
        build(lambda: VectorRelay([(2, 2), (1, 2), ()]))
    rewards = rewards_of(build(lambda: VectorRelay([(4,), (2,), ()]), 1), 1)
    assert rewards.tolist() == [[[1, -1, 1, -1], [2, -1, 0, 0], [3, 0, 0, 0]]]


class Summed(BaseParallelWrapper):
    def step(self, actions):
        seen, paid, *rest = self.env.step(actions)
        return seen, {name: reward.sum() for name, reward in paid.items()}, *rest


class LinearizeReward(Summed):
    weights = dict.fromkeys(Relay.possible_agents, (1, 1))


@pytest.mark.parametrize(
    ("game", "expected"),
    [
        (lambda: Round(unit=UNIT), PAID[..., None] * UNIT),
        (lambda: Summed(VectorRelay()), RELAYED.sum(-1)),
    ],
)
def test_make_can_be_given_a_shape_that_the_game_does_not_declare(build, game, expected):
    with pytest.raises(EnvFailure) as failure:
        rewards_of(build(game, 1), 1)
    assert f"reward_shape={expected.shape[1:]}" in str(failure.value)
    env = build(game, 1, reward_shape=expected.shape[1:])
    assert_same(rewards_of(env, len(expected)), expected)


def test_momalands_linear_wrapper_needs_no_shape(build):
    assert_same(rewards_of(build(lambda: LinearizeReward(VectorRelay()), 1), 3), RELAYED.sum(-1))
