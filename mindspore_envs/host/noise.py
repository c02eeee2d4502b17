"""Noise that depends only on a seed and a place, so that any process can draw its own share."""

import numpy as np

from mindspore_envs.compiled.random import scramble
from mindspore_envs.core.nests import Array

# Odd, and near 2**64 over the golden ratio, as SplitMix64 has it.
_STRIDE = np.uint64(0x9E3779B97F4A7C15)
_TAU = np.float32(2 * np.pi)


def words(seed: int, part: int, calls: range, elements: range) -> Array:
    """64 random bits for each call and element, in one part of the action."""
    key = scramble(scramble(np.array([seed], np.uint64)) + _spaced(range(part, part + 1)))
    return scramble(scramble(key + _spaced(calls))[:, None] + _spaced(elements))


def _spaced(places: range) -> Array:
    return np.arange(places.start + 1, places.stop + 1, dtype=np.uint64) * _STRIDE


def _uniform(bits: Array) -> Array:
    """From the top of 64 bits. It is never 0 or 1, so both have a logarithm."""
    odd = (bits >> np.uint64(40)).astype(np.int32) | 1
    return odd.astype(np.float32) * np.float32(2**-24)


def gumbel(bits: Array) -> Array:
    return -np.log(-np.log(_uniform(bits)))


def logistic(bits: Array) -> Array:
    uniform = _uniform(bits)
    return np.log(uniform / (1 - uniform))


def normal(bits: Array) -> Array:
    """Box and Muller's method, from the two halves of each word."""
    angle = _TAU * _uniform(bits << np.uint64(32))
    return np.sqrt(-2 * np.log(_uniform(bits))) * np.cos(angle)
