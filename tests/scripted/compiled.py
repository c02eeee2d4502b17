"""Scripted compiled environments."""

import contextlib

import numpy as np
from gymnasium import spaces

from mindspore_envs import CompiledEnv, CompiledGame, EnvConfig, EnvState, persistent
from mindspore_envs.batch.options import Options
from mindspore_envs.engines.registry import open_driver
from tests.scripted import QUIT


class CounterConfig(EnvConfig):
    max_steps = 3
    pay: float = 1.0


class CounterState(EnvState):
    time: int
    total: int
    draw: float
    odd: bool


class CompiledCounter(CompiledEnv[CounterConfig, CounterState]):
    """The same episodes as `Counter`."""

    observation_space = spaces.Box(0, np.inf, (3,))
    action_space = spaces.Discrete(4)

    def reset(self, state, rng):
        state.draw = rng.random()

    def step(self, state, action, rng):
        state.time += 1
        state.total += action
        state.odd = action % 2 == 1
        return action * self.config.pay, action == QUIT

    def observe(self, state):
        return state.time, state.total, state.draw


def as_in_a_kernel(function):
    """A function of one argument, compiled as a kernel's helpers are, that Python can call."""
    import numba

    from mindspore_envs.compiled.compiler.functions import compilable

    inner = compilable(function)
    return numba.njit(lambda value: inner(value))


def driven(source, size=2, **options):
    """A batch with no cell above it, for a `with` block."""
    return contextlib.closing(open_driver(source, Options(size, "compiled", **options)))


class RaceState(EnvState):
    places: np.ndarray = np.zeros(2, np.int64)
    goal: int = persistent(4)
    races: int = persistent(0)


class Race(CompiledGame[EnvConfig, RaceState]):
    """Each runner goes up to 2 a step, is paid that, and leaves at the goal."""

    agents = ("hare", "tortoise")
    observation_space = spaces.Dict(left=spaces.Box(0, 99, ()), done=spaces.Box(0, 99, ()))
    state_space = spaces.Box(0, 99, (2,))
    action_space = spaces.Discrete(3)

    def reset(self, state, rng):
        state.races += 1

    def step(self, state, action, rng):
        strides = np.where(state.places < state.goal, action, 0)
        state.places += strides
        return strides, False

    def observe(self, state, agent):
        return {"done": state.places[agent], "left": state.goal - state.places[agent]}

    def alive(self, state, agent):
        return state.places[agent] < state.goal

    def action_mask(self, state, agent):
        return True, True, state.places[agent] + 2 <= state.goal

    def global_state(self, state):
        return state.places
