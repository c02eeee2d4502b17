"""The StarCraft Multi-Agent Challenge, and SMACv2."""

from typing import Any

import numpy as np
from gymnasium import spaces

from mindspore_envs.adapters.base import Adapter, Start, Step
from mindspore_envs.adapters.chain import defines, layers_of
from mindspore_envs.spaces.agents import Team
from mindspore_envs.spaces.layout import unbounded

# Only a dead unit may take this action, and it may take no other.
_NO_OP = 0
MARK = "get_avail_actions"


def fits(source: Any) -> bool:
    return all(hasattr(source, name) for name in (MARK, "get_env_info", "get_obs", "get_state"))


class Smac(Adapter):
    def __init__(self, source: Any) -> None:
        super().__init__(source)
        sizes = source.get_env_info()
        count, actions = sizes["n_agents"], sizes["n_actions"]
        self.render_mode = "rgb_array"
        # SMACv2 puts a wrapper round the game.
        owners = [layer for layer in layers_of(source) if defines(layer, "_seed")]
        self._game: Any = owners[-1] if owners else getattr(source, "env", source)
        self._limit = sizes["episode_limit"]
        names = tuple(f"agent_{index}" for index in range(count))
        self.team = Team(names, obeys_mask=True, flags=("battle_won",))
        self.action_space = spaces.MultiDiscrete([actions] * count)
        self.observation_space = self.team.observation_space(
            unbounded(np.float32, (count, sizes["obs_shape"])),
            actions,
            unbounded(np.float32, (sizes["state_shape"],)),
        )

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Start:
        super().reset(seed=seed)
        game = self._game
        if seed is not None:
            game._seed = seed  # Its `seed()` only reads. The game takes this when it launches.
        # SMAC launches a game at every reset until it has counted an episode, and forgets the last.
        launches = getattr(game, "_episode_count", None) == 0
        if launches and hasattr(game, "_sc2_proc") and game._sc2_proc:
            game.close()  # From a reset in the factory, or one that failed half-way.
        self.source.reset()
        if launches:
            game._episode_count = 1
        self._steps = 0
        return self._observe(), {}

    def step(self, action: Any) -> Step:
        reward, done, info = self.source.step(np.where(self._alive, action, _NO_OP).tolist())
        self._steps += 1
        was_alive, observation = self._alive, self._observe()
        is_decided = info.get("battle_won") or not self._alive.any()
        # `episode_limit` is reported only with `continuing_episode`. An empty info means that the
        # game lost its connection and restarted.
        is_stopped = info.get("episode_limit") or self._steps >= self._limit or not info
        terminated, truncated = (
            bool(done and (is_decided or not is_stopped)),
            bool(done and is_stopped),
        )
        flags = self.team.endings(was_alive & (~self._alive | terminated), self._alive & truncated)
        return observation, float(reward), terminated, truncated, info | flags

    def _observe(self) -> dict[str, Any]:
        mask = np.array(self.source.get_avail_actions(), bool)
        self._alive = mask[:, _NO_OP + 1 :].any(1)
        own = np.array(self.source.get_obs(), np.float32)
        return self.team.observation(own, self._alive, mask, self.source.get_state())


adapt = Smac
