"""`evaluate`."""

from functools import partial

import mindspore as ms
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mindspore import Tensor, nn, ops

from mindspore_envs import Actor, ObsNormEnv, Wrapper, evaluate, jit
from mindspore_envs.cells.environment import wiring_of
from mindspore_envs.policy.scores import Scores
from mindspore_envs.wrappers import ClipRewardEnv, EpisodicLifeEnv, FireResetEnv
from tests.scripted import Counter, Game
from tests.support import assert_same


def test_evaluate_does_not_favour_short_episodes(build):
    env = build([lambda: Counter(1), lambda: Counter(9)])
    result = evaluate(env, lambda observation: Tensor([2, 2]), episodes=5)
    assert result.lengths.tolist() == [1, 1, 1, 9, 9]
    assert result.returns.tolist() == [2, 2, 2, 18, 18]
    assert evaluate(env, lambda observation: Tensor([1, 1]), 4, max_steps=4).lengths.tolist() == [
        1,
        1,
        4,
        4,
    ]


@pytest.mark.slow
@pytest.mark.parametrize("num_envs", [None, 2])
def test_evaluate_repeats_with_a_seed_and_needs_no_autoreset(build, num_envs):
    def policy(observation):
        return (observation[..., 2] > 0).astype(ms.int32)

    manual, automatic = (build("CartPole-v1", num_envs, autoreset=flag) for flag in (False, True))
    returns = evaluate(manual, policy, 4, seed=2).returns
    assert_same(evaluate(automatic, policy, 4, seed=2).returns, returns)
    assert len(set(returns)) > 1


@pytest.mark.parametrize(
    ("source", "options", "lengths"),
    [
        (partial(Game, 2), {}, [6] * 4),
        # Its last life is lost while fire is pressed, inside a reset.
        (partial(Game, 3, [7, 9, 7, 8]), {}, [7, 9, 7, 8]),
        ([partial(Game, 2), partial(Game, 3)], {}, [6, 6, 9, 9]),
        pytest.param(
            [partial(Game, 2), partial(Game, 3)],
            {"backend": "process"},
            [6, 6, 9, 9],
            marks=pytest.mark.slow,
        ),
    ],
)
def test_evaluate_plays_whole_games_with_or_without_autoreset(build, source, options, lengths):
    def watch(autoreset):
        wrappers, seen = [EpisodicLifeEnv, FireResetEnv, ClipRewardEnv], []
        env = Wrapper(build(source, wrappers=wrappers, autoreset=autoreset, **options))

        def policy(observation):
            seen.append(observation.asnumpy().argmax(-1).tolist())
            return np.zeros(env.action_space.shape, np.int32)

        result = evaluate(env, policy, 4)
        assert result.lengths.tolist() == (result.returns / 5).tolist() == lengths
        return seen

    assert watch(False) == watch(True)


def test_a_game_that_evaluate_cannot_continue_needs_autoreset(build):
    class Opaque(Wrapper):
        def get_attr(self, name):
            raise NotImplementedError

    def play(**options):
        env = Opaque(build(partial(Game, 2), wrappers=[EpisodicLifeEnv], **options))
        return evaluate(env, lambda observation: 0, 1).lengths.tolist()

    with pytest.raises(ValueError, match="autoreset=True"):
        play()
    assert play(autoreset=True) == [6]


def test_a_policys_state_starts_again_after_an_episode_that_max_steps_cut(build):
    def policy(observation, state):
        return state.astype(ms.int32) % 3, state + 1, {}

    env = build(partial(Counter, 99), 1)
    result = evaluate(env, policy, 3, state=Tensor([0.0]), max_steps=2)
    assert result.returns.tolist() == [0 + 1] * 3


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["serial", "compiled"])
def test_host_inference_scores_the_same_episodes_and_follows_the_weights(build, backend):
    env = ObsNormEnv(build("CartPole-v1", 3, backend=backend, seed=0), warmup=0)
    env.reset()
    actor = Actor(nn.Dense(4, 2, has_bias=False), env.action_space)
    seen = []
    for row in ([0, 0, 1, 0], [0, 0, -1, 0]):
        actor.network.weight.set_data(Tensor([[0, 0, 0, 0], row], ms.float32))
        got, expected = (
            evaluate(
                env, jit(actor.greedy) if way == "graph" else actor.greedy, 7, 1, inference=way
            )
            for way in ("host", "graph")
        )
        assert_same((got.returns, got.lengths), (expected.returns, expected.lengths))
        seen.append((got.returns.mean(), wiring_of(env).evaluation[0]))
    assert seen[0][0] > 2 * seen[1][0] and seen[0][1] is seen[1][1]


class Counting(nn.Cell):
    """It plays 0 at an episode's first step, and `later` from then on."""

    later = 1

    def construct(self, observation, state):
        return (state[..., 0] > 0).astype(ms.int32) * self.later, state + 1, {}


@pytest.mark.slow
def test_host_inference_cuts_episodes_forgets_states_and_follows_a_changed_value(build):
    env, policy = build([partial(Counter, 3), partial(Counter, 50)]), Counting()
    for policy.later in (1, 2):
        result = evaluate(env, policy, 4, None, ops.zeros((2, 1)), 20, inference="host")
        assert result.lengths.tolist() == [3, 3, 20, 20]
        assert_same(result.returns, (policy.later * (result.lengths - 1)).tolist())
    with pytest.raises(ValueError, match='must be "graph" or "host"'):
        evaluate(env, policy, inference="eager")


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.integers(1, 9), st.sampled_from([1, 2, 5, np.inf]))
def test_scoring_many_steps_at_once_equals_a_plain_loop(seed, length, limit):
    rng, size, episodes = np.random.default_rng(seed), 3, 7
    scores, expected = Scores(size, episodes, limit), [[] for _ in range(size)]
    ages = np.zeros(size)
    while scores.owed.any():
        over = rng.random((length, size)) < 0.2
        lost, returns = ~over & (rng.random(over.shape) < 0.1), rng.random(over.shape)
        cut = np.zeros(size, bool)
        for time, row in np.ndindex(over.shape):
            if cut[row]:
                continue
            ages[row] += 1
            cut[row] = ages[row] >= limit and not (over[time, row] or lost[time, row])
            if over[time, row] or cut[row]:
                expected[row].append(returns[time, row])
            ages[row] *= not (over[time, row] or lost[time, row] or cut[row])
        info = {"episode_over": over, "restarted": lost, "episode_return": returns}
        assert_same(scores.add(info | {"episode_length": np.ones(over.shape, int)}), cut)
    assert scores.in_order()[0].tolist() == expected[0][:3] + expected[1][:2] + expected[2][:2]
