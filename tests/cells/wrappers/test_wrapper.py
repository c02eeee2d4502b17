"""Users' own cell wrappers, and `RescaleAction`."""

import numpy as np
import pytest
from gymnasium import spaces
from mindspore import Tensor, nn, ops

from mindspore_envs import Actor, FrameStackEnv, RescaleAction, Rollout, Space, Wrapper
from tests.scripted import Counter, Echo
from tests.scripted.cells import OpsCounter, always
from tests.support import assert_same, in_mode, numpy


class Shifted(Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.observation_space = Space(spaces.Box(10, np.inf, (1,)), (env.num_envs,))

    def observation(self, observation):
        return observation[:, :1] + 10

    def action(self, action):
        return action + 1

    def reward(self, reward):
        return reward + 100


@pytest.mark.slow_to_compile
@pytest.mark.extended_with("graph")
def test_hooks_apply_everywhere(build, mode):
    env = Shifted(build(Counter, 2, info={"odd": bool}))

    def everything(action):
        first = env.reset()
        some = env.step(action[:1], [1])
        env.send(action[:1], [1])
        received = env.recv()
        return first, some, received, env.step_with_info(action), env.reset_where(action > 0)

    first, some, received, last, again = in_mode(mode, everything)(Tensor([0, 1]))
    assert_same((first, some, again), ([[10], [10]], ([[11]], [101], [False]), [[11], [10]]))
    assert_same(
        (*received[:2], received[3]["next_observation"]), ([[12], [0]], [101, 0], [[12], [0]])
    )
    assert_same((last[0], last[3]["next_observation"]), ([[11], [10]], [[11], [13]]))
    assert_same((last[3]["episode_return"], last[3]["truncated"]), ([1, 4], [0, 1]))
    assert env.info_space.contains(last[3])
    assert env.get_attr("steps") == [1, 3]


class Joined(Wrapper):
    def observation(self, observation):
        return self.env.observation_space.flatten(observation)


class Narrowed(Wrapper):
    def observation(self, observation):
        return observation[..., :1]


@pytest.mark.slow_to_compile
@pytest.mark.parametrize(
    ("wrapper", "source", "width", "cause"),
    [
        (Narrowed, "CartPole-v1", 1, r"the shape \(2, 1\), which does not end in .* \(4,\)"),
        (Joined, "Blackjack-v1", 45, r"one tensor, and its space declares the parts \[0, 1, 2\]"),
    ],
)
def test_a_hook_that_outgrows_its_space_is_refused_at_reset(
    build, either_mode, wrapper, source, width, cause
):
    env = wrapper(build(source, 2))
    with pytest.raises(ValueError, match=f"{wrapper.__name__}.observation gives {cause}"):
        in_mode(either_mode, env.reset)()
    env.observation_space = Space(spaces.Box(-5, 5, (width,)))
    assert in_mode(either_mode, env.reset)().shape == env.observation_space.shape == (2, width)


def test_a_hook_that_drops_a_part_is_refused_at_reset(build):
    class Drops(Wrapper):
        def observation(self, observation):
            return observation[:2]

    with pytest.raises(ValueError, match=r"Drops.observation gives the parts \[0, 1\], and its"):
        Drops(build("Blackjack-v1", 2)).reset()


class ClipsInNumpy(Wrapper):
    def reward(self, reward):
        return np.clip(reward, -1, 0.5)


class Clips(Wrapper):
    def reward(self, reward):
        return ops.clip(reward, -1, 0.5)


@pytest.mark.slow
def test_a_hook_in_numpy_is_refused_by_host_inference_with_the_remedy(build):
    def collect(wrapper):
        env = wrapper(build("CartPole-v1", 2))
        actor = Actor(nn.Dense(4, 2), env.action_space)
        return Rollout(env, actor, 2, inference="host")(env.reset())[1]["reward"].tolist()

    with pytest.raises(ValueError, match=r"ClipsInNumpy.reward must return tensors.*ops.clip"):
        collect(ClipsInNumpy)
    assert collect(Clips) == [[0.5, 0.5]] * 2


class OwnStep(Wrapper):
    def step(self, action, ids=None):
        observation, reward, done = super().step(action, ids)
        return observation, reward + 100, done


class OwnStepWithInfo(Wrapper):
    def step_with_info(self, action, ids=None):
        observation, reward, done, info = self.env.step_with_info(action, ids)
        return observation, reward + 100, done, info


@pytest.mark.slow_to_compile
@pytest.mark.parametrize("wrapper", [OwnStep, OwnStepWithInfo])
@pytest.mark.extended_with("jit")
def test_an_overridden_step_is_never_gone_round(build, wrapper, either_mode):
    env, ones = wrapper(build(Counter, 2)), Tensor([1, 1])
    trajectory = in_mode(either_mode, Rollout(env, always(ones), 6))(env.reset())[1]
    assert (trajectory["reward"] == 101).all()
    assert_same((env.step(ones)[1], env.step_with_info(ones)[1]), ([101] * 2,) * 2)
    with pytest.raises(NotImplementedError, match="send would go round"):
        env.send(ones)


@pytest.mark.slow_to_compile
@pytest.mark.extended_with("jit")
def test_an_environment_in_operators_can_be_wrapped(either_mode):
    env = Shifted(OpsCounter(2))
    trajectory = in_mode(either_mode, Rollout(env, always(Tensor([0, 1])), 6))(env.reset())[1]
    assert trajectory["observation"][..., 0].T.tolist() == [[10, 11, 12] * 2, [10, 12] * 3]


def test_rescale_action(build, either_mode):
    space = spaces.Dict(gear=spaces.Discrete(3), push=spaces.Box(2, 6, (2,)))
    env, twin = (RescaleAction(build(lambda: Echo(space), 1, seed=0)) for _ in range(2))
    assert env.action_space["push"].gymnasium == spaces.Box(-1, 1, (2,))
    assert_same(env.action_space.sample(), numpy(twin.action_space.sample()))
    env.reset()
    seen = in_mode(either_mode, env.step)({"gear": Tensor([2]), "push": Tensor([[-1.0, 0.5]])})[0]
    assert_same(seen, {"gear": [2], "push": [[2, 5]]})
    for space in (spaces.Discrete(2), spaces.Box(-np.inf, 1)):
        with pytest.raises(ValueError, match="float Box with finite bounds"):
            RescaleAction(build(lambda space=space: Echo(space)))


@pytest.mark.slow_to_compile
def test_a_wrapper_around_rescale_action_does_its_arithmetic_too(build, either_mode):
    env = FrameStackEnv(RescaleAction(build(lambda: Echo(spaces.Box(2, 6, (2,))), 1)), 1)
    env.reset()
    assert_same(in_mode(either_mode, env.step)(Tensor([[-1.0, 0.5]]))[0], [[[2, 5]]])
    env.send([[0, 1]])
    assert_same(numpy(env.recv())[0], [[[4, 6]]])
    with pytest.raises(ValueError, match=r"must have shape \(1, 2\), got \(1, 1\)"):
        env.step([[0.5]])
