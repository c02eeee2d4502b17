"""PettingZoo's parallel environments, with the agents on an axis."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from mindspore_envs.adapters.base import Adapter, Start, Step
from mindspore_envs.core.nests import Array, Nest, map_leaves
from mindspore_envs.spaces.agent_axis import corner, one_agents, stacked
from mindspore_envs.spaces.agents import Team
from mindspore_envs.spaces.field import Field, GymSpace
from mindspore_envs.spaces.layout import Layout, parts_of, space_of, unbounded

# Where PettingZoo puts an agent's legal actions, in its observation or its info.
_THEIR_MASK = "action_mask"


class _Stack:
    """Values of several agents' spaces, as padded arrays with a row for each agent."""

    def __init__(self, own_spaces: list[GymSpace], name: str) -> None:
        self.layouts = [Layout(space, name, narrow=False) for space in own_spaces]
        if len({repr(layout.map(lambda _: 0)) for layout in self.layouts}) > 1:
            raise ValueError(f"The agents' {name} spaces must have the same keys: {own_spaces}.")
        is_output = name == "observation"
        nests = [layout.nest for layout in self.layouts]
        self.space = space_of(map_leaves(lambda *fields: stacked(fields, is_output), *nests))
        self.whole = Layout(self.space, name, narrow=False)

    def join(self, values: Mapping[int, Nest]) -> Nest:
        columns = [
            field.low.copy() if field.is_discrete else np.zeros(field.shape, field.dtype)
            for field in self.whole.fields
        ]
        for row, value in values.items():
            for column, part in zip(columns, self.layouts[row].check_output(value), strict=True):
                column[(row, *corner(part.shape))] = part
        return self.whole.join(columns)

    def part(self, whole: Nest, row: int) -> Nest:
        layout = self.layouts[row]
        return layout.join(
            column[(row, *corner(field.shape))].astype(field.dtype)
            for field, column in zip(layout.fields, self.whole.split(whole), strict=True)
        )


class Parallel(Adapter):
    def __init__(self, source: Any) -> None:
        if hasattr(source, "agent_iter"):
            raise TypeError(
                "This PettingZoo environment is turn-based: one agent acts at a time, and a step "
                "here takes every agent's action at once. Use its parallel_env, if it has one."
            )
        super().__init__(source)
        names = tuple(source.possible_agents)
        self.team = Team(names)
        self._rows = {name: row for row, name in enumerate(names)}
        own = [source.observation_space(name) for name in names]
        self._observations = _Stack([_without_mask(space, space) for space in own], "observation")
        self._own_spaces = own
        self._actions = _Stack([source.action_space(name) for name in names], "action")
        self.action_space = self._actions.space
        self.reward_space = unbounded(np.float32, (len(names),))
        self._legal, self._idle = _masks(self._actions.whole.nest)
        self._has_state = hasattr(source, "state_space")
        self.observation_space = self.team.observation_space(
            self._observations.space,
            None if self._legal is None else self._legal.shape[1],
            source.state_space if self._has_state else None,
        )

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Start:
        super().reset(seed=seed)
        observations, infos = self.source.reset(seed=seed, options=options)
        self._living = list(self.source.agents)
        return self._observe(observations, infos), self._gathered(infos)

    def step(self, action: Any) -> Step:
        actions = {name: self._actions.part(action, self._rows[name]) for name in self._living}
        observations, rewards, terminations, truncations, infos = self.source.step(actions)
        terminated, truncated = self._by_row(terminations, False), self._by_row(truncations, False)
        ended = terminated | truncated
        self._living = [name for name in self.source.agents if not ended[self._rows[name]]]
        is_over = not self._living
        # A value goes on past the end if any agent was cut short while it could still act.
        is_cut = bool((truncated & ~terminated).any())
        return (
            self._observe(observations, infos),
            self._by_row(rewards, 0.0),
            is_over and not is_cut,
            is_over and bool(truncated.any()),
            self._gathered(infos) | self.team.endings(terminated, truncated),
        )

    def _by_row(self, values: Mapping[Any, Any], absent: Any) -> Array:
        return np.array([values.get(name, absent) for name in self._rows], type(absent))

    def _gathered(self, infos: Mapping[Any, Any]) -> dict[str, Any]:
        """Each key of the agents' infos, with a value an agent."""
        own = [infos.get(name) or {} for name in self._rows]
        samples = {key: value for info in own for key, value in info.items()}
        return {
            key: [info[key] if key in info else np.zeros(np.shape(sample), int) for info in own]
            for key, sample in samples.items()
            if isinstance(sample, (int, float, np.generic, np.ndarray))
        }

    def _observe(self, observations: Mapping[Any, Any], infos: Mapping[Any, Any]) -> Nest:
        seen = {row: observations[name] for name, row in self._rows.items() if name in observations}
        own = self._observations.join(
            {row: _without_mask(self._own_spaces[row], value) for row, value in seen.items()}
        )
        alive = self._by_row(dict.fromkeys(self._living, True), False)
        mask = None if self._legal is None else self._mask(alive, observations, infos)
        state = self.source.state() if self._has_state else None
        return self.team.observation(own, alive, mask, state)

    def _mask(
        self, alive: Array, observations: Mapping[Any, Any], infos: Mapping[Any, Any]
    ) -> Array:
        mask = np.where(alive[:, None], self._legal, self._idle)
        for name in self._living:
            row = self._rows[name]
            holder = observations[name] if _has_mask(self._own_spaces[row]) else infos.get(name)
            if holder and _THEIR_MASK in holder and np.any(own := np.hstack(holder[_THEIR_MASK])):
                mask[row, self._legal[row]] = own
        return mask


def _has_mask(space: GymSpace) -> bool:
    return isinstance(space, spaces.Dict) and _THEIR_MASK in space.spaces


def _without_mask(space: GymSpace, value: Any) -> Any:
    """An agent's observation, or its space, with the mask taken out."""
    if not _has_mask(space):
        return value
    rest = {key: value[key] for key in parts_of(space) or () if key != _THEIR_MASK}
    if list(rest) == ["observation"]:
        return rest["observation"]
    return space_of(rest) if value is space else rest


def _masks(field: Any) -> tuple[Any, Any]:
    """For each agent, the actions that it has, and the first of them; if they are discrete."""
    if not isinstance(field, Field) or field.categories is None:
        return None, None
    shared = Field(one_agents(field), field.name, narrow=False)
    ends = zip(shared.low.ravel(), shared.high.ravel(), strict=True)
    values = np.concatenate([np.arange(low, high + 1) for low, high in ends])
    low, high = (
        np.repeat(bound.reshape(len(bound), -1), shared.categories, axis=1)  # type: ignore[arg-type]
        for bound in (field.low, field.high)
    )
    return (low <= values) & (values <= high), values == low


adapt = Parallel
