"""Writing a compiled environment."""

import dataclasses
import math
from math import sin

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from mindspore import Tensor

from mindspore_envs import CompiledEnv, EnvConfig, EnvFailure, EnvState, make
from tests.scripted.compiled import CompiledCounter, CounterConfig, as_in_a_kernel
from tests.support import assert_same, in_mode, numpy


@dataclasses.dataclass(frozen=True)
class MazeConfig(EnvConfig):
    max_steps: int = 5
    moves: tuple = ((0, 1), (1, 0))
    prizes: np.ndarray = None
    rule: str = "double"

    @property
    def bonus(self):
        return 2.0 if self.rule == "double" else 1.0


class MazeState(EnvState):
    step: np.int16 = 1
    at: np.ndarray = np.zeros(2, np.int64)
    seen = np.zeros((3, 3), bool)
    drift: np.ndarray = np.zeros(2, np.float32)

    def visit(self):
        self.seen[self.at[0], self.at[1]] = True


def clamp(value, most=2):
    return min(value, most)


class Maze(CompiledEnv[MazeConfig, MazeState]):
    """Uses every kind of field, constant, call and space."""

    observation_space = spaces.Dict(
        drift=spaces.Box(-99, 99, (2,)),
        more=spaces.Tuple([spaces.Discrete(9), spaces.MultiDiscrete([3, 3])]),
        seen=spaces.MultiBinary((3, 3)),
    )
    action_space = spaces.Dict(move=spaces.Discrete(2), push=spaces.Box(-1, 1, (2,)))
    WIND = 0.5

    def reset(self, state, rng):
        state.at = (rng.integers(2), rng.integers(0, 2))
        state.visit()

    def _gust(self, rng, scale=1.0):
        return rng.normal(scale=scale) * self.WIND

    def step(self, state, action, rng):
        move = self.config.moves[action["move"]]
        for axis in range(2):
            state.at[axis] = clamp(state.at[axis] + move[axis])
        state.drift = state.drift + np.sin(action["push"]) + sin(self._gust(rng, scale=2.0))
        state.step += 1
        state.visit()
        return self.config.prizes[state.at[0], state.at[1]] * self.config.bonus, state.at.sum() == 4

    def observe(self, state):
        more = state.step, [state.at[0], state.at[1]]
        return {"drift": state.drift, "more": more, "seen": state.seen}


@pytest.mark.slow
def test_compiled_and_interpreted_agree(build):
    config = MazeConfig(prizes=np.arange(9).reshape(3, 3), moves=[[0, 1], [1, 0]])
    fast, slow = (build(Maze(config, jit=jit), 5, seed=1) for jit in (True, False))
    first = numpy(fast.reset())
    assert_same(first, numpy(slow.reset()))
    assert (first["seen"].sum((1, 2)).tolist(), first["more"][0].tolist()) == ([1] * 5, [1] * 5)
    for _ in range(12):
        action = fast.action_space.sample()
        result = numpy(fast.step_with_info(action))
        assert_same(result, numpy(slow.step_with_info(action)), 1e-5)
        assert_same(result[1], np.float32(result[3]["next_observation"]["more"][1] @ [6, 2]))
        assert (result[0]["seen"][result[2]].sum((1, 2)) == 1).all()


def test_interpreted_code_runs_as_it_was_written(build):
    seen = []

    class Watched(CompiledCounter):
        def step(self, state, action, rng):
            seen.append(repr(state))
            return super().step(state, action, rng)

    env = build(Watched, env_kwargs={"jit": False})
    env.reset()
    env.step(1)
    assert seen[0].startswith("CounterState(time=0, total=0, draw=0.")


@pytest.mark.slow
def test_a_config_is_fixed(build):
    source = CompiledCounter(pay=2)
    env = build(source, 2)
    assert env.config == CounterConfig(3, 2.0)
    for owner, name in [
        (env, "config"),
        (source, "config"),
        (source, "other"),
        (env.config, "pay"),
        (env.config, "max_steps"),
        (MazeConfig(), "rule"),
    ]:
        with pytest.raises(AttributeError, match="Build a new environment"):
            setattr(owner, name, 1)
    with pytest.raises(TypeError, match="pay must be of type float"):
        CounterConfig(pay="2")
    with pytest.raises(ValueError, match="max_steps must be at least 1"):
        CounterConfig(0)


@pytest.mark.slow
def test_two_configs_work_in_one_graph(build, mode):
    earth, moon = (
        build("Pendulum-v1", 2, backend="compiled", seed=0, env_kwargs={"g": g}) for g in (10, 0)
    )
    before = numpy(earth.reset())
    moon.reset()

    def both(action):
        return earth.step(action)[0], moon.step(action)[0]

    on_earth, on_moon = in_mode(mode, both)(Tensor([[0.0], [0.0]]))
    assert_same(on_moon[:, 2], before[:, 2])
    assert_same(on_earth[:, 2], before[:, 2] + 0.75 * before[:, 1], 1e-5)


