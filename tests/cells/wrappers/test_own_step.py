"""Cells with a `step` of their own, and random hooks."""

import mindspore as ms
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import MaxAndSkipObservation
from mindspore import Tensor, ops

from mindspore_envs import BatchedEnvironment, ObsNormEnv, ReplayBuffer, Rollout, Wrapper
from tests.scripted import QUIT, Counter, Echo
from tests.scripted.cells import OpsCounter, always
from tests.support import assert_same, counts, in_mode, numpy


class Bonus(Wrapper):
    def step(self, action, ids=None):
        observation, reward, done = self.env.step(action, ids)
        return observation, reward + 100, done


class BonusThroughSuper(Wrapper):
    def step(self, action, ids=None):
        observation, reward, done = super().step(action, ids)
        return observation, reward + 100, done


class BonusInANormalizer(ObsNormEnv):
    def step(self, action, ids=None):
        observation, reward, done = super().step(action, ids)
        return observation, reward + 100, done


class BonusInABatch(BatchedEnvironment):
    def step(self, action, ids=None):
        observation, reward, done = super().step(action, ids)
        return observation, reward + 100, done


WITH_BONUS = {
    "inner": Bonus,
    "super": BonusThroughSuper,
    "normaliser": lambda env: BonusInANormalizer(env, warmup=99),
    "stacked": lambda env: ObsNormEnv(Bonus(Wrapper(BonusThroughSuper(env))), warmup=99),
    "subclass": lambda env: BonusInABatch(Counter, 2, seed=0, info={"odd": bool}),
}


@pytest.mark.parametrize(
    ("kind", "mode"), [(kind, "eager") for kind in WITH_BONUS] + [("stacked", "jit")]
)
def test_the_info_is_that_of_the_environment_beneath(build, kind, mode):
    inner, plain = (build(Counter, 2, seed=0, info={"odd": bool}) for _ in range(2))
    action = Tensor([1, QUIT])
    with WITH_BONUS[kind](inner) as env:
        got = in_mode(mode, Rollout(env, always(action), 4))(env.reset())[1]
        expected = numpy(Rollout(plain, always(action), 4)(plain.reset())[1])
        assert got["info"]["truncated"][:, 0].tolist() == [False, False, True, False]
        assert_same(got["info"], expected["info"])
        assert_same(got["reward"], expected["reward"] + (200 if kind == "stacked" else 100))
        for ids in ([1, 0], [0]):
            some = action[: len(ids)]
            assert_same(env.step_with_info(some, ids)[3], plain.step_with_info(some, ids)[3])


class Doubling(BonusThroughSuper):
    def observation(self, observation):
        return 2 * observation


class DoublingInStep(Wrapper):
    def step(self, action):
        observation, reward, done = self.env.step(action)
        return 2 * observation, reward, done


def test_a_changed_observation_needs_the_hook_only_if_a_reset_hides_the_last(build):
    refused, hooked = DoublingInStep(build(Counter, 1)), Doubling(build(Counter, 1))
    single, in_operators = DoublingInStep(build(Counter)), DoublingInStep(OpsCounter(1))
    for env in (refused, hooked, single, in_operators):
        env.reset()
    assert counts(refused.step([1])[0]) == [[2, 2]]
    with pytest.raises(ValueError, match=r"changes the observation.*method `observation`"):
        refused.step_with_info([1])
    assert counts(hooked.step_with_info([QUIT])[3]["next_observation"]) == [[2, 6]]
    assert counts(single.step_with_info(QUIT)[3]["next_observation"]) == [2, 6]
    assert counts(in_operators.step_with_info(Tensor([1]))[3]["next_observation"]) == [[2]]


class Twice(Wrapper):
    def step(self, action):
        first = self.env.step(action)[1]
        observation, reward, done = self.env.step(action)
        return observation, first + reward, done


