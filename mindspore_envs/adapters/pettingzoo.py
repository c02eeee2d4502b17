"""PettingZoo's parallel environments, with the agents on an axis."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mindspore_envs.adapters.base import Adapter, Start, Step
from mindspore_envs.adapters.chain import layers_of
from mindspore_envs.adapters.pettingzoo_agents import PettingZooAgents, ending
from mindspore_envs.adapters.turns import Turns
from mindspore_envs.core.nests import Nest
from mindspore_envs.spaces.agents import Team

# The class behind `turn_based_aec_to_parallel`, which drops the moves of all players but one.
_TURNS_AS_PARALLEL = "turn_based_aec_to_parallel_wrapper"
MARK = "action_space"


def fits(source: Any) -> bool:
    has_methods = all(callable(getattr(source, name, None)) for name in ("observation_space", MARK))
    # Early versions had only a dict of spaces.
    return has_methods or (hasattr(source, "possible_agents") and hasattr(source, "action_spaces"))


def adapt(source: Any) -> Adapter:
    kinds = {base.__name__ for layer in layers_of(source) for base in type(layer).__mro__}
    if _TURNS_AS_PARALLEL in kinds:
        raise TypeError(
            "turn_based_aec_to_parallel shows every player as about to move, and drops the moves "
            "of all but one. Pass the turn-based environment itself, without that wrapper."
        )
    return Turns(source) if hasattr(source, "agent_iter") else Parallel(source)


class Parallel(Adapter):
    def __init__(self, source: Any) -> None:
        super().__init__(source)
        self._agents = PettingZooAgents(source)
        self.reward_space = self._agents.rewards.space
        self.team = Team(tuple(self._agents.rows))
        self.action_space = self._agents.actions.space
        self.observation_space = self._agents.observation_space(
            self.team, self._agents.observations.space
        )

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Start:
        super().reset(seed=seed)
        start = self._agents.start(seed, options)
        observations, infos = (start, {}) if isinstance(start, Mapping) else start
        self._living = list(self.source.agents)
        return self._observe(observations, infos), self._gathered(infos)

    def step(self, action: Any) -> Step:
        agents = self._agents
        actions = {name: agents.actions.part(action, agents.rows[name]) for name in self._living}
        result = _with_both_endings(self.source.step(actions))
        observations, rewards, terminations, truncations, infos = result
        terminated = agents.flags(terminations)
        truncated = agents.flags(truncations)
        ended = terminated | truncated
        self._living = [name for name in self.source.agents if not ended[self._agents.rows[name]]]
        return (
            self._observe(observations, infos),
            agents.rewards(rewards),
            *ending(terminated, truncated, not self._living),
            self._gathered(infos) | self.team.endings(terminated, truncated),
        )

    def _gathered(self, infos: Mapping[Any, Any]) -> dict[str, Any]:
        """Return each key of the agents' infos, with a value for each agent."""
        return _by_key([infos.get(name) or {} for name in self._agents.rows])

    def _observe(self, observations: Mapping[Any, Any], infos: Mapping[Any, Any]) -> Nest:
        seen = {
            row: observations[name]
            for name, row in self._agents.rows.items()
            if name in observations
        }
        alive = self._agents.flags(dict.fromkeys(self._living, True))
        mask = None
        if self._agents.legal is not None:
            mask = self._agents.idle.copy()
            for name in self._living:
                row = self._agents.rows[name]
                mask[row] = self._agents.mask_of(row, seen.get(row), infos.get(name))
        return self.team.observation(
            self._agents.stacked(seen), alive, mask, self._agents.global_state()
        )


def _with_both_endings(result: Any) -> Any:
    """Split the one `done` of an early PettingZoo's step into terminated and truncated."""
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
