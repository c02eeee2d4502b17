"""The StarCraft Multi-Agent Challenge, and SMACv2."""

from typing import Any

from mindspore_envs.adapters.base import Start, Step
from mindspore_envs.adapters.chain import defines, layers_of
from mindspore_envs.adapters.starcraft.battle import Battle

MARK = "get_avail_actions"
_LOST = (
    "SMAC lost its connection to StarCraft II, and the episode with it. Call reset, or give make "
    'backend="process" and max_restarts to go on past lost episodes.'
)


def fits(source: Any) -> bool:
    return all(hasattr(source, name) for name in (MARK, "get_env_info", "get_obs", "get_state"))


class Smac(Battle):
    def __init__(self, source: Any) -> None:
        sizes = source.get_env_info()
        own, state = (sizes["obs_shape"],), (sizes["state_shape"],)
        super().__init__(source, sizes["n_agents"], sizes["n_actions"], own, state)
        self.render_mode = "rgb_array"
        # SMACv2 puts a wrapper round the game.
        owners = [layer for layer in layers_of(source) if defines(layer, "_seed")]
        self._game: Any = owners[-1] if owners else getattr(source, "env", source)
        self._limit = sizes["episode_limit"]
        self._gives_info = True

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Start:
        super().reset(seed=seed)
        game = self._game
        if seed is not None:
            game._seed = seed  # Its `seed()` only reads. The game takes this when it launches.
        # SMAC launches a game at every reset until it has counted an episode, and forgets the last.
        launches = getattr(game, "_episode_count", None) == 0
        if launches and hasattr(game, "_sc2_proc") and game._sc2_proc:
            game.close()  # From a reset in the factory, or one that failed half-way.
        is_started = self._start()
        if not is_started and (launches or not self._start()):
            raise ConnectionError(_LOST)
        if launches:
            game._episode_count = 1
        self._steps = 0
        return self.observed(self.source.get_obs(), self.source), {}

    def _start(self) -> bool:
        """Reset the game, and return whether that went without a relaunch.

        If it relaunches the game, SMAC may keep the old units, and then find them all dead.
        """
        relaunches = getattr(self._game, "force_restarts", 0)
        self.source.reset()
        return getattr(self._game, "force_restarts", 0) == relaunches

    def step(self, action: Any) -> Step:
        reward, done, info = self.source.step(self.orders(action))
        # That is how SMAC reports it. Another game with its methods may never give any info.
        if done and not info and self._gives_info:
            raise ConnectionError(_LOST)
        if not done:
            self._gives_info = bool(info)
        self._steps += 1
        observation = self.observed(self.source.get_obs(), self.source)
        is_decided = info.get("battle_won") or not self.living.any()
        # `episode_limit` is reported only with `continuing_episode`.
        is_stopped = info.get("episode_limit") or self._steps >= self._limit
        terminated, truncated = (
            bool(done and (is_decided or not is_stopped)),
            bool(done and is_stopped),
        )
        return self.outcome(observation, reward, terminated, truncated, info)


adapt = Smac