@pytest.mark.parametrize("method", ["step", "step_with_info"])
def test_repeated_steps_end_episodes_rightly_or_are_refused(build, method):
    env = Twice(build(Counter, 2, env_kwargs={"limit": 4}))
    env.reset()
    env.step([1, 2])
    observation, _, _, info = numpy(env.step_with_info([1, 2]))
    assert (counts(observation), counts(info["next_observation"])[1]) == ([[0, 0]] * 2, [4, 8])
    assert_same((info["truncated"], info["episode_return"]), ([True, True], [4, 8]))
    with pytest.raises(ValueError, match=r"again after its episode.*MaxAndSkipObservation"):
        getattr(env, method)([1, QUIT])
    skipping = build(Counter, 2, wrappers=[MaxAndSkipObservation])
    skipping.reset()
    assert numpy(skipping.step([1, QUIT])[2]).all()


class EndsAtTwo(Wrapper):
    def __init__(self, env, resets):
        super().__init__(env)
        self.resets = resets

    def step(self, action):
        observation, reward, done = self.env.step(action)
        ends = observation[:, 1] == 2
        return self.env.reset_where(ends) if self.resets else observation, reward, done | ends


@pytest.mark.parametrize("resets", [True, False])
def test_an_ending_that_a_wrapper_adds_is_terminated(build, resets):
    env = EndsAtTwo(build(Counter, 2), resets)
    env.reset()
    observation, _, _, info = numpy(env.step_with_info([2, 1]))
    assert counts(observation) == [[0, 0] if resets else [1, 2], [1, 1]]
    assert counts(info["next_observation"]) == [[1, 2], [1, 1]]
    assert_same((info["terminated"], info["episode_over"]), ([True, False], [resets, False]))


class WritesBoth(OpsCounter):
    def step(self, action):
        return super().step(action)

    def step_with_info(self, action):
        observation, reward, done = self.step(action)
        flags = {"terminated": done & ~done, "truncated": done, "episode_over": done}
        return observation, reward, done, flags | {"next_observation": observation + 9}


def test_an_environment_whose_step_with_info_calls_its_step():
    direct, through_super = Twice(WritesBoth(1)), BonusThroughSuper(WritesBoth(1))
    with pytest.raises(ValueError, match=r"Take it with super\(\)\.step"):
        direct.step_with_info(Tensor([1]))
    info = through_super.step_with_info(Tensor([3]))[3]
    assert_same((info["truncated"], info["next_observation"]), ([True], [[9]]))


class Noisy(Wrapper):
    def observation(self, observation):
        return observation + 0.01 * ops.UniformReal()(observation.shape)


@pytest.mark.slow_to_compile
def test_a_random_hook_gives_one_value_for_each_observation(build, either_mode):
    env = Noisy(build(Counter, 2))
    steps = in_mode(either_mode, Rollout(env, always(Tensor([1, 1])), 6))(env.reset())[1]
    following, goes_on = steps["info"]["next_observation"], ~steps["done"][:-1]
    assert_same(following[:-1][goes_on], steps["observation"][1:][goes_on])
    assert (following[2, :, 0] > 3).all()
    buffer = ReplayBuffer(env, 99, n_step=3, gamma=1, seed=0)
    buffer.add(steps)
    batch = numpy(buffer.sample(50))
    assert_same(batch["reward"], 3 - batch["observation"][:, 0].round())


class Passing(Wrapper):
    def observation(self, observation):
        return observation


def test_a_hook_keeps_final_observations_of_every_dtype(build, either_mode):
    kinds = [
        "bool",
        "int8",
        "uint8",
        "int16",
        "uint16",
        "uint32",
        "int64",
        "uint64",
        "float16",
        "float64",
    ]
    space = spaces.Dict({kind: spaces.Box(0, 1, (2,), np.dtype(kind)) for kind in kinds})
    env, plain = (build(lambda: Echo(space), 2, seed=0, narrow=False) for _ in range(2))
    action = {kind: Tensor(np.ones((2, 2), kind)) for kind in kinds}
    for each in (env, plain):
        each.reset()
        each.step(action), each.step(action)
        each.reset([0])
    got = in_mode(either_mode, Passing(env).step_with_info)(ms.mutable(action))
    assert got[2].tolist() == [False, True]
    assert_same(got, numpy(plain.step_with_info(action)))
