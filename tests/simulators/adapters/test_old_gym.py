"""Gym's `reset`, in the forms that it has had."""

import gym
import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import FilterObservation

from mindspore_envs import EnvFailure, make
from mindspore_envs.wrappers import PadObservation
from tests.support import assert_same, numpy, run_remedy

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


class Shows:
    """Observes the last seed that it was given, and the level of this episode."""

    observation_space = gym.spaces.Box(0, 99, (2,))
    action_space = gym.spaces.Discrete(2)
    last_seed = 0

    def start(self, seed, level):
        self.last_seed = self.last_seed if seed is None else seed
        return np.float32([self.last_seed, level])

    def step(self, action):
        return self.start(None, 9), 1.0, True, {}


class AnyKeywordsGivingAPair(Shows):
    def reset(self, **kwargs):
        return self.start(kwargs.get("seed"), kwargs.get("options", {}).get("level", 0)), {}


class AnyKeywordsGivingAnObservation(Shows):
    def reset(self, **kwargs):
        return self.start(kwargs.get("seed"), kwargs.get("level", 0))


class SeedGivingAnObservation(Shows):
    def reset(self, seed=None, level=0):
        return self.start(seed, level)


class RequiredSeed(Shows):
    def reset(self, seed, options=None):
        return self.start(seed, (options or {}).get("level", 0)), {}


class InfoOnRequest(Shows):
    def reset(self, *, seed=None, return_info=False, options=None):
        observation = self.start(seed, (options or {}).get("level", 0))
        return (observation, {}) if return_info else observation


class SeedMethod(Shows):
    def seed(self, seed=None):
        self.last_seed = seed

    def reset(self, level=0):
        return self.start(None, level)


class OnlyTheImportWasPorted(SeedMethod, gymnasium.Env):
    pass


class Forwards(gym.Wrapper):
    def reset(self, **kwargs):
        return self.env.reset(**kwargs)


class TakesNothing(gym.Wrapper):
    def reset(self):
        return self.env.reset()


class TakesNothingAndDropsInfo(gym.Wrapper):
    def reset(self):
        return self.env.reset()[0]


@pytest.mark.parametrize("wrapper", [lambda env: env, Forwards])
@pytest.mark.parametrize(
    "form",
    [
        AnyKeywordsGivingAnObservation,
        SeedGivingAnObservation,
        InfoOnRequest,
        SeedMethod,
        OnlyTheImportWasPorted,
    ],
)
def test_the_seed_and_the_options_arrive(build, form, wrapper):
    on_gym = type("OnGym", (form, gym.Env), {})
    env = build(lambda: wrapper(on_gym()), 2, seed=5)
    assert_same(env.reset(options={"level": 3}), [[5, 3], [6, 3]])
    assert_same(env.step([0, 0])[0], [[5, 0], [6, 0]])
    env.seed(7)
    assert_same(env.reset(), [[7, 0], [8, 0]])


@pytest.mark.parametrize("wrapper", [lambda env: env, Forwards])
def test_options_that_any_keywords_may_have_swallowed_are_refused(build, wrapper):
    on_gym = type("OnGym", (AnyKeywordsGivingAPair, gym.Env), {})
    env = build(lambda: wrapper(on_gym()), 2, seed=5)
    assert_same(env.reset(), [[5, 0], [6, 0]])
    with pytest.raises(EnvFailure, match=r"takes only \*\*kwargs") as refusal:
        env.reset(options={"level": 3})
    assert_same(eval(f"env.reset({str(refusal.value).split('`')[1]})"), [[5, 3], [6, 3]])


def test_a_seed_that_finds_no_way_in_is_not_dropped_unasked(build):
    class Hides(Shows):
        def reset(self, **kwargs):
            return SeedMethod().reset(**kwargs)

    env = build(Hides, seed=5)
    with pytest.raises(EnvFailure, match="passes the seed to something that takes none") as refusal:
        env.reset()
    run_remedy(refusal, Hides=Hides)
    assert_same(env.reset(), [0, 0])


def test_a_seed_with_no_default_is_always_passed(build):
    env = build(RequiredSeed, 1, seed=5)
    env.reset()
    assert_same(env.step([0])[0], [[5, 0]])


@pytest.mark.parametrize("wrapper", [TakesNothing, TakesNothingAndDropsInfo])
def test_a_wrapper_that_takes_no_seed_keeps_the_seeds_episodes(build, wrapper):
    env, raw = build(lambda: wrapper(gym.make("CartPole-v1")), seed=3), gym.make("CartPole-v1")
    narrow = {"low": 0.01, "high": 0.02}
    assert_same(env.reset(), raw.reset(seed=3)[0])
    assert_same(env.reset(), raw.reset()[0])
    assert_same(env.reset(options=narrow), raw.reset(options=narrow)[0])
    assert_same(env.step(1)[0], raw.step(1)[0])


def giving(space, observation):
    class Gives(Shows):
        observation_space = space

        def reset(self):
            return observation

    return Gives


def test_a_pair_that_ends_in_a_dict_may_be_the_observation(build):
    bit = gym.spaces.Discrete(2)
    space, observation = gym.spaces.Tuple([bit, gym.spaces.Dict(a=bit)]), (1, {"a": 0})
    assert_same(build(giving(space, observation)).reset(), observation)
    assert_same(build(giving(space, (observation, {"a": 1}))).reset(), observation)


def test_a_declared_order_is_kept(build):
    digit = gym.spaces.Discrete(9)
    env = build(giving(gym.spaces.Dict([("z", digit), ("a", digit)]), {"a": 1, "z": 7}))
    assert list(numpy(env.reset()).items()) == [("z", 7), ("a", 1)]


def test_wrappers_can_mend_gyms_spaces_that_have_no_tensor_form(build):
    digit = gym.spaces.Discrete(9)
    space = gym.spaces.Dict(name=gym.spaces.Text(4), path=gym.spaces.Sequence(digit))
    wrappers = [lambda env: FilterObservation(env, ["path"]), lambda env: PadObservation(env, 3)]
    env = build(giving(space, {"name": "abc", "path": (4, 5)}), wrappers=wrappers)
    assert_same(env.reset(), {"path": {"values": [4, 5, 0], "mask": [1, 1, 0]}})


def test_a_list_of_spaces_is_told_to_be_a_tuple(build):
    parts = [gym.spaces.Discrete(9)] * 2
    with pytest.raises(TypeError, match=r"is not a space.*a Tuple for several parts"):
        make(giving(parts, [1, 2]))
    assert_same(build(giving(gym.spaces.Tuple(parts), [1, 2])).reset(), (1, 2))


@pytest.mark.parametrize("metadata", [None, {"render.modes": None}])
def test_attributes_that_are_none_say_nothing(build, metadata):
    source = SeedGivingAnObservation()
    source.metadata, source.reward_space, source.reward_range = metadata, None, None
    env = build(source, 1, seed=3)
    assert env.reset().tolist() == [[3, 0]] and env.step([0])[1].tolist() == [1]
