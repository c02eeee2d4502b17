"""The base of the cells that wrap a whole environment."""

import functools
from typing import Any

from mindspore import Tensor, ops

from mindspore_envs.bridge.outline import compiling
from mindspore_envs.bridge.ranks import seed_for_rank
from mindspore_envs.bridge.tensors import as_variable, to_numpy
from mindspore_envs.cells.environment import (
    SPACES,
    Environment,
    Step,
    StepWithInfo,
    described,
    has_final_observations,
    reset_of,
    seed_actions,
    step_with_info_of,
    wiring_of,
)
from mindspore_envs.cells.interception import (
    after_reset,
    defined_at,
    has_only_step,
    log_beneath,
    log_of,
    read_info_from,
)
from mindspore_envs.cells.masking import forget_where, rows_where
from mindspore_envs.cells.nests import replaced
from mindspore_envs.cells.spaces.space import Space, is_narrow
from mindspore_envs.cells.wrappers.declared import as_declared
from mindspore_envs.core.nests import Array, Nest

_FORWARDED = (*SPACES, "reward_space", "done_space", "autoreset")


class Wrapper(Environment):
    """The base class of cells that wrap an `Environment`. It forwards all that it does not change.

    Override the hooks `observation`, `action` or `reward`. They apply everywhere: to
    `next_observation`, to steps of some `ids`, and to `send` and `recv` too. If a space changes,
    set it after calling `super().__init__(env)`. A space with no batch shape gets that of the one
    that it replaces.

    An `observation` hook may be random, and then gives one value for each observation:
    `next_observation` is the observation that is shown, except where an episode ends.

    You may override `step`, `step_with_info` or `reset` instead. With `step` alone, the info is
    that of the wrapped environment, and an ending that you add counts as terminated.

    Args:
        env: The environment to wrap.

    Attributes:
        env: The wrapped environment.

    Raises:
        TypeError: `env` is not an `Environment`.
        ValueError: From `reset`, if the `observation` hook gives other parts or shapes than those
            of `observation_space`. From a `step` of your own, if it steps an instance again after
            its episode has ended. From `step_with_info`, if that `step` changes the observations of
            an environment that resets itself, which only the `observation` hook may do.
        NotImplementedError: From `send`, `recv`, `reset_where` or `restore`, if it would bypass
            your own `step` or `reset` and you have not overridden it too. `restore` also refuses to
            bypass `reward`.

    Example:
        >>> class PushCost(Wrapper):
        ...     def step(self, action):
        ...         observation, reward, done = self.env.step(action)
        ...         return observation, reward - 0.25 * action, done
        >>> env = PushCost(make("CartPole-v1", 2))
        >>> _ = env.reset()
        >>> env.step(Tensor([0, 1]))[1].tolist()
        [1.0, 0.75]
    """

    _route: Any = None
    _has_steps_beneath = True

    def __init__(self, env: Environment) -> None:
        check_wrappable(self, env)
        super().__init__()
        self.env = env
        for name in (*_FORWARDED, "batched", "num_envs", "agents", "turn_based", "config"):
            setattr(self, name, getattr(env, name))
        at = functools.partial(defined_at, self)
        self._skips_own_step = min(at("step"), at("step_with_info")) < min(at("recv"), at("send"))
        self._skips_own_reset = at("reset") < at("reset_where")
        self._restore_refusal = _restore_refusal(self)
        if at("step_with_info") < at("step"):
            self.step = self._step_without_info  # type: ignore[method-assign]
        self._changes_observations = type(self).observation is not Wrapper.observation
        # A `reset` of the subclass's own may change the hook's result further.
        self._shows_hooked = self._changes_observations and type(self).reset is Wrapper.reset
        self._class_name = type(self).__name__
        self._changes_rewards = type(self).reward is not Wrapper.reward
        self._inner_has_finals = env.autoreset and not wiring_of(env).derives_info
        wiring_of(self).inner = env
        if has_only_step(self):
            read_info_from(log_of(env), self, has_final_observations(env))

    def __setattr__(self, name: str, value: Any) -> None:
        if name in SPACES and isinstance(former := vars(self).get(name), Space):
            value = value if isinstance(value, Space) else Space(value)
            # A wrapper has as many instances as what it wraps.
            if former.batch_shape and not value.batch_shape:
                value = Space(value.gymnasium, former.batch_shape, narrow=is_narrow(value))
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        if not all(hasattr(self, name) for name in ("env", *SPACES)):  # It is being built.
            return super().__repr__()
        changed = [name for name in SPACES if getattr(self, name) != getattr(self.env, name)]
        return described(self, [repr(self.env)], changed)

    def _beneath(self) -> Any:
        """Return what the hooks wrap: the inner environment, or a route through a transform."""
        return self.env if self._route is None else self._route

    def observation(self, observation: Nest) -> Nest:
        """Turn the wrapped environment's observation into the one that the policy sees.

        Args:
            observation: A tensor or a nest of the wrapped environment's `observation_space`. It may
                have any number of rows.

        Returns:
            The same rows, in the shapes and dtypes of this wrapper's `observation_space`. By
            default they are unchanged.

        Example:
            >>> class HideSpeeds(Wrapper):
            ...     def __init__(self, env):
            ...         super().__init__(env)
            ...         self.observation_space = Space(spaces.Box(-5, 5, (2,)), (env.num_envs,))
            ...
            ...     def observation(self, observation):
            ...         return observation[..., ::2]
            >>> HideSpeeds(make("CartPole-v1", 3)).reset().shape
            (3, 2)
        """
        return observation

    def action(self, action: Nest) -> Nest:
        """Turn the policy's action into the one that the wrapped environment is given.

        Args:
            action: A tensor or a nest of this wrapper's `action_space`, with any number of rows.

        Returns:
            The same rows, in the shapes and dtypes of the wrapped environment's `action_space`. By
            default they are unchanged.

        Example:
            >>> class Mirrored(Wrapper):
            ...     def action(self, action):
            ...         return 1 - action
            >>> env = Mirrored(make("CartPole-v1", 2, seed=0))
            >>> _ = env.reset()
            >>> speed = env.step(Tensor([0, 1]))[0][:, 1]
            >>> (speed > 0).tolist()
            [True, False]
        """
        return action

    def reward(self, reward: Tensor) -> Tensor:
        """Turn the wrapped environment's reward into the one that the policy is paid.

        `info["episode_return"]` still sums the raw rewards.

        Args:
            reward: A float32 tensor with a row for each instance that stepped.

        Returns:
            A float32 tensor of the same shape. By default it is unchanged.

        Example:
            >>> class Halved(Wrapper):
            ...     def reward(self, reward):
            ...         return reward / 2
            >>> env = Halved(make("CartPole-v1", 2))
            >>> _ = env.reset()
            >>> _, reward, _, info = env.step_with_info([0, 1])
            >>> reward.tolist(), info["episode_return"].tolist()
            ([0.5, 0.5], [1.0, 1.0])
        """
        return reward

    def reset(self, ids: Any = None, options: dict[str, Any] | None = None) -> Nest:
        observation = self.observation(reset_of(self._beneath(), ids, options))
        if self._shows_hooked:
            observation = as_declared(self._class_name, self.observation_space, observation)
        return after_reset(self, observation, ids)

    def reset_where(self, mask: Any) -> Nest:
        _refuse_if(self._skips_own_reset, "reset_where", "reset")
        return after_reset(self, self.observation(self._beneath().reset_where(mask)), mask)

    def step(self, action: Nest, ids: Any = None) -> Step:
        if log_beneath(self) is not None:
            return self._step_for_log(action, ids)[:3]
        action = self.action(action)
        inner = self._beneath()
        observation, reward, done = inner.step(action) if ids is None else inner.step(action, ids)
        return as_variable(self.observation(observation)), self.reward(reward), done

    def _step_without_info(self, action: Nest, ids: Any = None) -> Step:
        return step_with_info_of(self, action, ids)[:3]

    def step_with_info(self, action: Nest, ids: Any = None) -> StepWithInfo:
        if log_beneath(self) is not None:
            return self._step_for_log(action, ids)
        return self._changed(step_with_info_of(self._beneath(), self.action(action), ids))

    def _step_for_log(self, action: Nest, ids: Any) -> StepWithInfo:
        """Step, and log the results after the hooks, as a subclass's own `step` receives them."""
        log_beneath(self).pause()
        results = self._changed(step_with_info_of(self._beneath(), self.action(action), ids))
        log_beneath(self).resume(results[0], results[2], results[3], ids)
        return results

    def _changed(self, results: StepWithInfo) -> StepWithInfo:
        observation, reward, done, info = results
        shown = as_variable(self.observation(observation))
        following = self._following(shown, done, info["next_observation"])
        return shown, self.reward(reward), done, replaced(info, "next_observation", following)

    def _following(self, shown: Nest, done: Tensor, following: Nest) -> Nest:
        """Return `info["next_observation"]` as the policy should see it.

        Where no episode ended, it is the observation that is shown. The hook is not applied to it
        again, since a random one would give another value.
        """
        if not self._changes_observations:
            return self.observation(following)
        if not self._inner_has_finals:
            return shown
        if not compiling():  # noqa: SIM102 - the compiler must not meet `asnumpy`.
            if not done.asnumpy().any():
                return shown
        return as_variable(rows_where(done, self.observation(following), shown))

    def send(self, action: Nest, ids: Any = None) -> None:
        _refuse_if(self._skips_own_step, "send", "step")
        self._beneath().send(self.action(action), ids)

    def recv(self) -> StepWithInfo:
        _refuse_if(self._skips_own_step, "recv", "step")
        observation, reward, done, info = self._changed(self._beneath().recv())
        if not (self._changes_observations or self._changes_rewards):
            return observation, reward, done, info
        padding = ops.logical_not(info["valid"])
        shown = (observation, reward, info["next_observation"])
        observation, reward, following = forget_where(padding, shown)
        return as_variable(observation), reward, done, replaced(info, "next_observation", following)

    def snapshot(self, ids: Any = None) -> dict[str, Tensor]:
        return self.env.snapshot(ids)

    def restore(self, snapshot: dict[str, Tensor], rows: Any = None, ids: Any = None) -> Nest:
        _refuse(self._restore_refusal)
        return as_variable(self.observation(self._beneath().restore(snapshot, rows, ids)))

    def seed(self, seed: Any = None) -> None:
        self.env.seed(seed)
        if self.action_space is not self.env.action_space:
            seed_actions(self, seed_for_rank(to_numpy(seed), self.num_envs))

    def render(self, ids: Any = None) -> Any:
        return self.env.render() if ids is None else self.env.render(ids)

    def call(self, name: str, *args: Any, **kwargs: Any) -> Any:
        return self.env.call(name, *args, **kwargs)

    def get_attr(self, name: str) -> Any:
        return self.env.get_attr(name)

    def set_attr(self, name: str, value: Any, ids: Any = None, *, each: bool = False) -> None:
        # A user's environment need not take `each`.
        self.env.set_attr(name, value, ids, **({"each": True} if each else {}))

    def get_state(self) -> dict[str, Array]:
        return self.env.get_state()

    def set_state(self, state: Any) -> Nest:
        return as_variable(self.observation(self._beneath().set_state(state)))

    def close(self) -> None:
        self.env.close()


