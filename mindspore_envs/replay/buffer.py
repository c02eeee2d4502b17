"""What a replay buffer's operators do."""

import math
from typing import Any

import numpy as np

from mindspore_envs.core import stored
from mindspore_envs.core.arguments import check_memory, whole_number
from mindspore_envs.core.describing import described, facts_of_fields
from mindspore_envs.core.errors import require
from mindspore_envs.core.nests import Array, Nest, blank, leaves, map_leaves
from mindspore_envs.core.seeds import set_words, words_of
from mindspore_envs.replay.intake import Intake
from mindspore_envs.replay.ring import MOST_SLOTS, Ring
from mindspore_envs.transforms.pipeline import Pipeline

# Added to every error, so that a transition whose error is zero can still be drawn.
_LEAST_ERROR = 1e-6
_BOOKKEEPING_BYTES = 10
# For each sampled transition: its index, weight and discount, and the slots on the way to them.
_DRAWING_BYTES = 64


class Buffer:
    """`alpha` is `None` without priorities."""

    def __init__(
        self,
        intake: Intake,
        normalizers: Pipeline,
        capacity: int,
        n_step: int,
        gamma: float,
        alpha: float | None,
        seed: Any,
    ) -> None:
        self._intake, self._n_step, self._gamma, self._alpha = intake, n_step, gamma, alpha
        self._normalizers = normalizers
        width, example = math.prod(intake.batch_shape), intake.example()
        if capacity < width:
            raise ValueError(f"capacity must be at least num_envs, {width}, got {capacity}.")
        cells = leaves([example.observation, example.action, example.reward, example.stops])
        needed = (capacity + width) * (sum(cell.nbytes for cell in cells) + _BOOKKEEPING_BYTES)
        check_memory(needed, f"A buffer of {capacity:,} transitions", "Lower capacity.")
        if capacity + width > MOST_SLOTS:
            raise ValueError(f"capacity must be below {MOST_SLOTS - width:,}, got {capacity:,}.")
        # Once as arrays, and once as the tensors that are returned.
        self._sample_bytes = 2 * sum(cell.nbytes for cell in leaves(example)) + _DRAWING_BYTES
        self._ring = Ring(example, capacity // width, width)
        self._rng = np.random.default_rng(seed)
        self._priorities: Any = None
        # What a new transition gets: the greatest priority that there has been.
        self._greatest = np.ones((), np.float32)
        if alpha is not None:
            module = require("mindspore_envs.replay.priorities", "compiled")
            self._priorities = module.Priorities(self._ring.slots)
        self._header_of_format_1 = stored.header(
            buffer=f"{self._ring.capacity} transitions of {width} instances", alpha=str(alpha)
        )
        setup = {"n_step": described(n_step), "gamma": described(gamma)}
        for title in ("observation", "action", "reward"):
            setup |= facts_of_fields(title, getattr(intake, title).fields)
        self._header = stored.with_setup(self._header_of_format_1, setup)

    def size(self) -> Array:
        return np.array(self._ring.size, np.int32)

    def add(self, trajectory: Nest) -> None:
        steps, ring = self._intake.steps_of(trajectory), self._ring
        changed = ring.add(steps)
        if self._priorities:
            ranges = [np.arange(x.start, x.stop) if isinstance(x, slice) else x for x in changed]
            slots = np.concatenate(ranges)
            self._priorities.set(slots, ring.is_real[slots] * self._greatest)

    def preview_add(self, trajectory: Nest) -> None:
        self._intake.steps_of(trajectory)

    def sample(self, batch_size: Any, beta: Any) -> dict[str, Nest]:
        ring, count = self._ring, self._checked_size(batch_size)
        if np.shape(beta) or not 0 <= beta <= 1:
            raise ValueError(f"beta must be a number from 0 to 1, got {beta}.")
        if not ring.size:
            raise ValueError("The buffer is empty. Add a trajectory before you sample.")
        if self._priorities:
            slots, weight = self._priorities.draw(self._rng.random(count), beta)
            numbers = ring.oldest + (slots - ring.oldest) % ring.slots
        else:
            numbers, weight = self._evenly(count), np.ones(count, np.float32)
        batch = ring.gather(numbers, self._n_step, self._gamma)
        return self._shaped(self._normalizers, batch, numbers, weight)

    def _evenly(self, count: int) -> Array:
        ring = self._ring
        numbers = self._rng.integers(ring.oldest, ring.added, count)
        while ring.size < ring.added - ring.oldest:
            if not len(lost := np.flatnonzero(~ring.is_real[numbers % ring.slots])):
                break
            numbers[lost] = self._rng.integers(ring.oldest, ring.added, len(lost))
        return numbers

    def _checked_size(self, batch_size: Any) -> int:
        if isinstance(batch_size, np.ndarray):
            raise TypeError("batch_size must be a Python integer, since it fixes the shapes.")
        count = whole_number("batch_size", batch_size)
        check_memory(count * self._sample_bytes, "This sample", "Lower batch_size.")
        return count

    def _shaped(
        self, normalizers: Pipeline, batch: dict[str, Any], numbers: Array, weight: Array
    ) -> dict[str, Nest]:
        intake = self._intake
        if normalizers.transforms:
            batch = normalizers.on_sample(batch)
        for key in ("observation", "next_observation"):
            batch[key] = intake.observation.join(batch[key])
        batch["action"] = intake.action.join(batch["action"])
        return batch | {"index": numbers, "weight": weight}

    def preview_sample(self, batch_size: Any, beta: Any) -> dict[str, Nest]:
        count = self._checked_size(batch_size)
        batch = self._ring.gather(np.zeros(0, np.int64), 1, self._gamma)
        batch = self._shaped(
            self._normalizers.preview(), batch, np.zeros(0, np.int64), np.zeros(0, np.float32)
        )
        return map_leaves(lambda empty: blank((count, *empty.shape[1:]), empty.dtype), batch)

    def update_priorities(self, index: Any, errors: Any) -> None:
        ring, (numbers, errors) = self._ring, self._checked_errors(index, errors)
        if not np.isfinite(errors).all():
            raise ValueError("errors must be finite, and no priority was changed. Check the loss.")
        if numbers.size and not 0 <= numbers.min() <= numbers.max() < ring.added:
            raise ValueError("index must be what this buffer's sample gave.")
        is_held = (numbers >= ring.oldest) & ring.is_real[numbers % ring.slots]
        values = (np.abs(errors[is_held], dtype=np.float64) + _LEAST_ERROR) ** self._alpha
        values = np.minimum(values, np.finfo(np.float32).max)
        self._greatest[...] = values.max(initial=float(self._greatest))
        self._priorities.set(numbers[is_held].astype(np.int64) % ring.slots, values)

    def preview_update(self, index: Any, errors: Any) -> None:
        self._checked_errors(index, errors)

    def _checked_errors(self, index: Any, errors: Any) -> tuple[Array, Array]:
        if not self._priorities:
            raise ValueError("This buffer has no priorities. Build it with prioritized=True.")
        numbers, errors = np.asarray(index), np.asarray(errors)
        if numbers.ndim != 1 or numbers.dtype.kind not in "iu" or errors.shape != numbers.shape:
            raise ValueError(
                f"index must be what sample gave, and errors one number for each; got the shapes "
                f"{numbers.shape} and {errors.shape}. Take the mean over any further axes."
            )
        return numbers, errors

    def _own(self, added: int) -> dict[str, Array]:
        own = {"stream": words_of(self._rng), "greatest": self._greatest}
        return own | ({"priorities": self._priorities.leaves[:added]} if self._priorities else {})

    def get_state(self) -> dict[str, Array]:
        own = {key: array.copy() for key, array in self._own(self._ring.added).items()}
        return self._header | self._ring.get_state() | own

    def set_state(self, source: Any) -> None:
        ring = self._ring
        limit = stored.room_for([*ring.largest_state(), *self._own(ring.slots).values()])
        found = stored.opened(source, self._header, limit, self._header_of_format_1)
        own = self._own(stored.count_in(found, "added", 2**62))
        state = ring.checked(found, own)
        _check_priorities(state)
        used = min(ring.slots, max(ring.added, state["added"]))
        ring.set_state(state)
        set_words(self._rng, state["stream"])
        self._greatest[...] = state["greatest"]
        if self._priorities:
            saved = state["priorities"][:used]
            self._priorities.set(np.arange(used), np.pad(saved, (0, used - len(saved))))


def _check_priorities(state: dict[str, Any]) -> None:
    greatest, priorities = state["greatest"], state.get("priorities")
    is_sound = 0 < greatest < np.inf
    if priorities is not None:
        # The tree has spare leaves beyond the ring's slots.
        is_real = np.pad(state["is_real"], (0, len(priorities)))[: len(priorities)]
        is_positive = (priorities > 0) & (priorities < np.inf)
        is_sound &= np.where(is_real, is_positive, priorities == 0).all()
    if not is_sound:
        raise ValueError(
            "The state's priorities are damaged: they and greatest must be finite and positive, "
            "and 0 where no transition is stored. Use an earlier save."
        )
