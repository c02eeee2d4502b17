"""The four APIs of tensor batches, behind one interface."""

import abc
import inspect
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import torch
from gymnasium.vector import VectorActionWrapper, VectorRewardWrapper
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, RecordVideo

from mindspore_envs.adapters.batches import TensorApi, attribute_of
from mindspore_envs.adapters.chain import defines, layers_of
from mindspore_envs.adapters.gym_spaces import converted
from mindspore_envs.core.nests import Array
from mindspore_envs.engines.native.tensors.transfer import space_like, to_host
from mindspore_envs.spaces.field import GymSpace
from mindspore_envs.spaces.layout import space_of, unbounded

_LEAVE_OBSERVATIONS_ALONE = (
    OrderEnforcing,
    PassiveEnvChecker,
    RecordVideo,
    gymnasium.ActionWrapper,
    gymnasium.RewardWrapper,
    VectorActionWrapper,
    VectorRewardWrapper,
)


class Stepped(NamedTuple):
    """The results of one step of the whole batch. Only the two flags are NumPy arrays yet."""

    observation: Any
    reward: Any
    terminated: Array
    truncated: Array
    info: Any
    # Whether the simulator has already begun the next episode of the rows that ended.
    has_restarted: bool
    # If so, a batch whose ended rows hold their last observations, if the simulator keeps them.
    final: Any = None


class Api(abc.ABC):
    """The one interface through which `TensorEngine` drives a simulator of PyTorch tensors."""

    observation_space: GymSpace
    action_space: GymSpace
    # Whether it can begin new episodes when asked, and whether in only some rows.
    can_reset = True
    can_reset_rows = False
    # Whether a row that has ended waits until it is reset.
    waits_at_endings = False
    takes_options = False

    def __init__(self, source: Any) -> None:
        self.source = source
        self.device = attribute_of(source, "device")
        self.repeats_last_observation = attribute_of(source, "repeat_last_observation", False)

    def no_final_observations(self) -> str:
        return (
            "This simulator resets an instance without showing how its episode ended. Isaac Lab "
            "shows it with `cfg.compute_final_obs = True`, and an rsl_rl environment in "
            'extras["final_obs"]. To have the observation from before that step in its place, '
            f"declare `{type(self.source).__name__}.repeat_last_observation = True`."
        )

    @abc.abstractmethod
    def reset(self, rows: torch.Tensor | None, seed: int | None, options: Any) -> Any:
        """Begin new episodes in `rows`, or in all for `None`, and return the whole observation."""

    @abc.abstractmethod
    def step(self, action: Any) -> Stepped: ...

    def take_over(self) -> None:  # noqa: B027
        """Change the simulator's settings, once nothing about it can be refused any more."""

    def close(self) -> None:
        if hasattr(self.source, "close"):
            self.source.close()


class _Gymnasium(Api):
    """The base of APIs that declare one instance's spaces, and return five values from `step`."""

    takes_options = True

    def __init__(self, source: Any) -> None:
        super().__init__(source)
        self.observation_space = converted(attribute_of(source, "single_observation_space"))
        self.action_space = converted(attribute_of(source, "single_action_space"))

    def _stepped(self, action: Any, final_key: str) -> Stepped:
        observation, reward, terminated, truncated, info = self.source.step(action)
        endings = _flags(terminated), _flags(truncated)
        has_restarted = not self.waits_at_endings
        return Stepped(observation, reward, *endings, info, has_restarted, info.get(final_key))

    def _refuse_wrappers(self, above: str, remedy: str) -> None:
        """Refuse a wrapper that may change observations, outside the layer that defines `above`.

        Final observations come in the info, where the wrapper would leave them unchanged.
        """
        for layer in layers_of(self.source):
            if defines(layer, above):
                return
            if not isinstance(layer, _LEAVE_OBSERVATIONS_ALONE):
                raise ValueError(
                    f"{type(layer).__name__} may change observations, but not the final ones that "
                    f"this simulator keeps in its info. {remedy}."
                )


class IsaacLab(_Gymnasium):
    """Isaac Lab's API, which mjlab has too.

    mjlab can leave its resets to the engine, which then sees each episode's final observation.
    """

    def __init__(self, source: Any) -> None:
        super().__init__(source)
        self._cfg = attribute_of(source, "cfg")
        self._was_automatic = getattr(self._cfg, "auto_reset", None)
        takes_rows = "env_ids" in inspect.signature(source.reset).parameters
        self.can_reset_rows = self.waits_at_endings = takes_rows and self._was_automatic is not None
        if self._was_automatic is False and not takes_rows:
            raise ValueError(
                f"{type(source).__name__}.reset takes no env_ids, so with cfg.auto_reset off no "
                "episode could follow the first. Pass the simulator without that wrapper."
            )
        if self.waits_at_endings:
            return
        if getattr(self._cfg, "compute_final_obs", False):
            self._refuse_wrappers("is_vector_env", "Pass the simulator without that wrapper")
        elif not self.repeats_last_observation:
            raise ValueError(self.no_final_observations())

    def take_over(self) -> None:
        if self.waits_at_endings:
            self._cfg.auto_reset = False

    def reset(self, rows: torch.Tensor | None, seed: int | None, options: Any) -> Any:
        only = {} if rows is None else {"env_ids": rows}
        return self.source.reset(seed=seed, options=options, **only)[0]

    def step(self, action: Any) -> Stepped:
        stepped = self._stepped(action, "final_obs")
        if not getattr(self._cfg, "is_finite_horizon", False):
            return stepped
        # The time limit is then part of the task, and nothing follows it.
        ended = stepped.terminated | stepped.truncated
        return stepped._replace(terminated=ended, truncated=np.zeros_like(ended))

    def close(self) -> None:
        if self.waits_at_endings:
            self._cfg.auto_reset = self._was_automatic
        super().close()


