"""PettingZoo's parallel environments, with the agents on an axis."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mindspore_envs.adapters.base import Adapter, Start, Step
from mindspore_envs.adapters.chain import layers_of
from mindspore_envs.adapters.turns import Turns
from mindspore_envs.adapters.zoo import Zoo, ending
from mindspore_envs.core.nests import Nest
from mindspore_envs.spaces.agents import Team

# The class behind `turn_based_aec_to_parallel`, which drops the moves of all players but one.
_TURNS_IN_DISGUISE = "turn_based_aec_to_parallel_wrapper"
MARK = "action_space"


def fits(source: Any) -> bool:
    has_methods = all(callable(getattr(source, name, None)) for name in ("observation_space", MARK))
    # Early versions had only a dict of spaces.
    return has_methods or (hasattr(source, "possible_agents") and hasattr(source, "action_spaces"))


def adapt(source: Any) -> Adapter:
    kinds = {base.__name__ for layer in layers_of(source) for base in type(layer).__mro__}
    if _TURNS_IN_DISGUISE in kinds:
        raise TypeError(
            "turn_based_aec_to_parallel shows every player as about to move, and drops the moves "
            "of all but one. Pass the turn-based environment itself, without that wrapper."
        )
    return Turns(source) if hasattr(source, "agent_iter") else Parallel(source)


class Parallel(Adapter):
    def __init__(self, source: Any) -> None:
        super().__init__(source)
        self._zoo = Zoo(source)
        self.reward_space = self._zoo.reward_space
        self.team = Team(tuple(self._zoo.rows))
        self.action_space = self._zoo.actions.space
        self.observation_space = self._zoo.observation_space(
            self.team, self._zoo.observations.space
        )

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Start:
        super().reset(seed=seed)
        start = self._zoo.start(seed, options)
        observations, infos = (start, {}) if isinstance(start, Mapping) else start
        self._living = list(self.source.agents)
        return self._observe(observations, infos), self._gathered(infos)

    def step(self, action: Any) -> Step:
        actions = {
            name: self._zoo.actions.part(action, self._zoo.rows[name]) for name in self._living
        }
        observations, rewards, terminations, truncations, infos = _five(self.source.step(actions))
        terminated, truncated = (
            self._zoo.by_row(terminations, False),
            self._zoo.by_row(truncations, False),
        )
        ended = terminated | truncated
        self._living = [name for name in self.source.agents if not ended[self._zoo.rows[name]]]
        return (
            self._observe(observations, infos),
            self._zoo.by_row(rewards, 0.0),
            *ending(terminated, truncated, not self._living),
            self._gathered(infos) | self.team.endings(terminated, truncated),
        )

    def _gathered(self, infos: Mapping[Any, Any]) -> dict[str, Any]:
        """Each key of the agents' infos, with a value an agent."""
        return _by_key([infos.get(name) or {} for name in self._zoo.rows])

    def _observe(self, observations: Mapping[Any, Any], infos: Mapping[Any, Any]) -> Nest:
        seen = {
            row: observations[name] for name, row in self._zoo.rows.items() if name in observations
        }
        alive = self._zoo.by_row(dict.fromkeys(self._living, True), False)
        mask = None
        if self._zoo.legal is not None:
            mask = self._zoo.idle.copy()
            for name in self._living:
                row = self._zoo.rows[name]
                mask[row] = self._zoo.mask_of(row, seen.get(row), infos.get(name))
        return self.team.observation(self._zoo.stacked(seen), alive, mask, self._zoo.global_state())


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
