"""`evaluate`."""

from functools import partial

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor

from mindspore_envs import Wrapper, evaluate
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
