"""The base class of every environment."""

import functools
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from mindspore import Tensor, nn

from mindspore_envs.adapters import as_gymnasium
from mindspore_envs.adapters.refusals import refuse_cell
from mindspore_envs.bridge.copying import CopiesDeeply
from mindspore_envs.bridge.outline import concatenated
from mindspore_envs.bridge.patches import for_environment
from mindspore_envs.bridge.runtime import outside_graphs
from mindspore_envs.bridge.tensors import as_variable, to_numpy
from mindspore_envs.cells.derived_info import EpisodeTotals, derived_info
from mindspore_envs.cells.instances.adapter import CellInstance, Methods
from mindspore_envs.cells.spaces.space import Space, of_parts, parts_in
from mindspore_envs.cells.step_log import LogReader, StepLog
from mindspore_envs.cells.views.arrays import ArrayEnv
from mindspore_envs.cells.views.gymnasium_views import EnvView, VectorView
from mindspore_envs.cells.views.trainers import check_trainable
from mindspore_envs.cells.wiring import Wiring, is_fusing
from mindspore_envs.compiled.config import EnvConfig, refuse_change
from mindspore_envs.core.errors import require
from mindspore_envs.core.nests import Array, Nest, map_leaves
from mindspore_envs.core.seeds import derived_seed, seeds_for
from mindspore_envs.spaces.info import standard_info
from mindspore_envs.spaces.layout import unbounded

Step = tuple[Nest, Tensor, Tensor]
StepWithInfo = tuple[Nest, Tensor, Tensor, dict[str, Nest]]
SPACES = ("observation_space", "action_space")
_Self = TypeVar("_Self", bound="Environment")


