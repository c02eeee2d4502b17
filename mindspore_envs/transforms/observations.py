"""Standardising observations."""

import dataclasses
from typing import Any

import numpy as np

from mindspore_envs.batch.host import Transition
from mindspore_envs.core.nests import Array, Nest
from mindspore_envs.spaces.agents import ALIVE
from mindspore_envs.spaces.layout import Layout
from mindspore_envs.transforms.base import Stage, differs, index_of, rows_in
from mindspore_envs.transforms.lens import Lens
from mindspore_envs.transforms.moments import Moments

_RAW_KEYS = ("observation", "next_observation")


@dataclasses.dataclass
class Part:
    """One field that is standardised."""

    index: int
    moments: Moments
    dtype: Any
    # It has an agent axis, and the rows of agents that have left are padding.
    is_per_agent: bool
    # Of all instances together.
    shape: tuple[int, ...]


def _is_real(values: Array, alive: Array) -> Array:
    """An agent's last observation comes when it is no longer alive; after that, zeros."""
    return alive | values.any(tuple(range(alive.ndim, values.ndim)))


class _Standardizing(Lens):
    """Means and spreads by field; `None` for a part that is not yet warm."""

    def __init__(self, parts: list[Part], clip: float, warmup: int, alive: int | None) -> None:
        self._clip, self._alive = clip, alive
        self._parts = [
            (
                part.index,
                part.dtype,
                part.is_per_agent,
                (part.moments.mean, part.moments.spread()) if part.moments.count > warmup else None,
            )
            for part in parts
        ]

    def show(self, observation: list[Array], valid: Array | None = None) -> list[Array]:
        fields = list(observation)
        for index, dtype, is_per_agent, units in self._parts:
            values = fields[index]
            if units:
                values = (values - units[0]) / units[1]
                values = np.minimum(np.maximum(values, -self._clip), self._clip)
                if valid is not None:
                    values[~valid] = 0
                if is_per_agent and self._alive is not None:
                    values[~_is_real(fields[index], fields[self._alive])] = 0
            fields[index] = np.asarray(values, dtype)
        return fields


class ObservationStage(Stage):
    title = "obs_norm"
    reads = ("next_observation", "restarted")

    def __init__(
        self,
        layout: Layout,
        parts: list[Part],
        clip: float,
        warmup: int,
        has_finals: bool,
        batched: bool,
    ) -> None:
        self._layout, self._parts = layout, parts
        self._clip, self._warmup = clip, warmup
        # Whether `next_observation`, when an episode ends, is one that `observation` never shows.
        self._has_finals = has_finals
        has_agents = any(part.is_per_agent for part in parts)
        self._alive = layout.fields.index(layout.nest[ALIVE]) if has_agents else None
        self._batched = batched
        # Each part as it last came and was shown. A restored run may not have its statistics yet.
        self._last = [
            (
                np.zeros(part.shape, layout.fields[part.index].dtype),
                np.zeros(part.shape, part.dtype),
            )
            for part in parts
        ]

    def _note(self, raw: Nest, shown: Nest, instances: Any = ..., real: Any = ...) -> Nest:
        came, went = self._layout.split(raw), self._layout.split(shown)
        for part, (last_raw, last_shown) in zip(self._parts, self._last, strict=True):
            last_raw[instances] = came[part.index][real]
            last_shown[instances] = went[part.index][real]
        return shown

    def blank_raw(self) -> dict[str, Array]:
        self.raw = self.raw or {}
        parts = [(part, raw) for part, (raw, _) in zip(self._parts, self._last, strict=True)]
        return {self._raw_key(key, part): raw for key in _RAW_KEYS for part, raw in parts}

    def _raw_key(self, key: str, part: Part) -> str:
        return f"{key}.{part.index}"

    def _keep_raw(self, results: Transition, is_rollout: bool) -> None:
        if self.raw is None:
            return
        after, final = map(self._layout.split, (results[0], results.info["next_observation"]))
        for part, (last, _) in zip(self._parts, self._last, strict=True):
            at = part.index
            before = np.concatenate([last[None], after[at][:-1]]) if is_rollout else last.copy()
            for key, values in zip(_RAW_KEYS, (before, final[at].copy()), strict=True):
                self.raw[self._raw_key(key, part)] = values

    def with_raw(self, key: str, observation: Nest, raw: dict[str, Array]) -> Nest:
        """A trajectory's `observation` or `next_observation` as it came to this stage."""
        fields = self._layout.split(observation)
        for part in self._parts:
            fields[part.index] = raw[self._raw_key(key, part)]
        return self._layout.join(fields)

    def memory(self) -> dict[str, Array]:
        return {
            f"{kind}.{self._layout.fields[part.index].name}": array
            for part, last in zip(self._parts, self._last, strict=True)
            for kind, array in zip(("raw", "shown"), last, strict=True)
        }

    def on_restore(self, observation: Nest, has_memory: bool) -> Nest:
        came, went = self._layout.split(observation), self._layout.split(self.show(observation))
        for part, (raw, shown) in zip(self._parts, self._last if has_memory else (), strict=False):
            is_edited = differs(raw, came[part.index], self._batched)
            shown[is_edited] = went[part.index][is_edited]
            went[part.index] = shown.copy()
        return self._note(observation, self._layout.join(went))

    def after_rollout(self, observation: Nest) -> Nest:
        return self._note(observation, self.show(observation))

    def _count(self, observation: Nest, rows: Any = ...) -> None:
        fields = self._layout.split(observation)
        for part in self._parts:
            if self.learns(part.moments):
                values = fields[part.index][rows]
                is_real = _is_real(values, observation[ALIVE][rows]) if part.is_per_agent else ...
                part.moments.add(values[is_real])

    def lens(self) -> _Standardizing:
        return _Standardizing(self._parts, self._clip, self._warmup, self._alive)

    def show(self, observation: Nest, valid: Array | None = None) -> Nest:
        return self._layout.join(self.lens().show(self._layout.split(observation), valid))

    def on_reset(self, observation: Nest, rows: Any) -> Nest:
        self._count(observation)
        return self._note(observation, self.show(observation), index_of(rows))

    def on_reset_where(self, observation: Nest, mask: Any) -> Nest:
        self._count(observation, np.asarray(mask, bool))
        return self._note(observation, self.show(observation))

    def on_step(self, results: Transition, rows: Any) -> Transition:
        self._keep_raw(results, False)
        has_ended = bool(np.count_nonzero(results.done))
        self._take_in(results, has_ended)
        shown = self._shown(results, has_ended)
        self._note(results.observation, shown.observation, *rows_in(results, rows))
        return shown

    def on_rollout(self, results: Transition) -> Transition:
        self._keep_raw(results, True)
        shown = self._shown(results, True)
        self._take_in(results, True)
        return shown

    def _take_in(self, results: Transition, has_ended: bool) -> None:
        observation, _, done, info = results
        valid = info.get("valid")
        # A lost episode ends where it was last seen, and that was counted then.
        is_new = ~info["restarted"] if has_ended and "restarted" in info else True
        if self._has_finals or is_new is True:
            self._count(observation, ... if valid is None else valid)
        else:
            self._count(observation, is_new if valid is None else is_new & valid)
        if has_ended and self._has_finals:
            self._count(info["next_observation"], done & is_new)

    def _shown(self, results: Transition, has_ended: bool) -> Transition:
        observation, reward, done, info = results
        shown = self.show(observation, info.get("valid"))
        following = self.show(info["next_observation"], info.get("valid")) if has_ended else shown
        return Transition(shown, reward, done, info | {"next_observation": following})
