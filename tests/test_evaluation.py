"""`evaluate`."""

import mindspore as ms
import pytest
from mindspore import Tensor

from mindspore_envs import evaluate
from tests.scripted import Counter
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