class Environment(CopiesDeeply, nn.Cell):
    """An environment as a cell: its methods give the same numbers in a graph and eagerly.

    A subclass calls `super().__init__()`, sets `observation_space` and `action_space`, and writes
    `reset` and one of `step` and `step_with_info`. The other is derived; from `step` alone, every
    `done` counts as terminated. One that starts a new episode when `done` sets `autoreset = True`.
    `make(TheSubclass, num_envs)` gives a batch of one whose spaces have no batch shape.

    Attributes:
        observation_space: The `Space` of observations. Its batch shape is `(num_envs,)` or `()`.
        action_space: The `Space` of actions.
        reward_space: The `Space` of rewards, float32.
        done_space: The `Space` of `done`, bool.
        info_space: The `Space` of the dict that `step_with_info` returns.
        batched: Whether there is a batch axis.
        num_envs: The number of instances, 1 without a batch axis.
        agents: The names of the agents along the agent axis; empty for a single agent.
        turn_based: Whether the agents move in turns. Only the reward then has their axis.
        config: The `EnvConfig` of a compiled environment, which cannot be assigned; else `None`.
        autoreset: Whether the observation that comes with `done` starts the next episode.
    """

    observation_space: Space
    action_space: Space
    autoreset: bool = False
    agents: tuple[Any, ...] = ()
    turn_based: bool = False
    config: Any = None
    # Whether a subclass's own `step` has other steps beneath it, which know how episodes end.
    _has_steps_beneath = False
    # The log of those steps, and the log that a wrapper with its own `step` keeps of this cell's.
    _log_beneath: Any = None
    _log: Any = None
    _reader: LogReader
    # The methods that were there before this object's own took their places.
    _own_step: Any
    _unlogged_reset: Any
    _unlogged_reset_where: Any
    _unlogged_step_with_info: Any

    def __init__(self) -> None:
        super().__init__(auto_prefix=False)
        for_environment()
        derives_info = has_only_step(self) and not self._has_steps_beneath
        self._wiring = Wiring(derives_info, is_fusing(type(self)))
        if derives_info:
            self._count_episodes()

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "config" and isinstance(self.config, EnvConfig):
            refuse_change(self, name)
        if name in SPACES and not isinstance(value, Space):
            value = Space(value)
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        return described(self, [])

    @functools.cached_property
    def batched(self) -> bool:
        return bool(self.observation_space.batch_shape)

    @functools.cached_property
    def num_envs(self) -> int:
        return self.observation_space.batch_shape[0] if self.batched else 1

    @functools.cached_property
    def done_space(self) -> Space:
        return Space(unbounded(bool), (self.num_envs,) if self.batched else ())

    @functools.cached_property
    def reward_space(self) -> Space:
        return Space(unbounded(np.float32), self.done_space.batch_shape)

    @functools.cached_property
    def info_space(self) -> Space:
        count = Space(unbounded(np.int32), self.done_space.batch_shape)
        parts = standard_info(self.observation_space, self.reward_space, self.done_space, count)
        if self._wiring.inner is not None:
            parts |= parts_in(self._wiring.inner.info_space)
        parts |= self._wiring.info_spaces | {"next_observation": self.observation_space}
        return of_parts(parts, self.done_space.batch_shape)

    def construct(self, action: Nest, ids: Any = None) -> Step:
        if ids is None:
            return self.step(action)
        return self.step(action, ids)

    def reset(self, ids: Any = None, options: dict[str, Any] | None = None) -> Nest:
        """Start new episodes and return their first observations.

        Args:
            ids: A list or integer tensor of instances, without repeats. Only those are reset, and
                the rows follow `ids`.
            options: Gymnasium's reset options.
        """
        raise NotImplementedError("A subclass of Environment must define reset.")

    def step(self, action: Nest, ids: Any = None) -> Step:
        """Take one step and return `(observation, reward, done)`; `env(action)` does the same.

        With `ids`, only those instances move, and the rows of `action` and the results follow it.
        """
        return step_with_info_of(self, action, ids)[:3]

    def step_with_info(self, action: Nest, ids: Any = None) -> StepWithInfo:
        """Like `step`, and also return the dict of tensors that `info_space` describes."""
        raise NotImplementedError("A subclass of Environment must define step or step_with_info.")

    def reset_where(self, mask: Any) -> Nest:
        """Reset the instances of a batch whose flag is set, and return the observations of all."""
        raise NotImplementedError("reset_where needs a batch that defines it.")

    def send(self, action: Nest, ids: Any = None) -> None:
        """Start steps of a batch without waiting. Rows whose id is `num_envs` are skipped."""
        raise NotImplementedError("send needs a batch that defines it.")

    def recv(self) -> StepWithInfo:
        """The first `wait_num` sent steps to finish, with `info["env_id"]` and `info["valid"]`.

        If `wait_timeout` passes first, or fewer are pending, the remaining rows are zeros with
        `valid` false and `env_id == num_envs`. At least one row is valid.
        """
        raise NotImplementedError("recv needs a batch that defines it.")

    def snapshot(self, ids: Any = None) -> dict[str, Tensor]:
        """A compiled environment's instances, or those in `ids`, as tensors with a row for each.

        The fields of the state are under `"state.<name>"`. Random generators are left out.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define snapshot.")

    def restore(self, snapshot: dict[str, Tensor], rows: Any = None, ids: Any = None) -> Nest:
        """Make instance `i` a copy of row `rows[i]` of a snapshot, and return the observations.

        Each keeps its own random generator. With `autoreset=False`, a restored instance may be
        stepped after its episode has ended: it stays as it is, and pays nothing.

        Args:
            snapshot: Any number of rows, from environments of the same class and config.
            rows: A row for each instance, or one number for all. By default, the rows in order.
            ids: Only these instances are restored, and `rows` and the result follow them.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define restore.")

    def seed(self, seed: Any = None) -> None:
        """Give instance `i` the seed `seed + i`, or `seed[i]`, at its next explicit reset."""
        raise NotImplementedError(f"{type(self).__name__} does not define seed.")

    def render(self, ids: Any = None) -> Any:
        """The instance's frame, or a list for a batch or its `ids`. Needs a `render_mode`."""
        frames = self.call("render")
        return frames if ids is None else [frames[row] for row in to_numpy(ids)]

    def call(self, name: str, *args: Any, **kwargs: Any) -> Any:
        """Call a method of the instance, or of each in a batch, which gives a list."""
        raise NotImplementedError(f"{type(self).__name__} has no instances to call {name} on.")

    def get_attr(self, name: str) -> Any:
        """An attribute of the instance or its wrappers, or a list of them for a batch."""
        raise NotImplementedError(f"{type(self).__name__} has no instances to read {name} from.")

    def set_attr(self, name: str, value: Any, ids: Any = None, *, each: bool = False) -> None:
        """Set an existing attribute to one value on every instance, or on those in `ids`.

        A list is one value too. With `each=True`, `value` has an item for each of the instances.
        In a compiled environment, the attributes are the `persistent` fields of its state.
        """
        raise NotImplementedError(f"{type(self).__name__} has no instances to set {name} on.")

    def get_state(self) -> dict[str, Array]:
        """All that a compiled or `resumable` environment holds, random streams included.

        Save it with `numpy.savez(path, **state)`. Wrapper cells add all but their Parameters. The
        fields of a compiled environment are under `"state.<name>"`.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define get_state.")

    def set_state(self, state: Any) -> Nest:
        """Restore what `get_state` gave, or its `.npz` file, and return the observation.

        A state of another environment, config or batch size is refused, and nothing changes.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define set_state.")

    @outside_graphs
    def to_gymnasium(self) -> Any:
        """This environment as a `gymnasium.Env`, or a batch as a `gymnasium.vector.VectorEnv`.

        The view closes it. Several agents' or objectives' rewards are summed, and kept in
        `info["rewards"]`.
        """
        return (VectorView if self.batched else EnvView)(_on_arrays(self))

    @outside_graphs
    def to_sb3(self) -> Any:
        """This batch as a `VecEnv` of Stable-Baselines3, which closes it.

        Observations have their space's dtypes, and rewards are float32. Where an episode ends, the
        info has `"terminal_observation"`, and `"episode"` with the raw return and length.

        Raises:
            ImportError: If Stable-Baselines3 is not installed.
            ValueError: Unless this is a batch that resets itself, with one agent.
        """
        check_trainable(self, "to_sb3", has_final_observations(self))
        require("stable_baselines3", "sb3")
        from mindspore_envs.cells.views.sb3 import SB3View

        return SB3View(_on_arrays(self))

    @outside_graphs
    def to_xuance(self) -> Any:
        """This batch as XuanCe's vector environment for one agent or for a team, which closes it.

        Where an episode ends, a step returns the final observation, and the info has the next
        episode's first as `"reset_obs"`. A team's results are lists of dicts by agent.

        Raises:
            ImportError: If XuanCe is not installed.
            ValueError: Unless this is a batch that resets itself, whose agents move together and
                each observe an array or a Dict of arrays.
        """
        check_trainable(self, "to_xuance", has_final_observations(self))
        require("xuance", "xuance")
        from mindspore_envs.cells.views.xuance import view_of

        return view_of(_on_arrays(self))

    def close(self) -> None:
        """Free the instances and workers. Closing twice is harmless; `with` closes on leaving."""

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _count_episodes(self) -> None:
        # Only this object's entry points are replaced, so a `super().step` inside counts once.
        self._totals = EpisodeTotals(self)
        self._own_reset, self._own_reset_where = self.reset, self.reset_where
        self._own_step = self.step
        for name in ("reset", "reset_where", "step", "step_with_info"):
            setattr(self, name, getattr(self, f"_counted_{name}"))

    def _counted_reset(self, ids: Any = None, options: dict[str, Any] | None = None) -> Nest:
        observation = _with_given(self._own_reset, ids, options)
        self._totals.clear(ids)
        return observation

    def _counted_reset_where(self, mask: Any) -> Nest:
        observation = self._own_reset_where(mask)
        self._totals.clear(mask)
        return observation

    def _counted_step(self, action: Nest, ids: Any = None) -> Step:
        return self._step_with_totals(action, ids)[:3]

    def _counted_step_with_info(self, action: Nest, ids: Any = None) -> StepWithInfo:
        results = self._step_with_totals(action, ids)
        observation, reward, done = results[:3]
        return observation, reward, done, derived_info(observation, done, results[3:])

    def _step_with_totals(self, action: Nest, ids: Any) -> Any:
        # Read first: a step that resets itself may call `reset`, which clears the totals.
        before = self._totals.read(ids)
        observation, reward, done = (
            self._own_step(action) if ids is None else self._own_step(action, ids)
        )
        return concatenated(
            (observation, reward, done), self._totals.add(before, reward, done, ids)
        )

    def _reading_step(self, action: Nest, ids: Any = None) -> Step:
        self._log_beneath.begin()
        results = self._own_step(action) if ids is None else self._own_step(action, ids)
        self._reader.check()
        return results

    def _reading_step_with_info(self, action: Nest, ids: Any = None) -> StepWithInfo:
        self._log_beneath.begin()
        observation, reward, done = (
            self._own_step(action) if ids is None else self._own_step(action, ids)
        )
        return observation, reward, done, self._reader.info(observation, done, ids)

    def _logged_reset(self, ids: Any = None, options: dict[str, Any] | None = None) -> Nest:
        observation = _with_given(self._unlogged_reset, ids, options)
        self._log.add_reset(ids)
        return observation

    def _logged_reset_where(self, mask: Any) -> Nest:
        observation = self._unlogged_reset_where(mask)
        self._log.add_reset(mask)
        return observation

    def _logged_step(self, action: Nest, ids: Any = None) -> Step:
        return self._logged_step_with_info(action, ids)[:3]

    def _logged_step_with_info(self, action: Nest, ids: Any = None) -> StepWithInfo:
        results = _with_given(self._unlogged_step_with_info, action, ids)
        self._log.add(results[0], results[2], results[3], ids)
        return results


