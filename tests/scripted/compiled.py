"""Scripted compiled environments."""

import contextlib

import numpy as np
from gymnasium import spaces

from mindspore_envs import CompiledEnv, EnvConfig, EnvState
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


def driven(source, size=2, **options):
    """A batch with no cell above it, for a `with` block."""
    return contextlib.closing(open_driver(source, Options(size, "compiled", **options)))
