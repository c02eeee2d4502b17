"""Standardising observations."""

import dataclasses
from typing import Any

import numpy as np

from mindspore_envs.batch.host import Transition
from mindspore_envs.core.nests import Array, Nest
from mindspore_envs.host.moments import Moments
from mindspore_envs.host.stage import Stage
from mindspore_envs.spaces.agents import ALIVE
from mindspore_envs.spaces.layout import Layout


@dataclasses.dataclass
class Part:
    """One field that is standardised."""

    index: int
    moments: Moments
    dtype: Any
    # It has an agent axis, and the rows of agents that have left are padding.
    is_per_agent: bool


def _is_real(values: Array, alive: Array) -> Array:
    """An agent's last observation comes when it is no longer alive; after that, zeros."""
    return alive | values.any(tuple(range(alive.ndim, values.ndim)))


class ObservationStage(Stage):
    def __init__(
        self, layout: Layout, parts: list[Part], clip: float, warmup: int, has_finals: bool
    ) -> None:
        self._layout, self._parts = layout, parts
        self._clip, self._warmup = clip, warmup
        # Whether `next_observation`, when an episode ends, is one that `observation` never shows.
        self._has_finals = has_finals

    def _count(self, observation: Nest, rows: Any = ...) -> None:
        fields = self._layout.split(observation)
        for part in self._parts:
            if self.learns(part.moments):
                values = fields[part.index][rows]
                is_real = _is_real(values, observation[ALIVE][rows]) if part.is_per_agent else ...
                part.moments.add(values[is_real])

    def show(self, observation: Nest, valid: Array | None = None) -> Nest:
        fields = self._layout.split(observation)
        for part in self._parts:
            values = fields[part.index]
            if part.moments.count > self._warmup:
                values = (values - part.moments.mean) / part.moments.spread()
                values = np.minimum(np.maximum(values, -self._clip), self._clip)
                if valid is not None:
                    values[~valid] = 0
                if part.is_per_agent:
                    values[~_is_real(fields[part.index], observation[ALIVE])] = 0
            fields[part.index] = np.asarray(values, part.dtype)
        return self._layout.join(fields)

    def on_reset(self, observation: Nest, rows: Any) -> Nest:
        self._count(observation)
        return self.show(observation)

    def on_reset_where(self, observation: Nest, mask: Any) -> Nest:
        self._count(observation, np.asarray(mask, bool))
        return self.show(observation)

    def on_step(self, results: Transition, rows: Any) -> Transition:
        observation, reward, done, info = results
        valid, has_ended = info.get("valid"), np.count_nonzero(done)
        # A lost episode ends where it was last seen, and that was counted then.
        is_new = ~info["restarted"] if has_ended and "restarted" in info else True
        if self._has_finals or is_new is True:
            self._count(observation, ... if valid is None else valid)
        else:
            self._count(observation, is_new if valid is None else is_new & valid)
        if has_ended and self._has_finals:
            self._count(info["next_observation"], done & is_new)
        shown = self.show(observation, valid)
        following = self.show(info["next_observation"], valid) if has_ended else shown
        return Transition(shown, reward, done, info | {"next_observation": following})
