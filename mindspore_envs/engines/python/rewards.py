"""Finding the axes of an instance's reward, where a wrapper may have changed them unannounced.

Wrappers such as mo-gymnasium's `LinearReward` leave `reward_space` as it was. Only a step shows
what they pay, and the instance itself must not take one. So a copy of the wrapper takes it, over a
stand-in for all that lies beneath.
"""

import contextlib
import copy
import warnings
from typing import Any

import gymnasium
import numpy as np

from mindspore_envs.core.nests import own_copy
from mindspore_envs.spaces.field import Shape

Env = gymnasium.Env[Any, Any]
_MOST_STEPS = 200


def declared_shape(env: Env) -> Shape:
    return tuple(getattr(_reward_space(env), "shape", None) or ())


def reward_shape(env: Env, known: tuple[Env, Shape] | None = None) -> Shape:
    """`known` is a layer inside `env` whose shape has been found already."""
    if known and env is known[0]:
        return known[1]
    if not isinstance(env, gymnasium.Wrapper) or _reward_space(env) is not _reward_space(env.env):
        return declared_shape(env)
    beneath = reward_shape(env.env, known)
    if beneath and _may_reshape(env):
        # It may need the real simulator. Then a step that breaks the declaration says what to do.
        with contextlib.suppress(Exception), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return _rehearsed_shape(env, beneath)
    return beneath


def _reward_space(env: Env) -> Any:
    return env.get_wrapper_attr("reward_space") if env.has_wrapper_attr("reward_space") else None


def _may_reshape(wrapper: Env) -> bool:
    """Our own wrappers keep the axes, and so do Gymnasium's, unless a user's function has a say."""
    if type(wrapper).__module__.startswith("mindspore_envs."):
        return False
    is_stock = getattr(wrapper.step, "__module__", "").startswith("gymnasium.")
    return isinstance(wrapper, gymnasium.RewardWrapper) or not is_stock


def _rehearsed_shape(wrapper: gymnasium.Wrapper[Any, Any, Any, Any], beneath: Shape) -> Shape:
    layers = [wrapper.env]
    while isinstance(layers[-1], gymnasium.Wrapper):
        layers.append(layers[-1].env)
    understudy = copy.deepcopy(
        wrapper, dict.fromkeys(map(id, layers), _StandIn(layers[0], beneath))
    )
    understudy.reset(seed=0)
    reward = understudy.step(_member(understudy.action_space))[1]
    return np.asarray(reward, float).shape


def _member(space: gymnasium.Space[Any]) -> Any:
    space.seed(0)
    return space.sample()


class _StandIn(gymnasium.Env[Any, Any]):
    """Has copies of an environment's spaces and plain settings, and pays ones."""

    def __init__(self, real: Env, shape: Shape) -> None:
        self._real, self._shape, self._steps = real, shape, 0
        self.observation_space = copy.deepcopy(real.observation_space)
        self.action_space = copy.deepcopy(real.action_space)
        self.reward_space = copy.deepcopy(_reward_space(real))

    def __getattr__(self, name: str) -> Any:
        value = self._real.get_wrapper_attr(name)
        if not isinstance(value, (int, float, str, np.generic, np.ndarray)):
            raise AttributeError(name)  # A method or an object could change the real one.
        return own_copy(value)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return _member(self.observation_space), {}

    def step(self, action: Any) -> Any:
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise TimeoutError("A wrapper waits for something that only the simulator gives.")
        return _member(self.observation_space), np.ones(self._shape, np.float32), False, False, {}
