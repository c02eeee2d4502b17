"""PettingZoo and SMAC."""

import numpy as np
import pytest
from gymnasium import spaces
from mindspore import Tensor
from mpe2 import simple_adversary_v3, simple_speaker_listener_v4, simple_spread_v4

from mindspore_envs import ObsNormEnv, RewardNormEnv, Rollout, evaluate, make
from mindspore_envs.wrappers import FrameStack
from tests.backends import also_on_ray
from tests.scripted.cells import always
from tests.scripted.teams import CHARGE, SHOOT, STOP, Relay, Skirmish, WrappedSkirmish
from tests.support import assert_same, in_mode, narrowed, numpy


@pytest.mark.slow_to_compile
@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize(
    "task", [simple_spread_v4, simple_adversary_v3, simple_speaker_listener_v4]
)
def test_mpe_matches_the_raw_environment(build, task, continuous, either_mode):
    kwargs = {"continuous_actions": continuous, "max_cycles": 5}
    env, raw = build(task.parallel_env, 2, seed=3, env_kwargs=kwargs), task.parallel_env(**kwargs)
    assert list(env.agents) == raw.possible_agents
    assert env.action_space.batch_shape == env.reward_space.shape == (2, len(env.agents))

    def check(observation, expected):
        assert env.observation_space.contains(observation)
        assert ("action_mask" in observation) != continuous
        assert_same(observation["state"][1], raw.state())
        for row, agent in zip(observation["observation"][1], env.agents, strict=True):
            assert_same(row, np.pad(expected[agent], (0, len(row) - len(expected[agent]))))

    check(numpy(env.reset()), raw.reset(seed=4)[0])
    step, totals = in_mode(either_mode, env.step_with_info), np.zeros(len(env.agents))
    for time in range(1, 12):
        action = env.action_space.sample()
        own = dict(zip(env.agents, numpy(action)[1], strict=True))
        if continuous:
            own = {agent: part[: raw.action_space(agent).shape[0]] for agent, part in own.items()}
        observation, reward, done, info = step(action)
        expected, rewards, *_ = raw.step(own)
        check(info["next_observation"], expected)
        paid = np.array([rewards[agent] for agent in env.agents])
        totals += paid
        assert paid.all()
        assert_same(reward[1], narrowed(paid))
        assert_same(info["episode_return"][1], narrowed(totals), 1e-6)
        assert (info["terminated"][1], info["truncated"][1]) == (False, time % 5 == 0)
        assert done[1] == (not raw.agents)
        if done[1]:
            check(observation, raw.reset()[0])
            totals[:] = 0
    assert env.info_space.contains(info)


@pytest.mark.slow
@pytest.mark.parametrize("source", [simple_speaker_listener_v4.parallel_env, Skirmish])
def test_a_masked_rollout_is_the_same_on_every_backend_and_in_both_modes(build, source):
    def trajectory(backend, mode):
        env = build(source, 3, seed=0, backend=backend)

        def policy(observation):
            return env.action_space.sample(observation["action_mask"])

        return in_mode(mode, Rollout(env, policy, 30))(env.reset())[1]

    compiled = trajectory("process", "jit")
    for backend in ("serial", "process"):
        assert_same(compiled, trajectory(backend, "eager"))
    assert compiled["done"].any()


@also_on_ray
def test_each_agent_of_each_instance_gets_its_own_reward(python_env):
    class Backwards(Relay):
        """The order of a dict's keys must not matter."""

        def step(self, actions):
            return tuple(dict(reversed(part.items())) for part in super().step(actions))

    env = python_env(Backwards, 2)
    env.reset()
    script = [[[0, 1, 2], [1, 2, 0]], [[0, 2, 3], [0, 1, 2]], [[0, 0, 1], [0, 0, 3]]]
    paid = np.float32(
        [[[10, 11, 12], [11, 12, 10]], [[0, 12, 13], [0, 11, 12]], [[0, 0, 11], [0, 0, 13]]]
    )
    for _ in range(2):
        for action, expected, total in zip(script, paid, paid.cumsum(0), strict=True):
            _, reward, _, info = env.step_with_info(action)
            assert_same((reward, info["episode_return"]), (expected, total))


