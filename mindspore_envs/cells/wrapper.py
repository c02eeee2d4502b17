"""Cells that wrap a whole environment."""

from typing import Any

import numpy as np
from gymnasium import spaces
from mindspore import Tensor, ops

from mindspore_envs.bridge.function import as_variable
from mindspore_envs.bridge.outline import joined
from mindspore_envs.cells.environment import Environment, Step, StepWithInfo
from mindspore_envs.cells.policy import forget_where
from mindspore_envs.cells.space import Space
from mindspore_envs.core.nests import Array, Nest

_FORWARDED = ("observation_space", "action_space", "reward_space", "done_space", "autoreset")


class Wrapper(Environment):
    """Wraps any `Environment`, and forwards all that it does not change.

    Override `observation`, `action` or `reward`: they apply everywhere, to `next_observation`,
    subsets, `send` and `recv` too. Set a space that changes after calling `super().__init__(env)`.

    You may override `step_with_info`, `step` or `reset` instead. From `step` alone, info is derived
    as for any `Environment`, and every `done` counts as terminated. `send` and `reset_where` then
    refuse to go round your method, unless you write them too.

    Attributes:
        env: The wrapped environment.
    """

    def __init__(self, env: Environment) -> None:
        if not isinstance(env, Environment):
            raise TypeError(
                f"{type(self).__name__} wraps what make returns, got {type(env).__name__}."
            )
        super().__init__()
        self.env = env
        for name in (*_FORWARDED, "batched", "num_envs", "agents", "config"):
            setattr(self, name, getattr(env, name))
        at = self._defined_at
        self._skips_own_step = min(at("step"), at("step_with_info")) < min(at("recv"), at("send"))
        self._skips_own_reset = at("reset") < at("reset_where")
        if at("step_with_info") < at("step"):
            self.step = self._step_without_info  # type: ignore[method-assign]

    def _own_info_spaces(self) -> dict[str, Space]:
        inner = self.env.info_space
        return {} if self._derives_info else dict(zip(inner._keys, inner._parts, strict=True))

    @property
    def _has_final_observations(self) -> bool:
        return self.env._has_final_observations and not self._derives_info

    def observation(self, observation: Nest) -> Nest:
        """What the policy sees of the wrapped environment's observation, for any number of rows."""
        return observation

    def action(self, action: Nest) -> Nest:
        """What the wrapped environment is given for the policy's action."""
        return action

    def reward(self, reward: Tensor) -> Tensor:
        """What the policy is paid. `info["episode_return"]` stays raw."""
        return reward

    def reset(self, ids: Any = None, options: dict[str, Any] | None = None) -> Nest:
        return as_variable(self.observation(self._reset_inner(ids, options)))

    def _reset_inner(self, ids: Any, options: dict[str, Any] | None) -> Nest:
        # A user's environment need not take the arguments that it has no use for.
        if options is not None:
            return self.env.reset(ids, options)
        return self.env.reset() if ids is None else self.env.reset(ids)

    def reset_where(self, mask: Any) -> Nest:
        _refuse_if(self._skips_own_reset, "reset_where", "reset")
        return as_variable(self.observation(self.env.reset_where(mask)))

    def step(self, action: Nest, ids: Any = None) -> Step:
        action = self.action(action)
        results = self.env.step(action) if ids is None else self.env.step(action, ids)
        return as_variable(self.observation(results[0])), self.reward(results[1]), results[2]

    def step_with_info(self, action: Nest, ids: Any = None) -> StepWithInfo:
        return self._changed(self._step_inner(self.action(action), ids))

    def _step_inner(self, action: Nest, ids: Any) -> StepWithInfo:
        if ids is None:
            return self.env.step_with_info(action)
        return self.env.step_with_info(action, ids)

    def _changed(self, results: StepWithInfo) -> StepWithInfo:
        info = _with_next(results[3], self.observation(results[3]["next_observation"]))
        return as_variable(self.observation(results[0])), self.reward(results[1]), results[2], info

    def send(self, action: Nest, ids: Any = None) -> None:
        _refuse_if(self._skips_own_step, "send", "step")
        self.env.send(self.action(action), ids)

    def recv(self) -> StepWithInfo:
        _refuse_if(self._skips_own_step, "recv", "step")
        observation, reward, done, info = self._changed(self.env.recv())
        padding = ops.logical_not(info["valid"])
        blanked = forget_where(padding, (observation, reward, info["next_observation"]))
        return as_variable(blanked[0]), blanked[1], done, _with_next(info, blanked[2])

    def seed(self, seed: Any = None) -> None:
        self.env.seed(seed)
        if self.action_space is not self.env.action_space:
            self._seed_actions(seed)

    def render(self) -> Any:
        return self.env.render()

    def _renders_arrays(self) -> bool:
        return self.env._renders_arrays()

    def call(self, name: str, *args: Any, **kwargs: Any) -> Any:
        return self.env.call(name, *args, **kwargs)

    def get_attr(self, name: str) -> Any:
        return self.env.get_attr(name)

    def set_attr(self, name: str, value: Any, ids: Any = None) -> None:
        self.env.set_attr(name, value, ids)

    def get_state(self) -> dict[str, Array]:
        return self.env.get_state()

    def set_state(self, state: Any) -> Nest:
        return as_variable(self.observation(self.env.set_state(state)))

    def close(self) -> None:
        self.env.close()


def _with_next(info: dict[str, Nest], observation: Nest) -> dict[str, Nest]:
    keys = tuple(info.keys())
    return as_variable(
        {key: observation if key == "next_observation" else info[key] for key in keys}
    )


@ops.constexpr
def _refuse_if(would_skip: bool, called: str, overridden: str) -> bool:
    if would_skip:
        raise NotImplementedError(
            f"{called} would go round this wrapper's own {overridden}. Override {called} too, or "
            "write the change as observation, action or reward."
        )
    return True


class RescaleAction(Wrapper):
    """The policy acts in [-1, 1], which is mapped onto the bounds. It does not clip.

    In a nested action, the float Box parts are rescaled and the others pass as they are.
    """

    def __init__(self, env: Environment) -> None:
        super().__init__(env)
        parts = env.action_space._leaves()
        floats = [part for part in parts.values() if part._is_float]
        if not floats or not all(part._is_bounded for part in floats):
            raise ValueError(
                f"RescaleAction needs a float Box with finite bounds, got "
                f"{env.action_space.gymnasium}."
            )
        self.action_space = env.action_space._with_leaves(
            spaces.Box(-1, 1, part.feature_shape, np.float32) if part._is_float else None
            for part in parts.values()
        )
        self._seed_actions(env._first_seed)

    def action(self, action: Nest) -> Nest:
        return _scaled(self.env.action_space, action)


def _scaled(space: Space, action: Nest) -> Nest:
    if not space._parts:
        return space.scale(action) if space._is_float else action
    parts: tuple[Nest, ...] = ()
    for index in range(len(space._parts)):
        parts = joined(parts, (_scaled(space._parts[index], action[space._keys[index]]),))
    return space._joined(parts)
