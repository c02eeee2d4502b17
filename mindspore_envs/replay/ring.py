"""Transitions in the order of time, each observation stored once."""

from typing import Any, NamedTuple

import numpy as np

from mindspore_envs.core import stored
from mindspore_envs.core.nests import Array, blank, differs, leaves, map_leaves

# In `Ring.ends`: the next observation is in the next row. Others are numbers of final observations.
_GOES_ON = -1
# The numbers wrap round here, to fit 32 bits. A ring never holds so many.
MOST_SLOTS = 2**30


class Steps(NamedTuple):
    """Arrays that begin with time and the instance. Nests are lists of their fields."""

    observation: list[Array]
    next_observation: list[Array]
    action: list[Array]
    reward: Array
    # No sum of rewards may reach past this step.
    ends: Array
    # No value lies beyond it; for a team, by agent.
    stops: Array
    is_real: Array


class _Finals:
    """A queue of the observations that have no next row to lie in. It doubles when it is full."""

    def __init__(self, blanks: list[Array]) -> None:
        self.columns = [np.zeros((16, *field.shape), field.dtype) for field in blanks]
        self.first = self.count = 0

    def held(self) -> list[Array]:
        return self.at(self.first + np.arange(self.count, dtype=np.int64))

    def at(self, numbers: Array) -> list[Array]:
        return [column.take(numbers % len(column), 0) for column in self.columns]

    def drop(self, count: int) -> None:
        self.first, self.count = (self.first + count) % MOST_SLOTS, self.count - count

    def push(self, fields: list[Array]) -> Array:
        """Returns their numbers."""
        room, added = len(self.columns[0]), len(fields[0])
        if self.count + added > room:
            held, room = self.held(), 1 << (self.count + added).bit_length()
            self.columns = [np.zeros((room, *part.shape[1:]), part.dtype) for part in held]
            self.count = 0
            self.push(held)
        numbers = (self.first + self.count + np.arange(added, dtype=np.int64)) % MOST_SLOTS
        for column, values in zip(self.columns, fields, strict=True):
            column[numbers % room] = values
        self.count += added
        return numbers