@pytest.mark.slow_to_compile
@pytest.mark.parametrize("mask_in_info", [False, True])
@pytest.mark.extended_with("jit")
def test_agents_leave(build, mask_in_info, either_mode):
    kwargs = {"mask_in_info": mask_in_info}
    env = build(Relay, autoreset=True, env_kwargs=kwargs, info={"rank": spaces.Box(0, 9, (3,))})
    space = env.observation_space
    assert (space["observation"].size, env.action_space.num_values) == (3, 4)
    assert in_mode(either_mode, space.flatten)(env.reset()).shape == (3, space.size)
    trajectory = in_mode(either_mode, Rollout(env, always(Tensor([1, 2, 3])), 4))(env.reset())[1]
    seen, info = trajectory["observation"], trajectory["info"]
    assert seen["alive"].tolist() == [[1, 1, 1], [0, 1, 1], [0, 0, 1], [1, 1, 1]]
    assert seen["action_mask"][0].tolist() == [[1, 1, 0, 0], [1, 1, 1, 0], [1, 1, 1, 1]]
    assert seen["action_mask"][2].tolist() == [[1, 0, 0, 0], [1, 0, 0, 0], [0, 1, 1, 1]]
    assert trajectory["reward"].tolist() == [[11, 12, 13], [0, 12, 13], [0, 0, 13], [11, 12, 13]]
    assert info["episode_return"][2].tolist() == [11, 24, 39]
    assert trajectory["done"].tolist() == info["truncated"].tolist() == [0, 0, 1, 0]
    assert info["agent_terminated"][:3].tolist() == [[1, 0, 0], [0, 1, 0], [0, 0, 0]]
    assert info["agent_truncated"][2].tolist() == [0, 0, 1]
    finals = info["next_observation"]["observation"]
    assert finals[range(3), range(3)].tolist() == [[2, 0, 0], [3, 3, 0], [4, 4, 4]]
    assert info["rank"][0].tolist() == [0, 1, 2]
    assert evaluate(env, always([1, 2, 3]), 2).returns.tolist() == [[11, 24, 39]] * 2
    with pytest.raises(ValueError, match=r"got 2 at index \[0\]"):
        env.step([2, 2, 2])


def test_normalisers_skip_agents_that_have_left(build, either_mode):
    env = RewardNormEnv(observed := ObsNormEnv(build(Relay, 1), warmup=0))
    raw = build(Relay, 1)
    env.reset()
    raw.reset()
    for _ in range(2):
        seen, plain = numpy(env.step([[1, 1, 1]])[0]), raw.step([[1, 1, 1]])[0]
    assert numpy(observed.statistics["observation"].count) == 3 + 3 + 2
    assert seen["observation"][0].any(-1).tolist() == [False, True, True]
    assert_same(in_mode(either_mode, observed.normalize)(plain), seen, 1e-6)


def test_what_cannot_share_an_agent_axis_is_refused():
    class Mixed(Relay):
        def action_space(self, agent):
            return spaces.Box(0, 1) if agent == "last" else spaces.Discrete(2)

    with pytest.raises(ValueError, match="of one kind and rank"):
        make(Mixed, env_kwargs={"mask_in_info": True})
    with pytest.raises(ValueError, match="begin with the agent axis"):
        make(Relay, wrappers=[FrameStack])


@pytest.mark.parametrize("source", [Skirmish, WrappedSkirmish])
def test_smac_tells_a_win_from_a_loss_and_from_the_limit(build, source):
    env = build(source, 3, seed=1, info={"dead_allies": int})
    assert (env.agents, env.reward_space.shape) == (("agent_0", "agent_1"), (3,))
    assert numpy(env.reset())["state"][0, 2] == np.float32(np.random.default_rng(1).random())
    env.step([[STOP, STOP], [STOP, STOP], [STOP, STOP]])
    seen, reward, _, info = numpy(
        env.step_with_info([[SHOOT, CHARGE], [STOP, STOP], [STOP, CHARGE]])
    )
    assert reward.tolist() == [2, 0, 1]
    assert (
        seen["alive"].tolist() == (~info["agent_terminated"]).tolist() == [[1, 0], [1, 1], [1, 0]]
    )
    _, reward, done, info = numpy(
        env.step_with_info([[SHOOT, SHOOT], [STOP, STOP], [CHARGE, STOP]])
    )
    assert (reward.tolist(), info["episode_return"].tolist()) == ([1, 0, 1], [3, 0, 2])
    assert done.tolist() == info["terminated"].tolist() == [1, 0, 1]
    assert (info["battle_won"].tolist(), info["dead_allies"].tolist()) == ([1, 0, 0], [1, 0, 2])
    info = numpy(env.step_with_info([[STOP, STOP]], [1])[3])
    assert (info["terminated"], info["truncated"], info["agent_truncated"].all()) == (0, 1, 1)


def test_an_unavailable_action_moves_nothing(python_env):
    env = python_env(Skirmish, 2)
    env.reset()
    with pytest.raises(ValueError, match=r"3 is not available to agent_1 in instance 1.*\[1, 2\]"):
        env.step([[STOP, STOP], [STOP, SHOOT]])
    assert env.get_attr("time") == [0, 0]
    env.set_attr("wounds", 2, ids=[1])
    assert numpy(env.step([[SHOOT, STOP]] * 2)[2]).tolist() == [False, True]


def test_an_agent_that_terminates_at_the_time_limit_leaves_no_value_beyond_it(build):
    class Finishes(Relay):
        def step(self, actions):
            observations, rewards, terminated, truncated, infos = super().step(actions)
            terminated["last"] = truncated["last"]
            return observations, rewards, terminated, truncated, infos

    env = build([Relay, Finishes])
    env.reset()
    info = [numpy(env.step_with_info(np.ones((2, 3), int))[3]) for _ in range(3)][-1]
    assert (info["terminated"].tolist(), info["truncated"].tolist()) == ([0, 1], [1, 1])
