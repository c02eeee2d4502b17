"""SMAClite, which plays SMAC's maps without the game."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from mindspore_envs.adapters.base import Start, Step
from mindspore_envs.adapters.starcraft.battle import Battle

_ATTRIBUTES = ("get_avail_actions", "get_state", "n_agents", "n_actions", "state_size")


def fits(source: gymnasium.Env[Any, Any]) -> bool:
    """Whether this is SMAClite, with no wrapper that changed the actions or joined the units.

    Its masks would not hold behind such a wrapper.
    """
    game: Any = source.unwrapped
    if not all(hasattr(game, name) for name in _ATTRIBUTES):
        return False
    seen = source.observation_space
    return (
        isinstance(source.action_space, spaces.Tuple)
        and source.action_space == game.action_space
        and isinstance(seen, spaces.Tuple)
        and len(seen) == game.n_agents
        and all(isinstance(own, spaces.Box) and own.shape == seen[0].shape for own in seen)
    )


class SmacLite(Battle):
    """The adapter of SMAClite. Steps go through any wrappers, such as a time limit."""

    def __init__(self, source: Any) -> None:
        self._game = game = source.unwrapped
        own = source.observation_space[0].shape
        super().__init__(source, game.n_agents, game.n_actions, own, (game.state_size,))
        self.metadata = source.metadata

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Start:
        super().reset(seed=seed)
        # They are part of its state, and it would carry them over from the episode before.
        if hasattr(self._game, "last_actions"):
            self._game.last_actions = np.zeros_like(self._game.last_actions)
        own, info = self.source.reset(seed=seed, options=options)
        return self.observed(own, self._game), info

    def step(self, action: Any) -> Step:
        own, reward, terminated, truncated, info = self.source.step(self.orders(action))
        observation = self.observed(own, self._game)
        return self.outcome(observation, reward, bool(terminated), bool(truncated), info)


adapt = SmacLite