def route_through(wrapper: Wrapper, route: Any) -> None:
    """Put an object with the methods of `Moves`, and `set_state`, between a wrapper and its env."""
    wrapper._route = route


def check_wrappable(wrapper: Wrapper, env: Any) -> None:
    if not isinstance(env, Environment):
        raise TypeError(
            f"{type(wrapper).__name__} wraps what make returns, got {type(env).__name__}."
        )


def _restore_refusal(wrapper: Wrapper) -> str:
    """Return why `restore` must refuse this wrapper, or `""` if it need not.

    A subclass's own methods may remember an episode, or pay a branch that has ended.
    """
    name, remedy = type(wrapper).__name__, "Restore an environment without this wrapper"
    for method in ("step_with_info", "step", "reset", "reward"):
        if defined_at(wrapper, method) < defined_at(wrapper, "restore"):
            return (
                f"restore would go round {name}'s own {method}. {remedy}, or override restore too, "
                "and see that a branch which has ended is paid nothing."
            )
    return ""


@ops.constexpr
def _refuse(why: str) -> bool:
    if why:
        raise NotImplementedError(why)
    return True


@ops.constexpr
def _refuse_if(would_skip: bool, called: str, overridden: str) -> bool:
    if would_skip:
        raise NotImplementedError(
            f"{called} would go round this wrapper's own {overridden}. Override {called} too, or "
            "write the change as observation, action or reward."
        )
    return True
