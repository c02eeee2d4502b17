"""Transitions in the order in which they came, each linked to the next of its episode."""

import functools
from typing import Any, NamedTuple

import numpy as np

from mindspore_envs.core.arguments import check_memory
from mindspore_envs.core.nests import Array, leaves, map_leaves
from mindspore_envs.replay.pool import Filling, Pool
from mindspore_envs.replay.stacks import Stacks, may_be_stack, unequal

# Links have 32 bits.
_MOST_SLOTS = 2**30
# A link, two flags and a priority.
_BOOKKEEPING_BYTES = 10


class Steps(NamedTuple):
    """Arrays that begin with time and the instance. Nests are lists of their fields."""

    observation: list[Array]
    next_observation: list[Array]
    action: list[Array]
    extras: list[Array]
    reward: Array
    # No later step belongs to its episode.
    ends: Array
    # An agent's episode was cut short, so no sum of rewards may reach past this step.
    cuts: Array
    # No value lies beyond it; with several agents, for each.
    stops: Array
    is_real: Array


class Ring:
    """A transition's number counts all that were ever added; its slot is that modulo `slots`.

    The oldest make room and links point forward, so a link never leads to an overwritten slot.
    `frame_axes` has, for each field of the observation, the axis that a stack's frames would be on.

    Attributes:
        observation: A column for each field. That of a stack has the places of its frames.
        links: If positive, how far ahead the next step lies, which has the next observation. If
            negative, `~link` is that observation's place in `finals`. An empty slot has 0.
        newest: The number of each instance's last step if its episode may go on, and otherwise -1.
    """

    def __init__(self, example: Steps, frame_axes: list[int], capacity: int, width: int) -> None:
        # The spare row keeps slots, and so priorities, where the first formats have them.
        self.width, self.capacity, self.slots = width, capacity, capacity + width
        self.stacks = {
            at: Stacks(field, axis, width)
            for at, (field, axis) in enumerate(zip(example.observation, frame_axes, strict=True))
            if may_be_stack(field, axis)
        }
        seen = [
            self.stacks[at].places if at in self.stacks else field
            for at, field in enumerate(example.observation)
        ]
        cells = [seen, example.action, example.extras, example.reward, example.stops]
        frames = [stacks.frame for stacks in self.stacks.values()]
        each = sum(cell.nbytes for cell in leaves([cells, frames])) + _BOOKKEEPING_BYTES
        check_memory(self.slots * each, f"A buffer of {capacity:,} transitions", "Lower capacity.")
        if self.slots > _MOST_SLOTS:
            raise ValueError(f"capacity must be below {_MOST_SLOTS - width:,}, got {capacity:,}.")
        self.observation, self.action, self.extras, self.reward, self.stops = map_leaves(
            lambda cell: np.zeros((self.slots, *cell.shape), cell.dtype), cells
        )
        self.cuts, self.is_real = np.zeros(self.slots, bool), np.zeros(self.slots, bool)
        self.links, self.newest = np.zeros(self.slots, np.int32), np.full(width, -1, np.int64)
        self.finals = Pool(seen, width)
        self.added = self.size = 0

    @property
    def oldest(self) -> int:
        return max(0, self.added - self.capacity)

    def add(self, steps: Steps, is_live: bool) -> tuple[Any, Any]:
        """Gives indices of the slots that were emptied, and of those that were then written.

        Live steps have a column for each instance, and may continue the last live ones.
        """
        if steps.ends.size > self.capacity:
            steps = map_leaves(lambda column: column[-self.capacity // self.width :], steps)
        count, width = steps.ends.size, steps.ends.shape[1]
        filling, is_last = Filling(self.size + count, self.capacity), _last_steps(steps)
        joins, waiting = self._joining(steps) if is_live else (np.zeros(width, bool), None)
        seen, following = self._packed(steps, is_last, joins, waiting, filling)
        last = np.divmod(is_last.ravel().nonzero()[0], width)
        places = self.finals.claim(len(last[0]), self.finals_in_use, filling)
        # Nothing can be refused from here on.
        for column, field in zip(self.finals.columns, following, strict=True):
            column[places] = field[last]
        links = np.full(is_last.shape, width, np.int32)
        links[last] = ~places
        if is_live:
            self._link_newest(joins, steps.ends[-1], count)

        gone = self._slots(self.oldest, max(0, self.added + count - self.capacity))
        self.size += np.count_nonzero(steps.is_real) - np.count_nonzero(self.is_real[gone])
        self.is_real[gone], self.links[gone] = False, 0
        slots = self._slots(self.added, self.added + count)
        for column, part in [
            *zip(self.observation, seen, strict=True),
            *zip(self.action + self.extras, steps.action + steps.extras, strict=True),
            (self.reward, steps.reward),
            (self.stops, steps.stops),
            (self.cuts, steps.cuts),
            (self.is_real, steps.is_real),
            (self.links, links),
        ]:
            column[slots] = part.reshape((count,) + part.shape[2:])
        self.added += count
        return gone, slots

    def _slots(self, first: int, last: int) -> Any:
        start = first % self.slots
        fits = start + last - first <= self.slots
        return slice(start, start + last - first) if fits else np.arange(first, last) % self.slots

    def _joining(self, steps: Steps) -> tuple[Array, list[Array] | None]:
        """Which instances begin where their newest step led, and that observation as stored."""
        joins = (self.newest >= self.oldest) & steps.is_real[0]
        if not np.count_nonzero(joins):
            return joins, None
        waiting = self.finals.at(~self.links.take(self.newest % self.slots) * joins)
        for led_to, field in zip(self._unpacked(waiting), steps.observation, strict=True):
            joins &= ~unequal(led_to, field[0], 1)
        return joins, waiting

    def _link_newest(self, joins: Array, ends: Array, count: int) -> None:
        numbers = np.arange(self.added, self.added + self.width, dtype=np.int64)
        slots = self.newest[joins] % self.slots
        places = ~self.links.take(slots)
        self.links[slots] = (numbers - self.newest)[joins]
        self.finals.release(places)
        self.newest = numbers + (count - self.width)
        self.newest[ends] = -1

    def _packed(
        self, steps: Steps, is_last: Array, joins: Array, waiting: Any, filling: Filling
    ) -> tuple[list[Array], list[Array]]:
        seen, following = list(steps.observation), list(steps.next_observation)
        for at, stacks in self.stacks.items():
            starts = np.concatenate([~joins[None], is_last[:-1]])
            in_use = functools.partial(self.frames_in_use, at)
            seen[at], following[at] = stacks.packed(
                seen[at], following[at], starts, waiting and waiting[at], in_use, filling
            )
        return seen, following

    def _unpacked(self, fields: list[Array]) -> list[Array]:
        fields = list(fields)
        for at, stacks in self.stacks.items():
            fields[at] = stacks.unpacked(fields[at])
        return fields

    def finals_in_use(self) -> Array:
        links = self.links[: self.added]
        return ~links[links < 0]

    def frames_in_use(self, at: int) -> Array:
        held = self.observation[at].compress(self.links[: self.added] != 0, 0)
        return np.concatenate([held, self.finals.columns[at].take(self.finals_in_use(), 0)])

    def gather(self, first: Array, n_step: int, gamma: float) -> dict[str, Any]:
        """The transitions that begin in these slots."""
        last, links = first, self.links.take(first)
        reward, stops = self.reward.take(first, 0), self.stops.take(first, 0)
        discount: Any = np.float32(gamma)
        for _ in range(n_step - 1):
            goes_on = links > 0
            if stops.ndim > 1:
                goes_on &= ~self.cuts.take(last)
            if not np.count_nonzero(goes_on):
                break
            last = (last + links * goes_on) % self.slots
            links = self.links.take(last)
            # Zero times an infinite reward is NaN, and so is the sum of two opposite ones.
            weight = discount * goes_on.astype(np.float32)
            counts = np.isfinite(reward.T) & (weight > 0)
            reward += (np.where(counts, self.reward.take(last, 0).T, 0) * weight).T
            stops |= self.stops.take(last, 0)
            discount = np.where(goes_on, discount * np.float32(gamma), discount)
        after = last + links
        following = [column.take(after, 0, mode="wrap") for column in self.observation]
        if len(ended := (links < 0).nonzero()[0]):
            for field, finals in zip(following, self.finals.at(~links[ended]), strict=True):
                field[ended] = finals
        return {
            "observation": self._unpacked([column.take(first, 0) for column in self.observation]),
            "action": [column.take(first, 0) for column in self.action],
            "reward": reward,
            "next_observation": self._unpacked(following),
            "discount": np.multiply(~stops.T, discount, dtype=np.float32).T,
            "extras": [column.take(first, 0) for column in self.extras],
        }

    def sequences(self, first: Array, length: int) -> tuple[Array, Array]:
        """The slots that follow these, by time, and which are valid. The last valid one repeats."""
        slots, valid = np.empty((length, len(first)), np.int64), np.ones((length, len(first)), bool)
        slots[0] = first
        for time in range(1, length):
            ahead = np.maximum(self.links.take(slots[time - 1]), 0)
            if not np.count_nonzero(ahead):
                slots[time:], valid[time:] = slots[time - 1], False
                break
            slots[time], valid[time] = (slots[time - 1] + ahead) % self.slots, ahead
        return slots, valid


def _last_steps(steps: Steps) -> Array:
    """Those whose next observation is not the observation of a step in the next row."""
    is_last = steps.ends.copy()
    is_last[-1] = True
    if len(is_last) > 1:
        earlier = is_last[:-1]
        earlier |= ~steps.is_real[1:]
        for seen, following in zip(steps.observation, steps.next_observation, strict=True):
            earlier |= unequal(following[:-1], seen[1:], 2)
    return is_last
