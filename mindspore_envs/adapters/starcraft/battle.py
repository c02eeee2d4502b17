"""What SMAC and SMAClite share: units that each choose one action, and one reward for them all."""

from typing import Any

import numpy as np
from gymnasium import spaces

from mindspore_envs.adapters.base import Adapter, Step
from mindspore_envs.spaces.agents import Team
from mindspore_envs.spaces.field import Shape
from mindspore_envs.spaces.layout import unbounded

# Only a dead unit may take this action, and it may take no other.
_NO_OP = 0


class Battle(Adapter):
    def __init__(self, source: Any, units: int, actions: int, own: Shape, state: Shape) -> None:
        super().__init__(source)
        names = tuple(f"agent_{index}" for index in range(units))
        self.team = Team(names, obeys_mask=True, flags=("battle_won",))
        self.action_space = spaces.MultiDiscrete([actions] * units)
        self.observation_space = self.team.observation_space(
            unbounded(np.float32, (units, *own)), actions, unbounded(np.float32, state)
        )
        self.living = np.ones(units, bool)

    def orders(self, action: Any) -> list[int]:
        return np.where(self.living, action, _NO_OP).tolist()

    def observed(self, own: Any, game: Any) -> dict[str, Any]:
        """Return the team's observation, and bring `living` up to date."""
        mask = np.array(game.get_avail_actions(), bool)
        self._were_living, self.living = self.living, mask[:, _NO_OP + 1 :].any(1)
        return self.team.observation(np.array(own, np.float32), self.living, mask, game.get_state())

    def outcome(
        self, observation: Any, reward: Any, terminated: bool, truncated: bool, info: dict[str, Any]
    ) -> Step:
        fallen = self._were_living & (~self.living | terminated)
        flags = self.team.endings(fallen, self.living & truncated)
        return observation, float(reward), terminated, truncated, info | flags
