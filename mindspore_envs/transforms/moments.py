"""A running mean and variance, kept in arrays that belong to someone else."""

import math
from typing import Protocol

import numpy as np

from mindspore_envs.core.nests import Array

EPSILON = 1e-8


class Held(Protocol):
    """The owner of an array. A copy of the owner has a new array, which a view would miss."""

    array: Array


class Moments:
    def __init__(self, count: Held, mean: Held, var: Held) -> None:
        self._count, self._mean, self._var = count, mean, var

    @property
    def count(self) -> Array:
        return self._count.array

    @property
    def mean(self) -> Array:
        return self._mean.array

    @property
    def var(self) -> Array:
        return self._var.array

    def add(self, values: Array) -> None:
        """Merge in a batch by its own mean and spread, so that a large mean costs no precision.

        Rows that are not finite are left out: one would spoil the statistics for good.
        """
        rows = values.astype(np.float64).reshape(-1, self.mean.size)
        if not math.isfinite(np.vdot(rows, rows)):
            rows = rows[np.isfinite(rows).all(1)]
        if not len(rows):
            return
        seen, mean, var = self.count.item(), self.mean.reshape(-1), self.var.reshape(-1)
        total = seen + len(rows)
        centre = np.add.reduce(rows) / len(rows)
        rows -= centre
        shift = centre - mean
        squares = np.add.reduce(rows * rows) + shift * shift * (seen * len(rows) / total)
        mean += shift * (len(rows) / total)
        var *= seen / total
        var += squares / total
        self.count[...] = total

    def spread(self) -> Array:
        return np.sqrt(self.var + EPSILON)

    def read(self) -> tuple[Array, Array, Array]:
        return self.count, self.mean, self.var
