"""`super()`, subclasses of the built-in environments, and a config's floats as data."""

import collections
import re

import numpy as np
import pytest
from gymnasium import spaces

from mindspore_envs import CompiledEnv, CompiledMujoco, EnvConfig, EnvFailure, EnvState, envs
from tests.scripted.compiled import CompiledCounter, CounterConfig, CounterState, Race, driven
from tests.support import ROOT, python

BOTH = pytest.mark.parametrize("jit", [False, pytest.param(True, marks=pytest.mark.slow)])


class TaxedConfig(CounterConfig):
    tax: float = 0.25

    def net(self, amount):
        return amount - self.tax


class TwiceTaxedConfig(TaxedConfig):
    def net(self, amount):
        return super().net(super().net(amount))


class TallyState(CounterState):
    tally: int

    def count(self):
        self.tally += 1


class TenfoldState(TallyState):
    def count(self):
        super().count()
        self.tally *= 10


class Doubles:
    """A mixin, whose `super()` is whichever class follows it."""

    def step(self, state, action, rng):
        reward, ended = super().step(state, action, rng=rng)
        return 2 * reward, ended


class Tipped(CompiledCounter):
    table = np.array([1.0, 2.0])

    @property
    def tip(self):
        return 100.0

    @staticmethod
    def rounded(value, to=1.0):
        return value // to * to

    def step(self, state, action, rng):
        reward, ended = super().step(state, action, rng)
        return reward + self.tip, ended


class Heir(Doubles, Tipped, CompiledEnv[TwiceTaxedConfig, TenfoldState]):
    table = np.array([-1.0, -2.0])

    @property
    def tip(self):
        return super().tip + 10

    def step(self, state, action, rng):
        state.count()
        inherited = super().step
        reward, ended = inherited(state, action, rng)
        return self.config.net(reward), ended

    def observe(self, state):
        time, _, _ = super(Tipped, self).observe(state)
        return time, state.tally, super().rounded(super().tip + super().table[1] + 0.5)


@BOTH
def test_super_finds_methods_properties_and_constants_along_the_bases(jit):
    with driven(Heir(jit=jit, pay=3.0)) as batch:
        batch.reset()
        batch.step([0, 0])
        result = batch.step([1, 2])
        assert result.reward.tolist() == [2 * (3 + 110) - 0.5, 2 * (6 + 110) - 0.5]
        assert result.observation.tolist() == [[2, 110, 102]] * 2


@pytest.mark.slow
def test_a_name_that_no_base_has_is_refused_with_its_line():
    class Orphan(CompiledCounter):
        def reset(self, state, rng):
            super().restart(state, rng)

    with pytest.raises(TypeError, match=r"super\(\).restart.*\nNo base of Orphan has 'restart'"):
        driven(Orphan)


class Handicap(Race):
    def observe(self, state, agent):
        seen = super().observe(state, agent)
        return {"done": seen["done"], "left": seen["left"] + agent}

    def action_mask(self, state, agent):
        stand, walk, run = super().action_mask(state, agent)
        return stand, walk, run and agent == 0


@BOTH
def test_super_in_a_game(jit):
    with driven(Handicap(jit=jit), 1) as batch:
        batch.reset()
        seen = batch.step([[2, 1]]).observation
        assert seen["observation"]["left"].tolist() == [[2, 4]]
        assert seen["action_mask"].tolist() == [[[1, 1, 1], [1, 1, 0]]]


class LazyConfig(envs.InvertedPendulumConfig):
    effort_cost: float = 0.5


class Lazy(envs.InvertedPendulum, CompiledMujoco[LazyConfig, envs.InvertedPendulumState]):
    def step(self, state, physics, action, rng):
        reward, fell = super().step(state, physics, action, rng)
        return reward - self.config.effort_cost * abs(physics.actuator_force[0]), fell


@BOTH
@pytest.mark.slow
def test_super_in_a_mujoco_task(jit):
    action = np.float32([[0.5], [-1]])
    with driven(envs.InvertedPendulum(jit=False), seed=0) as plain:
        plain.reset()
        expected = plain.step(action).observation
        for cost in (0.5, 0.25):
            with driven(Lazy(jit=jit, effort_cost=cost), seed=0) as batch:
                batch.reset()
                result = batch.step(action)
                assert result.reward.tolist() == [1 - cost / 2, 1 - cost]
                np.testing.assert_array_equal(result.observation, expected)


@pytest.fixture(scope="module")
def manual():
    """The classes of the manual's section on subclasses, as they stand there."""
    section = (ROOT / "docs" / "compiled.md").read_text().split("\n## Changing an environment")[1]
    blocks = re.findall(r"```python\n(.*?)```", section.split("\n## ")[0], re.DOTALL)
    scope = {"__name__": __name__, "CompiledEnv": CompiledEnv}
    for block in blocks:
        exec(block.partition("\nrepeated = ")[0], scope)
    return scope


