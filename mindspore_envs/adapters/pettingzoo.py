"""PettingZoo's parallel environments, with the agents on an axis."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from mindspore_envs.adapters.base import Adapter, Start, Step
from mindspore_envs.adapters.chain import layers_of
from mindspore_envs.adapters.gym_spaces import converted
from mindspore_envs.adapters.resets import Resetter, seed_method
from mindspore_envs.core.nests import Array, Nest
from mindspore_envs.spaces.agent_axis import AgentStack, one_agents
from mindspore_envs.spaces.agents import Team
from mindspore_envs.spaces.field import Field, GymSpace
from mindspore_envs.spaces.layout import parts_of, space_of, unbounded

# Where PettingZoo puts an agent's legal actions, in its observation or its info.
_THEIR_MASK = "action_mask"
# The class behind `turn_based_aec_to_parallel`, which drops the moves of all players but one.
_TURNS_IN_DISGUISE = "turn_based_aec_to_parallel_wrapper"
MARK = "action_space"


def fits(source: Any) -> bool:
    has_methods = all(callable(getattr(source, name, None)) for name in ("observation_space", MARK))
    # Early versions had only a dict of spaces.
    return has_methods or (hasattr(source, "possible_agents") and hasattr(source, "action_spaces"))


def _spaces_of(source: Any, kind: str) -> list[GymSpace]:
    method = getattr(source, kind, None)
    of_agent = method if callable(method) else getattr(source, f"{kind}s").get
    return [converted(of_agent(name)) for name in source.possible_agents]


def _check_is_parallel(source: Any) -> None:
    kinds = {base.__name__ for layer in layers_of(source) for base in type(layer).__mro__}
    if hasattr(source, "agent_iter") or _TURNS_IN_DISGUISE in kinds:
        raise TypeError(
            "This PettingZoo environment is turn-based: one agent acts at a time, and a step "
            "here takes every agent's action at once. Use its parallel_env, if it has one."
        )
    if not len(getattr(source, "possible_agents", ())):
        raise TypeError(
            f"{type(source).__name__} has PettingZoo's methods but no possible_agents, and a "
            "tensor needs a fixed row for each agent. When it is built, set possible_agents to "
            "every agent that may ever appear."
        )


class Parallel(Adapter):
    def __init__(self, source: Any) -> None:
        _check_is_parallel(source)
        super().__init__(source)
        names = tuple(source.possible_agents)
        self.team = Team(names)
        self._rows = {name: row for row, name in enumerate(names)}
        own = _spaces_of(source, "observation_space")
        self._observations = AgentStack(
            [_without_mask(space, space) for space in own], "observation"
        )
        self._own_spaces = own
        self._actions = AgentStack(_spaces_of(source, "action_space"), "action")
        self.action_space = self._actions.space
        self.reward_space = unbounded(np.float32, (len(names),))
        self._legal, self._idle = _masks(self._actions.whole.nest)
        self._has_state = hasattr(source, "state_space")
        self.observation_space = self.team.observation_space(
            self._observations.space,
            None if self._legal is None else self._legal.shape[1],
            converted(source.state_space) if self._has_state else None,
        )
        self._reset = Resetter(source)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Start:
        super().reset(seed=seed)
        # Early versions, and SMAC's own wrapper, heed only this method. Later ones refuse it.
        if seed is not None and (method := seed_method(self.source)):
            with contextlib.suppress(NotImplementedError):
                method(seed)
        wants_options = options or "options" in self._reset.own_keywords
        start = self._reset.seeded(seed, **{"options": options} if wants_options else {})
        observations, infos = (start, {}) if isinstance(start, Mapping) else start
        self._living = list(self.source.agents)
        return self._observe(observations, infos), self._gathered(infos)

    def step(self, action: Any) -> Step:
        actions = {name: self._actions.part(action, self._rows[name]) for name in self._living}
        observations, rewards, terminations, truncations, infos = _five(self.source.step(actions))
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
        return _by_key([infos.get(name) or {} for name in self._rows])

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


def _five(result: Any) -> Any:
    """Early versions had one flag for both endings."""
    if len(result) != 4:
        return result
    observations, rewards, dones, infos = result
    cut = {
        name: done and (infos.get(name) or {}).get("TimeLimit.truncated", False)
        for name, done in dones.items()
    }
    ended = {name: done and not cut[name] for name, done in dones.items()}
    return observations, rewards, ended, cut, infos


def _by_key(infos: list[Mapping[Any, Any]]) -> dict[Any, Any]:
    gathered: dict[Any, Any] = {}
    for key, sample in {key: value for info in infos for key, value in info.items()}.items():
        if isinstance(sample, Mapping):
            parts = [info.get(key) for info in infos]
            gathered[key] = _by_key([part if isinstance(part, Mapping) else {} for part in parts])
        elif isinstance(sample, (int, float, np.generic, np.ndarray, list, tuple)):
            gathered[key] = [info[key] if key in info else _zeros_like(sample) for info in infos]
    return gathered


def _zeros_like(sample: Any) -> Any:
    if isinstance(sample, (list, tuple)):
        return [_zeros_like(item) for item in sample]
    return np.zeros(getattr(sample, "shape", ()), int)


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
