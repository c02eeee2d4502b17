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
    """Transitions to add, as arrays whose first axes are time and the instance.

    A nested value is a list of its fields.
    """

    observation: list[Array]
    next_observation: list[Array]
    action: list[Array]
    extras: list[Array]
    reward: Array
    # Whether the step is the last of its episode.
    ends: Array
    # Whether an agent's episode was cut short, so that no sum of rewards may reach past this step.
    cuts: Array
    # Whether the next observation's value counts for nothing. A team has a flag for each agent.
    stops: Array
    # False for a step that a restart lost, which is never sampled.
    is_real: Array


class Ring:
    """A circular store of transitions, each linked to the next of its episode.

    A transition's *number* counts all that were ever added, and its *slot* is that modulo `slots`.
    Steps are *live* if they come from the running instances, and not from `add_episode`.

    The oldest make room and links point forward, so a link never leads to an overwritten slot.
    `frame_axes` has, for each field of the observation, the axis that a stack's frames would be on.

    Attributes:
        observation: A column for each field. That of a stack has the indices of its frames.
        links: If positive, how far ahead the next step lies, which has the next observation. If
            negative, `~link` is that observation's index in `finals`. An empty slot has 0.
        newest: The number of the first instance's latest live step. The others' follow it.
        may_go_on: Whether each of those steps left its episode unfinished.
        finals: The pool of final observations. Its first rows, one for each instance, always hold
            where those steps led.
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
            self.stacks[at].indices if at in self.stacks else field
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
        self.links, self.finals = np.zeros(self.slots, np.int32), Pool(seen, width, width)
        self.newest, self.may_go_on = -width, np.zeros(width, bool)
        self._first_indices = np.arange(width, dtype=np.int32)
        self.added = self.size = 0

    @property
    def oldest(self) -> int:
        return max(0, self.added - self.capacity)

    def add(self, steps: Steps, is_live: bool) -> tuple[Any, Any]:
        """Store steps, and return the slots that were emptied and those that were then written.

        Live steps have a column for each instance, and may continue the last live ones.
        """
        if steps.ends.size > self.capacity:
            steps = map_leaves(lambda column: column[-self.capacity // self.width :], steps)
        count, width = steps.ends.size, steps.ends.shape[1]
        filling, is_last = Filling(self.size + count, self.capacity), _last_steps(steps)
        joins = self._joining(steps) if is_live else np.zeros(width, bool)
        seen, following = self._packed(steps, is_last, joins, filling)
        links = np.empty(is_last.shape, np.int32)
        links.fill(width)
        if is_live:
            self._link(links, is_last[:-1], following, ~joins, filling)
            for column, field in zip(self.finals.columns, following, strict=True):
                column[:width] = field[-1]
            links[-1] = ~self._first_indices
            self.newest, self.may_go_on = self.added + count - width, ~steps.ends[-1]
        else:
            self._link(links, is_last, following, None, filling)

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

    def _joining(self, steps: Steps) -> Array:
        """Return which instances' first steps begin where their newest stored step led."""
        joins = self.may_go_on & steps.is_real[0]
        if self.newest < self.oldest:
            joins[: self.oldest - self.newest] = False
        waiting = self._unpacked([column[: self.width] for column in self.finals.columns])
        for led_to, field in zip(waiting, steps.observation, strict=True):
            joins[unequal(led_to, field[0], 1)] = False
        return joins

    def _packed(
        self, steps: Steps, is_last: Array, joins: Array, filling: Filling
    ) -> tuple[list[Array], list[Array]]:
        seen, following = list(steps.observation), list(steps.next_observation)
        for at, stacks in self.stacks.items():
            starts = np.concatenate([~joins[None], is_last[:-1]])
            waiting = self.finals.columns[at][: len(joins)]
            in_use = functools.partial(self.frames_in_use, at)
            seen[at], following[at] = stacks.packed(
                seen[at], following[at], starts, waiting, in_use, filling
            )
        return seen, following

    def _link(
        self, links: Array, is_last: Array, following: list[Array], breaks: Any, filling: Filling
    ) -> None:
        """Store the final observations, and link live steps to the newest ones before them.

        `breaks` says which instances do not continue those, and is `None` if no step is live.
        """
        held = range(0) if breaks is None else range(max(0, self.oldest - self.newest), self.width)
        closed = breaks[held.start :].nonzero()[0] + held.start if held else self._first_indices[:0]
        count = len(closed) + np.count_nonzero(is_last)
        # This may raise for lack of memory, so it comes before any link is changed.
        indices = self.finals.claim(count, self.finals_in_use, filling)
        if held:
            newest = self._slots(self.newest + held.start, self.newest + self.width)
            self.links[newest] = self.added - self.newest
        if count:
            last = np.divmod(is_last.ravel().nonzero()[0], links.shape[1])
            for column, field in zip(self.finals.columns, following, strict=True):
                column[indices] = np.concatenate([column[closed], field[last]])
            links[last] = ~indices[len(closed) :]
            closed_slots = (self.newest + closed.astype(np.int64)) % self.slots
            self.links[closed_slots] = ~indices[: len(closed)]

    def _unpacked(self, fields: list[Array]) -> list[Array]:
        """Replace the indices of frames by the stacks themselves, in the list that was passed."""
        for at, stacks in self.stacks.items():
            fields[at] = stacks.unpacked(fields[at])
        return fields

    def finals_in_use(self) -> Array:
        links = self.links[: self.added]
        return np.concatenate([self._first_indices, ~links[links < -self.width]])

    def frames_in_use(self, at: int) -> Array:
        held = self.observation[at].compress(self.links[: self.added] != 0, 0)
        return np.concatenate([held, self.finals.columns[at].take(self.finals_in_use(), 0)])

    def gather(self, first: Array, n_step: int, gamma: float) -> dict[str, Any]:
        """Return the transitions of up to `n_step` steps that begin in these slots."""
        last, links = first, self.links.take(first)
        reward, discount = self.reward.take(first, 0), np.empty(len(first), np.float32)
        discount.fill(gamma)
        # Only an agent can stop while its episode goes on. Other flags are not worth a cache miss.
        has_agents = self.stops.ndim > 1
        stops: Any = self.stops.take(first, 0) if has_agents else None
        for _ in range(n_step - 1):
            goes_on = links > 0
            if has_agents:
                goes_on &= ~self.cuts.take(last)
            if not np.count_nonzero(goes_on):
                break
            last = (last + links * goes_on) % self.slots
            links = self.links.take(last)
            # Zero times an infinite reward is NaN, and so is the sum of two opposite ones.
            weight = discount * goes_on.astype(np.float32)
            counts = np.isfinite(reward.T) & (weight > 0)
            reward += (np.where(counts, self.reward.take(last, 0).T, 0) * weight).T
            if has_agents:
                stops |= self.stops.take(last, 0)
            discount = np.where(goes_on, discount * np.float32(gamma), discount)
        if has_agents:
            discount = discount[:, None] * ~stops
        following = _rows(self.observation, last + links)
        if len(ended := (links < 0).nonzero()[0]):
            for field, finals in zip(following, self.finals.at(~links[ended]), strict=True):
                field[ended] = finals
            if not has_agents:
                discount[ended[self.stops[last[ended]]]] = 0
        return {
            "observation": self._unpacked(_rows(self.observation, first)),
            "action": _rows(self.action, first),
            "reward": reward,
            "next_observation": self._unpacked(following),
            "discount": discount,
            "extras": _rows(self.extras, first),
        }

    def sequences(self, first: Array, length: int) -> tuple[Array, Array]:
        """Return the time-major slots of sequences from `first`, and which of them are valid.

        After a sequence's last step, that slot is repeated.
        """
        slots, valid = np.empty((length, len(first)), np.int64), np.ones((length, len(first)), bool)
        slots[0] = first
        for time in range(1, length):
            ahead = np.maximum(self.links.take(slots[time - 1]), 0)
            if not np.count_nonzero(ahead):
                slots[time:], valid[time:] = slots[time - 1], False
                break
            slots[time], valid[time] = (slots[time - 1] + ahead) % self.slots, ahead
        return slots, valid


def _rows(columns: list[Array], slots: Array) -> list[Array]:
    return [column.take(slots, 0, mode="wrap") for column in columns]


def _last_steps(steps: Steps) -> Array:
    """Mark each step whose next observation is not the observation of the step after it."""
    is_last = steps.ends.copy()
    is_last[-1] = True
    if len(is_last) > 1:
        earlier = is_last[:-1]
        earlier |= ~steps.is_real[1:]
        for seen, following in zip(steps.observation, steps.next_observation, strict=True):
            earlier |= unequal(following[:-1], seen[1:], 2)
    return is_last