class Ring:
    """A slot is one instance at one time. One row more than `rows` holds where the newest led.

    A transition's number counts all that were ever added, and its slot is that modulo `slots`.
    """

    def __init__(self, example: Steps, rows: int, width: int) -> None:
        self.width, self.capacity, self.slots = width, rows * width, (rows + 1) * width
        self._example = example

        def column(cell: Array) -> Array:
            return np.zeros((self.slots, *cell.shape), cell.dtype)

        self._observation, self._action = map_leaves(column, [example.observation, example.action])
        self._reward, self._stops = column(example.reward), column(example.stops)
        self.is_real, self._ends = np.zeros(self.slots, bool), np.zeros(self.slots, np.int32)
        self._finals = _Finals(example.observation)
        self._newest_ends = np.zeros(width, bool)
        self.added = self.size = 0

    @property
    def oldest(self) -> int:
        return max(0, self.added - self.capacity)

    def add(self, steps: Steps) -> tuple[Any, Any]:
        """Gives indices of the slots that were emptied, and of those that were then written."""
        kept = self.capacity // self.width
        if skipped := max(0, len(steps.ends) - kept):
            steps = map_leaves(lambda column: column[skipped:], steps)
        self._close_newest([field[0] for field in steps.observation], steps.is_real[0])
        count = steps.ends.size
        gone = self._slots(self.oldest, max(0, self.added + count - self.capacity))
        self._finals.drop(np.count_nonzero(self._ends[gone] != _GOES_ON))
        self.size += np.count_nonzero(steps.is_real) - np.count_nonzero(self.is_real[gone])
        self.is_real[gone] = False

        ends = steps.ends.copy()
        ends[:-1] |= ~steps.is_real[1:]
        for seen, following in zip(steps.observation, steps.next_observation, strict=True):
            ends[:-1] |= differs(following[:-1], seen[1:], 2)
        numbers = np.full(ends.shape, _GOES_ON, np.int32)
        # The newest row's final observations wait in the spare row, so that all queue in order.
        if ends[:-1].any():
            finals = [field[:-1][ends[:-1]] for field in steps.next_observation]
            numbers[:-1][ends[:-1]] = self._finals.push(finals)
        self._newest_ends = ends[-1]
        slots = self._slots(self.added, self.added + count)
        columns = [*self._observation, *self._action, self._reward, self._stops, self.is_real]
        values = [*steps.observation, *steps.action, steps.reward, steps.stops, steps.is_real]
        for column, part in zip([*columns, self._ends], [*values, numbers], strict=True):
            column[slots] = part.reshape(count, *column.shape[1:])
        self.added += count
        spare = self._slots(self.added, self.added + self.width)
        for column, following in zip(self._observation, steps.next_observation, strict=True):
            column[spare] = following[-1]
        return gone, slots

    def _slots(self, first: int, last: int) -> Any:
        start = first % self.slots
        fits = start + last - first <= self.slots
        return slice(start, start + last - first) if fits else np.arange(first, last) % self.slots

    def _close_newest(self, following: list[Array], is_real: Array) -> None:
        """Rows that ended, or that the next ones do not continue, leave the spare row."""
        if not self.added:
            return
        spare = [x[self._slots(self.added, self.added + self.width)] for x in self._observation]
        ends = self._newest_ends | ~is_real
        for waiting, seen in zip(spare, following, strict=True):
            ends |= differs(waiting, seen, 1)
        if ends.any():
            slots = (self.added - self.width + np.flatnonzero(ends)) % self.slots
            self._ends[slots] = self._finals.push([field[ends] for field in spare])

    def gather(self, numbers: Array, n_step: int, gamma: float) -> dict[str, Any]:
        first = last = numbers % self.slots
        reward, stops = self._reward.take(first, 0), self._stops.take(first, 0)
        discount = np.full(len(numbers), gamma, np.float32)
        for ahead in range(self.width, n_step * self.width, self.width):
            goes_on = (self._ends.take(last) == _GOES_ON) & (numbers + ahead < self.added)
            if not goes_on.any():
                break
            last = np.where(goes_on, (last + self.width) % self.slots, last)
            # Zero times an infinite reward is NaN, and so is the sum of two opposite ones.
            weight = discount * goes_on
            counts = np.isfinite(reward.T) & (weight > 0)
            reward += (np.where(counts, self._reward.take(last, 0).T, 0) * weight).T
            stops |= self._stops.take(last, 0)
            discount[goes_on] *= gamma
        after, ends = (last + self.width) % self.slots, self._ends.take(last)
        following = [column.take(after, 0) for column in self._observation]
        if len(ended := np.flatnonzero(ends != _GOES_ON)):
            for field, finals in zip(following, self._finals.at(ends[ended]), strict=True):
                field[ended] = finals
        return {
            "observation": [column.take(first, 0) for column in self._observation],
            "action": [column.take(first, 0) for column in self._action],
            "reward": reward,
            "next_observation": following,
            "discount": np.ascontiguousarray((~stops.T * discount).T),
        }

    def _used(self, added: int) -> dict[str, Array]:
        columns = {"reward": self._reward, "stops": self._stops, "is_real": self.is_real}
        columns |= {f"observation.{at}": x for at, x in enumerate(self._observation)}
        columns |= {f"action.{at}": x for at, x in enumerate(self._action)} | {"ends": self._ends}
        return {key: column[: added + self.width] for key, column in columns.items()}

    def get_state(self) -> dict[str, Array]:
        counts = {"added": self.added, "first_final": self._finals.first}
        state = self._used(self.added) | counts | {"finals": self._finals.count}
        state |= {f"final.{at}": field for at, field in enumerate(self._finals.held())}
        return map_leaves(np.array, state | {"newest_ends": self._newest_ends})

    def largest_state(self) -> list[Array]:
        return [*self._used(self.slots).values(), *self._observation]

    def checked(self, found: dict[str, Any], more: dict[str, Array]) -> dict[str, Any]:
        """`more` is what the state holds besides the ring."""
        most = {"added": 2**62, "first_final": MOST_SLOTS - 1, "finals": self.slots}
        counts = {key: stored.count_in(found, key, most[key]) for key in most}
        columns = self._used(counts["added"]) | more | {"newest_ends": self._newest_ends}
        for at, field in enumerate(leaves(self._example.observation)):
            columns[f"final.{at}"] = blank((counts["finals"], *field.shape), field.dtype)
        state = stored.columns_from(found, columns, most) | counts
        if not self._is_consistent(state):
            raise ValueError(
                "The state is damaged: added, is_real, ends and finals do not agree. Use an "
                "earlier save."
            )
        return state

    def _is_consistent(self, state: dict[str, Any]) -> bool:
        """Only held slots are real, and their final observations are those of the queue."""
        added = state["added"]
        held = np.arange(max(0, added - self.capacity), added) % self.slots
        ends = state["ends"][held]
        queued = (state["first_final"] + np.arange(state["finals"])) % MOST_SLOTS
        return (
            added % self.width == 0
            and np.count_nonzero(state["is_real"][held]) == np.count_nonzero(state["is_real"])
            and np.array_equal(ends[ends != _GOES_ON], queued)
        )

    def set_state(self, state: dict[str, Any]) -> None:
        self.is_real[: self.added] = False
        self.added, self._newest_ends = state["added"], state["newest_ends"].copy()
        for key, column in self._used(self.added).items():
            column[...] = state[key]
        self.size = np.count_nonzero(state["is_real"])
        self._finals.first, self._finals.count = state["first_final"], 0
        self._finals.push([state[f"final.{at}"] for at in range(len(self._observation))])
