"""The engine for ALE's own vector environment, whose settings cannot be read from its C++."""

import functools
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from mindspore_envs.batch.options import Options
from mindspore_envs.core.nests import Array
from mindspore_envs.core.seeds import Seeds
from mindspore_envs.engines.native.base import together
from mindspore_envs.engines.native.vector import VectorEngine

ALE_MODULE = "ale_py.vector_env"


class AleEngine(VectorEngine):
    honours_mask = True
    info_keys = ("lives", "frame_number", "episode_frame_number")

    def __init__(self, layers: list[Any], options: Options) -> None:
        env = layers[-1]
        if env.spec is None or type(env).__module__ != ALE_MODULE:
            raise ValueError(
                "The settings of this AtariVectorEnv cannot be read, and some would falsify "
                'episode_return. Build it with `gymnasium.make_vec("ALE/Pong-v5", '
                f"{env.num_envs})`, with your game's id and the same keywords, which records them."
            )
        if env.spec.kwargs.get("episodic_life") or env.spec.kwargs.get("life_loss_info"):
            raise ValueError(
                "ALE's vector environment must play whole games: it does not tell a lost life from "
                "a game's end. Build it with episodic_life=False and life_loss_info=False, or use "
                "make_atari, whose episodes are lives."
            )
        if env.autoreset_mode == AutoresetMode.SAME_STEP:
            for key in set(self.info_keys).intersection(options.info or {}):
                raise ValueError(
                    f"In the step that ends a game, this ALE gives the next game's {key!r}. Build "
                    'it with autoreset_mode="NextStep", which gives the same transitions here.'
                )
        super().__init__(layers, options)
        if env.spec.kwargs.get("reward_clipping", True):
            # ALE hides the true score when it clips rewards, so its games are replaced by ones that
            # do not clip, and `_Games` clips instead.
            settings = env.spec.kwargs | {"reward_clipping": False, "num_envs": env.num_envs}
            del settings["vectorization_mode"]
            env.ale = _Games(type(env)(**settings).ale, self.scores)
        else:
            env.ale = _Games(env.ale, None)

    def check_seeds(self, seeds: Seeds) -> None:
        if max(seeds) >= 2**31:
            raise ValueError(f"ALE's seeds must be below 2**31, got {max(seeds)}.")

    def seed_argument(self, seeds: list[int | None], mask: Array) -> Array:
        return np.array([-1 if seed is None else seed for seed in seeds])[mask]


class _Games:
    """Wraps ALE's C++ object, and holds each `send` back until `recv`.

    ALE cannot say whether a step is in flight, so an interrupt must never leave one. If `scores` is
    given, each true reward is appended to it, and the reward that is returned is clipped.
    """

    def __init__(self, games: Any, scores: list[Array] | None) -> None:
        self._games, self._scores = games, scores

    def __getattr__(self, name: str) -> Any:
        return getattr(self._games, name)

    def send(self, *actions: Array) -> None:
        self._send = functools.partial(self._games.send, *actions)

    def recv(self) -> Any:
        observation, reward, *rest = together(self._send, self._games.recv)[1]
        if self._scores is not None:
            self._scores.append(reward)
            reward = reward.clip(-1, 1)
        return observation, reward, *rest
