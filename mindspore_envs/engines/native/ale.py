"""ALE's own vector environment, whose settings are locked away in C++."""

import functools
import warnings
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from mindspore_envs.batch.options import Options
from mindspore_envs.core.nests import Array, Nest
from mindspore_envs.core.seeds import Seeds
from mindspore_envs.engines.native.base import together
from mindspore_envs.engines.native.simulators import Simulator

_LIFE_SETTINGS = ("episodic_life", "life_loss_info")
_WHOLE_GAMES = (
    "ALE's vector environment must play whole games: it does not tell a lost life from a game's "
    "end. Build it with episodic_life=False and life_loss_info=False, or use make_atari, whose "
    "episodes are lives."
)
_UNKNOWN_SETTINGS = (
    "The settings of this AtariVectorEnv cannot be read. Unless it has reward_clipping=False, "
    "episode_return and evaluate give the sum of clipped rewards, and not the game's score. Build "
    'it with gymnasium.make_vec("ALE/Pong-v5", num_envs, ...), which records its settings.'
)


def is_ale(env: Any) -> bool:
    return any(kind.__module__ == "ale_py.vector_env" for kind in type(env).__mro__)


class AleSimulator(Simulator):
    honours_mask = True
    info_keys = ("lives", "frame_number", "episode_frame_number")

    def __init__(self, env: Any, mode: AutoresetMode, options: Options) -> None:
        super().__init__(env, mode, options)
        is_recorded = env.spec is not None and type(env).__module__ == "ale_py.vector_env"
        self._settings: dict[str, Any] | None = dict(env.spec.kwargs) if is_recorded else None
        if any((self._settings or {}).get(name) for name in _LIFE_SETTINGS):
            raise ValueError(_WHOLE_GAMES)
        if mode == AutoresetMode.SAME_STEP:
            for key in set(self.info_keys).intersection(options.info or {}):
                raise ValueError(
                    f"In the step that ends a game, this ALE gives the next game's {key!r}. Build "
                    'it with autoreset_mode="NextStep", which gives the same transitions here.'
                )

    def take_over(self) -> None:
        super().take_over()
        self._original = games = self.env.ale
        clips = False
        if self._settings is None:
            warnings.warn(_UNKNOWN_SETTINGS, stacklevel=2)
        elif clips := self._settings.get("reward_clipping", True):
            # It does not report the score, so its games are replaced by ones that do not clip.
            settings = self._settings | {"reward_clipping": False, "num_envs": self.env.num_envs}
            del settings["vectorization_mode"]
            games = type(self.env)(**settings).ale
        self.env.ale = self._games = _Games(games, clips)

    def release(self) -> None:
        super().release()
        self.env.ale = self._original

    def check_seeds(self, seeds: Seeds) -> None:
        if max(seeds) >= 2**31:
            raise ValueError(f"ALE's seeds must be below 2**31, got {max(seeds)}.")

    def seed_argument(self, seeds: list[int | None], mask: Array) -> Array:
        return np.array([-1 if seed is None else seed for seed in seeds])[mask]

    def step(self, actions: Nest) -> Any:
        before = self._games.info
        results = super().step(actions)
        self.add_paid(self._games.paid)
        if self._settings is None and self._ends_at_a_life(before, results[2]):
            raise ValueError(_WHOLE_GAMES)
        return results

    def _ends_at_a_life(self, before: dict[str, Array], terminated: Array) -> bool:
        if not np.count_nonzero(terminated):
            return False
        after = self._games.info
        goes_on = (after["lives"] > 0) & (after["lives"] < before["lives"])
        return bool((terminated & goes_on & (_game_start(after) == _game_start(before))).any())


def _game_start(info: dict[str, Array]) -> Array:
    return info["frame_number"] - info["episode_frame_number"]


class _Games:
    """ALE's C++ object, with `send` held back until `recv`.

    It has no way to ask whether a step is in flight, so an interrupt must never leave one.
    """

    def __init__(self, games: Any, clips: bool) -> None:
        self._games, self._clips = games, clips
        self.paid: Array | None = None
        self.info: dict[str, Array] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._games, name)

    def reset(self, rows: Array, seeds: Array) -> Any:
        observation, info = self._games.reset(rows, seeds)
        self.info = dict(info)
        return observation, info

    def send(self, *actions: Array) -> None:
        self._send = functools.partial(self._games.send, *actions)

    def recv(self) -> Any:
        observation, reward, terminated, truncated, info = together(self._send, self._games.recv)[1]
        self.info = dict(info)
        if self._clips:
            self.paid, reward = reward, reward.clip(-1, 1)
        return observation, reward, terminated, truncated, info
