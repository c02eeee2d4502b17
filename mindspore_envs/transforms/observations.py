"""Standardising observations."""

from typing import Any, NamedTuple

import numpy as np

from mindspore_envs.core.nests import Array, differs
from mindspore_envs.spaces.field import Field, Shape
from mindspore_envs.transforms.base import Memory, Normalizer, Rows, Statistics

_RAW_KEYS = ("observation", "next_observation")


class Part(NamedTuple):
    """One field of the observation that is standardised.

    Attributes:
        field_index: Its index among the observation's fields.
        batch_shape: The axes of the batch, and of the agents if it has them.
        dtype: The dtype of the standardised values.
        alive: The index of the field that says which agents are there, if it has their axis.
        is_new: Whether earlier releases left it raw, and so saved nothing of it.
    """

    field_index: int
    field: Field
    batch_shape: Shape
    dtype: Any
    alive: int | None
    is_new: bool = False


class StandardizeObservations(Normalizer):
    """The transform of `ObsNormEnv`. Its memory is each part's last input and output.

    With `has_finals`, an episode's last `next_observation` is one that `observation` never shows.
    """

    title = "obs_norm"
    reads = ("next_observation", "restarted")
    changes_observations = True

    def __init__(self, parts: list[Part], clip: float, warmup: int, has_finals: bool) -> None:
        self._parts, self.warmup, self._has_finals = parts, warmup, has_finals
        # NumPy would make an array of a Python number at every call.
        self._lowest, self._highest = np.array(-clip, float), np.array(clip, float)
        self.arguments = (("clip", clip), ("warmup", warmup))
        self._keys = [(f"raw.{part.field.name}", f"shown.{part.field.name}") for part in parts]
        # The numbers of the fields that it learns from.
        self._read = {
            at for part in parts for at in (part.field_index, part.alive) if at is not None
        }
        self.shapes = tuple(part.field.shape for part in parts)
        memory = {}
        for part, (raw, shown) in zip(parts, self._keys, strict=True):
            memory[raw] = np.zeros(part.batch_shape + part.field.shape, part.field.dtype)
            memory[shown] = np.zeros(part.batch_shape + part.field.shape, part.dtype)
            if part.is_new:
                self.optional_memory |= {raw, shown}
        super().__init__(memory)

    def apply(self, rows: Rows, statistics: Statistics, memory: Memory) -> tuple[Rows, Memory]:
        observation, final, latest = list(rows.observation), rows.final and list(rows.final), {}
        for part, moments, (raw, shown) in zip(self._parts, statistics, self._keys, strict=True):
            at = part.field_index
            spread = moments.spread() if moments.size.item() > self.warmup else None
            observation[at] = self._standardized(part, rows.observation, moments.mean, spread)
            if final and rows.final:
                final[at] = self._standardized(part, rows.final, moments.mean, spread)
            latest[raw], latest[shown] = rows.observation[at][-1], observation[at][-1]
        return Rows(observation, rows.starts, rows.done, rows.reward, final, rows.info), latest

    def _standardized(self, part: Part, raw: list[Array], mean: Array, spread: Any) -> Array:
        """Standardise one part of the `raw` fields. `spread` is `None` during the warm-up."""
        if spread is None:
            return np.asarray(raw[part.field_index], part.dtype)
        values = raw[part.field_index].astype(np.float64)
        values -= mean
        values /= spread
        np.maximum(values, self._lowest, out=values)
        np.minimum(values, self._highest, out=values)
        if part.alive is not None:
            values[~_is_real(raw[part.field_index], raw[part.alive])] = 0
        return values.astype(part.dtype, copy=False)

    def learn(
        self, rows: Rows, statistics: Statistics, memory: Memory
    ) -> tuple[Statistics, Memory]:
        if rows.done is None:
            return self._counted(statistics, _chosen(rows.observation, rows.starts)), {}
        if rows.final is None:
            return self._counted(statistics, rows.observation), {}
        # A lost episode ends where it was last seen, and that was counted then.
        is_new: Any = ~rows.info["restarted"] if "restarted" in rows.info else None
        if not self._has_finals:
            fields = rows.observation if is_new is None else _chosen(rows.observation, is_new)
            return self._counted(statistics, fields), {}
        ended = rows.done if is_new is None else rows.done & is_new
        fields = list(rows.observation)
        for at in self._read:
            seen = fields[at].reshape(-1, *fields[at].shape[ended.ndim :])
            fields[at] = np.concatenate([seen, rows.final[at][ended]])
        return self._counted(statistics, fields), {}

    def _counted(self, statistics: Statistics, fields: list[Array]) -> Statistics:
        merged = []
        for index, part in enumerate(self._parts):
            values = fields[part.field_index]
            if part.alive is not None:
                values = values[_is_real(values, fields[part.alive])]
            merged.append(self.merged(statistics, index, values))
        return tuple(merged)

    def resume(self, rows: Rows, statistics: Statistics, saved: Memory) -> tuple[Rows, Memory]:
        """Show the observation as it was saved, since the statistics may not be loaded yet."""
        rows, latest = self.apply(rows, statistics, saved)
        for part, (raw, shown) in zip(self._parts, self._keys, strict=True):
            if raw not in saved:
                continue
            is_edited = differs(saved[raw], np.asarray(latest[raw]), rows.starts.ndim - 1)
            kept = saved[shown].copy()
            kept[is_edited] = latest[shown][is_edited]
            latest[shown], rows.observation[part.field_index] = kept, kept[None]
        return rows, latest

    def blank_raw(self) -> dict[str, Array]:
        parts = list(zip(self._parts, self._keys, strict=True))
        return {
            f"{key}.{part.field_index}": self.memory[raw]
            for key in _RAW_KEYS
            for part, (raw, _) in parts
        }

    def raw_of(self, rows: Rows, memory: Memory, is_shown: bool = False) -> dict[str, Array]:
        found = {}
        for part, keys in zip(self._parts, self._keys, strict=True):
            at = part.field_index
            first, later = memory[keys[is_shown]][None], rows.observation[at][:-1]
            before = np.concatenate([first, later]) if len(later) else first.copy()
            found[f"observation.{at}"] = before
            found[f"next_observation.{at}"] = (rows.final or rows.observation)[at].copy()
        return found


def _chosen(fields: list[Array], flags: Array) -> list[Array]:
    return [field[flags] for field in fields]


def _is_real(values: Array, alive: Array) -> Array:
    """Return which agents' rows are real observations, and not padding.

    An agent's last observation comes when it is no longer alive, and only zeros follow it.
    """
    return alive | values.any(tuple(range(alive.ndim, values.ndim)))
