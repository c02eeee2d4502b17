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
    """Build an Atari game with the standard preprocessing.

    A reset takes up to 30 no-ops and presses fire, in games that have those actions. A step lasts
    four frames, and the observation is the last four steps' screens, grey and shrunk.
    `info["episode_return"]` and `evaluate` give the game's true score, and lengths count frames.

    Args:
        id: One of ALE's ids, such as `"ALE/Pong-v5"` or `"PongNoFrameskip-v4"`. Its own frame skip
            is turned off, and its sticky actions are kept.
        num_envs: As for `make`. To play one instance by hand past a lost life, also pass
            `autoreset=True`, because an explicit `reset` starts a new game.
        episodic_life: Whether a lost life ends an episode. `info["episode_over"]` marks the end of
            the whole game.
        clip_rewards: Whether to give only the sign of each reward.
        options: The other arguments of `make`. Any `wrappers` go outside the standard ones.

    Returns:
        An environment as from `make`, whose observations are uint8 of shape `(4, 84, 84)` after the
        batch shape.

    Raises:
        ImportError: The `atari` extra is not installed.

    Example:
        >>> observation = make_atari("ALE/Pong-v5", num_envs=2, seed=0).reset()
        >>> observation.shape, observation.dtype
        ((2, 4, 84, 84), mindspore.uint8)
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
