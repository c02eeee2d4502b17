"""The NumPy object behind a `ReplayBuffer`, whose methods are that cell's operators."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mindspore_envs.core import stored
from mindspore_envs.core.arguments import check_memory, whole_number
from mindspore_envs.core.describing import described, facts_of_fields
from mindspore_envs.core.errors import require
from mindspore_envs.core.interrupts import uninterrupted
from mindspore_envs.core.nests import Array, Fresh, Nest, blank, leaves, map_leaves
from mindspore_envs.core.seeds import set_words, words_of
from mindspore_envs.replay import saving
from mindspore_envs.replay.episodes import EpisodeIntake
from mindspore_envs.replay.intake import Step
from mindspore_envs.replay.ring import Ring, Steps
from mindspore_envs.spaces.field import Shape
from mindspore_envs.transforms.pipeline import Pipeline

# Added to every error, so that a transition whose error is zero can still be drawn.
_LEAST_ERROR = 1e-6
# For each sampled transition: its index, weight and discount, and the slots on the way to them.
_DRAWING_BYTES = 64
_ONE = np.ones(1, np.float32)


def _as_it_is(value: Any) -> Any:
    return value


class Buffer:
    """Stores transitions in a `Ring`, and samples them. `alpha` is `None` without priorities."""

    def __init__(
        self,
        episodes: EpisodeIntake,
        normalizers: Pipeline,
        capacity: int,
        n_step: int,
        gamma: float,
        alpha: float | None,
        seed: Any,
    ) -> None:
        self._n_step, self._gamma, self._alpha = n_step, gamma, alpha
        self._episodes, self._normalizers = episodes, normalizers
        self._intake = intake = episodes.intake
        width, example = math.prod(intake.batch_shape), intake.example()
        if capacity < width:
            raise ValueError(f"capacity must be at least num_envs, {width}, got {capacity}.")
        # Once as arrays, and once as the tensors that are returned.
        self._sample_bytes = 2 * sum(cell.nbytes for cell in leaves(example)) + _DRAWING_BYTES
        self._ring = Ring(example, intake.frame_axes, capacity // width * width, width)
        self._last_size = (1, 1)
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
        self._header_of_format_2 = stored.with_setup(self._header_of_format_1, setup)
        setup |= facts_of_fields("extras", intake.extra_fields)
        self._header = stored.with_setup(self._header_of_format_1, setup)
        self._header |= stored.header(format_version=3)

    def size(self) -> Array:
        return np.array(self._ring.size, np.int32)

    def add(self, trajectory: Nest, read: Callable[[Any], Any] = _as_it_is) -> None:
        self._store(self._intake.steps_of(trajectory, read, is_blank=False), is_live=True)

    def preview_add(self, trajectory: Nest) -> None:
        self._intake.steps_of(trajectory, _as_it_is, is_blank=True)

    def add_step(self, *step: Nest, read: Callable[[Any], Any] = _as_it_is) -> None:
        self._store(self._intake.only_step(Step(*step), read, is_blank=False), is_live=True)

    def preview_add_step(self, *step: Nest) -> None:
        self._intake.only_step(Step(*step), _as_it_is, is_blank=True)

    def unnormalized(self, trajectory: Nest) -> Nest:
        return self._intake.unnormalized(trajectory)

    def preview_unnormalized(self, trajectory: Nest) -> Nest:
        return self._intake.unnormalized(trajectory, is_blank=True)

    def add_episode(self, episode: Nest) -> None:
        self._store(self._episodes.steps_of(episode, self._ring.capacity), is_live=False)

    def preview_add_episode(self, episode: Nest) -> None:
        self._episodes.arrays_of(episode, self._ring.capacity)

    @uninterrupted
    def _store(self, steps: Steps, is_live: bool) -> None:
        changed = self._ring.add(steps, is_live)
        if self._priorities:
            ranges = [np.arange(x.start, x.stop) if isinstance(x, slice) else x for x in changed]
            slots = np.concatenate(ranges)
            self._priorities.set(slots, self._ring.is_real[slots] * self._greatest)

    def sample(self, batch_size: Any, beta: Any) -> dict[str, Nest]:
        numbers, slots, weight = self._draw(self._checked_size(batch_size), beta)
        batch = self._transitions(self._normalizers, slots, self._n_step)
        return Fresh(batch, index=numbers, weight=weight)

    def preview_sample(self, batch_size: Any, beta: Any) -> dict[str, Nest]:
        count = self._checked_size(batch_size)
        return self._blank_transitions((count,)) | _blank_draws(count)

    def sample_sequences(self, batch_size: Any, length: Any, beta: Any) -> dict[str, Nest]:
        numbers, first, weight = self._draw(self._checked_size(batch_size, length), beta)
        slots, valid = self._ring.sequences(first, length)
        steps = map_leaves(
            lambda array: array.reshape(slots.shape + array.shape[1:]),
            self._transitions(self._normalizers, slots.ravel(), 1),
        )
        steps["reward"][~valid] = steps["discount"][~valid] = 0
        done = self._ring.links.take(slots) < 0
        stops = self._ring.stops.take(slots, 0).reshape(*slots.shape, -1)
        sequences = _like_a_trajectory(steps, done, done & stops.all(-1), valid)
        return Fresh(sequences, index=numbers, weight=weight)

    def preview_sequences(self, batch_size: Any, length: Any, beta: Any) -> dict[str, Nest]:
        count = self._checked_size(batch_size, length)
        steps, flags = self._blank_transitions((length, count)), blank((length, count), bool)
        return _like_a_trajectory(steps, flags, flags, flags) | _blank_draws(count)

    def _draw(self, count: int, beta: Any) -> tuple[Array, Array, Array]:
        """Draw `count` transitions, and return their numbers, their slots and their weights."""
        ring = self._ring
        if (type(beta) is not float and np.shape(beta)) or not 0 <= beta <= 1:
            raise ValueError(f"beta must be a number from 0 to 1, got {beta}.")
        if not ring.size:
            raise ValueError("The buffer is empty. Add a trajectory before you sample.")
        if self._priorities:
            slots, weight = self._priorities.draw(self._rng.random(count), beta)
            return ring.oldest + (slots - ring.oldest) % ring.slots, slots, weight
        numbers = self._rng.integers(ring.oldest, ring.added, count)
        while ring.size < ring.added - ring.oldest:
            if not len(lost := np.flatnonzero(~ring.is_real[numbers % ring.slots])):
                break
            numbers[lost] = self._rng.integers(ring.oldest, ring.added, len(lost))
        return numbers, numbers % ring.slots, _ONE.repeat(count)

    def _checked_size(self, batch_size: Any, length: Any = 1) -> int:
        if type(batch_size) is type(length) is int and (batch_size, length) == self._last_size:
            return batch_size
        for name, value in [("batch_size", batch_size), ("length", length)]:
            if isinstance(value, np.ndarray):
                raise TypeError(f"{name} must be a Python integer, since it fixes the shapes.")
            whole_number(name, value)
        remedy = "Lower batch_size or length." if length > 1 else "Lower batch_size."
        check_memory(int(batch_size) * int(length) * self._sample_bytes, "This sample", remedy)
        self._last_size = int(batch_size), int(length)
        return int(batch_size)

    def _transitions(self, normalizers: Pipeline, slots: Array, n_step: int) -> dict[str, Nest]:
        intake, batch = self._intake, self._ring.gather(slots, n_step, self._gamma)
        if normalizers.transforms:
            batch = normalizers.on_sample(batch)
        for key in ("observation", "next_observation"):
            batch[key] = intake.observation.join(batch[key])
        batch["action"] = intake.action.join(batch["action"])
        if extras := batch.pop("extras"):
            batch["extras"] = intake.join_extras(extras)
        return batch

    def _blank_transitions(self, batch_shape: Shape) -> dict[str, Nest]:
        none = self._transitions(self._normalizers.preview(), np.zeros(0, np.int64), 1)
        return map_leaves(lambda empty: blank(batch_shape + empty.shape[1:], empty.dtype), none)

    @uninterrupted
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
        return self._header | saving.state_of(self._ring) | own

    def set_state(self, source: Any) -> None:
        ring, example = self._ring, self._intake.example()
        largest = [*saving.largest_state(ring, example), *self._own(ring.slots).values()]
        limit = stored.room_for(largest)
        version = stored.entries(source, "format_version".__eq__, limit).get("format_version", 0)
        if has_rows := any(np.array_equal(version, earlier) for earlier in (1, 2)):
            if self._intake.extras:
                raise ValueError("The state has no extras. Build a buffer without them to match.")
            found = stored.opened(source, self._header_of_format_2, limit, self._header_of_format_1)
        else:
            found = stored.opened(source, self._header, limit, self._header)
        own = self._own(stored.count_in(found, "added", saving.MOST_ADDED))
        if has_rows:
            state = saving.checked_rows(ring, example, found, own)
        else:
            state = saving.checked(ring, found, own)
        _check_priorities(state)
        self._adopt(state, has_rows)

    @uninterrupted
    def _adopt(self, state: dict[str, Any], has_rows: bool) -> None:
        ring, used = self._ring, self._ring.added
        if has_rows:
            ring = Ring(self._intake.example(), self._intake.frame_axes, ring.capacity, ring.width)
            saving.add_rows(ring, state)
        else:
            saving.restore(ring, state)
        self._ring, used = ring, min(ring.slots, max(used, ring.added))
        set_words(self._rng, state["stream"])
        self._greatest[...] = state["greatest"]
        if self._priorities:
            saved = state["priorities"][:used]
            self._priorities.set(np.arange(used), np.pad(saved, (0, used - len(saved))))


def _blank_draws(count: int) -> dict[str, Array]:
    return {"index": blank((count,), np.int64), "weight": blank((count,), np.float32)}


def _like_a_trajectory(
    steps: dict[str, Nest], done: Array, terminated: Array, valid: Array
) -> dict[str, Nest]:
    info = {"terminated": terminated, "next_observation": steps.pop("next_observation")}
    return steps | {"done": done, "info": info, "valid": valid}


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