@pytest.mark.slow
def test_state_fields_can_be_info(build):
    env = build(CompiledCounter, 2, info={"odd": bool, "total": float})
    env.reset()
    info = numpy(env.step_with_info([3, 2])[3])
    assert (info["odd"].tolist(), info["total"].tolist()) == ([True, False], [3, 2])
    with pytest.raises(ValueError, match="info declares 'other'"):
        make(CompiledCounter, info={"other": int})


def opens_a_file(path):
    return open(path).read()  # culprit


class Opens(CompiledCounter):
    def step(self, state, action, rng):
        return len(opens_a_file("x")), False


class Misspells(CompiledCounter):
    def reset(self, state, rng):
        state.drew = 1.0  # culprit


class MisreadsConfig(CompiledCounter):
    def step(self, state, action, rng):
        state.time += 1
        return self.config.pey, False  # culprit


class Truncates(CompiledCounter):
    def step(self, state, action, rng):
        state.time += 0.5  # culprit
        return 0.0, False


class SlicesFlat(CompiledCounter):
    def reset(self, state, rng):
        state.draw = np.zeros(3).flat[1:].sum()  # culprit


class Formats(CompiledCounter):
    def reset(self, state, rng):
        print(f"{state.draw:.2f}")  # culprit


class MixesDtypes(CompiledCounter):
    def reset(self, state, rng):
        state.draw = np.dot(np.ones(2, np.float32), np.ones(2))  # culprit


class ObservesTooLittle(CompiledCounter):
    def observe(self, state):  # culprit
        return state.time, state.total


class ReturnsTooLittle(CompiledCounter):
    def step(self, state, action, rng):  # culprit
        return 1.0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (Opens, "open"),
        (Misspells, "has no field 'drew'.*as a field of the EnvState"),
        (SlicesFlat, "array.ravel"),
        (Formats, "f-strings"),
        (MixesDtypes, r"astype\(np.float64\)"),
        (MisreadsConfig, "has no field 'pey'"),
        (Truncates, "was given a float"),
        (ObservesTooLittle, r"observation must have shape \(3,\)"),
        (ReturnsTooLittle, r"must return \(reward, terminated\)"),
    ],
)
def test_refused_code_is_pointed_at(source, cause):
    with pytest.raises(TypeError, match=rf"(?s)test_authoring.py.*# culprit\n.*{cause}"):
        make(source, 2)


@pytest.mark.slow
@pytest.mark.parametrize("jit", [True, False])
def test_an_index_out_of_range_names_its_instance(build, jit):
    class Indexes(CompiledCounter):
        table = np.arange(3.0)

        def step(self, state, action, rng):
            return self.table[action], False

    env = build(Indexes(jit=jit), 2000, num_workers=2)
    env.reset()
    with pytest.raises(EnvFailure, match="Instance 1777 failed in step: IndexError"):
        env.step((np.arange(2000) == 1777) * 3)


@pytest.mark.slow
def test_random_numbers_have_their_distributions(build):
    class Draws(CompiledCounter):
        observation_space = spaces.Box(-99, 99, (3,))

        def reset(self, state, rng):
            state.time, state.total = rng.integers(-2, 2), rng.uniform(1, 3) > 1.5
            state.draw = rng.normal(1, 2)

    whole, chance, normal = numpy(build(Draws, 40_000, seed=0).reset()).T
    assert_same(np.bincount(whole.astype(int) + 2) / 40_000, [0.25] * 4, 0.01)
    assert_same([chance.mean(), normal.mean(), normal.std()], [0.75, 1, 2], 0.02)
    assert abs(np.corrcoef(normal[1:], normal[:-1])[0, 1]) < 0.02


def sine_and_cosine(angle):
    return math.sin(angle), math.cos(angle)


compiled_sine_and_cosine = as_in_a_kernel(sine_and_cosine)


@given(st.floats(-1e12, 1e12) | st.floats(-7, 7))
def test_sine_and_cosine_are_exact_enough(angle):
    assert compiled_sine_and_cosine(angle) == pytest.approx(sine_and_cosine(angle), abs=2e-15)


def test_gymnasiums_render_mode_is_taken_by_a_class_of_your_own(build):
    assert build(CompiledCounter, 2, env_kwargs={"jit": False, "render_mode": "rgb_array"}).batched
    with pytest.raises(ValueError, match='only in the mode "rgb_array"'):
        build(CompiledCounter, 2, env_kwargs={"render_mode": "human"})
