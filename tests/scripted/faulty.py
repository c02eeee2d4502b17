"""Counters with one fault each, for `check_env` to find."""

import threading

import numpy as np
from gymnasium import spaces

from tests.scripted import Counter


class Strays(Counter):
    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Box(0, 2, (3,))


class Misshapen(Counter):
    def step(self, action):
        return np.zeros(2), 0.0, False, False, {}


class BlowsUp(Counter):
    def step(self, action):
        return super().step(action)[0], np.nan, False, False, {}


class IgnoresSeeds(Counter):
    def reset(self, *, seed=None, options=None):
        return super().reset()


class FixesItsSeed(Counter):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=42)


class NeedsItsThread(Counter):
    def step(self, action):
        assert threading.current_thread() is threading.main_thread(), "no context"
        return super().step(action)


class ChangesWithItsThread(Counter):
    def step(self, action):
        return super().step(action * (threading.current_thread() is threading.main_thread()))
