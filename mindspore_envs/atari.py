"""The standard Atari preprocessing in one call."""

from typing import Any

from mindspore_envs import wrappers as wrap
from mindspore_envs.batch.options import Options
from mindspore_envs.cells.engine_cells import BatchedEnvironment, GymEnvironment
from mindspore_envs.core.errors import require
from mindspore_envs.factory import make
from mindspore_envs.wrappers.atari import fire_if_possible, noop_if_possible


def make_atari(
    id: str,
    num_envs: int | None = None,
    *,
    episodic_life: bool = True,
    clip_rewards: bool = True,
    **options: Any,
) -> GymEnvironment | BatchedEnvironment:
    """An Atari game as `(4, 84, 84)` uint8 frames, with no-ops, a skip of four, and fire at reset.

    `info["episode_return"]` and `evaluate` give the game's true score, and lengths count frames.

    Args:
        id: One of ALE's, such as `"ALE/Pong-v5"` or `"PongNoFrameskip-v4"`. Its own frame skip is
            turned off; its sticky actions are kept.
        num_envs: As for `make`. To play one instance by hand past a lost life, also pass
            `autoreset=True`: an explicit `reset` starts a new game.
        episodic_life: A lost life ends an episode. `info["episode_over"]` marks the game's end.
        clip_rewards: Give the sign of each reward.
        options: The other arguments of `make`. Any `wrappers` go outside these.
    """
    given = Options(
        wrappers=options.pop("wrappers", ()), env_kwargs=options.pop("env_kwargs", None)
    )
    stack: list[Any] = [
        noop_if_possible,
        wrap.MaxAndSkipEnv,
        *[wrap.EpisodicLifeEnv] * episodic_life,
        fire_if_possible,
        wrap.WarpFrame,
        *[wrap.ClipRewardEnv] * clip_rewards,
        wrap.FrameStack,
        *given.wrappers,
    ]
    kwargs = {"frameskip": 1, "obs_type": "grayscale", **(given.env_kwargs or {})}
    require("ale_py", "atari")
    return make(id, num_envs, wrappers=stack, env_kwargs=kwargs, **options)
