"""A count, a mean and a variance, and merging samples into them."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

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
        mean, var = self._as_numbers()
        rows = samples.astype(np.float64).reshape(-1, *self.mean.shape)
        if not math.isfinite(np.vdot(rows, rows)):
            rows = rows[np.isfinite(rows).reshape(len(rows), -1).all(1)]
        if not len(rows):
            return self
        seen, added = self.size.item(), len(rows)
        total = seen + added
        centre = np.add.reduce(rows) / float(added)
        rows -= centre
        shift, share = centre - mean, added / total
        squares = np.add.reduce(rows * rows)
        var = (var + shift * shift * share) * (seen / total) + squares / total
        return Moments(np.array(total), np.asarray(mean + shift * share), np.asarray(var))

    def equals(self, other: "Moments") -> bool:
        return all(map(np.array_equal, self, other))

    def joined(self, before: "Moments", after: "Moments") -> "Moments":
        """With the samples that took `before` to `after`."""
        if self.equals(before):
            return after
        signed = [(self.size, self), (after.size, after), (-before.size, before)]
        total = sum(size for size, _ in signed)
        if after.size == before.size or not total:
            return self
        # Sums about a mean, so that a large one costs no precision.
        shift = sum(size * (each.mean - after.mean) for size, each in signed) / total
        mean = after.mean + shift
        var = sum(size * (each.var + (each.mean - mean) ** 2) for size, each in signed) / total
        return Moments(np.asarray(total), np.asarray(mean), np.asarray(np.maximum(var, 0)))

    def _as_numbers(self) -> tuple[Any, Any]:
        """Without features they are Python floats, which are far quicker than 0-d arrays."""
        return (self.mean, self.var) if self.mean.ndim else (self.mean.item(), self.var.item())

    def spread(self) -> Any:
        return (self._as_numbers()[1] + EPSILON) ** 0.5


def in_threes(values: Sequence[Array]) -> list[Moments]:
    """From the values of Parameters: a count, a mean and a variance for each."""
    return list(map(Moments, values[0::3], values[1::3], values[2::3]))