@as_gymnasium.register
def _as_instance(env: Environment) -> CellInstance:
    """What the Python backends step, when `make` is given a subclass."""
    kind, innermost = type(env), env
    while innermost._wiring.inner is not None:
        innermost = innermost._wiring.inner
    if innermost._wiring.fuses:
        refuse_cell(env)
    if hasattr(env, "observation_space") and env.batched:
        raise TypeError(
            f"This {kind.__name__} is a batch already, since its observation_space has the batch "
            f"shape {env.observation_space.batch_shape}. Use it as it is, without make, or give "
            "its spaces no batch shape."
        )
    if env._has_steps_beneath:
        return CellInstance(env, Methods(_own_reset, _own_step_with_info))
    # The batch counts episodes, so the class's methods stand in for those that would count here.
    return CellInstance(
        env, Methods(kind.reset, kind.step if has_only_step(env) else kind.step_with_info)
    )


def _own_reset(env: Environment, options: dict[str, Any] | None = None) -> Nest:
    return reset_of(env, None, options)


def _own_step_with_info(env: Environment, action: Nest) -> StepWithInfo:
    return env.step_with_info(action)


def log_of(env: Environment) -> StepLog:
    """The log of its steps and resets, whoever calls them. It starts now if there is none yet."""
    if env._log is None:
        env._log = StepLog(env)
        env._unlogged_reset, env._unlogged_reset_where = env.reset, env.reset_where
        env._unlogged_step_with_info = env.step_with_info
        names = ["reset", "reset_where", "step_with_info"]
        # A user's `step_with_info` may call the user's `step`, which must not call it back.
        if has_only_step(env) or not _is_users(env, "step"):
            names.append("step")
        for name in names:
            setattr(env, name, getattr(env, f"_logged_{name}"))
    return env._log


