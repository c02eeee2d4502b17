"""One instance's random numbers. The same lines run compiled and uncompiled."""

import math
from typing import Any

import numpy as np

from mindspore_envs.core.nests import Array

# SplitMix64 (Steele, Lea and Flood): one word of state, and no branch.
_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_MULTIPLIERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


def scramble(word: Any) -> Any:
    word = (word ^ (word >> np.uint64(30))) * _MULTIPLIERS[0]
    word = (word ^ (word >> np.uint64(27))) * _MULTIPLIERS[1]
    return word ^ (word >> np.uint64(31))


def population(options: Any) -> Array:
    """A count stands for the integers below it."""
    return np.asarray(options) if np.ndim(options) else np.arange(options)


class Random:
    """The `rng` that a compiled environment's methods are handed: this instance's own stream."""

    stream: np.uint64

    def random(self) -> float:
        """A number in [0, 1)."""
        self.stream = self.stream + _INCREMENT
        return float(np.int64(scramble(self.stream) >> np.uint64(11))) * 2.0**-53

    def uniform(self, low: float = 0.0, high: float = 1.0) -> float:
        """A number between `low` and `high`."""
        return low + (high - low) * self.random()

    def integers(self, low: int, high: int | None = None) -> int:
        """An integer in [low, high), or in [0, low)."""
        if high is None:
            return int(low * self.random())
        return low + int((high - low) * self.random())

    def normal(self, loc: float = 0.0, scale: float = 1.0) -> float:
        """A number from a normal distribution."""
        radius = math.sqrt(-2.0 * math.log(1.0 - self.random()))
        return loc + scale * radius * math.cos(math.tau * self.random())

    def choice(self, options: Any, p: Any = None) -> Any:
        """One of an array or tuple, or an integer below a count. `p` gives each one's chance."""
        items = population(options)
        if not len(items):
            raise ValueError("rng.choice needs at least one option.")
        if p is None:
            return items[self.integers(len(items))]
        chances = np.asarray(p)
        if len(chances) != len(items) or chances.min() < 0 or not abs(chances.sum() - 1) < 1e-5:
            raise ValueError("rng.choice needs a chance for each option, and they must sum to 1.")
        ends = np.cumsum(chances)
        return items[np.searchsorted(ends, self.random() * ends[-1], side="right")]

    def permutation(self, options: Any) -> Array:
        """A shuffled copy of an array or tuple, or of the integers below a count."""
        items = population(options)
        order = np.arange(len(items))
        for last in range(len(items) - 1, 0, -1):
            other = self.integers(last + 1)
            order[last], order[other] = order[other], order[last]
        return items[order]

    def shuffle(self, items: Any) -> None:
        """Shuffle an array in place, along its first axis."""
        before = items.copy()
        for place, origin in enumerate(self.permutation(len(items))):
            items[place] = before[origin]
