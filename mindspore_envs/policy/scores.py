"""Picking the episodes that an evaluation scores out of the steps that it takes."""

import numpy as np

from mindspore_envs.core.nests import Array, Nest, map_leaves

# The standard keys of info that scoring reads.
NEEDED = ("episode_over", "episode_return", "episode_length", "restarted")


class Scores:
    """The episodes of an evaluation so far. One that lasts `limit` steps is cut there.

    Attributes:
        owed: How many more episodes each instance must play.
    """

    def __init__(self, num_envs: int, episodes: int, limit: float) -> None:
        self.owed = (episodes + np.arange(num_envs)[::-1]) // num_envs
        self._limit = limit
        # The steps that each instance has taken in its present episode.
        self._ages = np.zeros(num_envs, np.int64)
        # Instances, returns, lengths and declared info, from each call of `add`.
        self._found: list[tuple[Array, Array, Array, Nest]] = []

    def is_at_last_step(self) -> Array:
        """Return whether each instance's episode is cut by the next step, unless that ends it."""
        return self._ages + 1 >= self._limit

    def passes_a_step(self) -> bool:
        """Count a step that ended no episode and return true, unless that step cuts an episode."""
        if self.is_at_last_step().any():
            return False
        self._ages += 1
        return True

    def add(self, info: dict[str, Nest]) -> Array:
        """Score the info of some steps, whose first two axes are time and the instances.

        Returns:
            The instances that were cut, which the caller must reset. Their later steps are ignored.
        """
        over, lengths = info["episode_over"], info["episode_length"]
        lost = info["restarted"] if "restarted" in info else np.zeros_like(over)
        # The steps that end an episode, ordered by instance and then by time.
        rows, times = np.nonzero((over | lost).T)
        rows, times, cut = self._with_cuts(rows, times, len(over))
        # A game of no length was lost between two lives, and its new worker began another.
        is_scored = (over[times, rows] | ~lost[times, rows]) & (lengths[times, rows] > 0)
        rows, times = rows[is_scored], times[is_scored]
        is_owed = np.arange(len(rows)) - np.searchsorted(rows, rows) < self.owed[rows]
        steps = times[is_owed], rows[is_owed]
        self.owed -= np.bincount(steps[1], minlength=len(self.owed))
        declared = {key: info[key] for key in info if key not in NEEDED}
        found = map_leaves(lambda x: x[steps], (info["episode_return"], lengths, declared))
        self._found.append((steps[1], *found))
        return cut

    def _with_cuts(self, rows: Array, times: Array, num_steps: int) -> tuple[Array, Array, Array]:
        """Add the cuts at `limit` to the endings, and bring the ages up to date.

        It returns the rows and the times of the endings, up to each instance's first cut, and a
        flag for each instance that was cut.
        """
        everyone = np.arange(len(self._ages))
        # Each instance gets one more ending, just after the last step, for its unfinished episode.
        indices = np.searchsorted(rows, everyone, "right")
        rows, times = np.insert(rows, indices, everyone), np.insert(times, indices, num_steps)
        lasts = indices + everyone
        before = np.roll(times, 1)
        before[np.searchsorted(rows, everyone)] = -1 - self._ages
        self._ages = num_steps - 1 - before[lasts]
        is_cut = times - before > self._limit
        cuts_before = np.cumsum(is_cut) - is_cut
        is_real = cuts_before == cuts_before[np.searchsorted(rows, rows)]
        times = np.minimum(times, before + self._limit).astype(np.int64)
        is_real &= times < num_steps
        cut = np.bincount(rows[is_cut], minlength=len(everyone)) > 0
        self._ages[cut] = 0
        return rows[is_real], times[is_real], cut

    def in_order(self) -> tuple[Array, Array, Nest]:
        """Return the returns, the lengths and the declared info, by instance and then by time."""
        rows, *columns = map_leaves(lambda *parts: np.concatenate(parts), *self._found)
        order = np.argsort(rows, kind="stable")
        return tuple(map_leaves(lambda column: column[order], columns))
