"""What every backend must do alike."""

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv
from mindspore import Tensor

from mindspore_envs import Rollout
from tests.backends import PYTHON_BACKENDS, on_backend
from tests.scripted import QUIT, Counter
from tests.scripted.cells import count_up
from tests.scripted.compiled import CompiledCounter
from tests.support import assert_same, counts, in_mode, numpy


def vector_of(kind, factory, mode):
    return lambda size: kind([factory] * size, autoreset_mode=mode)


def copying_counter():
    return gymnasium.wrappers.TransformObservation(Counter(), np.copy, None)


class OwnVector(SyncVectorEnv):
    """A subclass keeps its own way of starting episodes."""


BATCHING_ENGINES = {
    "SyncVectorEnv": vector_of(SyncVectorEnv, Counter, "SameStep"),
    "next-step vector": vector_of(OwnVector, Counter, "NextStep"),
    "same-step vector": vector_of(OwnVector, copying_counter, "SameStep"),
}


@pytest.fixture(params=[*PYTHON_BACKENDS, *BATCHING_ENGINES, "compiled", "interpreted"])
def counters(request, build):
    """Builds a batch of counters on each engine."""

    def counters(size, **kwargs):
        if request.param in BATCHING_ENGINES:
            return build(BATCHING_ENGINES[request.param](size), **kwargs)
        if request.param in ("compiled", "interpreted"):
            return build(CompiledCounter(jit=request.param == "compiled"), size, **kwargs)
        return on_backend(request, build)(Counter, size, **kwargs)

    return counters


def test_episodes_follow_one_another_with_no_action_dropped(counters, either_mode):
    env = counters(2, seed=0)
    step = in_mode(either_mode, env.step_with_info)
    first = numpy(env.reset())
    actions = [[1, 2], [1, QUIT], [2, 1], [1, 2], [2, QUIT], [0, 1]]
    # Kept until the end, which also shows that later steps leave earlier results alone.
    results = [step(Tensor(action)) for action in actions]
    observation, reward, done = (np.array([result[at] for result in results]) for at in range(3))
    info = {key: np.array([result[3][key] for result in results]) for key in results[0][3]}

    assert (reward.dtype, done.dtype) == (np.float32, bool)
    assert reward.tolist() == actions
    assert counts(observation[:, 0]) == [[1, 1], [2, 2], [0, 0], [1, 1], [2, 3], [0, 0]]
    assert counts(observation[:, 1]) == [[1, 2], [0, 0], [1, 1], [2, 3], [0, 0], [1, 1]]
    assert counts(info["next_observation"][done]) == [[2, 5], [3, 4], [3, 6], [3, 3]]
    assert info["next_observation"][2, 0, 2] == first[0, 2] != observation[2, 0, 2]
    assert_same(info["next_observation"][~done], observation[~done])
    assert info["terminated"].T.tolist() == [[0] * 6, [0, 1, 0, 0, 1, 0]]
    assert info["truncated"].T.tolist() == [[0, 0, 1, 0, 0, 1], [0, 0, 0, 0, 1, 0]]
    assert_same(done, info["terminated"] | info["truncated"])
    assert_same(done, info["episode_over"])
    assert info["episode_length"].T.tolist() == [[1, 2, 3, 1, 2, 3], [1, 2, 1, 2, 3, 1]]
    assert info["episode_return"].T.tolist() == [[1, 2, 4, 1, 3, 3], [2, 5, 1, 3, 6, 1]]
    assert env.info_space.contains(results[-1][3])


def test_instances_and_episodes_differ_and_a_seed_repeats_them(counters):
    def draws(env):
        first = numpy(env.reset())[:, 2]
        return np.concatenate(
            [first, numpy(env.step([QUIT] * 3)[0])[:, 2], numpy(env.reset())[:, 2]]
        )

    env = counters(3, seed=5)
    seeded = draws(env)
    assert len(set(seeded)) == len(set(draws(counters(3)))) == 9
    env.seed(5)
    assert_same(draws(env), seeded)
    env.seed([7, 6, 5])
    assert_same(draws(env).reshape(3, 3)[:, ::-1], seeded.reshape(3, 3))


