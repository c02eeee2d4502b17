"""Python instances, here and in workers: what goes in, what comes out, and what fails."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from mindspore import Tensor

from mindspore_envs import EnvFailure
from tests.backends import also_on_ray, eager_and_one_compiled
from tests.scripted import QUIT, Counter, Echo, Gives, nested_echo
from tests.support import assert_same, counts, in_mode, narrowed, numpy


@eager_and_one_compiled
def test_cartpole_matches_gymnasium_step_for_step(python_env, mode):
    env = python_env("CartPole-v1", 5, seed=3)
    peer = gymnasium.make_vec("CartPole-v1", 5, "sync", {"autoreset_mode": "SameStep"})
    step = in_mode(mode, env.step_with_info)
    assert_same(env.reset(), peer.reset(seed=3)[0])
    endings = 0
    for action in np.random.default_rng(0).integers(2, size=(60, 5)):
        observation, reward, done, info = step(Tensor(action))
        *expected, _, peer_info = peer.step(action)
        assert_same((observation, reward, done), narrowed(tuple(expected)))
        for row in np.flatnonzero(done):
            assert_same(info["next_observation"][row], peer_info["final_obs"][row])
            endings += 1
    assert endings > 5


@pytest.mark.slow_to_compile
@eager_and_one_compiled
def test_nested_actions_and_observations_pass_through(python_env, mode):
    env = python_env(nested_echo, 3, seed=0)
    env.reset()
    step = in_mode(mode, env.step_with_info)
    actions = [env.action_space.sample() for _ in range(3)]
    results = [step(action) for action in actions]
    for action, result in zip(actions, results, strict=True):
        assert_same(result[3]["next_observation"], action)
        assert env.observation_space.contains(result[0])
    # What an instance was handed is its own to keep.
    kept = [action["pair"][1] for action in env.get_attr("kept")[2]]
    assert_same(
        narrowed(np.array(kept)), np.array([numpy(action)["pair"][1][2] for action in actions])
    )
    with pytest.raises(ValueError, match=r"action\['more'\] must be a dict with the keys"):
        env.step({**actions[0], "more": {}})


def test_a_nan_action_is_refused_and_a_stray_one_passes(python_env):
    env = python_env("Pendulum-v1", 2)
    env.reset()
    with pytest.raises(ValueError, match=r"action must not be NaN, got nan at index \[1, 0\]"):
        env.step([[0.0], [np.nan]])
    assert numpy(env.step_with_info([[50.0], [0]])[3])["episode_length"].tolist() == [1, 1]


def test_ordinary_variety_in_outputs_keeps_its_values(python_env):
    env = python_env(Gives, 2)
    env.reset()
    values = np.arange(6.0)
    for observation in (values, values.tolist(), np.repeat(values, 2)[::2], values.astype(int)):
        for reward in (2, 2.0, np.float32(2), np.array([2.0]), [2]):
            env.set_attr("output", (observation, reward))
            assert_same(env.step([0, 0])[:2], (np.float32([values] * 2), [2, 2]))


@also_on_ray
def test_a_failing_instance_is_named_and_reset_recovers(python_env):
    env = python_env(Gives, 3)
    env.reset()
    for output, message in [
        ((np.zeros((1, 6)), 0.0), r"observation must have shape \(6,\), got \(1, 6\)"),
        (({"a": 1}, 0.0), "observation must be numbers"),
        ((np.full(6, 1e300), 0.0), "float32 cannot represent"),
        ((np.zeros(6), [1.0, 2.0]), r"reward must have shape \(\), got \(2,\)"),
        (KeyError("lost"), "KeyError: 'lost'"),
    ]:
        env.set_attr("output", output, ids=[2])
        with pytest.raises(EnvFailure, match=f"Instance 2 failed in step.*{message}") as caught:
            env.step([0, 0, 0])
        assert caught.value.env_id == 2
        assert "Traceback" in caught.value.traceback
        with pytest.raises(ValueError, match="Call reset first"):
            env.step([0, 0, 0])
        env.set_attr("output", (np.ones(6), 1.0))
        env.reset()
        assert_same(env.step([0, 0, 0])[1], [1, 1, 1])


@pytest.mark.parametrize("shape", [(), (3,)])
@pytest.mark.parametrize("ids", [None, [3, 1]])
def test_float64_observations_are_narrowed_unless_they_overflow(python_env, shape, ids):
    env = python_env(Gives, 4, env_kwargs={"space": spaces.Box(-np.inf, np.inf, shape, float)})
    env.reset()
    rows = ids or range(4)
    for values in ([0.1, 3.4e38, 1e-300, -7], [np.inf, np.nan, 2, -np.inf]):
        for row, value in enumerate(values):
            given = np.full(shape, value, float)
            env.set_attr("output", (given.tolist() if row == 3 else given, 0.0), ids=[row])
        expected = np.float32([np.full(shape, values[row]) for row in rows])
        assert_same(env.step([0] * len(rows), ids)[0], expected)
    env.set_attr("output", (np.full(shape, -3.5e38), 0.0), ids=[1])
    with pytest.raises(EnvFailure, match=r"Instance 1 failed in step.*-3.5e\+38.*narrow=False"):
        env.step([0] * len(rows), ids)


@pytest.mark.slow
@also_on_ray
@pytest.mark.extended_with("ray")
def test_a_failure_keeps_its_type_through_a_graph(python_env):
    env = python_env(Gives, 2)
    env.reset()
    env.set_attr("output", KeyError("lost"), ids=[1])
    with pytest.raises(EnvFailure, match=r"(?s)Instance 1.*KeyError.*new ms\.jit"):
        in_mode("jit", env.step)(Tensor([0, 0]))
    env.set_attr("output", (np.ones(6), 1.0))
    env.reset()
    assert_same(in_mode("jit", env.step)(Tensor([0, 0]))[1], [1, 1])


@also_on_ray
def test_declared_info_is_zero_where_absent(python_env):
    env = python_env(Counter, 2, info={"odd": bool, "half": spaces.Box(0, 9, ())})
    env.reset()
    env.step([1, 1])
    info = numpy(env.step_with_info([2, 1])[3])
    assert (info["odd"].tolist(), info["half"].tolist()) == ([False, True], [0, 0.5])
    assert env.info_space.contains(info)


@also_on_ray
def test_wrappers_apply_in_order_and_totals_stay_raw(python_env):
    def add_one(env):
        return gymnasium.wrappers.TransformReward(env, lambda reward: reward + 1)

    def double(env):
        return gymnasium.wrappers.TransformReward(env, lambda reward: reward * 2)

    env = python_env(Counter, 1, wrappers=[add_one, double])
    env.reset()
    results = [numpy(env.step_with_info([2])) for _ in range(4)]
    assert [result[1].item() for result in results] == [6] * 4
    assert [result[3]["episode_return"].item() for result in results] == [2, 4, 6, 2]


@also_on_ray
def test_instances_are_reached_from_python(python_env):
    env = python_env(Counter, 3, env_kwargs={"render_mode": "rgb_array"})
    assert env.get_attr("resets") == env.get_attr("steps") == [0, 0, 0]
    assert counts(env.reset(options={"start": 5})) == [[0, 5]] * 3
    env.step([1], [1])
    assert env.call("add", 1, second=2) == [3, 4, 3]
    assert [frame.max() for frame in env.render()] == [0, 1, 0]
    env.set_attr("limit", 1, ids=[2])
    assert numpy(env.step([0, 0, 0])[2]).tolist() == [False, False, True]
    with pytest.raises(AttributeError, match="no attribute 'limt'"):
        env.set_attr("limt", 1)
    assert counts(env.step([0, 0], [0, 2])[0]) == [[2, 5], [0, 0]]


def test_one_instance_has_no_batch_axis(python_env):
    env = python_env(Counter, seed=0)
    assert (env.batched, env.num_envs, env.autoreset) == (False, 1, False)
    assert_same(env.reset(), Counter().reset(seed=0)[0])
    observation, reward, done = numpy(env(QUIT))
    assert (counts(observation), reward.tolist(), done.tolist()) == ([1, 3], 3, True)
    assert env.get_attr("steps") == 1
    with pytest.raises(ValueError, match="episode is over"):
        env.step(0)


@also_on_ray
def test_instances_must_agree_on_their_spaces(python_env):
    factories = [Counter, Counter, lambda: Echo(spaces.Discrete(2))]
    with pytest.raises(ValueError, match="same observation_space: instance 2"):
        python_env(factories)
