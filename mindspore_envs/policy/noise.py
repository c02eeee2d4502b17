"""Noise that depends only on a seed and an index, so that any process can draw its own share."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mindspore_envs.compiled.random import scramble
from mindspore_envs.core.nests import Array
from mindspore_envs.spaces.field import Shape

# Odd, and near 2**64 over the golden ratio, as SplitMix64 has it.
_STRIDE = np.uint64(0x9E3779B97F4A7C15)
_TAU = np.float32(2 * np.pi)


def uniforms(seed: int, part: int, calls: range, elements: range) -> Array:
    """Return a number strictly between 0 and 1 for each call and element of an action's part."""
    # Each word of 64 bits serves two elements.
    pairs = range(elements.start // 2, (elements.stop + 1) // 2)
    words = scramble(scramble(_key(seed, part) + _spaced(calls))[:, None] + _spaced(pairs))
    halves = words.view(np.int32)[:, elements.start % 2 :][:, : len(elements)]
    odd = (halves & (2**24 - 1)) | 1
    return odd.astype(np.float32) * np.float32(2**-24)


@functools.lru_cache(1024)
def _key(seed: int, part: int) -> Array:
    return scramble(scramble(np.array([seed], np.uint64)) + _spaced(range(part, part + 1)))


def _spaced(indices: range) -> Array:
    return np.arange(indices.start + 1, indices.stop + 1, dtype=np.uint64) * _STRIDE


def gumbel(uniform: Array) -> Array:
    return -np.log(-np.log(uniform))


def logistic(uniform: Array) -> Array:
    return np.log(uniform / (1 - uniform))


def normal(uniform: Array) -> Array:
    """Turn each two uniform numbers into one normal one, by Box and Muller's method."""
    return np.sqrt(-2 * np.log(uniform[:, ::2])) * np.cos(_TAU * uniform[:, 1::2])


# For each kind of noise, the function that makes it, and how many uniform numbers a value takes.
KINDS: dict[str, tuple[Callable[[Array], Array], int]] = {
    "uniform": (np.asarray, 1),
    "normal": (normal, 2),
    "gumbel": (gumbel, 1),
    "logistic": (logistic, 1),
}


class Noise(NamedTuple):
    """The noise of one part of an action: its kind, and the shape of one row's numbers."""

    kind: str
    shape: Shape
    part: int

    def draw(self, seed: int, calls: range, rows: range) -> Array:
        """Return the noise of these rows at these calls, shaped `(calls, rows, *shape)`."""
        make, uniforms_each = KINDS[self.kind]
        size = uniforms_each * math.prod(self.shape)
        elements = range(rows.start * size, rows.stop * size)
        drawn = make(uniforms(seed, self.part, calls, elements))
        return drawn.reshape(len(calls), len(rows), *self.shape)
