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
    """Takes 1 to `noop_max` no-ops at reset, drawn from the instance's own generator."""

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
    """Presses fire at reset, for games that wait for it."""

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
    """Repeats the action, sums the rewards, and takes the maximum of the last two frames.

    If the episode ends sooner, those are the last two of this call, or its only one.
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
    """A lost life terminates the episode, and the reset that follows goes on with the same game.

    Lives are read from `info["lives"]`. A reset with a seed or options, or at any other time,
    starts a new game; so does every explicit `reset` of an environment built by `make`.

    Attributes:
        game_goes_on: Whether the next reset will continue the game.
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
    """Gives the sign of the reward."""

    def __init__(self, env: Env) -> None:
        super().__init__(env, lambda reward: np.sign(np.asarray(reward, float)))


def noop_if_possible(env: Env) -> Env:
    return NoopResetEnv(env) if "NOOP" in env.get_wrapper_attr("get_action_meanings")() else env


def fire_if_possible(env: Env) -> Env:
    return FireResetEnv(env) if "FIRE" in env.get_wrapper_attr("get_action_meanings")() else env
