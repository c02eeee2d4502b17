"""A count, a mean and a variance, and merging samples into them."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mindspore_envs.core.nests import Array
from mindspore_envs.spaces.field import Shape

EPSILON = 1e-8
# Sums of the squares of larger values would overflow.
_LARGEST = 1e140


@dataclasses.dataclass
class Switch:
    """Whether one set of statistics is frozen, for all who would add to it."""

    is_frozen: bool = False


class Moments(NamedTuple):
    """The count, mean and variance of some samples.

    `size` counts the samples, and `missed` those of them in which each feature was not finite. All
    four are float64 arrays that are never written to, since they may be borrowed from Parameters.
    """

    size: Array
    mean: Array
    var: Array
    missed: Array

    @classmethod
    def of_nothing(cls, shape: Shape) -> "Moments":
        return cls(np.zeros(()), np.zeros(shape), np.ones(shape), np.zeros(shape))

    def merged(self, samples: Array) -> "Moments":
        """Merge in a batch by its own mean and spread, so that a large mean costs no precision.

        Values that are not finite are left out: one would spoil the statistics for good.
        """
        rows = samples.reshape(-1, *self.mean.shape)
        added = len(rows)
        if not added:
            return self
        # NumPy's inner loops run along memory, and are slow if they are short.
        rows = rows.astype(np.float64, "F" if added * added > rows.size else "C")
        flat = rows.ravel("K")
        if not flat.dot(flat) < _LARGEST**2 or np.count_nonzero(self.missed):
            return self._merged_by_feature(rows)
        (mean, var), seen = self._as_numbers(), self.size.item()
        total = seen + added
        centre = np.add.reduce(rows) / float(added)
        rows -= centre
        rows *= rows
        shift, share = centre - mean, added / total
        var = (var + shift * shift * share) * (seen / total) + np.add.reduce(rows) / total
        mean = np.asarray(mean + shift * share)
        return Moments(np.array(total), mean, np.asarray(var), self.missed)

    def _merged_by_feature(self, rows: Array) -> "Moments":
        is_finite = np.abs(rows) < _LARGEST
        size = np.count_nonzero(is_finite.reshape(len(rows), -1).any(1))
        counts = is_finite.sum(0)
        mean = np.where(is_finite, rows, 0).sum(0) / np.maximum(counts, 1)
        var = (np.where(is_finite, rows - mean, 0) ** 2).sum(0) / np.maximum(counts, 1)
        batch = Moments(np.array(size, float), mean, var, size - counts)
        return self._summed([(1, self), (1, batch)])

    def _counts(self) -> Array:
        """Return the number of finite values of each feature."""
        return np.maximum(self.size - self.missed, 0)

    def equals(self, other: "Moments") -> bool:
        return all(map(np.array_equal, self, other))

    def joined(self, before: "Moments", after: "Moments") -> "Moments":
        """Return these moments with the samples added that turned `before` into `after`."""
        if self.equals(before):
            return after
        if after.size == before.size:
            return self
        return self._summed([(1, self), (1, after), (-1, before)])

    def _summed(self, signed_sets: list[tuple[int, "Moments"]]) -> "Moments":
        """Add or subtract sets of samples, by their signs. A feature with no values is kept."""
        size = sum(sign * each.size for sign, each in signed_sets)
        signed = [(sign * each._counts(), each) for sign, each in signed_sets]
        counts = sum(count for count, _ in signed)
        has_values, divisor = counts > 0, np.where(counts > 0, counts, 1)
        # Sums about a mean, so that a large one costs no precision.
        about = np.where(self._counts() > 0, self.mean, signed_sets[1][1].mean)
        mean = about + sum(count * (each.mean - about) for count, each in signed) / divisor
        var = sum(count * (each.var + (each.mean - mean) ** 2) for count, each in signed) / divisor
        mean = np.where(has_values, mean, self.mean)
        var = np.where(has_values, np.maximum(var, 0), self.var)
        missed = sum(sign * each.missed for sign, each in signed_sets)
        return Moments(np.asarray(size), mean, var, np.asarray(np.maximum(missed, 0)))

    def _as_numbers(self) -> tuple[Any, Any]:
        """Return the mean and variance, as floats if scalar, since 0-d arrays are far slower."""
        return (self.mean, self.var) if self.mean.ndim else (self.mean.item(), self.var.item())

    def spread(self) -> Any:
        """Return the standard deviation, with `EPSILON` added to the variance."""
        return (self._as_numbers()[1] + EPSILON) ** 0.5


def as_moments(values: Sequence[Array]) -> list[Moments]:
    """Group a flat list of Parameters' values into `Moments`, four values to each."""
    return list(map(Moments, values[0::4], values[1::4], values[2::4], values[3::4]))
