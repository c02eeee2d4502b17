"""A count, a mean and a variance, and merging samples into them."""

import math
from typing import NamedTuple

import numpy as np

from mindspore_envs.core.nests import Array
from mindspore_envs.spaces.field import Shape

EPSILON = 1e-8


class Moments(NamedTuple):
    """Float64 arrays that are never written to, since they may be borrowed from Parameters."""

    size: Array
    mean: Array
    var: Array

    @classmethod
    def of_nothing(cls, shape: Shape) -> "Moments":
        return cls(np.zeros(()), np.zeros(shape), np.ones(shape))

    def merged(self, samples: Array) -> "Moments":
        """Merge in a batch by its own mean and spread, so that a large mean costs no precision.

        Samples that are not finite are left out: one would spoil the statistics for good.
        """
        shape = self.mean.shape
        rows = samples.astype(np.float64).reshape(-1, *shape)
        if not math.isfinite(np.vdot(rows, rows)):
            rows = rows[np.isfinite(rows).reshape(len(rows), -1).all(1)]
        if not len(rows):
            return self
        seen, added = self.size.item(), len(rows)
        total = seen + added
        centre = np.add.reduce(rows) / added
        rows -= centre
        # Without features these are Python floats, which are far quicker than 0-d arrays.
        mean, var = (self.mean, self.var) if shape else (self.mean.item(), self.var.item())
        shift = centre - mean
        squares = np.add.reduce(rows * rows) + shift * shift * (seen * added / total)
        mean, var = mean + shift * (added / total), var * (seen / total) + squares / total
        return Moments(np.array(total), np.asarray(mean), np.asarray(var))

    def spread(self) -> Array:
        return np.sqrt(self.var + EPSILON)
