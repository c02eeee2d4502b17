"""Environments and wrappers that keep something from one episode to the next."""

import collections
import random

import gymnasium
import numpy as np

from tests.scripted import Counter


class Dealer:
    def __init__(self):
        self.random, self.last = np.random.RandomState(), 0.0


class Deals(Counter):
    """Its generators are its own, and seeding makes two of them one. Each draw lingers."""

    def __init__(self):
        super().__init__()
        self.dealer, self.random, self.coin = Dealer(), np.random.RandomState(), random.Random()

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.random = self.dealer.random = np.random.RandomState(seed)
        return super().reset(seed=seed)

    def step(self, action):
        self.dealer.last += self.dealer.random.normal() + self.random.rand() + self.coin.random()
        observation, _, *rest = super().step(0)
        return observation, self.dealer.last, *rest


class Bonus(gymnasium.Wrapper):
    """Pays less for an action, the more often it was taken. Observations do not show that."""

    def __init__(self, env, counts=None):
        super().__init__(env)
        self.visits = collections.Counter() if counts is None else counts

    def step(self, action):
        self.visits[int(action)] += 1
        observation, _, *rest = self.env.step(0)
        return observation, 1 / self.visits[int(action)], *rest


class DeclaredBonus(Bonus):
    saved_attributes = ("visits",)