class ManiSkill(_Gymnasium):
    """ManiSkill's API."""

    can_reset_rows = True

    def __init__(self, source: Any) -> None:
        super().__init__(source)
        self.waits_at_endings = not attribute_of(source, "auto_reset", True)
        if not self.waits_at_endings:
            self._refuse_wrappers("device", "Build the simulator with auto_reset=False")

    def reset(self, rows: torch.Tensor | None, seed: int | None, options: Any) -> Any:
        if rows is not None:
            options = {**(options or {}), "env_idx": rows}
        return self.source.reset(seed=seed, options=options)[0]

    def step(self, action: Any) -> Stepped:
        stepped = self._stepped(action, "final_observation")
        # After its own reset, the info is that of the reset, in every row.
        return stepped._replace(info=stepped.info.get("final_info", stepped.info))


class RslRl(Api):
    """The API of the environments that rsl_rl trains in."""

    def __init__(self, source: Any) -> None:
        super().__init__(source)
        self.observation_space = space_like(self._observe())
        self.action_space = unbounded(np.float32, (attribute_of(source, "num_actions"),))
        self.can_reset = hasattr(source, "reset")

    def _observe(self) -> Any:
        observed = self.source.get_observations()
        return observed[0] if isinstance(observed, tuple) else observed  # Version 2 adds extras.

    def reset(self, rows: torch.Tensor | None, seed: int | None, options: Any) -> Any:
        if seed is not None:
            getattr(self.source, "seed", torch.manual_seed)(seed)
        if self.can_reset:
            self.source.reset()
        return self._observe()

    def step(self, action: Any) -> Stepped:
        observation, reward, done, extras = self.source.step(action)
        endings = _endings(done, extras)
        return Stepped(observation, reward, *endings, extras, True, extras.get("final_obs"))


class IsaacGym(Api):
    """The API of IsaacGymEnvs.

    Its `reset` only reads observations, and each task calls `reset_idx` at a moment of its own
    choosing. So a task's own calls are held back, and every episode is begun from here, once.
    """

    can_reset_rows = True

    def __init__(self, source: Any) -> None:
        super().__init__(source)
        needed = ("reset_buf", "reset_idx", "reset_done", "compute_observations")
        if missing := [name for name in needed if not hasattr(source, name)]:
            raise TypeError(
                f"{type(source).__name__} looks like a task of IsaacGymEnvs, but lacks "
                f"{', '.join(missing)}, with which its episodes are begun. Pass the task itself."
            )
        if getattr(source, "num_agents", 1) != 1:
            raise ValueError("A task of IsaacGymEnvs must have one agent in each environment.")
        parts = {"obs": source.observation_space}
        if getattr(source, "num_states", 0):
            parts["states"] = source.state_space
        self.observation_space = space_of({key: converted(part) for key, part in parts.items()})
        self.action_space = converted(source.action_space)
        self._reset_idx, self._is_stepping = source.reset_idx, False
        # What `reset_idx` returned, and for which rows. Ingenuity's returns the actors that it has
        # moved, and leaves it to the task's step to hand them to the physics.
        self._unfinished: list[tuple[torch.Tensor, torch.Tensor]] = []

    def take_over(self) -> None:
        self.source.reset_idx = self._reset_once

    def _reset_once(self, env_ids: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if not self._is_stepping:
            if (result := self._reset_idx(env_ids, *args, **kwargs)) is not None:
                self._unfinished.append((env_ids, result))
            return result
        if self._unfinished:
            self.source.reset_buf[env_ids] = 0
            results, self._unfinished = [result for _, result in self._unfinished], []
            return torch.cat(results)
        have_ended = self.source.reset_buf[env_ids].all()
        return None if have_ended else self._reset_idx(env_ids, *args, **kwargs)

    def reset(self, rows: torch.Tensor | None, seed: int | None, options: Any) -> Any:
        task, self._is_stepping = self.source, False
        if seed is not None:
            torch.manual_seed(seed)
        task.reset_buf[:] = 0
        task.reset_buf[slice(None) if rows is None else rows] = 1
        task.reset_done()
        task.reset_buf[:] = 0  # Anymal's `reset_idx` leaves its rows flagged.
        task.compute_observations()
        return task.reset()

    def step(self, action: Any) -> Stepped:
        for rows, _ in self._unfinished:
            self.source.reset_buf[rows] = 1
        self._is_stepping = True
        observation, reward, done, extras = self.source.step(action)
        self._is_stepping = False
        return Stepped(observation, reward, *_endings(done, extras), extras, False)

    def close(self) -> None:
        self.source.reset_idx = self._reset_idx
        super().close()


def _flags(tensor: Any) -> Array:
    return to_host(tensor).astype(bool)


def _endings(done: Any, extras: Any) -> tuple[Array, Array]:
    """Split `done` into `terminated` and `truncated`. Without `time_outs`, all are terminated."""
    is_done = _flags(done)
    is_late = _flags(extras.get("time_outs", False))
    return is_done & ~is_late, is_done & is_late


APIS: dict[TensorApi | None, type[Api]] = {
    TensorApi.ISAAC_LAB: IsaacLab,
    TensorApi.ISAAC_GYM: IsaacGym,
    TensorApi.RSL_RL: RslRl,
    TensorApi.MANI_SKILL: ManiSkill,
}