def test_resetting_some_instances_leaves_the_others_alone(counters, either_mode):
    env = counters(4, seed=0)
    env.reset()
    before = numpy(env.step([1, 1, 2, 2])[0])

    def reset_two(mask):
        return env.reset([2]), env.reset_where(mask), env.step_with_info(Tensor([1, 1, 1, 1]))

    one, every, (_, _, _, info) = in_mode(either_mode, reset_two)(
        Tensor([True, False, False, False])
    )
    assert counts(one) == [[0, 0]]
    assert counts(every) == [[0, 0], [1, 1], [0, 0], [1, 2]]
    assert_same(every[[1, 2, 3]], np.stack([before[1], one[0], before[3]]))
    assert info["episode_return"].tolist() == [1, 2, 1, 3]
    assert info["episode_length"].tolist() == [1, 2, 1, 2]


def test_without_autoreset_an_ended_instance_waits(counters):
    env = counters(2, autoreset=False)
    env.reset()
    assert counts(env.step([QUIT, 1])[0]) == [[1, 3], [1, 1]]
    with pytest.raises(ValueError, match="Instance 0 cannot step: its episode is over"):
        env.step([1, 1])
    env.reset_where([True, False])
    assert counts(env.step([2, 2])[0]) == [[1, 2], [2, 3]]


def test_a_callers_mistake_moves_nothing(counters):
    env = counters(3)
    with pytest.raises(ValueError, match="Call reset first"):
        env.step([1, 1, 1])
    env.reset()
    mistakes = [
        (ValueError, r"action must have shape \(3,\), got \(2,\)", [1, 1], None),
        (ValueError, r"action must have shape \(3,\), got \(3, 1\)", [[1]] * 3, None),
        (TypeError, "action must be integers", [1.0, 1.0, 1.0], None),
        (TypeError, "action must be numbers", ["a", "b", "c"], None),
        (ValueError, r"got 4 at index \[2\]", [1, 1, 4], None),
        (ValueError, "got 4294967297", [1, 1, 2**32 + 1], None),
        (ValueError, "must not repeat", [1, 1], [0, 0]),
        (ValueError, "between 0 and 2, got 3", [1], [3]),
        (ValueError, "between 0 and 2, got -1", [1], [-1]),
        (TypeError, "ids must be integers", [1], [0.0]),
        (ValueError, "one or more", [], []),
    ]
    for kind, message, action, ids in mistakes:
        with pytest.raises(kind, match=message):
            env.step(action, ids)
    with pytest.raises(ValueError, match="mask must have shape"):
        env.reset_where([True])
    assert counts(env.step([0, 1, 2])[0]) == [[1, 0], [1, 1], [1, 2]]
    env.close()
    env.close()
    with pytest.raises(ValueError, match="closed"):
        env.reset()


def test_any_form_of_an_action_gives_the_same_step(counters):
    env = counters(2)
    strided = np.array([1, 9, 2, 9])[::2]
    for action in ([1, 2], (1, 2), strided, np.uint8([1, 2]), Tensor(np.int16([1, 2]))):
        env.reset()
        assert counts(env.step(action)[0]) == [[1, 1], [1, 2]]


def test_a_compiled_rollout_sees_whole_episodes(counters):
    env = counters(2)
    rollout = Rollout(env, count_up, 7, ["episode_return"])
    trajectory = in_mode("jit", rollout)(env.reset())[1]
    assert trajectory["reward"].T.tolist() == [[0, 1, 2, 0, 1, 2, 0]] * 2
    assert trajectory["info"]["episode_return"][trajectory["done"]].tolist() == [3] * 4


def test_only_named_instances_step_and_rows_follow_ids(python_env, either_mode):
    check_subsets(python_env(Counter, 5), either_mode)


def test_a_compiled_environment_steps_subsets_too(build, either_mode):
    check_subsets(build(CompiledCounter, 5), either_mode)


def check_subsets(env, mode):
    env.reset()

    def steps(ids):
        env.step(Tensor([1, QUIT]), [4, 0])
        return env.step_with_info(Tensor([2, 1, 1]), ids)

    observation, _, done, info = in_mode(mode, steps)(Tensor([4, 0, 2]))
    assert counts(observation) == [[2, 3], [1, 1], [1, 1]]
    assert not done.any()
    assert info["episode_return"].tolist() == [3, 1, 1]
    assert counts(env.step([0] * 5)[0]) == [[2, 1], [1, 0], [2, 1], [1, 0], [0, 0]]