def read_info_from(log: StepLog, env: Environment, has_finals: bool) -> None:
    """Have its `step_with_info` call its own `step`, and take the info from `log`."""
    env._log_beneath, env._reader = log, LogReader(env, log, has_finals)
    env._own_step = env.step
    for name in ("step", "step_with_info"):
        setattr(env, name, getattr(env, f"_reading_{name}"))


def log_beneath(env: Environment) -> Any:
    """The `StepLog` from which its info comes, or `None`."""
    return env._log_beneath


def after_reset(env: Environment, observation: Nest, rows: Any) -> Nest:
    """What a reset beneath a subclass's own `step` returns. `rows` are ids or a mask."""
    if env._log_beneath is not None:
        env._log_beneath.add_reset(rows)
    return as_variable(observation)


def has_only_step(env: Environment) -> bool:
    """Whether its class wrote `step` after the last `step_with_info`."""
    return defined_at(env, "step") < defined_at(env, "step_with_info")


def _is_users(env: Environment, method: str) -> bool:
    owner = type(env).__mro__[defined_at(env, method)]
    return not owner.__module__.startswith("mindspore_envs.")


def wiring_of(env: Environment) -> Wiring:
    return env._wiring


def described(env: Environment, first: list[str], spaces: Sequence[str] = SPACES) -> str:
    """For `repr`, which MindSpore may ask for before a subclass has set its spaces."""
    shown = [f"{name}={getattr(env, name)!r}" for name in spaces if hasattr(env, name)]
    return f"{type(env).__name__}({', '.join(first + shown)})"


def defined_at(env: Environment, method: str) -> int:
    """How far up the class hierarchy a method was last written."""
    return next(at for at, base in enumerate(type(env).__mro__) if method in vars(base))


def has_final_observations(env: Environment) -> bool:
    """Whether `next_observation` differs from `observation` when an episode ends."""
    wiring = env._wiring
    if wiring.inner is None or not wiring.inner.autoreset:
        return env.autoreset and not wiring.derives_info
    return has_final_observations(wiring.inner)


def _on_arrays(env: Environment) -> ArrayEnv:
    wirings = [env._wiring]
    while wirings[-1].inner is not None:
        wirings.append(wiring_of(wirings[-1].inner))
    return ArrayEnv(env, wirings)


def seed_actions(env: Environment, seed: Any) -> None:
    if seed is not None:
        env._wiring.first_seed = first = seeds_for(map_leaves(to_numpy, seed), env.num_envs)[0]
        env.action_space.seed(derived_seed(first, 0))


# A user's environment need not take the arguments that it has no use for, so these pass on
# only those that were given.


def _with_given(method: Any, first: Any, second: Any) -> Any:
    if second is not None:
        return method(first, second)
    return method() if first is None else method(first)


def reset_of(env: Environment, ids: Any, options: dict[str, Any] | None) -> Nest:
    if options is not None:
        return env.reset(ids, options)
    return env.reset() if ids is None else env.reset(ids)


def step_with_info_of(env: Environment, action: Nest, ids: Any) -> StepWithInfo:
    if ids is None:
        return env.step_with_info(action)
    return env.step_with_info(action, ids)
