"""Wrappers that change how a game is played."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import TransformReward

from mindspore_envs.core.arguments import whole_number
from mindspore_envs.spaces.field import GymSpace
from mindspore_envs.spaces.layout import parts_of

Env = gymnasium.Env[Any, Any]
Wrapper = gymnasium.Wrapper[Any, Any, Any, Any]
Start = tuple[Any, dict[str, Any]]
Step = tuple[Any, Any, bool, bool, dict[str, Any]]
_FIRE_ATTEMPTS = 10
# With ALE's `continuous=True`, an action is the stick's radius and angle, and the button.
_CONTINUOUS = {"NOOP": (0, 0, 0), "FIRE": (0, 0, 1)}


def _action_meaning(wrapper: Wrapper, meaning: str, default: int) -> Any:
    if not wrapper.has_wrapper_attr("get_action_meanings"):
        return default
    meanings = wrapper.get_wrapper_attr("get_action_meanings")()
    if meaning not in meanings:
        raise ValueError(
            f"{type(wrapper).__name__} needs a {meaning} action, and this game has {meanings}. "
            "Leave the wrapper out."
        )
    if isinstance(wrapper.action_space, gymnasium.spaces.Box):
        return np.array(_CONTINUOUS[meaning], np.float32)
    return meanings.index(meaning)


def _each_field(function: Any, space: GymSpace, *values: Any) -> Any:
    parts = None if type(space) is gymnasium.spaces.Box else parts_of(space)
    if parts is None:
        return function(*values)
    keys: Any = parts if isinstance(parts, dict) else range(len(parts))
    results = {
        key: _each_field(function, parts[key], *[value[key] for value in values]) for key in keys
    }
    return results if keys is parts else tuple(results.values())


class NoopResetEnv(Wrapper):
    """A wrapper that takes a random number of no-ops at each reset, so that starts differ.

    The number is drawn from the instance's own generator. The no-op is the action that ALE calls
    `NOOP`, or action 0 in another environment.

    Args:
        env: One Gymnasium instance.
        noop_max: The most no-ops to take. The least is 1.

    Raises:
        ValueError: The game names its actions, and has no `NOOP`.

    Example:
        >>> game = wrappers.NoopResetEnv(gymnasium.make("ale_py:PongNoFrameskip-v4"), noop_max=5)
        >>> observation, info = game.reset(seed=0)
        >>> 1 <= info["episode_frame_number"] <= 5
        True
    """

    def __init__(self, env: Env, noop_max: int = 30) -> None:
        super().__init__(env)
        self.noop_max = whole_number("noop_max", noop_max)
        self._noop = _action_meaning(self, "NOOP", 0)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Start:
        observation, info = self.env.reset(seed=seed, options=options)
        for _ in range(self.np_random.integers(1, self.noop_max + 1)):
            observation, _, terminated, truncated, info = self.env.step(self._noop)
            if terminated or truncated:
                observation, info = self.env.reset(options=options)
        return observation, info


class FireResetEnv(Wrapper):
    """A wrapper that presses fire at each reset, for games that wait for it.

    Fire is the action that ALE calls `FIRE`, or action 1 in another environment.

    Args:
        env: One Gymnasium instance.

    Raises:
        ValueError: The game names its actions, and has no `FIRE`.

    Example:
        >>> game = wrappers.FireResetEnv(gymnasium.make("ale_py:BreakoutNoFrameskip-v4"))
        >>> game.reset()[1]["episode_frame_number"]
        1
    """

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._fire = _action_meaning(self, "FIRE", 1)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Start:
        start = self.env.reset(seed=seed, options=options)
        for _ in range(_FIRE_ATTEMPTS):
            observation, _, terminated, truncated, info = self.env.step(self._fire)
            if not (terminated or truncated):
                return observation, info
            start = self.env.reset(options=options)
        return start


class MaxAndSkipEnv(Wrapper):
    """A wrapper that repeats each action, sums the rewards, and merges the last two frames.

    The observation is their elementwise maximum, which shows sprites that flicker. If the episode
    ends sooner, they are the last two of this call, or its only one.

    Args:
        env: One Gymnasium instance.
        skip: How many steps of `env` each action lasts.

    Example:
        >>> env = make("CartPole-v1", 2, wrappers=[wrappers.MaxAndSkipEnv])
        >>> _ = env.reset()
        >>> env.step([0, 1])[1].tolist()
        [4.0, 4.0]
    """

    def __init__(self, env: Env, skip: int = 4) -> None:
        super().__init__(env)
        self.skip = whole_number("skip", skip)
        self._space = env.observation_space

    def step(self, action: Any) -> Step:
        total: Any = 0.0
        earlier = None
        for left in reversed(range(self.skip)):
            frame, reward, terminated, truncated, info = self.env.step(action)
            total = total + reward
            if terminated or truncated or not left:
                break
            # The game may draw the next frame into the same array.
            earlier = _each_field(np.array, self._space, frame)
        if earlier is not None:
            frame = _each_field(np.maximum, self._space, earlier, frame)
        return frame, total, terminated, truncated, info


class EpisodicLifeEnv(Wrapper):
    """A wrapper that terminates the episode at a lost life, and then goes on with the same game.

    Lives are read from `info["lives"]`. Only the reset that follows a lost life goes on with the
    game. A reset with a seed or options, or at any other time, starts a new one; so does every
    explicit `reset` of an environment built by `make`.

    Args:
        env: One Gymnasium instance.

    Attributes:
        game_goes_on: Whether the next reset will continue the game.

    Raises:
        ValueError: At a step, if the info has no `"lives"`.

    Example:
        >>> game = wrappers.EpisodicLifeEnv(gymnasium.make("ale_py:ALE/Breakout-v5"))
        >>> game.reset(seed=0)[1]["lives"]
        5
        >>> while not game.step(1)[2]:
        ...     pass
        >>> game.reset()[1]["lives"]
        4
    """

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self.game_goes_on = False
        self._lives = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Start:
        goes_on, self.game_goes_on = self.game_goes_on, False
        if goes_on and seed is None and not options:
            return self._next_life
        observation, info = self.env.reset(seed=seed, options=options)
        self._lives = info.get("lives", 0)
        return observation, info

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if "lives" not in info:
            raise ValueError(
                'EpisodicLifeEnv needs info["lives"], as ALE gives it. Leave the wrapper out.'
            )
        # Some games show no lives for a few frames before they end.
        has_lost_life, self._lives = 0 < info["lives"] < self._lives, info["lives"]
        self.game_goes_on = has_lost_life and not (terminated or truncated)
        self._next_life = observation, info
        return observation, reward, terminated or has_lost_life, truncated, info


class ClipRewardEnv(TransformReward[Any, Any]):
    """A wrapper that replaces each reward with its sign: -1, 0 or 1.

    Args:
        env: One Gymnasium instance.

    Example:
        >>> env = make("Pendulum-v1", 2, seed=0, wrappers=[wrappers.ClipRewardEnv])
        >>> _ = env.reset()
        >>> env.step([[1.0], [1.0]])[1].tolist()
        [-1.0, -1.0]
    """

    def __init__(self, env: Env) -> None:
        super().__init__(env, lambda reward: np.sign(np.asarray(reward, float)))


def noop_if_possible(env: Env) -> Env:
    return NoopResetEnv(env) if "NOOP" in env.get_wrapper_attr("get_action_meanings")() else env


def fire_if_possible(env: Env) -> Env:
    return FireResetEnv(env) if "FIRE" in env.get_wrapper_attr("get_action_meanings")() else env