@BOTH
def test_the_manuals_action_repeat_is_several_steps_and_stops_at_a_fall(jit, manual):
    with (
        driven(manual["RepeatedCartPole"](jit=jit, repeat=3), 1, seed=0) as repeated,
        driven(envs.CartPole(jit=False), 1, seed=0) as plain,
    ):
        np.testing.assert_array_equal(repeated.reset(), plain.reset())
        rewards, is_over = [], False
        while not is_over:
            result, total = repeated.step([1]), 0
            while total < 3 and not is_over:
                single = plain.step([1])
                total, is_over = total + single.reward[0], single.done[0]
            np.testing.assert_allclose(result.observation, single.observation, 1e-6)
            assert (result.reward[0], result.done[0]) == (total, is_over)
            rewards.append(total)
    assert rewards[0] == 3 > rewards[-1]


@BOTH
def test_the_manuals_noise_has_its_scale_and_is_drawn_anew_in_each_step(jit, manual):
    fields = ("position", "velocity", "angle", "spin")
    source = manual["NoisyCartPole"](jit=jit, noise=0.5)
    with driven(source, 100, seed=0, info=dict.fromkeys(fields, float)) as batch:
        batch.reset()
        errors = []
        for _ in range(2):
            result = batch.step_with_info(np.ones(100, int))
            errors.append(result.observation - np.stack([result.info[x] for x in fields], 1))
    assert np.std(errors) == pytest.approx(0.5, abs=0.05)
    assert abs(np.mean(errors)) < 0.06
    assert abs(np.corrcoef(errors[0].ravel(), errors[1].ravel())[0, 1]) < 0.15


def test_importing_the_built_in_classes_is_light(tmp_path):
    code = "import sys, mindspore_envs.envs; print(*sys.modules)"
    assert not {"numba", "mujoco", "mindspore"} & set(
        python("-c", code, cwd=tmp_path).stdout.split()
    )


def test_each_built_in_class_is_public_with_its_config_and_state():
    public = {getattr(envs, name) for name in envs.__all__} | {EnvConfig}
    for entry in envs.BUILT_IN.values():
        kind = getattr(entry, "func", entry)
        assert {kind, kind._config_class, kind._state_class} <= public


Gains = collections.namedtuple("Gains", "stiffness damping")


class Weights(EnvConfig):
    speed: float = 1.0
    limits: tuple = (2.0, 3.0)


class MixedConfig(EnvConfig):
    first: float = 0.1
    rounds: int = 2
    weights: Weights = Weights()
    mixed: tuple = (7, (4.0, "name"), 5.0)
    gains: Gains = Gains(6.0, 7.0)
    last: float = 8.0


class Mixed(CompiledEnv[MixedConfig, EnvState]):
    observation_space = spaces.Box(-np.inf, np.inf, (7,), np.float64)
    action_space = spaces.Discrete(2)

    def reset(self, state, rng):
        pass

    def step(self, state, action, rng):
        shares = 1 / self.config.last + 1 / self.config.weights.speed
        return self.config.weights.limits[action] + shares, False

    def observe(self, state):
        config = self.config
        narrow = (np.ones(1, np.float32) * config.first)[0]
        count, (inner, _), outer = config.mixed
        return config.first, narrow, count, inner, outer, config.gains.damping, config.last


@BOTH
def test_the_floats_of_a_config_are_data_with_the_meaning_of_pythons(jit):
    other = MixedConfig(
        first=0.7,
        weights=Weights(speed=4.0, limits=(20.0, 30.0)),
        mixed=(7, (40.0, "name"), 50.0),
        gains=Gains(60.0, 70.0),
        last=2.0,
    )
    batches = [driven(Mixed(config, jit=jit), 3, narrow=False) for config in (None, other)]
    with batches[0] as first, batches[1] as second:
        assert not jit or first.engine._run.function is second.engine._run.function
        assert first.reset()[2].tolist() == [0.1, np.float32(0.1), 7, 4, 5, 7, 8]
        assert second.reset()[2].tolist() == [0.7, np.float32(0.7), 7, 40, 50, 70, 2]
        assert first.step([0, 1, 1]).reward.tolist() == [3.125, 4.125, 4.125]
        assert second.step([0, 1, 1]).reward.tolist() == [20.75, 30.75, 30.75]
    for zero in ({"last": 0.0}, {"weights": Weights(speed=0.0)}):
        with driven(Mixed(jit=jit, **zero)) as batch:
            batch.reset()
            with pytest.raises(EnvFailure, match="ZeroDivisionError"):
                batch.step([0, 0])
